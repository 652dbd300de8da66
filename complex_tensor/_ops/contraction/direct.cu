// A small contraction with no tiles, so that one build serves all sizes.
// `LANES` threads share a result. The sizes of all dims multiply to less than 2³¹. The two low
// bits of `signs` say whether the left and the right operand are conjugated.

template <int LANES, class Left, class Right, class Addend, class Out>
DEVICE void contract(Left left, Right right, Addend addend, Out out, const Index* size, Index signs) {
  unsigned results = 1, depth = 1;
  UNROLL for (int d = 0; d < RANK; d++) (d < KEPT ? results : depth) *= size[d];
  const unsigned thread = blockIdx.x * blockDim.x + threadIdx.x;
  unsigned result = min(thread / LANES, results - 1);
  UNROLL for (int d = 0; d < KEPT; d++) {
    Index at = d + 1 < KEPT ? result % unsigned(size[d]) : result;
    result /= unsigned(size[d]);
    left.data += at * left.stride[d];
    right.data += at * right.stride[d];
    addend.data += at * addend.stride[d];
    out.data += at * out.stride[d];
  }
  Number sum = {};
  _Pragma("unroll 8") for (unsigned term = thread % LANES; term < depth; term += LANES) {
    Index in_left = 0, in_right = 0;
    unsigned rest = term;
    UNROLL for (int d = KEPT; d < RANK; d++) {
      Index at = d + 1 < RANK ? rest % unsigned(size[d]) : rest;
      rest /= unsigned(size[d]);
      in_left += at * left.stride[d];
      in_right += at * right.stride[d];
    }
    Number a = Left::widen(left.read(left.data + in_left));
    Number b = Right::widen(right.read(right.data + in_right));
    accumulate<Left, Right, Out>(sum, signs & 1 ? conj(a) : a, signs & 2 ? conj(b) : b);
  }
  UNROLL for (int step = 1; step < LANES; step *= 2) {
    sum = sum + shuffle(sum, threadIdx.x % LANES ^ step, LANES);
  }
  if (thread % LANES == 0 && thread / LANES < results) {
    out.write(out.data, plus_addend(sum, addend, 0));
  }
}

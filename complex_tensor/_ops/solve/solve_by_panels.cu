// Factors a matrix in a block's shared memory, and solves with the factors.
//
// Unrolled as in `solve.cu`, 32 rows take six seconds to build. Here sizes are arguments, so one
// build serves them all. As in LAPACK's blocked routines, the first warp factors PANEL columns, and
// then all warps subtract their product from the rest, which is so read once a panel.
// A block solves for `span` columns of the right-hand side, `width` at a time. With WIDE, there
// are enough of them to give each lane a column.

#define ROLLED _Pragma("unroll 1")
constexpr int PANEL = 4, ROWS_OF_LANE = MOST_ROWS / 32;
// So many threads on a multiprocessor leave each enough registers not to spill.
constexpr int RESIDENT = sizeof(Real) == 8 ? 384 : 512;

// A view of shared memory.
template <bool CONJ = false>
struct Matrix {
  Z* start;
  int down, across;
  DEVICE Z& at(int i, int j) const { return start[i * down + j * across]; }
  DEVICE Z operator()(int i, int j) const { return CONJ ? conj(at(i, j)) : at(i, j); }
  DEVICE Matrix from(int i, int j) const { return {&at(i, j), down, across}; }
  DEVICE Matrix transposed() const { return {start, across, down}; }
  DEVICE Matrix<!CONJ> adjoint() const { return {start, across, down}; }
  DEVICE Matrix upside_down(int rows) const { return {&at(rows - 1, 0), -down, across}; }
  DEVICE Matrix reversed(int rows) const { return {&at(rows - 1, rows - 1), -down, -across}; }
};

// Writes `read(i, j)` for each entry, with the threads in the order of the operand's memory.
// Reads come eight at a time, since the compiler moves none past a write.
template <class Operand, class Read, class Write>
DEVICE void copy(unsigned rows, unsigned columns, Read read, Write write) {
  const unsigned run = Operand::row_major ? columns : rows, count = rows * columns;
  ROLLED for (unsigned first = threadIdx.x; first < count; first += 8 * THREADS) {
    Z held[8];
    UNROLL for (int pass = 0; pass < 2; pass++) UNROLL for (int step = 0; step < 8; step++) {
      const unsigned at = first + step * THREADS, outer = at / run, inner = at - outer * run;
      const int i = Operand::row_major ? outer : inner, j = Operand::row_major ? inner : outer;
      if (at < count && pass == 0) held[step] = read(i, j);
      if (at < count && pass == 1) write(held[step], i, j);
    }
  }
}

// target -= left · right, over a depth of PANEL. Each of LANES lanes takes a row, and TOGETHER
// columns at a time. With LOWER, only the target's lower triangle matters.
template <int LANES, int TOGETHER, bool LOWER = false, class Left, class Right>
DEVICE void subtract_product(Matrix<> target, Left left, Right right, int rows, int columns) {
  ROLLED for (int i = threadIdx.x % LANES; i < rows; i += LANES) {
    Z own[PANEL];
    UNROLL for (int p = 0; p < PANEL; p++) own[p] = -left(i, p);
    const int end = LOWER ? i + 1 : columns, step = THREADS / LANES * TOGETHER;
    ROLLED for (int first = threadIdx.x / LANES * TOGETHER; first < end; first += step) {
      Z sums[TOGETHER];
      UNROLL for (int c = 0; c < TOGETHER; c++) {
        const int j = min(first + c, columns - 1);
        sums[c] = target(i, j);
        UNROLL for (int p = 0; p < PANEL; p++) sums[c] = multiply_add(own[p], right(p, j), sums[c]);
      }
      UNROLL for (int c = 0; c < TOGETHER; c++) if (first + c < columns) target.at(i, first + c) = sums[c];
    }
  }
  __syncthreads();
}

// Solves for the first PANEL of x's rows with a lower triangle. A thread takes a column.
template <int DIAGONAL, class Triangle>
DEVICE void solve_top(Triangle lower, Matrix<> x, int rows, int columns) {
  for (int j = threadIdx.x; j < columns; j += THREADS) {
    Z found[PANEL];
    UNROLL for (int p = 0; p < PANEL; p++) if (p < rows) {
      found[p] = x(p, j);
      UNROLL for (int q = 0; q < p; q++) found[p] = multiply_add(-lower(p, q), found[q], found[p]);
      if (DIAGONAL != UNIT) found[p] = divide(found[p], lower(p, p));
    }
    UNROLL for (int p = 0; p < PANEL; p++) if (p < rows) x.at(p, j) = found[p];
  }
  __syncthreads();
}

template <int DIAGONAL, class Triangle>
DEVICE void substitute(Triangle lower, Matrix<> x, int rows, int columns) {
  for (int k = 0; k < rows; k += PANEL) {
    solve_top<DIAGONAL>(lower.from(k, k), x.from(k, 0), rows - k, columns);
    const int rest = rows - k - PANEL;
    if (rest <= 0) break;
    const Triangle below = lower.from(k + PANEL, k);
    const Matrix<> known = x.from(k, 0), target = x.from(k + PANEL, 0);
    if (WIDE)
      subtract_product<16, 2>(target.transposed(), known.transposed(), below.transposed(), columns, rest);
    else
      subtract_product<32, 1>(target, below, known, rest, columns);
  }
}

struct Pivoting {
  int swapped_with[MOST_ROWS], origins[MOST_ROWS], info;
  DEVICE void swap(int k, int other) {
    const int origin = origins[k];
    origins[k] = origins[other], origins[other] = origin;
  }
  DEVICE void fail(int k) { if (!info) info = k + 1; }
};

DEVICE int largest_of_warp(int x) { return __reduce_max_sync(~0u, x); }
DEVICE long long largest_of_warp(long long x) {
  UNROLL for (int d = 1; d < 32; d *= 2) x = max(x, __shfl_xor_sync(~0u, x, d));
  return x;
}

// One warp eliminates column k from the columns before `end`. Whole rows are swapped.
DEVICE void eliminate_column(Matrix<> a, int rows, int k, int end, Pivoting& pivoting) {
  const int lane = threadIdx.x;
  decltype(pivot_size(Z{})) size = -1;
  int candidate = 0;
  UNROLL for (int r = 0; r < ROWS_OF_LANE; r++) {
    const int i = k + lane + 32 * r;
    if (i < rows && pivot_size(a(i, k)) > size) size = pivot_size(a(i, k)), candidate = i;
  }
  const auto largest = largest_of_warp(size);
  const int chosen = -largest_of_warp(size == largest ? -candidate : -rows);
  __syncwarp();
  UNROLL for (int r = 0; r < ROWS_OF_LANE; r++) if (const int j = lane + 32 * r; j < rows) {
    const Z held = a(k, j);
    a.at(k, j) = a(chosen, j), a.at(chosen, j) = held;
  }
  if (lane == 0) {
    pivoting.swapped_with[k] = chosen, pivoting.swap(k, chosen);
    if (largest == 0) pivoting.fail(k);
  }
  __syncwarp();
  ROLLED for (int i = k + 1 + lane; i < rows; i += 32) {
    const Z quotient = largest == 0 ? a(i, k) : divide(a(i, k), a(k, k));
    Z rest[PANEL];
    UNROLL for (int p = 1; p < PANEL; p++) if (k + p < end)
      rest[p] = multiply_add(-quotient, a(k, k + p), a(i, k + p));
    UNROLL for (int p = 1; p < PANEL; p++) if (k + p < end) a.at(i, k + p) = rest[p];
    a.at(i, k) = quotient;
  }
  __syncwarp();
}

// The same for Cholesky's factor, which only the lower triangle reaches. From the first minor that
// is not positive, the columns are NaN.
DEVICE void cholesky_column(Matrix<> a, int rows, int k, int end, Pivoting& pivoting) {
  const int lane = threadIdx.x;
  const bool fails = pivoting.info || !(a(k, k).re > 0);
  const Real root = fails ? not_a_number() : sqrt(a(k, k).re);
  __syncwarp();
  if (lane == 0 && fails) pivoting.fail(k);
  for (int i = k + lane; i < rows; i += 32) a.at(i, k) = i == k ? Z{root, 0} : a(i, k) * (1 / root);
  __syncwarp();
  ROLLED for (int i = k + 1 + lane; i < rows; i += 32) {
    Z rest[PANEL];
    UNROLL for (int p = 1; p < PANEL; p++) if (k + p < end)
      rest[p] = multiply_add(-a(i, k), conj(a(k + p, k)), a(i, k + p));
    UNROLL for (int p = 1; p < PANEL; p++) if (k + p < end) a.at(i, k + p) = rest[p];
  }
  __syncwarp();
}

DEVICE void factor(Matrix<> a, int rows, Pivoting& pivoting) {
  for (int k = 0; k < rows; k += PANEL) {
    const int end = k + PANEL, rest = rows - end;
    if (threadIdx.x < 32) UNROLL for (int p = 0; p < PANEL; p++) if (k + p < rows) {
      if (FACTOR == LU) eliminate_column(a, rows, k + p, min(end, rows), pivoting);
      else cholesky_column(a, rows, k + p, min(end, rows), pivoting);
    }
    __syncthreads();
    if (rest <= 0) break;
    const Matrix<> below = a.from(end, k), beside = a.from(k, end), target = a.from(end, end);
    if (FACTOR == LU) {
      solve_top<UNIT>(a.from(k, k), beside, PANEL, rest);
      subtract_product<16, 2>(target, below, beside, rest, rest);
    } else {
      subtract_product<16, 2, true>(target, below, below.adjoint(), rest, rest);
    }
  }
}

// `pivots` is written if the kernel factors, and read if not.
extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT / THREADS) solve_by_panels(
    void* a_memory, void* b_memory, void* x_memory, void* factors_memory, void* pivots_memory,
    void* info_memory, void* det_memory, void* logarithm_memory, const Integers given) {
  extern __shared__ Z memory[];
  __shared__ Pivoting pivoting;

  const unsigned spans = given.spans, span = blockIdx.x % spans;
  const Entry entry(blockIdx.x / spans, given.batch);
  VIEW(a); VIEW(b); VIEW(x); VIEW(factors); VIEW(pivots); VIEW(info); VIEW(det); VIEW(logarithm);
  // Odd pitches spread both rows and columns over the banks.
  const int rows = given.rows, width = given.width, thread = threadIdx.x;
  const Matrix<> matrix{memory, rows | 1, 1}, sides{memory + rows * (rows | 1), width | 1, 1};

  constexpr bool LOWER = FACTOR || FORWARD, UPPER = FACTOR == LU || (BACKWARD && BACKWARD != ADJOINT);
  copy<a_view>(
      rows, rows,
      [&](int i, int j) { return (LOWER && i >= j) || (UPPER && i <= j) ? a.get<Real>(i, j) : Z{}; },
      [&](Z z, int i, int j) { matrix.at(i, j) = z; });
  for (int i = thread; i < rows; i += THREADS) {
    pivoting.origins[i] = i;
    if (!FACTOR && PERMUTE) pivoting.swapped_with[i] = pivots.number(i) - 1;
  }
  if (thread == 0) pivoting.info = 0;
  __syncthreads();

  if (FACTOR) {
    factor(matrix, rows, pivoting);
    if (factors.exists && span == 0 && factors.is_first)
      copy<factors_view>(
          rows, rows, [&](int i, int j) { return UPPER || i >= j ? matrix(i, j) : Z{}; },
          [&](Z z, int i, int j) { factors.set(z, i, j); });
    if (pivots.exists && span == 0 && pivots.is_first)
      for (int i = thread; i < rows; i += THREADS) pivots.number(i) = pivoting.swapped_with[i] + 1;
    if (info.exists && span == 0 && info.is_first && thread == 0) info.number() = pivoting.info;
  } else if (PERMUTE) {
    if (thread == 0) for (int k = 0; k < rows; k++) {
      const int other = pivoting.swapped_with[k];
      if (other < 0 || other >= rows) pivoting.fail(k);
      else pivoting.swap(k, other);
    }
    __syncthreads();
  }

  if (det.exists && thread < 32) {
    Z signed_pivots[ROWS_OF_LANE];
    UNROLL for (int r = 0; r < ROWS_OF_LANE; r++) {
      const int i = thread + 32 * r;
      signed_pivots[r] = i >= rows ? Z{1, 0} : pivoting.swapped_with[i] == i ? matrix(i, i) : -matrix(i, i);
    }
    write_determinant<32>(signed_pivots, thread, true, det, logarithm);
  }

  if (!x.exists) return;
  const Matrix<> triangles = PERMUTE == AFTER ? matrix.transposed() : matrix;
  const long long end = min(given.columns, (span + 1) * given.span);
  for (long long first = span * given.span; first < end; first += width) {
    const int columns = min(end - first, (long long)width);
    // An absent operand is the identity.
    auto side = [&](int i, int j) {
      return b.exists ? b.get<Real>(i, first + j) : Z{Real(i == first + j), 0};
    };
    copy<b_view>(
        rows, columns, [&](int i, int j) { return side(PERMUTE == BEFORE ? pivoting.origins[i] : i, j); },
        [&](Z z, int i, int j) { sides.at(i, j) = z; });
    __syncthreads();
    if (FORWARD) substitute<FORWARD>(triangles, sides, rows, columns);
    // Read from its last row and column, an upper triangle is a lower one.
    const Matrix<> reversed = triangles.reversed(rows), upwards = sides.upside_down(rows);
    if (BACKWARD == ADJOINT) substitute<GENERAL>(reversed.adjoint(), upwards, rows, columns);
    else if (BACKWARD) substitute<BACKWARD>(reversed, upwards, rows, columns);
    // Without a solution, no entry may look like part of one.
    const bool fails = PERMUTE && pivoting.info;
    copy<x_view>(
        rows, columns, [&](int i, int j) { return fails ? Z{not_a_number(), not_a_number()} : sides(i, j); },
        [&](Z z, int i, int j) { x.set(z, PERMUTE == AFTER ? pivoting.origins[i] : i, first + j); });
    __syncthreads();
  }
}

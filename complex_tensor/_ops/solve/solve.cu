// Factors matrices of N rows in registers, and solves with the factors.
//
// GROUP lanes move a matrix to shared memory, and factor it with one row in each lane's registers.
// Then one thread substitutes each column of the right-hand side, WIDTH of which make a tile.

constexpr int MATRICES = THREADS / GROUP;

// Odd pitches spread both rows and matrices over the banks.
template <int COLUMNS>
struct Tile {
  Z values[N * (COLUMNS | 1) | 1];
  DEVICE Z& operator()(int i, int j) { return values[i * (COLUMNS | 1) + j]; }
};

// A group's share of a tile, on its way to or from global memory. Lanes lie as the memory does.
template <class Operand, int COLUMNS>
struct Transfer {
  static constexpr bool ACROSS = Operand::row_major && COLUMNS > 1;
  static constexpr int STEPS = ACROSS ? N : COLUMNS;
  const Operand& operand;
  int lane, columns;
  long long first;
  Z held[STEPS];

  template <class Visit>
  DEVICE void each(Visit visit) {
    UNROLL for (int step = 0; step < STEPS; step++) {
      int i = ACROSS ? step : lane, j = ACROSS ? lane : step;
      if (i < N && j < COLUMNS) visit(step, i, j);
    }
  }
  // An absent operand is the identity.
  DEVICE void fetch() {
    each([&](int step, int i, int j) {
      held[step] = {Real(i == j), 0};
      if (Operand::exists && j < columns) held[step] = operand.template get<Real>(i, first + j);
    });
  }
  DEVICE void put(Tile<COLUMNS>& tile) {
    each([&](int step, int i, int j) { tile(i, j) = held[step]; });
  }
  DEVICE void store(Tile<COLUMNS>& tile) {
    each([&](int, int i, int j) { if (j < columns) operand.set(tile(i, j), i, first + j); });
  }
};

// Rows never move between lanes. A lane only keeps track of where LAPACK's swaps would put its row.
struct Row {
  Z at[N];
  int position, info = 0;
  int swapped_with = N - 1;  // What the step with this lane's number chose.
};

DEVICE void swap_positions(int& position, int k, int other) {
  position = position == other ? k : position == k ? other : position;
}

DEVICE unsigned group_ballot(bool holds) {
  return __ballot_sync(~0u, holds) >> (threadIdx.x % 32 / GROUP * GROUP) & ((1u << GROUP) - 1);
}

DEVICE void eliminate(Row& row, int lane) {
  UNROLL for (int k = 0; k < N - 1; k++) {
    bool remains = row.position >= k && lane < N;
    auto size = pivot_size(row.at[k]);
    size = remains ? size : -1;
    auto largest = size;
    UNROLL for (int d = 1; d < GROUP; d *= 2) largest = max(largest, __shfl_xor_sync(~0u, largest, d));
    unsigned tied = group_ballot(size == largest);
    if (__any_sync(~0u, tied & (tied - 1))) {
      int first = size == largest ? row.position : GROUP;
      UNROLL for (int d = 1; d < GROUP; d *= 2) first = min(first, __shfl_xor_sync(~0u, first, d));
      tied = group_ballot(row.position == first);
    }
    int top = 31 - __clz(tied), chosen = __shfl_sync(~0u, row.position, top, GROUP);
    swap_positions(row.position, k, chosen);
    if (lane == k) row.swapped_with = chosen;
    if (largest == 0 && !row.info) row.info = k + 1;

    bool is_below = row.position > k;
    Z quotient = divide(row.at[k], shuffle(row.at[k], top, GROUP));
    if (is_below && largest != 0) row.at[k] = quotient;
    UNROLL for (int j = k + 1; j < N; j++) {
      Z above = shuffle(row.at[j], top, GROUP);
      if (is_below) row.at[j] = multiply_add(-row.at[k], above, row.at[j]);
    }
  }
  const Z last = row.at[N - 1];
  if (group_ballot(row.position == N - 1 && last.re == 0 && last.im == 0) && !row.info) row.info = N;
}

// Reads the lower triangle. From the first minor that is not positive, the columns are NaN.
DEVICE void cholesky(Row& row, int lane) {
  UNROLL for (int k = 0; k < N; k++) {
    Real square = __shfl_sync(~0u, row.at[k].re, k, GROUP);
    if (!(square > 0) && !row.info) row.info = k + 1;
    Real root = row.info ? not_a_number() : sqrt(square);
    Z own = row.at[k] * (1 / root);
    UNROLL for (int j = k + 1; j < N; j++)
      row.at[j] = multiply_add(-own, conj(shuffle(own, j, GROUP)), row.at[j]);
    row.at[k] = lane > k ? own : Z{lane == k ? root : 0, 0};
  }
}

DEVICE void substitute(Tile<N>& factors, Z (&x)[N]) {
  auto t = [&](int i, int j) { return PERMUTE == AFTER ? factors(j, i) : factors(i, j); };
  if (FORWARD) UNROLL for (int j = 0; j < N; j++) {
    if (FORWARD != UNIT) x[j] = divide(x[j], t(j, j));
    UNROLL for (int i = j + 1; i < N; i++) x[i] = multiply_add(-t(i, j), x[j], x[i]);
  }
  auto upper = [&](int i, int j) { return BACKWARD == ADJOINT ? conj(t(j, i)) : t(i, j); };
  // The fence keeps the compiler from holding all of L in registers for the second sweep.
  if (BACKWARD == ADJOINT) __threadfence_block();
  if (BACKWARD) UNROLL for (int j = N - 1; j >= 0; j--) {
    if (BACKWARD != UNIT) x[j] = divide(x[j], upper(j, j));
    UNROLL for (int i = 0; i < j; i++) x[i] = multiply_add(-upper(i, j), x[j], x[i]);
  }
}

// `pivots` is written if the kernel factors, and read if not. With `logarithm`, `det` is the sign.
extern "C" __global__ void __launch_bounds__(THREADS) solve(
    void* a_memory, void* b_memory, void* x_memory, void* factors_memory, void* pivots_memory,
    void* info_memory, void* det_memory, void* logarithm_memory, const Integers given) {
  __shared__ Tile<N> matrices[MATRICES];
  __shared__ Tile<WIDTH> sides[MATRICES];
  __shared__ unsigned char origins[MATRICES][GROUP], has_failed[MATRICES];

  // Groups past the end repeat the last one's work, and write nothing.
  const int lane = threadIdx.x % GROUP, group = threadIdx.x / GROUP;
  const unsigned count = given.count, tiles = given.tiles, wanted = blockIdx.x * MATRICES + group;
  unsigned item = min(wanted, count - 1), tile = 0;
  if (tiles > 1) tile = item % tiles, item /= tiles;
  const Entry entry(item, given.batch);
  VIEW(a); VIEW(b); VIEW(x); VIEW(factors); VIEW(pivots); VIEW(info); VIEW(det); VIEW(logarithm);
  const long long first = (long long)tile * WIDTH;
  const int columns = min(given.columns - first, (long long)WIDTH);
  const bool reports = wanted < count && tile == 0;

  Tile<N>& matrix = matrices[group];
  Row row;
  row.position = lane;
  {
    Transfer<a_view, N> from_a{a, lane, N, 0};
    Transfer<b_view, WIDTH> from_b{b, lane, columns, first};
    from_a.fetch();
    if (x.exists) from_b.fetch();
    if (!FACTOR && PERMUTE && lane < N) row.swapped_with = pivots.number(lane) - 1;
    from_a.put(matrix);
    if (x.exists) from_b.put(sides[group]);
  }

  if (FACTOR) {
    __syncwarp();
    UNROLL for (int j = 0; j < N; j++) row.at[j] = matrix(min(lane, N - 1), j);
    if (FACTOR == LU) eliminate(row, lane);
    else cholesky(row, lane);
    __syncwarp();
    if (lane < N) UNROLL for (int j = 0; j < N; j++) matrix(row.position, j) = row.at[j];
    __syncwarp();
    if (factors.exists && reports && factors.is_first)
      Transfer<factors_view, N>{factors, lane, N, 0}.store(matrix);
    if (pivots.exists && reports && pivots.is_first && lane < N)
      pivots.number(lane) = row.swapped_with + 1;
    if (info.exists && reports && info.is_first && lane == 0) info.number() = row.info;
  } else if (PERMUTE) {
    UNROLL for (int k = 0; k < N; k++) {
      int other = __shfl_sync(~0u, row.swapped_with, k, GROUP);
      if (other < 0 || other >= N) row.info = k + 1;
      else swap_positions(row.position, k, other);
    }
  }

  if (det.exists) {
    Z pivot = lane < N ? matrix(lane, lane) : Z{1, 0};
    if (lane < N && row.swapped_with != lane) pivot = -pivot;
    write_determinant<GROUP, 1>({pivot}, lane, reports, det, logarithm);
  }

  if (!x.exists) return;
  origins[group][row.position] = lane;
  if (lane == 0) has_failed[group] = row.info != 0;
  __syncthreads();
  if (threadIdx.x < MATRICES * WIDTH) {
    const int m = threadIdx.x / WIDTH, j = threadIdx.x % WIDTH;
    Z column[N];
    UNROLL for (int i = 0; i < N; i++) column[i] = sides[m](PERMUTE == BEFORE ? origins[m][i] : i, j);
    substitute(matrices[m], column);
    // Without a solution, no entry may look like part of one.
    const bool fails = PERMUTE && has_failed[m];
    UNROLL for (int i = 0; i < N; i++)
      sides[m](PERMUTE == AFTER ? origins[m][i] : i, j) = fails ? Z{not_a_number(), not_a_number()} : column[i];
  }
  __syncthreads();
  if (wanted < count) Transfer<x_view, WIDTH>{x, lane, columns, first}.store(sides[group]);
}

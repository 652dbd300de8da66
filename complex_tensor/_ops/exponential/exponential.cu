// The exponential of matrices of N rows, by scaling and squaring. Arithmetic is done in `Real`.
//
// A block holds MATRICES of them in shared memory. A thread computes a SIDE × SIDE piece of each
// product. While a diagonal entry is near one, the kernel holds it less one: otherwise the small
// terms of a much-halved matrix would be rounded away. With D for those ones, R + D is squared as
// R² + DR + RD + D.

typedef Complex<Real> Z;
constexpr int PIECES = (N + SIDE - 1) / SIDE, ROWS = PIECES * SIDE, TEAM = PIECES * PIECES;
constexpr int NOT_FINITE = 1 << 16;

// The odd pitch spreads rows over the banks. Rows and columns from N on are zero.
struct Matrix {
  Z values[ROWS * (ROWS | 1)];
  DEVICE Z& operator()(int i, int j) { return values[i * (ROWS | 1) + j]; }
};

struct Piece {
  int row, column;
  Z at[SIDE][SIDE];

  template <class Visit>
  DEVICE void each(Visit visit) {
    UNROLL for (int r = 0; r < SIDE; r++)
      UNROLL for (int c = 0; c < SIDE; c++) visit(at[r][c], row + r * PIECES, column + c * PIECES);
  }
  DEVICE void become_product(Matrix& a, Matrix& b) {
    each([](Z& z, int, int) { z = {0, 0}; });
    _Pragma("unroll 4") for (int k = 0; k < N; k++)
      each([&](Z& z, int i, int j) { z = multiply_add(a(i, k), b(k, j), z); });
  }
  // Waits for the readers of the old values, and then for all the new ones.
  DEVICE void publish(Matrix& matrix, bool writes) {
    __syncthreads();
    if (writes) each([&](Z& z, int i, int j) { matrix(i, j) = z; });
    __syncthreads();
  }
};

// How often to halve a matrix of this 1-norm to bring it to at most one, or -1 if it is not finite.
DEVICE int halvings_for(double norm) {
  const int exponent = (__double_as_longlong(norm) >> 52 & 2047) - 1022;
  return exponent == 1025 ? -1 : max(exponent, 0);
}

extern "C" __global__ void __launch_bounds__(THREADS) exponential(
    void* a_memory, void* result_memory, const Integers given) {
  __shared__ Matrix scaled[MATRICES], sums[MATRICES];
  __shared__ int halvings[MATRICES + 1];  // The last is the block's most.
  __shared__ bool offsets[MATRICES][ROWS];

  // Spare threads repeat the last matrix's work, and write nothing.
  const int own = min(int(threadIdx.x / TEAM), MATRICES - 1), rank = threadIdx.x % TEAM;
  const unsigned count = given.count, wanted = blockIdx.x * MATRICES + own;
  const bool writes = threadIdx.x < MATRICES * TEAM;
  const Entry entry(min(wanted, count - 1), given.batch);
  VIEW(a); VIEW(result);
  Matrix &x = scaled[own], &e = sums[own];

  Piece piece{rank / PIECES, rank % PIECES};
  bool* lacks_one = offsets[own];
  for (int m = threadIdx.x; m <= MATRICES; m += THREADS) halvings[m] = 0;
  for (int i = rank; i < ROWS; i += TEAM) lacks_one[i] = true;
  piece.each([&](Z& z, int i, int j) { z = i < N && j < N ? a.template get<Real>(i, j) : Z{0, 0}; });
  piece.publish(x, writes);
  for (int j = rank; j < N; j += TEAM) {
    double norm = 0;
    UNROLL for (int i = 0; i < N; i++) norm += hypot(x(i, j).re, x(i, j).im);
    const int needed = halvings_for(norm);
    atomicMax(&halvings[own], needed < 0 ? NOT_FINITE : needed);
    atomicMax(&halvings[MATRICES], needed);
  }
  __syncthreads();
  const int squarings = halvings[own];
  const double scale = squarings == NOT_FINITE ? __int_as_float(0x7fffffff) : ldexp(1., -squarings);
  piece.each([&](Z& z, int, int) { z = {Real(z.re * scale), Real(z.im * scale)}; });
  piece.publish(x, writes);

  // Horner's rule: exp(X) - I = X + X·(X + X·(X + ...) / 3) / 2.
  for (int k = TERMS; k > 1; k--) {
    piece.each([&](Z& z, int, int) { z = z * (Real(1) / k); });
    piece.publish(e, writes);
    piece.become_product(x, e);
    piece.each([&](Z& z, int i, int j) { z = z + x(i, j); });
  }
  for (int done = 0; done < halvings[MATRICES]; done++) {
    __syncthreads();
    piece.each([&](Z& z, int i, int j) {
      if (writes && i == j && lacks_one[i] && fabs(z.re) + fabs(z.im) > Real(0.5))
        z.re += 1, lacks_one[i] = false;
    });
    piece.publish(e, writes);
    if (done >= squarings) continue;
    piece.become_product(e, e);
    piece.each([&](Z& z, int i, int j) { z = z + e(i, j) * Real(lacks_one[i] + lacks_one[j]); });
  }
  piece.each([&](Z& z, int i, int j) {
    if (i == j) z.re += lacks_one[i];
    if (writes && wanted < count && i < N && j < N) result.set(z, i, j);
  });
}

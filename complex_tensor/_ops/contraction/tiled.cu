// A contraction by tiles. A block reads a tile of each operand in that operand's memory order, sums
// from shared memory, and writes its results in their memory order. Along `blockIdx.y`, blocks
// share out the steps of a sum, and each writes a result of its own. `staging.py` describes `Plan`.
//
// No access needs a mask. What would overhang a tensor or a tile is moved back to end with it, so
// some elements are read twice, and some results are written twice with the same value.

enum Role { BATCH, ROWS, COLUMNS, DEPTH };

struct Digit {
  unsigned step, base;
  DEVICE int of(unsigned number) const { return number / step % base; }
};

struct Walk {
  int threads, slots;
  Digit lanes[RANK], repeats[RANK];
  int places[RANK], role_places[4], size;
};

struct Plan {
  int threads, workers, groups[4], pairs[4];
  Digit low[4], high[4];
  Walk walks[3];
  int tile[RANK];
  bool whole[RANK], ragged[RANK];  // One tile covers the dim; the last two of a sum overlap.
  int rows, columns, depth;
  int pieces;  // Words for each element on tensor cores: 1 for 16-bit parts, 3 for float32. Or 0.
};

// One element that a thread moves. The lanes' share of an offset is the same for all its elements.
struct Spot {
  int lane[RANK], repeat[RANK], place;
  DEVICE Index offset(const int* coordinates, const Index* stride) const {
    Index sum = 0;
    UNROLL for (int d = 0; d < RANK; d++) sum += coordinates[d] * stride[d];
    return sum;
  }
  template <class Tensor>
  DEVICE auto in(const Tensor& x, Index start = 0) const {
    return x.data + (start + offset(lane, x.stride)) + offset(repeat, x.stride);
  }
};

template <class Given, int WHICH, class Visit>
DEVICE void walk(Visit visit) {
  constexpr Plan P = Given::plan();
  constexpr Walk W = P.walks[WHICH];
  UNROLL for (int slot = 0; slot < W.slots; slot++) {
    Spot spot = {};
    UNROLL for (int d = 0; d < RANK; d++) {
      const int lanes = W.lanes[d].base;
      spot.lane[d] = W.lanes[d].of(threadIdx.x);
      spot.repeat[d] = min(W.repeats[d].of(slot) * lanes, P.tile[d] - lanes);
      spot.place += spot.lane[d] * W.places[d] + spot.repeat[d] * W.places[d];
    }
    visit(slot, spot);
  }
}

// How far a thread's i-th row or column lies from its first.
template <class Given>
DEVICE int nth(int role, int i) {
  constexpr Plan P = Given::plan();
  return i / P.pairs[role] * P.pairs[role] * P.groups[role] + i % P.pairs[role];
}

// Adds the terms of one pair of tiles. `left` and `right` point at the thread's first elements.
template <class Given, class Left, class Right, class Out, int HEIGHT, int WIDTH>
DEVICE void multiply(Number (&sums)[HEIGHT][WIDTH], const Number* left, const Number* right,
                     int slice) {
  constexpr Plan P = Given::plan();
  constexpr Walk L = P.walks[0], R = P.walks[1];
  constexpr int SLICES = P.groups[DEPTH];
  // Where registers allow it, each step is summed by itself, which keeps a long sum's error small.
  constexpr bool BY_STEP = HEIGHT * WIDTH <= 8;
  Number fresh[HEIGHT][WIDTH] = {};
  _Pragma("unroll 16") for (int k = 0; k < P.depth; k += SLICES) {
    if (P.depth % SLICES && k + slice >= P.depth) break;
    UNROLL for (int i = 0; i < HEIGHT; i++) UNROLL for (int j = 0; j < WIDTH; j++) {
      Number a = left[k * L.role_places[DEPTH] + nth<Given>(ROWS, i) * L.role_places[ROWS]];
      Number b = right[k * R.role_places[DEPTH] + nth<Given>(COLUMNS, j) * R.role_places[COLUMNS]];
      accumulate<Left, Right, Out>(BY_STEP ? fresh[i][j] : sums[i][j], a, b);
    }
  }
  UNROLL for (int i = 0; i < HEIGHT; i++) UNROLL for (int j = 0; j < WIDTH; j++) {
    if (BY_STEP) sums[i][j] = sums[i][j] + fresh[i][j];
  }
}

// The same on tensor cores, whose slices take eight terms at a time. They truncate as they add, so
// they add only a few leading terms together. `fine` gets the smaller pieces' terms, at the second piece's scale.
template <class Given, class Left, class Right, int HEIGHT, int WIDTH>
DEVICE void multiply(Number (&sums)[HEIGHT][WIDTH], Number (&fine)[HEIGHT][WIDTH],
                     const unsigned* left, const unsigned* right, int slice) {
  constexpr Plan P = Given::plan();
  constexpr Walk L = P.walks[0], R = P.walks[1];
  constexpr int PIECES = P.pieces, AT_ONCE = 8 * P.groups[DEPTH];
  const int g = threadIdx.x / 4 % 8, t = threadIdx.x % 4, ahead = 7 * slice + t;
  left += ahead * L.role_places[DEPTH];
  right += ahead * R.role_places[DEPTH] + (g - 2 * t) * R.role_places[COLUMNS];
  UNROLL for (int first = 0; first < P.depth; first += AT_ONCE) {
    unsigned a[PIECES][HEIGHT][2], b[PIECES][WIDTH][2];
    UNROLL for (int piece = 0; piece < PIECES; piece++) UNROLL for (int e = 0; e < 2; e++) {
      const int k = first + 4 * e, plane = piece * (L.size + R.size);
      const bool exists = first + AT_ONCE <= P.depth || k + slice + ahead < P.depth;
      const unsigned* rows = left + plane + k * L.role_places[DEPTH];
      const unsigned* columns = right + plane + k * R.role_places[DEPTH];
      UNROLL for (int i = 0; i < HEIGHT; i++) {
        a[piece][i][e] = exists ? rows[nth<Given>(ROWS, i) * L.role_places[ROWS]] : 0;
      }
      UNROLL for (int j = 0; j < WIDTH; j += 2) {
        b[piece][j][e] = exists ? columns[nth<Given>(COLUMNS, j) * R.role_places[COLUMNS]] : 0;
      }
    }
    UNROLL for (int j = 0; j < WIDTH; j += 2) UNROLL for (int i = 0; i < HEIGHT; i += 2) {
      auto add = [&](Number* top, Number* low, int p, int q) {
        constexpr bool BFLOAT = PIECES == 3 || IS_BFLOAT16<typename Left::Part>;
        multiply_on_cores<BFLOAT, Left::is_conj, Right::is_conj>(top, low, a[p][i], a[p][i + 1], b[q][j]);
      };
      Number leading[2][2] = {}, finest[2][2] = {};
      add(leading[0], leading[1], 0, 0);
      if constexpr (PIECES == 3) {
        UNROLL for (int p = 0; p < 3; p++) add(finest[0], finest[1], p, 2 - p);
        UNROLL for (int p = 0; p < 2; p++) add(fine[i] + j, fine[i + 1] + j, p, 1 - p);
      }
      UNROLL for (int y = 0; y < 2; y++) UNROLL for (int x = 0; x < 2; x++) {
        sums[i + y][j + x] = sums[i + y][j + x] + leading[y][x];
        if (PIECES == 3) fine[i + y][j + x] = fine[i + y][j + x] + finest[y][x] * Wide(1 / PIECE_SCALE);
      }
    }
  }
}

// Puts an operand's element at a place in shared memory.
template <class Given, class Tensor, class Stored>
DEVICE void hold(Number* shared, int place, Stored x) {
  constexpr Plan P = Given::plan();
  unsigned* words = (unsigned*)shared + place;
  if constexpr (P.pieces == 0) {
    shared[place] = Tensor::widen(x);
  } else if constexpr (P.pieces == 3) {
    unsigned pieces[3];
    split_in_pieces(x, pieces);
    UNROLL for (int i = 0; i < 3; i++) words[i * (P.walks[0].size + P.walks[1].size)] = pieces[i];
  } else if constexpr (Tensor::is_paired) {
    *words = x;
  } else {
    *words = x.re.bits | unsigned(x.im.bits) << 16;
  }
}

template <class Given, class Left, class Right, class Addend, class Out>
DEVICE void contract(Left left, Right right, Addend addend, Out out, const Index* size, Index split) {
  constexpr Plan P = Given::plan();
  constexpr Walk L = P.walks[0], R = P.walks[1], O = P.walks[2];
  constexpr int SLICES = P.groups[DEPTH];
  extern __shared__ __align__(16) Number shared[];

  int overlap[RANK];
  unsigned tiles[RANK], steps = 1;
  UNROLL for (int d = 0; d < RANK; d++) {
    tiles[d] = P.whole[d] ? 1 : (size[d] + P.tile[d] - 1) / P.tile[d];
    if (d >= KEPT) steps *= tiles[d];
  }
  // Takes the next coordinate of a tile from `number`, and returns where that tile starts.
  auto locate = [&](unsigned& number, int d, bool is_last) {
    constexpr Plan P = Given::plan();
    Index start = Index(is_last && !P.whole[d] ? number : number % tiles[d]) * P.tile[d];
    number /= tiles[d];
    overlap[d] = P.whole[d] || d >= KEPT && !P.ragged[d] ? 0 : max(start + P.tile[d] - size[d], Index(0));
    return start - overlap[d];
  };
  unsigned block = blockIdx.x;
  UNROLL for (int d = 0; d < KEPT; d++) {
    Index start = locate(block, d, d + 1 == KEPT);
    left.data += start * left.stride[d];
    right.data += start * right.stride[d];
    addend.data += start * addend.stride[d];
    out.data += start * out.stride[d];
  }

  // The next tiles wait in registers while the present ones are multiplied.
  decltype(left.read(nullptr)) next_left[L.slots];
  decltype(right.read(nullptr)) next_right[R.slots];
  auto fetch = [&](unsigned step) {
    Index in_left = 0, in_right = 0;
    UNROLL for (int d = KEPT; d < RANK; d++) {
      Index start = locate(step, d, d + 1 == RANK);
      in_left += start * left.stride[d];
      in_right += start * right.stride[d];
    }
    walk<Given, 0>([&](int slot, const Spot& spot) { next_left[slot] = left.read(spot.in(left, in_left)); });
    walk<Given, 1>([&](int slot, const Spot& spot) { next_right[slot] = right.read(spot.in(right, in_right)); });
  };

  int in_left = 0, in_right = L.size, in_out = 0, slice = 0;
  UNROLL for (int role = 0; role < 4; role++) {
    int at = P.low[role].of(threadIdx.x) + P.low[role].base * P.high[role].of(threadIdx.x);
    at *= P.pairs[role];
    in_left += at * L.role_places[role];
    in_right += at * R.role_places[role];
    in_out += at * O.role_places[role];
    if (role == DEPTH) slice = at;
  }
  const bool works = P.workers == P.threads || threadIdx.x < P.workers;

  constexpr int RIGHT_START = L.size;
  Number sums[P.rows][P.columns] = {}, fine[P.rows][P.columns] = {};
  fetch(blockIdx.y);
  for (unsigned step = blockIdx.y;;) {
    // Terms that an earlier step had become zero in both operands, since one may be infinite.
    UNROLL for (int d = KEPT; d < RANK; d++) {
      if (!overlap[d]) continue;
      auto is_old = [&](const Spot& spot) { return spot.lane[d] + spot.repeat[d] < overlap[d]; };
      walk<Given, 0>([&](int slot, const Spot& spot) { if (is_old(spot)) next_left[slot] = {}; });
      walk<Given, 1>([&](int slot, const Spot& spot) { if (is_old(spot)) next_right[slot] = {}; });
    }
    walk<Given, 0>([&](int slot, const Spot& spot) { hold<Given, Left>(shared, spot.place, next_left[slot]); });
    walk<Given, 1>([&](int slot, const Spot& spot) {
      hold<Given, Right>(shared, RIGHT_START + spot.place, next_right[slot]);
    });
    step += gridDim.y;
    bool is_last = true;
    UNROLL for (int d = KEPT; d < RANK; d++) if (!P.whole[d]) is_last = step >= steps;
    if (!is_last) fetch(step);  // After the barrier, the compiler would put it off.
    __syncthreads();
    if constexpr (P.pieces) {
      const unsigned* words = (const unsigned*)shared;
      if (works) multiply<Given, Left, Right>(sums, fine, words + in_left, words + in_right, slice);
    } else {
      if (works) multiply<Given, Left, Right, Out>(sums, shared + in_left, shared + in_right, slice);
    }
    __syncthreads();
    if (is_last) break;
  }

  if constexpr (P.pieces == 3) {
    // The small pieces of an infinity are NaN. The leading ones alone decide such a result.
    UNROLL for (int i = 0; i < P.rows; i++) UNROLL for (int j = 0; j < P.columns; j++) {
      if (isfinite(fine[i][j].re)) sums[i][j].re += fine[i][j].re * (1 / PIECE_SCALE);
      if (isfinite(fine[i][j].im)) sums[i][j].im += fine[i][j].im * (1 / PIECE_SCALE);
    }
  }

  // Slices are added as a tree, and the last few by the threads that write.
  constexpr int LAST = SLICES < 4 ? SLICES : 4, APART = O.role_places[DEPTH];
  UNROLL for (int live = SLICES; live >= LAST; live /= 2) {
    if (works && slice < live) {
      UNROLL for (int i = 0; i < P.rows; i++) UNROLL for (int j = 0; j < P.columns; j++) {
        int place = nth<Given>(ROWS, i) * O.role_places[ROWS] + nth<Given>(COLUMNS, j) * O.role_places[COLUMNS];
        if (live < SLICES) sums[i][j] = sums[i][j] + shared[in_out + place + live * APART];
        shared[in_out + place] = sums[i][j];
      }
    }
    __syncthreads();
  }
  if (O.threads < P.threads && threadIdx.x >= O.threads) return;
  walk<Given, 2>([&](int, const Spot& spot) {
    Number sum = shared[spot.place];
    UNROLL for (int i = 1; i < LAST; i++) sum = sum + shared[spot.place + i * APART];
    sum = plus_addend(sum, addend, spot.in(addend) - addend.data);
    out.write(spot.in(out, blockIdx.y * split), sum);
  });
}

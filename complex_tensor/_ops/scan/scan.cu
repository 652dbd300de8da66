// h[t] = a[t]·h[t−1] + b[t] in one pass. Each entry of the batch is a sequence along its rows.
//
// A thread holds STEPS consecutive steps, SEGMENTS threads make a tile of one sequence, and a block
// has tiles of several sequences. If there are enough sequences, a block WALKS along its own.
// Otherwise it has one tile, and learns the state at its start from the earlier tiles' summaries.
// They are always joined in one order, so that results repeat.
//
// Values are held as `Real`, and a thread steps in `State`. An absent `a` is one. An absent `b` is
// zero, and an absent `initial` is START. GRADIENT runs the adjoint recurrence
// g[t] = conj(a[t+1])·g[t+1] + b[t], for which `a` comes conjugated and REVERSE is flipped.

typedef Complex<Real> Z;
typedef Complex<double> Wide;

constexpr int SEQUENCES = THREADS / SEGMENTS, TILE = SEGMENTS * STEPS;
// The distance between the threads of neighbouring segments, and how many of those share a warp.
constexpr int APART = TIME_FIRST ? 1 : SEQUENCES;
constexpr int IN_WARP = APART >= 32 ? 1 : 32 / APART < SEGMENTS ? 32 / APART : SEGMENTS;
constexpr int WARPS = SEGMENTS / IN_WARP;
constexpr bool GATED = a_view::exists, DRIVEN = b_view::exists, VARYING = GATED && !CONSTANT;

template <class To, class From>
DEVICE Complex<To> cast(Complex<From> z) { return {To(z.re), To(z.im)}; }

// A stretch of steps, as the map h → gain·h + offset. It is kept in double: a constant gate's
// power would repeat its rounding error, and a product can overflow where no state does.
struct Stretch {
  Wide gain = {1, 0}, offset = {0, 0};

  DEVICE Wide applied_to(Wide h) const {
    if (!GATED) return h + offset;
    if (!DRIVEN) return gain * h;
    // A zero state stays zero under gates that are finite, even if their product is not.
    return h.re == 0 && h.im == 0 ? offset : multiply_add(gain, h, offset);
  }
  DEVICE Stretch after(const Stretch& earlier) const {
    Stretch both;
    if (GATED) both.gain = gain * earlier.gain;
    if (DRIVEN) both.offset = applied_to(earlier.offset);
    return both;
  }
  // Visits the numbers that are not known beforehand.
  template <class Visit>
  DEVICE void each(Visit visit) {
    if (GATED) visit(gain.re, 0), visit(gain.im, 1);
    if (DRIVEN) visit(offset.re, 2 * GATED), visit(offset.im, 2 * GATED + 1);
  }
};
constexpr int WORDS = 2 * (GATED + DRIVEN);

DEVICE int segment() { return threadIdx.x / APART % SEGMENTS; }
DEVICE int warp() { return segment() / IN_WARP; }
DEVICE int sequence() { return TIME_FIRST ? threadIdx.x / SEGMENTS : threadIdx.x % SEQUENCES; }

DEVICE Stretch from_earlier_segment(Stretch s, int distance) {
  s.each([&](double& x, int) { x = __shfl_up_sync(~0u, x, distance * APART); });
  return s;
}

__shared__ double totals[WORDS][WARPS][SEQUENCES];

DEVICE Stretch total_of(int warp) {
  Stretch total;
  total.each([&](double& x, int w) { x = totals[w][warp][sequence()]; });
  return total;
}

// Joins a sequence's segments in each warp into `totals`, and returns those before this thread's.
DEVICE Stretch scan_in_warps(Stretch own, bool matters = true) {
  const int place = segment() % IN_WARP;
  if (matters) UNROLL for (int distance = 1; distance < IN_WARP; distance *= 2) {
    Stretch earlier = from_earlier_segment(own, distance);
    if (place >= distance) own = own.after(earlier);
  }
  __syncthreads();
  if (place == IN_WARP - 1) own.each([&](double& x, int w) { totals[w][warp()][sequence()] = x; });
  __syncthreads();
  return IN_WARP > 1 ? from_earlier_segment(own, 1) : own;
}

// Summaries start out as words of all ones, which no published number has. Level l holds one for
// each SEGMENTS^l tiles, so a tile reads as many at each level as that digit of its number says.
// Blocks start in the order of their numbers, so whatever a block waits for is under way.
DEVICE Stretch earlier_tiles(Stretch own, unsigned tile, unsigned tiles, volatile long long* level,
                             long long sequences) {
  Stretch before;
  bool closes_group = true;
  for (bool is_empty = true; tiles > 1; tile /= SEGMENTS) {
    auto word = [&](unsigned of, int w) { return level + ((long long)of * WORDS + w) * sequences; };
    if (closes_group && segment() == 0)
      own.each([&](double& x, int w) { *word(tile, w) = x == x ? __double_as_longlong(x) : ~0ull >> 1; });
    const int digit = tile % SEGMENTS;
    if (digit) {
      Stretch other;
      for (bool missing = segment() < digit; missing;) {
        missing = false;
        other.each([&](double& x, int w) {
          long long bits = *word(tile - digit + segment(), w);
          x = __longlong_as_double(bits), missing |= bits == -1;
        });
      }
      scan_in_warps(other, warp() * IN_WARP < digit);
      Stretch group = total_of(0);
      for (int next = 1; next * IN_WARP < digit; next++) group = total_of(next).after(group);
      own = own.after(group);
      before = is_empty ? group : before.after(group), is_empty = false;
    }
    closes_group &= digit == SEGMENTS - 1;
    level += (long long)tiles * WORDS * sequences;
    tiles = (tiles + SEGMENTS - 1) / SEGMENTS;
  }
  return before;
}

// A tile's steps in memory. If STAGED, neighbouring threads move neighbouring steps, and trade them.
struct Steps {
  long long first, length;

  DEVICE static int held(int e) { return segment() * STEPS + e; }
  DEVICE static int moved(int e) { return STAGED ? e * SEGMENTS + segment() : held(e); }
  DEVICE int remaining() const { return min(length - first, (long long)TILE + 1); }
  DEVICE long long row(int step) const { return REVERSE ? length - 1 - first - step : first + step; }

  // Calls `visit(e, view)` with a view of each step that this thread moves, if there is that step.
  template <class Operand, class Visit>
  DEVICE void each(Operand x, int shift, Visit visit) const {
    constexpr int SKIP = STAGED ? SEGMENTS : 1;
    const int own = moved(0) + shift, left = remaining() - own;
    const long long bytes = (REVERSE ? -SKIP : SKIP) * x.row * (long long)sizeof *x.start;
    x.start += row(own) * x.row;
    UNROLL for (int e = 0; e < STEPS; e++) {
      if ((e || first || own >= 0) && e * SKIP < left) visit(e, x);
      x.start = decltype(x.start)((char*)x.start + bytes);
    }
  }
  // `outside` stands for the steps before the first and after the last.
  template <class Operand>
  DEVICE void load(Z (&values)[STEPS], const Operand& x, Z outside, int shift = 0) const {
    UNROLL for (int e = 0; e < STEPS; e++) values[e] = outside;
    each(x, shift, [&](int e, const Operand& at) { values[e] = at.template get<Real>(); });
  }
  template <class Operand>
  DEVICE void prefetch(const Operand& x) const {
    each(x, 0, [&](int, const Operand& at) { at.prefetch(); });
  }
  template <class Operand>
  DEVICE void store(const Z (&values)[STEPS], const Operand& x) const {
    each(x, 0, [&](int e, const Operand& at) { at.set(values[e]); });
  }
  DEVICE static Z& staged(int step) {
    __shared__ Z stage[STAGED ? THREADS * (STEPS + 1) : 1];
    const int at = step + step / STEPS;
    return stage[TIME_FIRST ? sequence() * (TILE + SEGMENTS) + at : at * SEQUENCES + sequence()];
  }
  template <bool INWARD>
  DEVICE static void trade(Z (&values)[STEPS]) {
    if (!STAGED) return;
    __syncthreads();
    UNROLL for (int e = 0; e < STEPS; e++) staged(INWARD ? moved(e) : held(e)) = values[e];
    __syncthreads();
    UNROLL for (int e = 0; e < STEPS; e++) values[e] = staged(INWARD ? held(e) : moved(e));
  }
};

// In the GRADIENT, `h` gets g, and `states` is the forward pass's result. For a gate that is
// CONSTANT in time, `grad_a` gets one row from each block.
extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT) scan(
    void* a_memory, void* b_memory, void* initial_memory, void* h_memory, void* states_memory,
    void* grad_a_memory, void* grad_initial_memory, void* summaries_memory, const Integers given) {
  const unsigned count = given.count, tiles = given.tiles;
  const unsigned groups = (count + SEQUENCES - 1) / SEQUENCES, first_tile = blockIdx.x / groups;
  // Threads past the end repeat the last sequence, and write nothing.
  const unsigned wanted = blockIdx.x % groups * SEQUENCES + sequence();
  const bool writes = wanted < count;
  const Entry entry(min(wanted, count - 1), given.batch);
  VIEW(a); VIEW(b); VIEW(initial); VIEW(h); VIEW(states); VIEW(grad_a); VIEW(grad_initial);

  const Z constant = CONSTANT ? a.get<Real>() : Z{1, 0};
  const Z start = initial.exists ? initial.get<Real>() : Z{START, 0};
  Wide reached = GRADIENT ? Wide{0, 0} : cast<double>(start);
  Z sum = {0, 0};

  for (unsigned tile = first_tile; tile < (WALKS ? tiles : first_tile + 1); tile++) {
    const Steps steps{(long long)tile * TILE, given.length};
    Z values[STEPS], gates[STEPS], earlier[STEPS];
    if (DRIVEN) steps.load(values, b, {0, 0});
    if (VARYING) steps.load(gates, a, {1, 0}, -GRADIENT);
    if (grad_a.exists) steps.load(earlier, states, start, 1);
    // Memory stays busy while the block computes.
    if (WALKS && tile + 1 < tiles) {
      const Steps later{steps.first + TILE, given.length};
      if (DRIVEN) later.prefetch(b);
      if (VARYING) later.prefetch(a);
      if (grad_a.exists) later.prefetch(states);
    }
    if (DRIVEN) steps.trade<true>(values);
    if (VARYING) steps.trade<true>(gates);

    auto gate = [&](int e) { return cast<State>(CONSTANT ? constant : gates[e]); };
    auto advance = [&](Complex<State> state, int e) {
      if (!DRIVEN) return gate(e) * state;
      Complex<State> term = cast<State>(values[e]);
      return GATED ? multiply_add(gate(e), state, term) : state + term;
    };

    Stretch own;
    Complex<State> state = {!DRIVEN, 0};
    UNROLL for (int e = 0; e < STEPS; e++) state = advance(state, e);
    (DRIVEN ? own.offset : own.gain) = cast<double>(state);
    if (DRIVEN && GATED) {
      own.gain = cast<double>(gate(0));
      if (CONSTANT) UNROLL for (int e = 1; e < STEPS; e *= 2) own.gain = own.gain * own.gain;
      else UNROLL for (int e = 1; e < STEPS; e++) own.gain = own.gain * cast<double>(gate(e));
    }

    const Stretch within = scan_in_warps(own);
    Wide entering;
    if (WALKS) {
      _Pragma("unroll 4") for (int other = 0; other < WARPS; other++) {
        if (other == warp()) entering = reached;
        reached = total_of(other).applied_to(reached);
      }
    } else {
      Stretch all = total_of(0), before;
      for (int other = 1; other < WARPS; other++) {
        if (other == warp()) before = all;
        all = total_of(other).after(all);
      }
      long long* summaries = (long long*)summaries_memory + wanted;
      all = earlier_tiles(all, tile, tiles, summaries, (long long)groups * SEQUENCES);
      entering = tile ? all.applied_to(reached) : reached;
      if (warp()) entering = before.applied_to(entering);
    }
    state = cast<State>(segment() % IN_WARP ? within.applied_to(entering) : entering);
    UNROLL for (int e = 0; e < STEPS; e++) values[e] = cast<Real>(state = advance(state, e));

    if (grad_initial.exists && writes) UNROLL for (int e = 0; e < STEPS; e++)
      if (steps.held(e) == steps.remaining() - 1)
        grad_initial.set(a.get<Real>(steps.row(steps.held(e))) * values[e]);
    // From here on, the values lie as they move.
    steps.trade<false>(values);
    if (h.exists && writes) steps.store(values, h);
    if (!grad_a.exists) continue;
    UNROLL for (int e = 0; e < STEPS; e++) {
      values[e] = values[e] * conj(earlier[e]);
      if (steps.moved(e) < steps.remaining()) sum = sum + values[e];
    }
    if (VARYING && writes) steps.store(values, grad_a);
  }

  if (!(grad_a.exists && CONSTANT)) return;
  __shared__ Z sums[THREADS];
  UNROLL for (int half = SEGMENTS / 2; half; half /= 2) {
    if (segment() >= half && segment() < 2 * half) sums[threadIdx.x] = sum;
    __syncthreads();
    if (segment() < half) sum = sum + sums[threadIdx.x + half * APART];
  }
  if (writes && segment() == 0) grad_a.set(sum, first_tile);
}

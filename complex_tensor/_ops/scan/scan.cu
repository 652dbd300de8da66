// h[t] = a[t]·h[t−1] + b[t] in one pass. Each entry of the batch is a sequence along its rows.
//
// A thread holds STEPS consecutive steps, SEGMENTS threads make a tile of one sequence, and a block
// has tiles of several sequences. Tiles learn the state at their start from the earlier tiles'
// summaries, always added up in one order, so that results repeat.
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
constexpr bool GATED = a_view::exists, DRIVEN = b_view::exists;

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
DEVICE int sequence() { return TIME_FIRST ? threadIdx.x / SEGMENTS : threadIdx.x % SEQUENCES; }

DEVICE Stretch from_earlier_segment(Stretch s, int distance) {
  s.each([&](double& x, int) { x = __shfl_up_sync(~0u, x, distance * APART); });
  return s;
}

struct Scanned {
  Stretch before, all;
};

// Joins the stretches of a sequence's segments: those before this thread's, and all of them.
DEVICE Scanned scan_segments(Stretch own) {
  __shared__ double totals[WORDS][WARPS][SEQUENCES];
  const int place = segment() % IN_WARP, warp = segment() / IN_WARP;
  UNROLL for (int distance = 1; distance < IN_WARP; distance *= 2) {
    Stretch earlier = from_earlier_segment(own, distance);
    if (place >= distance) own = own.after(earlier);
  }
  Scanned result;
  Stretch within = IN_WARP > 1 ? from_earlier_segment(own, 1) : own;
  __syncthreads();
  if (place == IN_WARP - 1) own.each([&](double& x, int w) { totals[w][warp][sequence()] = x; });
  __syncthreads();
  _Pragma("unroll 2") for (int other = 0; other < WARPS; other++) {
    if (other == warp) result.before = result.all;
    Stretch next;
    next.each([&](double& x, int w) { x = totals[w][other][sequence()]; });
    result.all = other ? next.after(result.all) : next;
  }
  if (place) result.before = warp ? within.after(result.before) : within;
  return result;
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
      Stretch group = scan_segments(other).all;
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

  // `outside` stands for the steps before the first and after the last.
  template <class Operand>
  DEVICE void load(Z (&values)[STEPS], const Operand& x, Z outside, int shift = 0) const {
    const int low = first ? -1 : 0, high = remaining();
    UNROLL for (int e = 0; e < STEPS; e++) {
      const int step = moved(e) + shift;
      values[e] = outside;
      if (step >= low && step < high) values[e] = x.template get<Real>(row(step));
    }
  }
  template <class Operand>
  DEVICE void store(Z (&values)[STEPS], const Operand& x, bool writes) const {
    const int high = writes ? remaining() : 0;
    UNROLL for (int e = 0; e < STEPS; e++)
      if (moved(e) < high) x.set(values[e], row(moved(e)));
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
// CONSTANT in time, `grad_a` gets one row for each tile.
extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT) scan(
    void* a_memory, void* b_memory, void* initial_memory, void* h_memory, void* states_memory,
    void* grad_a_memory, void* grad_initial_memory, void* summaries_memory, const Integers given) {
  const unsigned count = given.count, tiles = given.tiles;
  const unsigned groups = (count + SEQUENCES - 1) / SEQUENCES, tile = blockIdx.x / groups;
  // Threads past the end repeat the last sequence, and write nothing.
  const unsigned wanted = blockIdx.x % groups * SEQUENCES + sequence();
  const bool writes = wanted < count;
  const Entry entry(min(wanted, count - 1), given.batch);
  VIEW(a); VIEW(b); VIEW(initial); VIEW(h); VIEW(states); VIEW(grad_a); VIEW(grad_initial);
  const Steps steps{(long long)tile * TILE, given.length};

  Z values[STEPS], gates[STEPS], earlier[STEPS];
  if (DRIVEN) steps.load(values, b, {0, 0});
  if (GATED && !CONSTANT) steps.load(gates, a, {1, 0}, -GRADIENT);
  const Z constant = CONSTANT ? a.get<Real>() : Z{1, 0};
  const Z start = initial.exists ? initial.get<Real>() : Z{START, 0};
  if (grad_a.exists) steps.load(earlier, states, start, 1);
  if (DRIVEN) steps.trade<true>(values);
  if (GATED && !CONSTANT) steps.trade<true>(gates);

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

  const Scanned scanned = scan_segments(own);
  Wide reached = GRADIENT ? Wide{0, 0} : cast<double>(start);
  if (SEGMENTS > 1 && tiles > 1) {
    long long* summaries = (long long*)summaries_memory + wanted;
    Stretch before = earlier_tiles(scanned.all, tile, tiles, summaries, (long long)groups * SEQUENCES);
    if (tile) reached = before.applied_to(reached);
  }
  state = cast<State>(segment() ? scanned.before.applied_to(reached) : reached);
  UNROLL for (int e = 0; e < STEPS; e++) values[e] = cast<Real>(state = advance(state, e));

  if (grad_initial.exists && writes) UNROLL for (int e = 0; e < STEPS; e++)
    if (steps.held(e) == steps.remaining() - 1)
      grad_initial.set(a.get<Real>(steps.row(steps.held(e))) * values[e]);
  // From here on, the values lie as they move.
  steps.trade<false>(values);
  if (h.exists) steps.store(values, h, writes);
  if (!grad_a.exists) return;

  UNROLL for (int e = 0; e < STEPS; e++) values[e] = values[e] * conj(earlier[e]);
  if (!CONSTANT) return steps.store(values, grad_a, writes);
  Z sum = {0, 0};
  UNROLL for (int e = 0; e < STEPS; e++)
    if (steps.moved(e) < steps.remaining()) sum = sum + values[e];
  __shared__ Z sums[THREADS];
  UNROLL for (int half = SEGMENTS / 2; half; half /= 2) {
    if (segment() >= half && segment() < 2 * half) sums[threadIdx.x] = sum;
    __syncthreads();
    if (segment() < half) sum = sum + sums[threadIdx.x + half * APART];
  }
  if (writes && segment() == 0) grad_a.set(sum, tile);
}

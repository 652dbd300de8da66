// Operands with any strides: RANK batch dims, the innermost first, and two dims within an entry.

// They count real numbers, and are zero where an operand broadcasts.
struct Strides {
  long long part, row, column, batch[RANK];
};

struct Entry {
  unsigned at[RANK];
  DEVICE Entry(unsigned flat, const long long* sizes) {
    UNROLL for (int d = 0; d < RANK - 1; d++) {
      at[d] = flat % unsigned(sizes[d]);
      flat /= unsigned(sizes[d]);
    }
    at[RANK - 1] = flat;
  }
};

// How an operand's parts lie. PAIRED ones move in one access.
enum Parts { NONE, REAL, SEPARATE, PAIRED };

// One entry of an operand.
template <class Part, Parts PARTS, bool CONJ = false, bool ROW_MAJOR = false>
struct View {
  static constexpr bool exists = PARTS != NONE, row_major = ROW_MAJOR;
  Part* start;
  long long part, row, column;
  // Of the entries that share this memory by broadcasting, one is the first.
  bool is_first = true;

  DEVICE View(void* memory, const Strides& strides, const Entry& entry)
      : start((Part*)memory), part(strides.part), row(strides.row), column(strides.column) {
    UNROLL for (int d = 0; d < RANK; d++) {
      start += entry.at[d] * strides.batch[d];
      is_first &= strides.batch[d] != 0 || entry.at[d] == 0;
    }
  }

  DEVICE Part& number(long long i = 0, long long j = 0) const { return start[i * row + j * column]; }

  template <class T>
  DEVICE Complex<T> get(long long i = 0, long long j = 0) const {
    const Part* at = &number(i, j);
    if (PARTS == REAL) return {T(*at), 0};
    Complex<Part> z = PARTS == PAIRED ? *(const Complex<Part>*)at : Complex<Part>{at[0], at[part]};
    return {T(z.re), CONJ ? -T(z.im) : T(z.im)};
  }

  DEVICE void prefetch() const {
#ifdef __CUDA_ARCH__
    asm volatile("prefetch.global.L2 [%0];" ::"l"(start));
    if (PARTS == SEPARATE) asm volatile("prefetch.global.L2 [%0];" ::"l"(start + part));
#endif
  }

  template <class T>
  DEVICE void set(Complex<T> z, long long i = 0, long long j = 0) const {
    Part *at = &number(i, j), re = Part(z.re), im = Part(CONJ ? -z.im : z.im);
    if (PARTS == REAL) *at = re;
    else if (PARTS == PAIRED) *(Complex<Part>*)at = {re, im};
    else at[0] = re, at[part] = im;
  }
};

// In a kernel with the parameters `void* name_memory` and `Integers given`, and with an `entry`.
#define VIEW(name) const name##_view name(name##_memory, given.name, entry)

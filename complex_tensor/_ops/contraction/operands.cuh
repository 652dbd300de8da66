// What both kernels share. Before it come `Wide`, the type of sums; `Index`; `RANK`; and `KEPT`,
// the number of dims that the result has. The summed dims follow those.

enum Form { ABSENT, REAL, PAIRS, PLANES };
typedef Complex<Wide> Number;

template <class T, Form FORM, bool CONJ>
struct Tensor {
  typedef T Part;
  static constexpr bool is_absent = FORM == ABSENT, is_complex = FORM > REAL;
  static constexpr bool is_paired = FORM == PAIRS, is_conj = CONJ;
  T* data;
  Index part, stride[RANK];

  // A 16-bit pair stays one word, since taking it apart would wait for the load.
  DEVICE auto read(const T* at) const {
    if constexpr (FORM == PAIRS && sizeof(T) == 2) return *(const unsigned*)at;
    else if constexpr (FORM == PAIRS) return *(const Complex<T>*)at;
    else if constexpr (FORM == ABSENT) return Complex<T>{T(1.f), T(0.f)};
    else return Complex<T>{*at, FORM == REAL ? T(0.f) : at[part]};
  }
  static DEVICE Number widen(Complex<T> x) { return {Wide(x.re), Wide(x.im)}; }
  static DEVICE Number widen(unsigned word) {
    Complex<T> x;
    x.re.bits = word, x.im.bits = word >> 16;
    return widen(x);
  }
  static DEVICE Wide imaginary(Number x) { return CONJ ? -x.im : x.im; }
  DEVICE void write(T* at, Number x) const {
    if (FORM == PAIRS) {
      *(Complex<T>*)at = {T(x.re), T(x.im)};
    } else {
      *at = T(x.re);
      if (FORM == PLANES) at[part] = T(x.im);
    }
  }
};

// A real operand has no zero part that could make NaN of an infinity.
template <class Left, class Right, class Out>
DEVICE void accumulate(Number& sum, Number a, Number b) {
  Wide a_im = Left::imaginary(a), b_im = Right::imaginary(b);
  sum.re = fma(a.re, b.re, sum.re);
  if (Out::is_complex && Right::is_complex) sum.im = fma(a.re, b_im, sum.im);
  if (Left::is_complex && Right::is_complex) sum.re = fma(-a_im, b_im, sum.re);
  if (Out::is_complex && Left::is_complex) sum.im = fma(a_im, b.re, sum.im);
}

template <class Addend>
DEVICE Number plus_addend(Number sum, const Addend& addend, Index offset) {
  if (Addend::is_absent) return sum;
  Number x = Addend::widen(addend.read(addend.data + offset));
  return {sum.re + x.re, sum.im + Addend::imaginary(x)};
}

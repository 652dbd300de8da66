// What both kernels share. FACTOR, FORWARD, BACKWARD and PERMUTE choose the steps, and arithmetic
// is done in `Real`.

enum { SKIP, LU, CHOLESKY };
enum { UNIT = 1, GENERAL, ADJOINT };  // The triangle's diagonal is ones, is stored, or it is Lᴴ.
enum { BEFORE = 1, AFTER };  // AFTER solves with the transpose: (PLU)ᵀ = UᵀLᵀPᵀ.

typedef Complex<Real> Z;

DEVICE Real not_a_number() { return __int_as_float(0x7fffffff); }
DEVICE int bits_of(float x) { return __float_as_int(x); }
DEVICE long long bits_of(double x) { return __double_as_longlong(x); }
DEVICE float product(float x, float y) { return __fmul_rn(x, y); }  // Never fused with a sum.
DEVICE double product(double x, double y) { return __dmul_rn(x, y); }
DEVICE float rough_reciprocal(float x) { return __fdividef(1, x); }
DEVICE double rough_reciprocal(double x) { return 1 / x; }
// A normal power of two that brings the positive x near one.
DEVICE float scale_for(float x) { return __int_as_float(max(253 - (bits_of(x) >> 23), 1) << 23); }
DEVICE double scale_for(double x) {
  return __longlong_as_double(max(2045 - (bits_of(x) >> 52), 1ll) << 52);
}

// a / b, at any scale. It is exact for a = b, so that equal rows leave a zero pivot.
DEVICE Z divide(Z a, Z b) {
  Real scale = scale_for(fmax(fabs(b.re), fabs(b.im)));
  a = a * scale, b = b * scale;
  Real size = fma(b.re, b.re, product(b.im, b.im)), inverse = rough_reciprocal(size);
  Z top = {fma(a.re, b.re, product(a.im, b.im)), product(a.im, b.re) - product(a.re, b.im)};
  Z rough = top * inverse;
  return {fma(fma(-rough.re, size, top.re), inverse, rough.re),
          fma(fma(-rough.im, size, top.im), inverse, rough.im)};
}

// As in LAPACK's getrf, the pivot is the first of the largest |re| + |im|, and a zero one is skipped.
// Compared as bits, NaN is the largest.
DEVICE auto pivot_size(Z z) { return bits_of(fabs(fabs(z.re) + fabs(z.im))); }

template <int LANES, class T>
DEVICE Complex<T> product_of_lanes(Complex<T> z, int lane) {
  UNROLL for (int d = 1; d < LANES; d *= 2) z = z * shuffle(z, lane ^ d, LANES);
  return z;
}

// Multiplies the COUNT signed pivots of each of LANES lanes. With `logarithm`, `det` is the sign.
template <int LANES, int COUNT>
DEVICE void write_determinant(const Z (&pivots)[COUNT], int lane, bool reports, const det_view& det,
                              const logarithm_view& logarithm) {
  if (logarithm.exists) {
    Real sum = 0;
    Z sign;
    UNROLL for (int i = 0; i < COUNT; i++) {
      Real size = hypot(pivots[i].re, pivots[i].im);
      Z own = size == 0 ? Z{0, 0} : Z{pivots[i].re / size, pivots[i].im / size};
      sum += log(size), sign = i ? sign * own : own;
    }
    UNROLL for (int d = 1; d < LANES; d *= 2) sum += __shfl_xor_sync(~0u, sum, d);
    sign = product_of_lanes<LANES>(sign, lane);
    if (reports && lane == 0) det.set(sign), logarithm.set(Z{sum, 0});
  } else {
    // Exponents are summed apart, since a part of the product may overflow where the whole does not.
    Complex<double> whole;
    int exponent = 0;
    UNROLL for (int i = 0; i < COUNT; i++) {
      const Real size = fmax(fabs(pivots[i].re), fabs(pivots[i].im));
      int shift = 0;
      if (isfinite(size)) frexp(size, &shift);
      const Complex<double> own{ldexp(pivots[i].re, -shift), ldexp(pivots[i].im, -shift)};
      whole = i ? whole * own : own, exponent += shift;
    }
    UNROLL for (int d = 1; d < LANES; d *= 2) exponent += __shfl_xor_sync(~0u, exponent, d);
    whole = product_of_lanes<LANES>(whole, lane);
    whole = {ldexp(whole.re, exponent), ldexp(whole.im, exponent)};
    if (reports && lane == 0) det.set(whole);
  }
}

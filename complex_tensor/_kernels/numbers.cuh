// Number types for CUDA C kernels, in place of the toolkit's headers.

#define DEVICE __device__ __forceinline__
#define UNROLL _Pragma("unroll")

// The 16-bit types only store: `float16(x)` rounds to nearest, and arithmetic is done in float.
struct float16 {
  unsigned short bits;
  float16() = default;
#ifdef __CUDA_ARCH__
  DEVICE explicit float16(float x) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x)); }
  DEVICE operator float() const {
    float x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
    return x;
  }
#else
  explicit float16(float x) : bits(__builtin_bit_cast(unsigned short, _Float16(x))) {}
  operator float() const { return __builtin_bit_cast(_Float16, bits); }
#endif
};

struct bfloat16 {
  unsigned short bits;
  bfloat16() = default;
  DEVICE explicit bfloat16(float x) {
#ifdef __CUDA_ARCH__
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(x));
#else
    unsigned wide = __float_as_uint(x);
    bits = x != x ? 0x7fff : (wide + 0x7fff + (wide >> 16 & 1)) >> 16;
#endif
  }
  DEVICE operator float() const { return __uint_as_float(unsigned(bits) << 16); }
};

// N numbers that move in one load or store. Their address must be a multiple of their size.
template <class T, int N>
struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Packed {
  T at[N];
};

template <class T>
struct alignas(2 * sizeof(T)) Complex {
  T re, im;
};

template <class T>
DEVICE Complex<T> operator+(Complex<T> a, Complex<T> b) { return {a.re + b.re, a.im + b.im}; }
template <class T>
DEVICE Complex<T> operator-(Complex<T> a, Complex<T> b) { return {a.re - b.re, a.im - b.im}; }
template <class T>
DEVICE Complex<T> operator-(Complex<T> a) { return {-a.re, -a.im}; }
template <class T>
DEVICE Complex<T> operator*(Complex<T> a, T b) { return {a.re * b, a.im * b}; }
template <class T>
DEVICE Complex<T> operator*(Complex<T> a, Complex<T> b) {
  return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}
template <class T>
DEVICE Complex<T> conj(Complex<T> a) { return {a.re, -a.im}; }

// a·b + c, in four fused multiply-adds.
template <class T>
DEVICE Complex<T> multiply_add(Complex<T> a, Complex<T> b, Complex<T> c) {
  return {fma(a.re, b.re, fma(-a.im, b.im, c.re)), fma(a.re, b.im, fma(a.im, b.re, c.im))};
}

// The value of another lane, in groups of `width` lanes. The whole warp must call it.
template <class T>
DEVICE Complex<T> shuffle(Complex<T> a, int lane, int width = 32) {
  return {__shfl_sync(~0u, a.re, lane, width), __shfl_sync(~0u, a.im, lane, width)};
}

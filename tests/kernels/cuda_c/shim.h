// What NVRTC knows without a header, for g++. It includes nothing, so that a build is quick.

#define __global__
#define __device__
#define __host__
#define __constant__
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(...)
#define __shared__ static  // Blocks run one after another.
#define __align__(n) __attribute__((aligned(n)))

typedef decltype(sizeof 0) size_t;

#define VECTORS(name, T)                                                                 \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; };                                     \
  struct name##3 { T x, y, z; };                                                         \
  struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; };          \
  inline name##2 make_##name##2(T x, T y) { return {x, y}; }                             \
  inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
VECTORS(float, float)
VECTORS(double, double)
VECTORS(int, int)
VECTORS(uint, unsigned)
VECTORS(ushort, unsigned short)
VECTORS(longlong, long long)
#undef VECTORS

extern "C" {
extern uint3 threadIdx, blockIdx, blockDim, gridDim;
extern int emulated_lane;
extern char* emulated_shared;
// Waits for the lanes of `mask`, and returns what each of them gave.
const unsigned long long* emulated_exchange(unsigned mask, unsigned long long value);
void __syncthreads();
}
constexpr int warpSize = 32;

template <class T>
T emulated_shuffle(unsigned mask, T value, int source) {
  static_assert(__is_class(T) == false, "CUDA shuffles only scalars");
  unsigned long long bits = 0;
  __builtin_memcpy(&bits, &value, sizeof value);
  bits = emulated_exchange(mask, bits)[source];
  __builtin_memcpy(&value, &bits, sizeof value);
  return value;
}
template <class T>
T __shfl_sync(unsigned mask, T value, int lane, int width = 32) {
  return emulated_shuffle(mask, value, (emulated_lane & -width) | (lane & (width - 1)));
}
template <class T>
T __shfl_xor_sync(unsigned mask, T value, int bits, int width = 32) {
  int lane = emulated_lane;
  return emulated_shuffle(mask, value, (lane ^ bits) <= (lane | (width - 1)) ? lane ^ bits : lane);
}
template <class T>
T __shfl_up_sync(unsigned mask, T value, int step, int width = 32) {
  int lane = emulated_lane;
  return emulated_shuffle(mask, value, lane % width >= step ? lane - step : lane);
}
template <class T>
T __shfl_down_sync(unsigned mask, T value, int step, int width = 32) {
  int lane = emulated_lane;
  return emulated_shuffle(mask, value, lane % width + step < width ? lane + step : lane);
}
inline unsigned __ballot_sync(unsigned mask, int holds) {
  const unsigned long long* votes = emulated_exchange(mask, holds != 0);
  unsigned bits = 0;
  for (int lane = 0; lane < 32; lane++) bits |= unsigned(votes[lane] == 1) << lane;
  return bits;
}
inline int __reduce_max_sync(unsigned mask, int value) {
  const unsigned long long* values = emulated_exchange(mask, value);
  for (int lane = 0; lane < 32; lane++) if (mask >> lane & 1 && int(values[lane]) > value) value = values[lane];
  return value;
}
inline int __any_sync(unsigned mask, int holds) { return __ballot_sync(mask, holds) != 0; }
inline int __all_sync(unsigned mask, int holds) { return !__ballot_sync(mask, !holds); }
inline void __syncwarp(unsigned mask = ~0u) { emulated_exchange(mask, 0); }
inline void __threadfence() {}
inline void __threadfence_block() {}
inline void __nanosleep(unsigned) {}

#define LOAD(name) template <class T> T name(const T* at) { return *at; }
LOAD(__ldg) LOAD(__ldcg) LOAD(__ldcs)
#undef LOAD
template <class T> void __stcs(T* at, T value) { *at = value; }
template <class T> void __stcg(T* at, T value) { *at = value; }

template <class A, class B> auto min(A a, B b) { return b < a || a != a ? b : a; }
template <class A, class B> auto max(A a, B b) { return b > a || a != a ? b : a; }

#define ATOMIC(name, result) \
  template <class T, class U> T name(T* at, U value) { T old = *at; *at = result; return old; }
ATOMIC(atomicAdd, old + value) ATOMIC(atomicExch, value) ATOMIC(atomicOr, old | value)
ATOMIC(atomicMin, min(old, value)) ATOMIC(atomicMax, max(old, value))
ATOMIC(atomicInc, old >= value ? 0 : old + 1)
#undef ATOMIC

#define CAST(name, To, From) inline To name(From x) { return __builtin_bit_cast(To, x); }
CAST(__float_as_int, int, float) CAST(__float_as_uint, unsigned, float)
CAST(__int_as_float, float, int) CAST(__uint_as_float, float, unsigned)
CAST(__double_as_longlong, long long, double) CAST(__longlong_as_double, double, long long)
#undef CAST

#define MATH(name, parameters, arguments)                                          \
  namespace shim32 { typedef float T;                                              \
    inline T name parameters { return __builtin_##name##f arguments; }             \
    inline T name##f parameters { return __builtin_##name##f arguments; } }        \
  namespace shim64 { typedef double T; inline T name parameters { return __builtin_##name arguments; } } \
  using shim32::name, shim32::name##f, shim64::name;
#define UNARY(name) MATH(name, (T x), (x))
#define BINARY(name) MATH(name, (T x, T y), (x, y))
UNARY(fabs) UNARY(sqrt) UNARY(exp) UNARY(log) UNARY(sin) UNARY(cos) UNARY(floor) UNARY(rint)
BINARY(fmax) BINARY(fmin) BINARY(hypot) BINARY(copysign) BINARY(atan2)
MATH(fma, (T x, T y, T z), (x, y, z)) MATH(ldexp, (T x, int n), (x, n))
MATH(frexp, (T x, int* n), (x, n))
#undef MATH
#undef UNARY
#undef BINARY

template <class T> bool isnan(T x) { return __builtin_isnan(x); }
template <class T> bool isinf(T x) { return __builtin_isinf(x); }
template <class T> bool isfinite(T x) { return __builtin_isfinite(x); }
inline void sincospi(double x, double* s, double* c) {
  long double angle = x * 3.14159265358979323846264338327950288L;
  *s = __builtin_sinl(angle), *c = __builtin_cosl(angle);
}
inline void sincospif(float x, float* s, float* c) {
  double sine, cosine;
  sincospi(x, &sine, &cosine);
  *s = sine, *c = cosine;
}
inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline float __fdividef(float a, float b) { return a / b; }
inline float __fmul_rn(float a, float b) { return a * b; }
inline float __fadd_rn(float a, float b) { return a + b; }
inline double __dmul_rn(double a, double b) { return a * b; }
inline int abs(int x) { return __builtin_abs(x); }
inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }

// Calls `kernel` with arguments that each lie in a slot of 8 bytes.
template <class... Parameters, size_t... Positions, template <size_t...> class List>
void emulated_call(void (*kernel)(Parameters...), const long long* slots, List<Positions...>) {
  kernel(*(const Parameters*)(slots + Positions)...);
}
template <size_t...> struct EmulatedPositions {};
template <class... Parameters>
void emulated_call(void (*kernel)(Parameters...), const long long* slots) {
  emulated_call(kernel, slots, EmulatedPositions<__integer_pack(sizeof...(Parameters))...>());
}

// A warp's product of 16-bit complex matrices on tensor cores, summed in float32.
//
// To the instruction, a register that holds one complex number is two terms of a real sum. So
// (a.re, a.im) meets (b.re, -b.im) for the real part, and (b.im, b.re) for the imaginary one.
// Lane 4g + t gives terms t and t + 4 of rows g and g + 8, and of column g. It gets those rows of
// columns 2t and 2t + 1.

template <class T> constexpr bool IS_BFLOAT16 = false;
template <> constexpr bool IS_BFLOAT16<bfloat16> = true;

template <bool BFLOAT>
DEVICE void multiply_real(float& top0, float& top1, float& low0, float& low1, const unsigned* top,
                          const unsigned* low, unsigned b0, unsigned b1) {
#ifdef __CUDA_ARCH__
#define MULTIPLY(type)                                                                       \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 "                         \
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                      \
      : "+f"(top0), "+f"(top1), "+f"(low0), "+f"(low1)                                       \
      : "r"(top[0]), "r"(low[0]), "r"(top[1]), "r"(low[1]), "r"(b0), "r"(b1))
  if constexpr (BFLOAT) MULTIPLY("bf16"); else MULTIPLY("f16");
#else
  auto from = [](unsigned first, unsigned second, int lane) {
    auto bits = __shfl_sync(~0u, first | (unsigned long long)second << 32, lane);
    if constexpr (BFLOAT) return __builtin_bit_cast(Packed<bfloat16, 4>, bits);
    else return __builtin_bit_cast(Packed<float16, 4>, bits);
  };
  for (int lane = threadIdx.x % 32, t = 0; t < 4; t++) {
    auto x = from(top[0], top[1], lane / 4 * 4 + t), y = from(low[0], low[1], lane / 4 * 4 + t);
    auto u = from(b0, b1, lane % 4 * 8 + t), v = from(b0, b1, lane % 4 * 8 + 4 + t);
    for (int k = 0; k < 4; k++) {
      top0 += x.at[k] * u.at[k], top1 += x.at[k] * v.at[k];
      low0 += y.at[k] * u.at[k], low1 += y.at[k] * v.at[k];
    }
  }
#endif
}

template <bool BFLOAT, bool LEFT_CONJ, bool RIGHT_CONJ>
DEVICE void multiply_on_cores(Number* top, Number* low, const unsigned* a_top,
                              const unsigned* a_low, const unsigned* b) {
  constexpr unsigned FIRST = 0x8000u, SECOND = 0x80000000u;  // The two sign bits.
  unsigned for_re[2], for_im[2];
  UNROLL for (int k = 0; k < 2; k++) {
    for_re[k] = b[k] ^ (LEFT_CONJ == RIGHT_CONJ ? SECOND : 0);
    for_im[k] = (b[k] >> 16 | b[k] << 16) ^ (RIGHT_CONJ ? FIRST : 0) ^ (LEFT_CONJ ? SECOND : 0);
  }
  multiply_real<BFLOAT>(top[0].re, top[1].re, low[0].re, low[1].re, a_top, a_low, for_re[0], for_re[1]);
  multiply_real<BFLOAT>(top[0].im, top[1].im, low[0].im, low[1].im, a_top, a_low, for_im[0], for_im[1]);
}

// Both parts as bfloat16 in one word, rounded to nearest or toward zero.
template <bool NEAREST>
DEVICE unsigned narrowed(Complex<float> x) {
#ifdef __CUDA_ARCH__
  unsigned word;
  if (NEAREST) asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(x.im), "f"(x.re));
  else asm("cvt.rz.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(x.im), "f"(x.re));
  return word;
#else
  auto bits = [](float y) { return NEAREST || y != y ? bfloat16(y).bits : __float_as_uint(y) >> 16; };
  return bits(x.re) | bits(x.im) << 16;
#endif
}

// A float32 value is three bfloat16 pieces, h + m / 2⁶ + l / 2¹²; see `matmul/pieces.py`. With a
// larger scale, or `h` rounded to nearest, the pieces or their products could overflow. With this
// one, only values under 2⁻¹²² lose bits, and at most four.
constexpr float PIECE_SCALE = 64;
DEVICE void split_in_pieces(Complex<float> x, unsigned (&words)[3]) {
  UNROLL for (int piece = 0; piece < 3; piece++) {
    unsigned word = words[piece] = piece == 1 ? narrowed<true>(x) : narrowed<false>(x);
    x = (x - Complex<float>{__uint_as_float(word << 16), __uint_as_float(word & 0xffff0000)}) * PIECE_SCALE;
  }
}

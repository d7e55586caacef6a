// Multiply-adds of bytes as fast as this processor has them, with nothing to load and no scale to apply. machine.py
// compiles it for the machine that it runs on.
#include <cstdint>

#if defined(__x86_64__)
#include <immintrin.h>
#define IN_A_REGISTER(value) asm volatile("" : "+x"(value))
#else
#include <arm_neon.h>
#define IN_A_REGISTER(value) asm volatile("" : "+w"(value))
#endif

namespace {

// Without an instruction for dot products, the sums are of 16 bits, which a real kernel has to widen now and then.
#if defined(__AVX512VNNI__)
using Sums = __m512i;
Sums add_products(Sums sums, Sums a, Sums b) { return _mm512_dpbusd_epi32(sums, a, b); }
#elif defined(__AVX512BW__)
using Sums = __m512i;
Sums add_products(Sums sums, Sums a, Sums b) { return _mm512_add_epi16(sums, _mm512_maddubs_epi16(a, b)); }
#elif defined(__AVXVNNI__)
using Sums = __m256i;
Sums add_products(Sums sums, Sums a, Sums b) { return _mm256_dpbusd_avx_epi32(sums, a, b); }
#elif defined(__AVX2__)
using Sums = __m256i;
Sums add_products(Sums sums, Sums a, Sums b) { return _mm256_add_epi16(sums, _mm256_maddubs_epi16(a, b)); }
#elif defined(__ARM_FEATURE_MATMUL_INT8)
using Sums = int32x4_t;
Sums add_products(Sums sums, Sums a, Sums b) { return vmmlaq_s32(sums, int8x16_t(a), int8x16_t(b)); }
#elif defined(__ARM_FEATURE_DOTPROD)
using Sums = int32x4_t;
Sums add_products(Sums sums, Sums a, Sums b) { return vdotq_s32(sums, int8x16_t(a), int8x16_t(b)); }
#elif defined(__aarch64__)
using Sums = int16x8_t;
Sums add_products(Sums sums, Sums a, Sums b) {
  return vmlal_high_s8(vmlal_s8(sums, vget_low_s8(int8x16_t(a)), vget_low_s8(int8x16_t(b))), int8x16_t(a),
                       int8x16_t(b));
}
#else
#error "the benchmark needs AVX2 or NEON"
#endif

#ifdef __ARM_FEATURE_MATMUL_INT8
constexpr int64_t kProducts = 2 * sizeof(Sums);
#else
constexpr int64_t kProducts = sizeof(Sums);
#endif

}  // namespace

// Returns the operations that it did, with a multiply-add as two.
extern "C" int64_t multiply_bytes(int64_t rounds) {
  constexpr int kChains = 12;  // Enough to hide the latency, and few enough for 16 registers.
  Sums sums[kChains] = {};
  Sums a = ~Sums{};
  Sums b = a;
  IN_A_REGISTER(b);
  for (int64_t round = 0; round < rounds; ++round) {
#pragma GCC unroll 12
    for (int chain = 0; chain < kChains; ++chain) {
      IN_A_REGISTER(a);  // So that the compiler cannot reuse a product.
      Sums sum = add_products(sums[chain], a, b);
      IN_A_REGISTER(sum);
      sums[chain] = sum;
    }
  }
  return 2 * kProducts * kChains * rounds;
}

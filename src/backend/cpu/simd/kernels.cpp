// The table of one instruction set. See types.h for how this file is compiled.
#include "backend/cpu/kernels.h"

#include "backend/cpu/simd/attention.h"
#include "backend/cpu/simd/elementwise.h"
#include "backend/cpu/simd/few_rows.h"
#include "backend/cpu/simd/float_panel.h"
#include "backend/cpu/simd/float_rows.h"
#include "backend/cpu/simd/grid_formats.h"
#include "backend/cpu/simd/many_rows.h"
#include "backend/cpu/simd/short_panel.h"

#if defined(__x86_64__) && !defined(GEMLET_DOT_INSTRUCTION)
#define GEMLET_PAIRS_BLOCKS
#include "backend/cpu/simd/byte_panel.h"
#include "backend/cpu/simd/paired_panel.h"
#endif

namespace gemlet::cpu::GEMLET_ISA {
namespace {

template <class Format>
ProductKernel quantized(bool many) {
  return many ? many_rows::kKernel<Format> : few_rows::kKernel<Format>;
}

template <Encoding kType>
ProductKernel unquantized(bool many) {
  return many ? many_rows::kKernel<Unquantized<kType>, many_rows::FloatPanel> : float_rows::kKernel<kType>;
}

ProductKernel q4_0(bool many) {
  using Format = SmallBlocks<4, false>;
#ifdef GEMLET_PAIRS_BLOCKS
  return many ? many_rows::kKernel<Format, many_rows::PairedPanel> : few_rows::kKernel<Format>;
#else
  return quantized<Format>(many);
#endif
}

// The common widths have faster kernels for the usual cases.
template <int kBits>
ProductKernel common_affine(const WeightFormat& format, bool many) {
  if (!many && format.scale_type == Encoding::bf16) return few_rows::kKernel<Affine<kBits, true>>;
  if constexpr (kBits == 4) {  // One scale for 64 inputs too, which halves the float work.
    if (many && format.group >= 64)
      return many_rows::kKernel<Affine<4>, many_rows::Panel<Codes<15, kHasOffsets, 64, true>>>;
  }
  return quantized<Affine<kBits>>(many);
}

ProductKernel affine(const WeightFormat& format, bool many) {
  switch (format.bits) {
    case 2: return quantized<Affine<2>>(many);
    case 3: return quantized<Affine<3>>(many);
    case 4: return common_affine<4>(format, many);
    case 5: return quantized<Affine<5>>(many);
    case 6: return quantized<Affine<6>>(many);
    default: return common_affine<8>(format, many);
  }
}

ProductKernel product(const WeightFormat& format, bool many) {
  switch (format.encoding) {
    case Encoding::f32: return unquantized<Encoding::f32>(many);
    case Encoding::f16: return unquantized<Encoding::f16>(many);
    case Encoding::bf16: return unquantized<Encoding::bf16>(many);
    case Encoding::q4_0: return q4_0(many);
    case Encoding::q4_1: return quantized<SmallBlocks<4, true>>(many);
    case Encoding::q5_0: return quantized<SmallBlocks<5, false>>(many);
    case Encoding::q5_1: return quantized<SmallBlocks<5, true>>(many);
    case Encoding::q8_0: return quantized<Q8Zero>(many);
    case Encoding::q2_k: return quantized<Q2K>(many);
    case Encoding::q3_k: return quantized<Q3K>(many);
    case Encoding::q4_k: return quantized<Q4KOrQ5K<4>>(many);
    case Encoding::q5_k: return quantized<Q4KOrQ5K<5>>(many);
    case Encoding::q6_k: return quantized<Q6K>(many);
    case Encoding::iq4_nl: return quantized<Iq4Nl>(many);
    case Encoding::iq4_xs: return quantized<Iq4Xs>(many);
    case Encoding::iq2_xxs: return quantized<Iq2Xxs>(many);
    case Encoding::iq2_xs: return quantized<Iq2Xs>(many);
    case Encoding::iq2_s: return quantized<Iq2S>(many);
    case Encoding::iq3_xxs: return quantized<Iq3Xxs>(many);
    case Encoding::iq3_s: return quantized<Iq3S>(many);
    case Encoding::tq2_0: return quantized<Tq2Zero>(many);
    case Encoding::mxfp4: return quantized<Mxfp4>(many);
    case Encoding::nvfp4: return quantized<Nvfp4>(many);
    case Encoding::affine: break;
  }
  return affine(format, many);
}

ProductKernel encoder_product(const WeightFormat& format) {
#ifdef __x86_64__  // Arm multiplies no more int16 values in a cycle than floats.
  using many_rows::kKernel;
  using many_rows::ShortPanel;
  if (format.encoding == Encoding::bf16) return kKernel<Unquantized<Encoding::bf16>, ShortPanel>;
  if (format.encoding == Encoding::f16) return kKernel<Unquantized<Encoding::f16>, ShortPanel>;
#ifndef GEMLET_DOT_INSTRUCTION
  if (format.encoding == Encoding::q8_0) return kKernel<Q8Zero, many_rows::BytePanel>;
  if (format.encoding == Encoding::affine && format.bits == 8) return kKernel<Affine<8>, many_rows::BytePanel>;
#endif
#endif
  return product(format, true);
}

}  // namespace

extern const TowerKernels kTowerKernels;

extern const Kernels kKernels = {GEMLET_ISA_NAME,
                                 2,
                                 product,
                                 encoder_product,
                                 elementwise::normalize,
                                 elementwise::gelu_times,
                                 elementwise::add_scaled,
                                 elementwise::add_combination,
                                 attention::to_cache_type,
                                 attention::attend,
                                 &kTowerKernels};

}  // namespace gemlet::cpu::GEMLET_ISA

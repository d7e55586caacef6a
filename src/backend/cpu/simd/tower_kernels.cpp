// The towers' table of one instruction set. See types.h for how this file is compiled.
#include "backend/cpu/simd/tower_attention.h"
#include "backend/cpu/simd/tower_product.h"

namespace gemlet::cpu::GEMLET_ISA {
namespace {

static_assert(sizeof(tower_attention::Scratch) <= kAttendScratchBytes);

void sigmoid_times(const float* gate, const float* factor, int count, float* out) {
  elementwise::for_each_vector(count, [&](auto at) GEMLET_INLINE_LAMBDA {
    at.write(out, at.read(factor) / (1 + exp(lesser(splat(40.0F), -at.read(gate)))));
  });
}

}  // namespace

extern const TowerKernels kTowerKernels = {short_rows::packed_bytes,     short_rows::pack,
                                           tower_product::scratch_bytes, tower_product::multiply,
                                           tower_attention::attend,      sigmoid_times};

}  // namespace gemlet::cpu::GEMLET_ISA

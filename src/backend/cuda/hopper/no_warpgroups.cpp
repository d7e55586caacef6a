// Stands in for the kernels of this folder in a build that is for other cards.
#include "backend/cuda/hopper/warpgroup_attention.h"
#include "backend/cuda/hopper/warpgroup_product.h"

namespace gemlet::cuda {

Kernel<BlockArgs> warpgroup_product_kernel(Layout /*layout*/, int /*rows*/) { return {}; }
PromptAttentionKernel warpgroup_attention_kernel(const HeadShape& /*shape*/) { return {}; }

}  // namespace gemlet::cuda

// The attention of prompts on the warpgroup instructions of sm_90a.
#pragma once

#include "backend/cuda/kernels/attention.h"

namespace gemlet::cuda {

// As prompt_attention_kernel. It is null unless the heads have the sizes of Gemma 4 and 16 bits, and the build has code
// for sm_90a.
PromptAttentionKernel warpgroup_attention_kernel(const HeadShape& shape);

}  // namespace gemlet::cuda

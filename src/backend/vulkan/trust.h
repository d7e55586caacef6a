// Few drivers can be tested by us, so each has to show that its kernels agree with the CPU's. A verdict is kept in the
// card's cache folder, and so holds until the driver or the shaders change.
#pragma once

#include <set>
#include <string>

#include "backend/vulkan/gpu.h"
#include "base/weight_format.h"

namespace gemlet::vulkan {

// Runs side by side those trials of the functions below that have no verdict, as most of their time goes to the
// driver's compiler. Once any has failed or been cut short, the rest are left to those functions, which can tell which
// one crashes. Together they are meant to take no more than `most_bytes`.
void run_first_trials(Gpu& gpu, const std::set<Encoding>& encodings, uint64_t most_bytes);

// These throw a `device` error if a kernel is wrong, as no other can do its work.
void check_common_ops(Gpu& gpu);
void check_long_products(Gpu& gpu, Encoding encoding);

// These are of faster kernels, and add a note if one is wrong. The tiled ones are those on cooperative matrices.
bool passes_short_products(Gpu& gpu, Encoding encoding, std::vector<std::string>& notes);
bool passes_integer_products(Gpu& gpu, Encoding encoding, std::vector<std::string>& notes);  // False if it has none.
bool passes_tiled_products(Gpu& gpu, Encoding encoding, std::vector<std::string>& notes);
bool passes_tiled_attention(Gpu& gpu, std::vector<std::string>& notes);

}  // namespace gemlet::vulkan

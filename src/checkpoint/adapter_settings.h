// What the settings of an adapter say, in the words of each program that writes one.
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "checkpoint/metadata.h"

namespace gemlet {

struct AdapterLayout {
  std::string_view a_suffix;  // After a module's name.
  std::string_view b_suffix;
  bool transposed = false;
  std::function<double(const std::string& module, int rank)> scale;
};

// Each refuses the settings that make an adapter more than a sum of two factors' products.
AdapterLayout read_peft_layout(const Metadata& config);
AdapterLayout read_mlx_layout(const Metadata& config);
AdapterLayout read_gguf_layout(const Metadata& keys);

}  // namespace gemlet

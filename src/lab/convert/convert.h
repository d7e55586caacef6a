#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "gemlet/options.h"

namespace gemlet {

// What to write. The tables may stand beside a checkpoint, or alone.
struct Conversion {
  enum class Layout { none, one_file, split };

  Layout layout = Layout::one_file;
  std::optional<int> bits;   // 2, 3, 4, 5, 6 or 8. Unset, every weight keeps its format.
  std::optional<int> group;  // 32, 64 or 128. Unset, it is 64, or that of the grid that a weight already lies on.
  bool npy_tables = false;

  int threads = 0;                                                 // By default, the cores that the process may use.
  std::function<void(uint64_t done, uint64_t total)> on_progress;  // In bytes of weights written.
  StopCheck should_stop;
};

struct ConversionResult {
  uint64_t bytes = 0;  // Of weights.
  std::vector<std::string> notes;
};

// The bits that suit a model, if the user names none.
int default_bits(const std::filesystem::path& model);

// Makes the folder `destination`, which must be absent or empty, and stays so unless all went well.
ConversionResult convert(const std::filesystem::path& model, const std::filesystem::path& destination,
                         const Conversion& conversion);

}  // namespace gemlet

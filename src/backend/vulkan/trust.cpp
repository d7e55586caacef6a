#include "backend/vulkan/trust.h"

#include <algorithm>
#include <fstream>
#include <optional>

#include "backend/trials.h"
#include "backend/vulkan/vulkan_backend.h"
#include "base/fail.h"
#include "os/file_lock.h"

namespace gemlet::vulkan {
namespace {

// What a trial's file holds. A driver may crash the process or reset the GPU, so each attempt is marked before it
// starts. The first that is cut short may be the user's doing.
constexpr std::string_view kPassed = "passed";
constexpr std::string_view kFailed = "failed";
constexpr std::string_view kBegun = "begun";
constexpr std::string_view kBegunTwice = "begun twice";

// It is kept only if the folder can be written, and no other process is running the same trial.
class Verdict {
 public:
  explicit Verdict(std::filesystem::path file) : file_(std::move(file)) {
    std::error_code ignored;
    std::filesystem::create_directories(file_.parent_path(), ignored);
    try {
      is_ours_ = lock_.emplace(file_).try_lock();
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the trial then runs at every start.
    }
    std::getline(std::ifstream(file_), text_);
  }

  const std::string& text() const { return text_; }
  bool is_ours() const { return is_ours_; }

  void keep(std::string_view text) const {
    if (is_ours_) std::ofstream(file_) << text << '\n';
  }

 private:
  std::filesystem::path file_;
  std::optional<FileLock> lock_;
  bool is_ours_ = false;
  std::string text_;
};

// What is wrong, or nothing.
std::string fault_in(Gpu& gpu, const Trial& trial, bool uses_matrices = false) {
  const Verdict verdict(gpu.card().cache_folder / trial.name);
  std::string outcome = verdict.text();
  if (outcome != kPassed && outcome != kFailed && !(outcome == kBegunTwice && verdict.is_ours())) {
    verdict.keep(outcome == kBegun ? kBegunTwice : kBegun);
    try {
      outcome = agrees_with_cpu(*make_unchecked_vulkan_backend(gpu, uses_matrices), trial) ? kPassed : kFailed;
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::memory) verdict.keep(verdict.text());
      // A driver may refuse to compile these, and the portable kernels have passed by now.
      if (uses_matrices && error.kind() == ErrorKind::device) return error.what();
      throw;
    }
    verdict.keep(outcome);
  }
  if (outcome == kPassed) return {};
  if (outcome == kFailed) return fmt::format("{} gets {} wrong", gpu.card().name, trial.name);
  return fmt::format("{} twice did not finish its check of {} (delete {} to try again)", gpu.card().name, trial.name,
                     gpu.card().cache_folder.string());
}

void require(Gpu& gpu, const Trial& trial) {
  const std::string fault = fault_in(gpu, trial);
  if (!fault.empty()) fail(ErrorKind::device, "{}; update its driver, or use --device cpu", fault);
}

bool is_faultless(const std::string& fault, std::string_view work, std::vector<std::string>& notes) {
  if (!fault.empty()) notes.push_back(fmt::format("{} with a slower kernel, as {}", work, fault));
  return fault.empty();
}

}  // namespace

void check_common_ops(Gpu& gpu) {
  for (const Trial& trial : common_trials()) require(gpu, trial);
}

void check_long_products(Gpu& gpu, Encoding encoding) { require(gpu, long_trial(encoding)); }

bool passes_short_products(Gpu& gpu, Encoding encoding, std::vector<std::string>& notes) {
  return is_faultless(fault_in(gpu, short_trial(encoding)), "decoding", notes);
}

bool passes_tiled_products(Gpu& gpu, Encoding encoding, std::vector<std::string>& notes) {
  return is_faultless(fault_in(gpu, tiled_trial(encoding), /*uses_matrices=*/true), "reading prompts", notes);
}

bool passes_tiled_attention(Gpu& gpu, std::vector<std::string>& notes) {
  return std::ranges::all_of(std::array{16, 8, 4}, [&](int bits) {
    return is_faultless(fault_in(gpu, tiled_attention_trial(bits), /*uses_matrices=*/true), "reading prompts", notes);
  });
}

}  // namespace gemlet::vulkan

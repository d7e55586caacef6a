#include "backend/vulkan/trust.h"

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
std::string fault_in(Gpu& gpu, const Trial& trial) {
  const Verdict verdict(gpu.card().cache_folder / trial.name);
  std::string outcome = verdict.text();
  if (outcome != kPassed && outcome != kFailed && !(outcome == kBegunTwice && verdict.is_ours())) {
    verdict.keep(outcome == kBegun ? kBegunTwice : kBegun);
    try {
      outcome = agrees_with_cpu(*make_unchecked_vulkan_backend(gpu), trial) ? kPassed : kFailed;
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::memory) verdict.keep(verdict.text());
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

}  // namespace

void check_common_ops(Gpu& gpu) {
  for (const Trial& trial : common_trials()) require(gpu, trial);
}

std::string check_format(Gpu& gpu, const WeightFormat& format) {
  require(gpu, long_trial(format.encoding));
  const std::string fault = fault_in(gpu, short_trial(format.encoding));
  return fault.empty() ? fault : fmt::format("decoding with a slower kernel, as {}", fault);
}

}  // namespace gemlet::vulkan

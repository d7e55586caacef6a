#include "backend/vulkan/trust.h"

#include <algorithm>
#include <climits>
#include <deque>
#include <fstream>
#include <optional>

#include "backend/trials.h"
#include "backend/vulkan/products.h"
#include "backend/vulkan/vulkan_backend.h"
#include "base/fail.h"
#include "base/thread_pool.h"
#include "os/file_lock.h"
#include "os/machine.h"
#include "os/process_heap.h"

namespace gemlet::vulkan {
namespace {

// What a trial's file holds. A driver may crash the process or reset the GPU, so each attempt is marked before it
// starts. The first that is cut short may be the user's doing.
constexpr std::string_view kPassed = "passed";
constexpr std::string_view kFailed = "failed";
constexpr std::string_view kBegun = "begun";
constexpr std::string_view kBegunTwice = "begun twice";
constexpr std::string_view kBegunTogether = "begun together";  // Any of the others may be to blame.

constexpr std::array kCacheBits = {16, 8, 4};

// A generous guess at what a driver's compiler and a trial's back end take of the host's memory.
constexpr uint64_t kTrialBytes = 512 * kMiB;

// MoltenVK names every buffer in each batch of commands, so one trial could free a buffer under another's.
#ifdef __APPLE__
constexpr int kMostTrialsAtOnce = 1;
#else
constexpr int kMostTrialsAtOnce = INT_MAX;
#endif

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

std::string_view outcome_of(Gpu& gpu, const Trial& trial, KernelSet kernels) {
  return agrees_with_cpu(*make_unchecked_vulkan_backend(gpu, kernels), trial) ? kPassed : kFailed;
}

// A driver may refuse to compile the faster kernels.
bool is_refusal(const Error& error, KernelSet kernels) {
  return kernels != KernelSet::portable && error.kind() == ErrorKind::device && !has_lost_device();
}

bool has_integer_products(const Card& card, Encoding encoding) {
  return card.has_fast_dots && Products::can_take_dots(encoding);
}

std::vector<std::pair<Trial, KernelSet>> trials_for(const Card& card, const std::set<Encoding>& encodings) {
  std::vector<std::pair<Trial, KernelSet>> trials;
  for (const int bits : kCacheBits) {
    if (card.has_fast_matrices()) trials.emplace_back(tiled_attention_trial(bits), KernelSet::matrices);
  }
  for (const Trial& trial : common_trials()) trials.emplace_back(trial, KernelSet::portable);
  for (const Encoding encoding : encodings) {
    trials.emplace_back(long_trial(encoding), KernelSet::portable);
    trials.emplace_back(short_trial(encoding), KernelSet::portable);
    if (has_integer_products(card, encoding)) trials.emplace_back(integer_trial(encoding), KernelSet::dots);
    if (card.has_fast_matrices()) trials.emplace_back(tiled_trial(encoding), KernelSet::matrices);
  }
  return trials;
}

// What is wrong, or nothing.
std::string fault_in(Gpu& gpu, const Trial& trial, KernelSet kernels = KernelSet::portable) {
  const Verdict verdict(gpu.card().cache_folder / trial.name);
  std::string outcome = verdict.text();
  if (outcome != kPassed && outcome != kFailed && !(outcome == kBegunTwice && verdict.is_ours())) {
    if (has_lost_device()) check(VK_ERROR_DEVICE_LOST);  // This trial is not to blame.
    verdict.keep(outcome == kBegun ? kBegunTwice : kBegun);
    try {
      outcome = outcome_of(gpu, trial, kernels);
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::memory) verdict.keep(verdict.text());
      if (is_refusal(error, kernels)) return error.what();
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

void run_first_trials(Gpu& gpu, const std::set<Encoding>& encodings, uint64_t most_bytes) {
  std::vector<std::pair<Trial, KernelSet>> trials;
  std::deque<Verdict> verdicts;
  for (const auto& trial : trials_for(gpu.card(), encodings)) {
    const Verdict& verdict = verdicts.emplace_back(gpu.card().cache_folder / trial.first.name);
    if (verdict.text() == kPassed) {
      verdicts.pop_back();
    } else if (verdict.text().empty() && verdict.is_ours()) {
      trials.push_back(trial);
    } else {
      return;
    }
  }
  const int count = static_cast<int>(trials.size());
  const auto that_fit = static_cast<int>(std::min(most_bytes, free_memory().bytes) / kTrialBytes);
  const int threads = std::min({count, usable_cores(), that_fit, kMostTrialsAtOnce});
  if (threads < 2) return;

  for (const Verdict& verdict : verdicts) verdict.keep(kBegunTogether);
  ThreadPool(threads).for_each(count, [&](int i, int /*thread*/) {
    const auto& [trial, kernels] = trials[i];
    try {
      verdicts[i].keep(outcome_of(gpu, trial, kernels));
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::memory) return verdicts[i].keep("");  // Alone, it may fit.
      if (!is_refusal(error, kernels)) throw;
    }
  });
  return_freed_memory();
}

void check_common_ops(Gpu& gpu) {
  for (const Trial& trial : common_trials()) require(gpu, trial);
}

void check_long_products(Gpu& gpu, Encoding encoding) { require(gpu, long_trial(encoding)); }

bool passes_short_products(Gpu& gpu, Encoding encoding, std::vector<std::string>& notes) {
  return is_faultless(fault_in(gpu, short_trial(encoding)), "decoding", notes);
}

bool passes_integer_products(Gpu& gpu, Encoding encoding, std::vector<std::string>& notes) {
  return has_integer_products(gpu.card(), encoding) &&
         is_faultless(fault_in(gpu, integer_trial(encoding), KernelSet::dots), "decoding", notes);
}

bool passes_tiled_products(Gpu& gpu, Encoding encoding, std::vector<std::string>& notes) {
  return is_faultless(fault_in(gpu, tiled_trial(encoding), KernelSet::matrices), "reading prompts", notes);
}

bool passes_tiled_attention(Gpu& gpu, std::vector<std::string>& notes) {
  return std::ranges::all_of(kCacheBits, [&](int bits) {
    return is_faultless(fault_in(gpu, tiled_attention_trial(bits), KernelSet::matrices), "reading prompts", notes);
  });
}

}  // namespace gemlet::vulkan

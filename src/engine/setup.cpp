#include "engine/setup.h"

#include "backend/select_backend.h"
#include "base/fail.h"
#include "base/units.h"
#include "engine/cache/kv_choice.h"
#include "engine/prompt/chat_format.h"

namespace gemlet {

Setup::Setup(Checkpoint checkpoint, Options options)
    : checkpoint_(std::move(checkpoint)), options_(std::move(options)) {
  if (options_.draft_depth < 0 || options_.draft_depth >= kMaxDecodeRows) {
    fail(ErrorKind::usage, "--draft-depth takes a number from 1 to {}", kMaxDecodeRows - 1);
  }
  watch_->add(ModelWatch::Part::text, checkpoint_.tensors);
  backend_ = select_backend(options_, notes_);
  const bool gpu_is_optional = options_.device == Device::automatic && options_.gpu_memory == 0;
  if (gpu_is_optional && backend_->traits().free_device_bytes) {
    const std::string reason = why_not_the_gpu();
    if (reason.empty()) return;
    notes_ = {"running on the CPU, as " + reason};
    options_.device = Device::cpu;
    plan_.reset();
    backend_ = select_backend(options_, notes_);
  }
  make_plan();
}

std::string Setup::why_not_the_gpu() {
  make_plan();
  if (plan_->refusal().empty()) return "";
  return fmt::format("the model needs {} on the {}, which has {} free", format_bytes(plan_->minimum_bytes()),
                     backend_->traits().kernels, format_bytes(plan_->budget().bytes));
}

void Setup::require_chat_model() const {
  if (!checkpoint_.config.embeds()) return;
  fail(ErrorKind::usage,
       "this is an embedding model, which gives vectors and cannot write text; use a Gemma 4 chat model, such as e2b");
}

void Setup::make_plan() {
  if (checkpoint_.config.embeds()) {  // It keeps no keys and has nothing to draft.
    drafter_.off = true;
    plan_ = std::make_unique<MemoryPlan>(checkpoint_, *backend_, options_, find_budget(backend_->traits(), options_));
    return;
  }
  choose_chat_template(checkpoint_, options_, notes_);
  choose_kv_formats(checkpoint_, options_, notes_);
  drafter_ = find_drafter(checkpoint_, options_, notes_);
  drafter_.fixed_depth = options_.draft_depth;

  const Budget budget = find_budget(backend_->traits(), options_);
  plan_ = std::make_unique<MemoryPlan>(checkpoint_, *backend_, options_, budget, drafter_.bytes(*backend_));

  // While the drive is the limit, drafts lose: those that are rejected have had their experts read too.
  if (!drafter_.off && !drafter_.chosen_by_user && (plan_->streams() || !plan_->refusal().empty())) {
    drafter_.off = true;
    plan_ = std::make_unique<MemoryPlan>(checkpoint_, *backend_, options_, budget);
  }

  const int64_t caches = plan_->spare_bytes(1) / static_cast<int64_t>(plan_->sequence_bytes(1));
  if (!backend_->traits().commits_lazily && plan_->refusal().empty() && caches < options_.parallel) {
    notes_.push_back(fmt::format("the GPU has room for {} of the {} parallel requests, with {} tokens each{}", caches,
                                 options_.parallel, plan_->context(),
                                 plan_->streams() ? "" : "; a lower --context makes room for more"));
  }
}

}  // namespace gemlet

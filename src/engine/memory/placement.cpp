#include "engine/memory/placement.h"

#include <algorithm>

#include "backend/cpu/cpu_backend.h"
#include "backend/select_backend.h"
#include "base/fail.h"
#include "base/units.h"

namespace gemlet {
namespace {

std::vector<WeightFormat> matrix_formats(const Checkpoint& checkpoint) {
  std::vector<WeightFormat> formats;
  for (const auto& [name, tensor] : checkpoint.tensors) {
    if (tensor.rows > 1 && std::ranges::count(formats, tensor.format) == 0) formats.push_back(tensor.format);
  }
  return formats;
}

}  // namespace

Placement::Placement(const Checkpoint& checkpoint, Options options, const DraftSource& drafter, std::string identity)
    : options_(std::move(options)),
      identity_(std::move(identity)),
      backend_(select_backend(options_, notes_, matrix_formats(checkpoint))) {
  make_plan(checkpoint, drafter);
  if (plan_->refusal().empty() && plan_->host_bytes() > 0) call_in_cpu(checkpoint.config);
  const bool gpu_is_optional = options_.device == Device::automatic && options_.gpu_memory == 0;
  if (plan_->refusal().empty() || !gpu_is_optional || backend_->traits().device == "cpu") return;

  notes_ = {fmt::format("running on the CPU, as the model needs {} on the {}, which has {} free",
                        format_bytes(plan_->minimum_bytes()), backend_->traits().kernels,
                        format_bytes(plan_->budget().bytes))};
  options_.device = Device::cpu;
  plan_.reset();
  backend_ = fall_back_to_cpu(options_);
  make_plan(checkpoint, drafter);
}

void Placement::make_plan(const Checkpoint& checkpoint, const DraftSource& drafter) {
  const Budget budget = find_budget(backend_->traits(), options_, identity_);
  plan_ = std::make_unique<MemoryPlan>(checkpoint, *backend_, options_, budget, drafter.bytes(*backend_));
  has_drafter_ = !drafter.off;
  if (!has_drafter_ || drafter.chosen_by_user) return;

  // While the drive or the link is the limit, drafts lose: those that are rejected have had their experts read too.
  // They pay again where the CPU shares the misses. Nor is an assistant worth splitting a model that would fit without.
  auto plain = std::make_unique<MemoryPlan>(checkpoint, *backend_, options_, budget);
  const bool cpu_shares = plan_->host_expert_layers() == checkpoint.config.layer_count() && !options_.reproducible;
  const bool causes_split = plan_->cpu_layers() > 0 && plain->cpu_layers() == 0;
  if ((plan_->streams() && (!cpu_shares || !plain->streams())) || causes_split || !plan_->refusal().empty()) {
    has_drafter_ = false;
    plan_ = std::move(plain);
  }
}

void Placement::call_in_cpu(const Config& config) {
  cpu_ = make_cpu_backend(options_.isa, options_.threads);
  if (plan_->cpu_layers() == 0) return;
  split_ = make_split_backend(*backend_, *cpu_, plan_->cpu_matrices());
  if (options_.cpu_layers > 0) return;
  notes_.push_back(fmt::format("{} of the {} layers run on the CPU, as the GPU has only {}", plan_->cpu_layers(),
                               config.layer_count(), format_bytes(plan_->budget().bytes)));
}

Ledgers Placement::open_ledgers() const {
  if (!plan_->refusal().empty()) throw Error(ErrorKind::memory, plan_->refusal());
  return {*plan_, backend_->traits(), options_, identity_};
}

}  // namespace gemlet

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
    : options_(std::move(options)), identity_(std::move(identity)) {
  backend_ = select_backend(options_, notes_, matrix_formats(checkpoint), [&](uint64_t driver_bytes) {
    return plan_on(*make_cpu_backend(options_.isa, options_.threads, driver_bytes), checkpoint).refusal().empty();
  });
  make_plan(checkpoint, drafter);
  const BackendTraits& traits = backend_->traits();
  const bool is_given_room = options_.gpu_memory > 0 && traits.free_device_bytes;
  const bool gpu_is_optional = options_.device == Device::automatic && !is_given_room && traits.device != "cpu";
  const std::string shortfall = gpu_is_optional ? why_cpu_is_better(checkpoint) : "";
  if (shortfall.empty()) {
    if (plan_->refusal().empty() && plan_->host_bytes() > 0) call_in_cpu(checkpoint.config);
    return;
  }
  notes_ = {fmt::format("running on the CPU, as the model {} on the {}, which has {} free", shortfall, traits.kernels,
                        format_bytes(plan_->budget().bytes))};
  options_.device = Device::cpu;
  plan_.reset();
  backend_ = fall_back_to_cpu(options_);
  make_plan(checkpoint, drafter);
}

MemoryPlan Placement::plan_on(const Backend& backend, const Checkpoint& checkpoint) const {
  return {checkpoint, backend, options_, find_budget(backend.traits(), options_, identity_)};
}

// Empty if it is not.
std::string Placement::why_cpu_is_better(const Checkpoint& checkpoint) const {
  if (!plan_->refusal().empty()) return "needs " + format_bytes(plan_->minimum_bytes());
  if (plan_->largest_matrix_bytes() > backend_->traits().largest_buffer_bytes) {
    return "has a matrix of " + format_bytes(plan_->largest_matrix_bytes()) + ", too large for one buffer";
  }
  const bool streams_for_reach = plan_->streams() && plan_->is_held_to_reach();
  if (!plan_->is_cramped() && !streams_for_reach) return {};
  const std::unique_ptr<Backend> cpu = fall_back_to_cpu(options_);
  const MemoryPlan on_cpu = plan_on(*cpu, checkpoint);
  if (!on_cpu.refusal().empty()) return {};
  if (streams_for_reach && !on_cpu.streams()) return "would read its experts from the drive";
  if (!plan_->is_cramped() || on_cpu.context() <= plan_->context()) return {};
  return fmt::format("would have a context of only {} tokens", plan_->context());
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
  cpu_ = make_cpu_backend_beside_gpu(options_.isa, options_.threads);
  if (plan_->cpu_layers() == 0) return;
  split_ = std::make_unique<SplitBackend>(*backend_, *cpu_, plan_->cpu_matrices());
  if (options_.cpu_layers > 0) return;
  notes_.push_back(fmt::format("up to {} of the {} layers run on the CPU, as the GPU has only {}", plan_->cpu_layers(),
                               config.layer_count(), format_bytes(plan_->budget().bytes)));
}

Ledgers Placement::open_ledgers() const {
  if (!plan_->refusal().empty()) throw Error(ErrorKind::memory, plan_->refusal());
  return {*plan_, backend_->traits(), options_, identity_};
}

}  // namespace gemlet

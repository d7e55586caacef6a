#include "gemlet/inspect.h"

#include <algorithm>
#include <map>

#include "checkpoint/towers/towers.h"
#include "engine/setup.h"
#include "gemlet/error.h"
#include "gemlet/locate.h"

namespace gemlet {

ModelReport inspect(const std::filesystem::path& model, const Options& options) {
  const Setup setup(open_checkpoint(locate_base(model)), with_own_adapter(model, options));
  const Checkpoint& checkpoint = setup.checkpoint();
  const Config& config = checkpoint.config;
  const MemoryPlan& plan = setup.plan();

  ModelReport report{
      .container = checkpoint.container,
      .layers = config.layer_count(),
      .full_attention_layers = static_cast<int>(std::ranges::count(config.layers, 0, &LayerConfig::window)),
      .kv_shared_layers = config.layer_count() - config.kv_owner_count(),
      .sliding_window = std::ranges::max(config.layers, {}, &LayerConfig::window).window - (config.two_way ? 1 : 0),
      .hidden_size = config.hidden_size,
      .vocabulary_size = config.vocabulary_size,
      .max_context = config.max_context,
      .experts = config.experts,
      .experts_per_token = config.experts_per_token,
      .device = setup.backend().traits().device,
      .budget_bytes = plan.budget().bytes,
      .budget_source = plan.budget().source,
      .minimum_bytes = plan.minimum_bytes(),
      .items = plan.items(),
      .context = plan.context(),
      .prefill_chunk = plan.prefill_chunk(),
      .expert_slots = plan.streams() ? std::optional(plan.expert_slots(0, 1)) : std::nullopt,
      .refusal = plan.refusal(),
      .embedding_size = config.embedding_size,
      .parallel = plan.parallel(),
      .loaded_bytes = plan.fixed_bytes() - plan.process_bytes(),
      .peak_bytes = plan.peak_bytes(),
      .uses_gpu_memory = setup.backend().traits().free_device_bytes.has_value(),
      .cpu_layers = plan.cpu_layers(),
      .host_expert_layers = plan.host_expert_layers(),
      .host_weight_bytes = plan.host_bytes(),
  };
  try {
    const Towers towers = open_towers(checkpoint, options.media);
    report.sees = towers.vision || !options.vision_model.empty();
    report.hears = towers.audio.has_value();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a model whose towers are damaged still takes text.
  }

  std::map<std::string, uint64_t> bytes_by_format;
  for (const auto& [name, tensor] : checkpoint.tensors) {
    report.parameters += static_cast<uint64_t>(tensor.count) * tensor.rows * tensor.cols;
    bytes_by_format[tensor.format.name()] += tensor.bytes();
  }
  for (const auto& [name, bytes] : bytes_by_format) report.formats.push_back({name, bytes});
  std::ranges::stable_sort(report.formats, std::greater(), &NamedBytes::bytes);
  return report;
}

}  // namespace gemlet

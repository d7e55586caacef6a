#include "cli/statistics.h"

#include <fmt/format.h>

#include "base/units.h"

namespace gemlet::cli {

std::string describe(const Stats& stats) {
  std::string text;
  if (stats.prompt_tokens > 0) {
    const std::string cached = stats.cached_tokens > 0 ? fmt::format(" ({} cached)", stats.cached_tokens) : "";
    text += fmt::format("prompt {} tokens{}, {:.1f}/s | ", stats.prompt_tokens, cached, stats.prefill_tps);
  }
  if (stats.generated_tokens > 0) {
    text += fmt::format("answer {} tokens, {:.1f}/s | ", stats.generated_tokens, stats.decode_tps);
  }
  if (stats.drafted.value_or(0) > 0) {
    text += fmt::format("{} of {} drafts accepted | ", stats.accepted.value_or(0), *stats.drafted);
  }
  text += fmt::format("peak memory {}", format_bytes(stats.peak_rss_bytes));
  if (stats.gpu_bytes) text += fmt::format(", GPU {}", format_bytes(*stats.gpu_bytes));
  text += fmt::format(" | {}", stats.kernels);
  if (stats.cpu_layers) text += fmt::format(" | {} layers on the CPU", *stats.cpu_layers);

  if (stats.disk_read_bytes) {
    text += fmt::format("\nexperts: {} read", format_bytes(*stats.disk_read_bytes));
    if (stats.decode_read_bytes) text += fmt::format(" ({} for the answer)", format_bytes(*stats.decode_read_bytes));
    if (stats.expert_hit_rate) text += fmt::format(" | hit rate {:.1f}%", 100 * *stats.expert_hit_rate);
    if (stats.expert_cpu_rate) text += fmt::format(" | {:.1f}% on the CPU", 100 * *stats.expert_cpu_rate);
    if (stats.expert_slots) text += fmt::format(" | {} slots", *stats.expert_slots);
  }
  return text;
}

}  // namespace gemlet::cli

#include "lab/self_check.h"

#include <algorithm>

#include "lab/trace/recorder.h"
#include "lab/trace/stage_order.h"
#include "os/scratch_folder.h"

namespace gemlet {
namespace {

namespace fs = std::filesystem;

// Evenly spaced up to the last, which a chat model reads with its decoding kernels. A position has about 150 values for
// each hidden value of each layer, so a large model gets fewer.
std::vector<int> positions_to_keep(const Engine& engine, int tokens) {
  constexpr int kMostHiddenValues = 1 << 20;
  constexpr int kFewest = 4;
  const int count =
      std::min(tokens, std::max(kFewest, kMostHiddenValues / (engine.hidden_size() * engine.layer_count())));
  std::vector<int> positions(count);
  for (int i = 0; i < count; ++i) positions[i] = static_cast<int>(int64_t{i + 1} * tokens / count - 1);
  return positions;
}

// A tower has thousands of rows, so of its layers only the results are kept.
bool is_checked(std::string_view stage) {
  const StagePlace place = place_of(stage);
  return !place.is_in_tower() || place.is_layer_result() || stage.find(".layers.") == std::string_view::npos;
}

// Returns the number of tokens.
int record_stages(const fs::path& model, const Options& options, const RawText& prompt, const fs::path& output) {
  Engine engine(model, options);
  const TokenIds ids = engine.prompt_ids(prompt, options.should_stop);
  const int tokens = static_cast<int>(ids.size());
  Recorder recorder(ids, positions_to_keep(engine, tokens));
  recorder.keep_values(output.string() + "-rows");
  engine.trace(prompt, {.first_logits = tokens - 1,
                        .wants_stage = is_checked,
                        .on_stage = [&](const StageRows& rows) { recorder.add(rows); },
                        .should_stop = options.should_stop});
  OutputFile file(output);
  recorder.write(file, options.should_stop);
  return tokens;
}

}  // namespace

SelfCheck check_against_float32(const fs::path& model, Options options, const RawText& prompt,
                                const std::function<void(std::string_view)>& on_phase) {
  const ScratchFolder folder("gemlet-doctor-");
  options.draft = "off";
  options.cache_dir.clear();
  on_phase("Running the fast path");
  const int tokens = record_stages(model, options, prompt, folder.path() / "fast");

  options.device = Device::cpu;
  options.isa = "plain";
  options.kv = "16";
  on_phase("Running in float32, which takes minutes for a large model");
  record_stages(model, options, prompt, folder.path() / "float32");
  return {tokens,
          compare_traces(folder.path() / "float32", folder.path() / "fast", kDefaultTolerance, options.should_stop)};
}

}  // namespace gemlet

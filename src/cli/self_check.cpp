#include "cli/self_check.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "base/fail.h"
#include "cli/signals.h"
#include "cli/terminal.h"
#include "lab/trace/recorder.h"
#include "lab/trace/stage_order.h"
#include "os/file.h"

namespace gemlet::cli {
namespace {

namespace fs = std::filesystem;

class ScratchFolder {
 public:
  ScratchFolder() {
    std::string name = fs::temp_directory_path() / "gemlet-doctor-XXXXXX";
    if (!::mkdtemp(name.data())) fail(ErrorKind::io, "cannot make {}: {}; set TMPDIR", name, describe_errno(errno));
    path_ = name;
  }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }

  const fs::path& path() const { return path_; }

 private:
  fs::path path_;
};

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
  const TokenIds ids = engine.prompt_ids(prompt, stop_requested);
  const int tokens = static_cast<int>(ids.size());
  Recorder recorder(ids, positions_to_keep(engine, tokens));
  recorder.keep_values(output.string() + "-rows");
  engine.trace(prompt, {.first_logits = tokens - 1,
                        .wants_stage = is_checked,
                        .on_stage = [&](const StageRows& rows) { recorder.add(rows); },
                        .should_stop = stop_requested});
  OutputFile file(output);
  recorder.write(file, stop_requested);
  return tokens;
}

}  // namespace

SelfCheck check_against_float32(const fs::path& model, Options options, const RawText& prompt) {
  const ScratchFolder folder;
  options.draft = "off";
  options.cache_dir.clear();
  if (stderr_is_terminal()) show_status("Running the fast path");
  const int tokens = record_stages(model, options, prompt, folder.path() / "fast");

  options.device = Device::cpu;
  options.isa = "plain";
  options.kv = "16";
  if (stderr_is_terminal()) show_status("Running in float32, which takes minutes for a large model");
  record_stages(model, options, prompt, folder.path() / "float32");
  clear_status();
  return {tokens, compare_traces(folder.path() / "float32", folder.path() / "fast", kDefaultTolerance, stop_requested)};
}

}  // namespace gemlet::cli

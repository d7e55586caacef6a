// Runs an encoder on its own, for the Python tests and for timing.
//
//   towers_probe model=PATH input=FILE out=FOLDER [width=PIXELS] [media=PATH] [device=cuda] [isa=NAME] [threads=N]
//                [repeat=N] [one_layer=1] [stages=1] [hidden=SIZE]
//
// With a width, the input is 8-bit RGB; without, float32 frames. The soft tokens go to the file soft_tokens in FOLDER,
// and each stage to a file of its name, as float32. It prints times and sizes as JSON. Given the text model's
// hidden size, PATH may be a folder of towers alone.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <chrono>
#include <fstream>
#include <map>

#include "backend/select_backend.h"
#include "gemlet/error.h"
#include "model/towers/encoder.h"
#include "support/device.h"

namespace gemlet {
namespace {

namespace fs = std::filesystem;
using Arguments = std::map<std::string, std::string>;

void append(const fs::path& file, std::span<const float> values) {
  std::ofstream(file, std::ios::binary | std::ios::app)
      .write(reinterpret_cast<const char*>(values.data()), static_cast<std::streamsize>(values.size_bytes()));
}

class FileTap : public Tap {
 public:
  FileTap(Backend& backend, fs::path folder) : backend_(backend), folder_(std::move(folder)) {}

  bool wants(const Stage& /*stage*/) const override { return true; }
  void record(const Stage& stage, int /*first_row*/, Tensor values) override {
    std::vector<float> copy(static_cast<size_t>(values.rows) * values.stride);
    backend_.read(copy.data(), values.data, sizeof(float) * copy.size());
    append(folder_ / stage.name(), copy);
  }

 private:
  Backend& backend_;
  fs::path folder_;
};

// A line of /proc/self/status, in bytes; 0 where there is none.
uint64_t process_bytes(const std::string& key) {
  std::ifstream status("/proc/self/status");
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with(key)) return 1024 * std::stoull(line.substr(key.size() + 1));
  }
  return 0;
}

template <class Media>
void run(Backend& backend, Encoder<Media>& encoder, const Media& media, int hidden, Arguments& arguments) {
  uint64_t peak = backend.device_bytes().value_or(process_bytes("VmRSS"));
  const uint64_t before = peak;
  FileTap tap(backend, arguments["out"]);
  const EncodeOptions options{
      .residency = arguments.contains("one_layer") ? Residency::one_layer : Residency::whole,
      .on_progress = [&](int /*done*/, int /*layers*/) { peak = std::max(peak, backend.device_bytes().value_or(0)); },
      .tap = arguments.contains("stages") ? &tap : nullptr};
  std::vector<float> tokens;
  std::vector<double> seconds(std::stoi(arguments["repeat"]));
  for (double& taken : seconds) {
    tokens = std::vector<float>();
    const auto start = std::chrono::steady_clock::now();
    tokens = encoder.encode(media, options);
    taken = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }
  if (!backend.device_bytes()) peak = process_bytes("VmHWM");
  fmt::print(R"({{"seconds": [{}], "weight_bytes": {}, "working_bytes": {}, "grown_bytes": {}}})",
             fmt::join(seconds, ", "), encoder.weight_bytes(options.residency),
             encoder.working_bytes(static_cast<int>(tokens.size() / hidden)), peak - before);
  append(fs::path(arguments["out"]) / "soft_tokens", tokens);
}

Checkpoint stand_in(const fs::path& folder, int hidden) {
  return {.path = folder, .config = {.vocabulary_size = 1 << 18, .hidden_size = hidden}};
}

void probe(Arguments arguments) {
  arguments.merge(Arguments{{"isa", "auto"}, {"threads", "2"}, {"repeat", "1"}});
  const Checkpoint model = arguments.contains("hidden") ? stand_in(arguments["model"], std::stoi(arguments["hidden"]))
                                                        : open_checkpoint(arguments["model"]);
  const Towers towers = open_towers(model, arguments["media"]);
  Options options{.device = device_named(arguments["device"])};
  options.isa = arguments["isa"];
  options.threads = std::stoi(arguments["threads"]);
  std::vector<std::string> notes;
  const auto backend = select_backend(options, notes);
  const File file(arguments["input"]);
  std::vector<uint8_t> input(file.size());
  file.read(0, input);
  if (arguments.contains("width")) {
    const int width = std::stoi(arguments["width"]);
    const Pixels pixels{input, width, static_cast<int>(input.size() / 3 / width)};
    run(*backend, *make_image_encoder(*backend, towers.vision.value()), pixels, model.config.hidden_size, arguments);
  } else {
    const AudioFrames frames(reinterpret_cast<const float*>(input.data()), input.size() / sizeof(float));
    run(*backend, *make_audio_encoder(*backend, towers.audio.value()), frames, model.config.hidden_size, arguments);
  }
}

}  // namespace
}  // namespace gemlet

int main(int argc, char** argv) {
  gemlet::Arguments arguments;
  for (const std::string argument : std::span(argv + 1, argc - 1)) {
    arguments[argument.substr(0, argument.find('='))] = argument.substr(argument.find('=') + 1);
  }
  try {
    gemlet::probe(std::move(arguments));
  } catch (const std::exception& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 1;
  }
}

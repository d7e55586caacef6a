#include "engine/prompt/media_model.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <mutex>

#include "base/fail.h"
#include "checkpoint/towers/towers.h"
#include "gemlet/limits.h"
#include "gemlet/outside.h"
#include "media/decoder.h"
#include "media/mel.h"
#include "media/onnx_vision.h"

namespace gemlet {
namespace {

void check_exact_size(media::Size size) {
  if (size.width <= 0 || size.height <= 0 || size.width % media::kCell != 0 || size.height % media::kCell != 0 ||
      size.pixels() > kImageTokenBudgets.back() * media::kCell * media::kCell) {
    fail(
        ErrorKind::usage,
        "a picture cannot be resized to {}x{}: each side must be a multiple of {}, with at most {} such squares in all",
        size.height, size.width, media::kCell, kImageTokenBudgets.back());
  }
}

// `sizes` ascend. A budget that the request did not set itself gives way to the smallest.
media::Size choose_fixed_size(const std::vector<media::Size>& sizes, const media::Sizing& asked, int usual_tokens) {
  const int64_t most_pixels = media::Sizing{asked.tokens > 0 ? asked.tokens : usual_tokens}.most_pixels();
  const bool is_exact = asked.exact != media::Size();
  for (auto size = sizes.rbegin(); size != sizes.rend(); ++size) {
    if (is_exact ? *size == asked.exact : size->pixels() <= most_pixels) return *size;
  }
  if (!is_exact && asked.tokens == 0) return sizes.front();
  std::vector<std::string> names;
  for (const media::Size size : sizes) {
    names.push_back(
        fmt::format("{}x{} ({} tokens)", size.height, size.width, size.pixels() / (media::kCell * media::kCell)));
  }
  fail(ErrorKind::usage, "the vision graphs take only pictures of {}; leave out {}", fmt::join(names, ", "),
       is_exact ? "--image-size" : "--image-tokens");
}

std::string identify(const std::filesystem::path& file) {
  std::error_code error;
  return fmt::format("{} {} {}\n", std::filesystem::canonical(file, error).string(),
                     std::filesystem::file_size(file, error),
                     static_cast<int64_t>(std::filesystem::last_write_time(file, error).time_since_epoch().count()));
}

std::string identify(const TowerTensors& tensors) {
  std::vector<const File*> files;
  std::string identity;
  for (const auto& entry : tensors) {
    const File* file = entry.second.data.file.get();
    if (std::ranges::count(files, file) == 0) identity += identify(files.emplace_back(file)->path());
  }
  return identity;
}

}  // namespace

struct MediaModel::State {
  // A failure is not remembered, so towers that arrive later are found.
  const Towers& towers() {
    const std::lock_guard lock(mutex);
    if (!opened) {
      Towers found = open_towers(checkpoint, tower_path);
      if (!found.vision && !found.audio) return none;
      watch.check_paths();
      if (found.vision) watch.add(ModelWatch::Part::towers, found.vision->tensors);
      if (found.audio) watch.add(ModelWatch::Part::towers, found.audio->tensors);
      vision_identity = found.vision ? identify(found.vision->tensors) : "";
      audio_identity = found.audio ? identify(found.audio->tensors) : "";
      opened = std::move(found);
    }
    return *opened;
  }

  // A server's clients read this too, so it names no paths.
  [[noreturn]] void refuse(std::string_view what, std::string_view tower, std::string_view hint) const {
    if (is_outside) fail(ErrorKind::media, "this model cannot take {}: it has no {} graph", what, tower);
    fail(ErrorKind::media,
         "this model cannot take {}: there is no {} tower {}. {}`gemlet pull` fetches a model's towers, and --media "
         "names a "
         "folder or an mmproj file that has them",
         what, tower, tower_path.empty() ? "in it or beside it" : "in what --media names", hint);
  }

  const Checkpoint& checkpoint;
  ModelWatch& watch;
  std::filesystem::path tower_path;
  std::filesystem::path onnx;
  media::Size onnx_size;
  bool is_outside = false;
  std::vector<media::Size> outside_sizes;  // The smallest first.

  media::Decoder decoder;
  std::mutex mutex;
  const Towers none;
  std::optional<Towers> opened;
  std::string vision_identity;
  std::string audio_identity;
};

MediaModel::MediaModel(const Checkpoint& checkpoint, const Options& options, ModelWatch& watch)
    : state_(new State{checkpoint, watch, options.media, options.vision_model}) {
  if (state_->onnx.empty()) return;
  state_->onnx_size = media::exported_size(state_->onnx);
  watch.add(ModelWatch::Part::towers, std::make_shared<const File>(state_->onnx));
}

MediaModel::~MediaModel() = default;

// Such towers have no tensors, and only as much of a config as it takes to count their tokens.
void MediaModel::use_outside_towers(const OutsideLimits& limits) {
  state_->is_outside = true;
  Towers& towers = state_->opened.emplace(Towers{.processor = open_towers(state_->checkpoint).processor});
  for (const PictureSize size : limits.pictures) {
    check_exact_size(state_->outside_sizes.emplace_back(media::Size{size.width, size.height}));
    VisionConfig& vision = towers.vision ? towers.vision->config : towers.vision.emplace().config;
    vision.positions = std::max(vision.positions, std::max(size.width, size.height) / vision.patch_size);
  }
  std::ranges::stable_sort(state_->outside_sizes, {}, &media::Size::pixels);
  if (limits.sound_frames > 0) towers.audio = AudioTower{{.layers = 1, .frame_values = media::kMelBins}};
}

const Config& MediaModel::config() const { return state_->checkpoint.config; }
media::Decoder& MediaModel::decoder() const { return state_->decoder; }
const std::filesystem::path& MediaModel::onnx_vision() const { return state_->onnx; }

const VisionTower& MediaModel::vision() const {
  const Towers& towers = state_->towers();
  if (!towers.vision) state_->refuse("pictures or video", "vision", "");
  return *towers.vision;
}

const AudioTower& MediaModel::audio() const {
  const Towers& towers = state_->towers();
  if (!towers.audio) state_->refuse("sound", "audio", "Only E2B, E4B and 12B can hear; ");
  return *towers.audio;
}

media::Sizing MediaModel::sizing(const Media& picture_or_video) const {
  media::Sizing sizing{picture_or_video.tokens, {picture_or_video.width, picture_or_video.height}};
  if (sizing.tokens != 0 && std::ranges::count(kImageTokenBudgets, sizing.tokens) == 0) {
    fail(ErrorKind::usage, "a picture's tokens must be one of {}, not {}", fmt::join(kImageTokenBudgets, ", "),
         sizing.tokens);
  }
  const auto usual_tokens = [&] {
    return picture_or_video.kind == MediaKind::video ? processor().video_tokens : processor().image_tokens;
  };
  if (!state_->outside_sizes.empty())
    return {.exact = choose_fixed_size(state_->outside_sizes, sizing, usual_tokens())};

  const media::Size unset;
  if (state_->onnx_size != unset) {
    if (sizing.exact != unset && sizing.exact != state_->onnx_size) {
      fail(ErrorKind::usage, "{} takes only pictures of {}x{}; leave out --image-size", state_->onnx.string(),
           state_->onnx_size.height, state_->onnx_size.width);
    }
    sizing.exact = state_->onnx_size;
  }
  if (sizing.exact != unset) {
    check_exact_size(sizing.exact);
  } else if (!state_->onnx.empty()) {
    fail(ErrorKind::usage,
         "the size of picture that {} takes is not known; name it like gemma4_vision_h336_w480_t70.onnx, or give "
         "--image-size",
         state_->onnx.string());
  } else if (sizing.tokens == 0) {
    sizing.tokens = usual_tokens();
  }
  return sizing;
}

const ProcessorSettings& MediaModel::processor() const { return state_->towers().processor; }

std::string MediaModel::identity(MediaKind kind) const {
  if (kind == MediaKind::audio) {
    audio();
    return state_->audio_identity;
  }
  if (!state_->onnx.empty()) return identify(state_->onnx);
  vision();
  return state_->vision_identity;
}

}  // namespace gemlet

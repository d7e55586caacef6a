#include "engine/prompt/prompt_encoder.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/fail.h"
#include "base/numbers.h"
#include "base/prompt_bytes.h"
#include "checkpoint/towers/towers.h"
#include "engine/prompt/chat_format.h"
#include "engine/prompt/prepared_media.h"
#include "media/decoder.h"
#include "media/mel.h"
#include "media/raw.h"
#include "media/sound.h"
#include "media/video.h"
#include "text/chat_renderer.h"
#include "text/markers.h"

namespace gemlet {
namespace {

constexpr int64_t kCountedPastContext = 1 << 16;  // Tokens of media, so that a refusal can give the prompt's length.
constexpr int kCellPixels = media::kCell * media::kCell;

std::array<uint64_t, 2> hash_content(std::string_view label, std::span<const std::byte> content) {
  const XXH128_hash_t hash =
      XXH3_128bits_withSeed(content.data(), content.size(), XXH3_64bits(label.data(), label.size()));
  return {hash.low64, hash.high64};
}

// Reads the media of one prompt, writes their tokens, and notes where the slots fall.
class RunWriter {
 public:
  // `own_bytes` are those of the prompt as the caller gave it. A server has counted them already.
  RunWriter(const Tokenizer& tokenizer, const MediaModel& model, int context, const StopCheck& should_stop,
            const MemoryAccount& account, uint64_t own_bytes)
      : tokenizer_(tokenizer),
        model_(model),
        context_(context),
        should_stop_(should_stop),
        account_(account),
        memory_(account, "this prompt's text and files", should_stop) {
    memory_.add(own_bytes - std::min(own_bytes, account.held()));
  }

  MediaWriter media_writer() {
    return [this](PromptWriter& out, const Media& media) { write(out, media); };
  }
  PromptLimits limits() { return {&memory_, context_}; }

  EncodedPrompt finish(TokenIds ids) {
    return {.ids = std::move(ids), .media = std::move(runs_), .memory = memory_.finish()};
  }

 private:
  void write(PromptWriter& out, const Media& media) {
    const size_t first = runs_.size();
    write_file(out, media);
    const bool is_kept = first < runs_.size() && runs_[first].input != nullptr;
    is_kept ? file_memory_.keep() : file_memory_.set(0);
  }

  void write_file(PromptWriter& out, const Media& media) {
    if (!media.embeddings.empty()) return write_embeddings(out, media);
    identity_ = model_.identity(media.kind);  // Refuses what the model cannot take before any work is done.
    const media::Source source(media, should_stop_, account_);
    switch (media.kind) {
      case MediaKind::image: return write_pages(out, source, model_.sizing(media));
      case MediaKind::audio: return write_sound(out, source);
      case MediaKind::video: return write_video(out, source, model_.sizing(media));
    }
  }

  void write_pages(PromptWriter& out, const media::Source& source, const media::Sizing& sizing) {
    if (const std::optional<PixelLayout>& raw = source.media().pixels) {
      return write_picture(out, source, kImageMarkers, media::read_raw_picture(source, *raw, sizing, file_memory_));
    }
    model_.decoder().read_pages(source, sizing, [&](const media::Record& record, std::vector<uint8_t> bytes) {
      if (record.kind == media::Record::picture) {
        write_picture(out, source, kImageMarkers, {record.size, std::move(bytes)});
      } else if (record.kind == media::Record::text) {
        const int before = out.position();
        slots_ += out.plain_text(fmt::format("\n{}\n", std::string(bytes.begin(), bytes.end()))).position() - before;
      }
      expect_slots(source.name(), record.found.length / kCellPixels);  // The survey comes before any page.
      if (record.kind != media::Record::survey) return;
      file_memory_.add(3 * (only_counting_ ? sizing.most_pixels() : record.found.length));
    });
  }

  void write_picture(PromptWriter& out, const media::Source& source, MediaMarkers markers, media::Picture picture) {
    const media::Size size = picture.size;
    if (model_.onnx_vision().empty()) {
      const VisionConfig& tower = model_.vision().config;
      if (const int longest = tower.positions * tower.patch_size; std::max(size.width, size.height) > longest) {
        fail(ErrorKind::media,
             "{} would be {}x{} pixels, but this model sees at most {} on a side; crop it, or lower --image-tokens",
             source.name(), size.width, size.height, longest);
      }
    }
    MediaRun run{.slots = {0, static_cast<int>(size.pixels() / kCellPixels)},
                 .two_way = model_.config().two_way_images,
                 .content = hash_content(fmt::format("{}width {}", identity_, size.width),
                                         std::as_bytes(std::span(picture.rgb)))};
    run.input = std::make_shared<PreparedMedia>(PreparedMedia{std::move(picture)});
    write_run(out, source.name(), markers, std::move(run));
  }

  void write_video(PromptWriter& out, const media::Source& source, const media::Sizing& sizing) {
    // Early vocabularies lack the slot for video. The model never sees a slot's id, so the other serves as well.
    const MediaMarkers markers = tokenizer_.find(kVideoMarkers.slot) ? kVideoMarkers : kImageMarkers;
    if (source.format().picture) model_.decoder().survey(source, sizing);  // ffmpeg would take a GIF that is cut short.
    std::string_view separator;
    const ProcessorSettings& processor = model_.processor();
    for (media::Frame& frame :
         media::read_video(source, sizing, processor.video_frames, processor.frames_per_second, file_memory_)) {
      if (processor.timestamps)
        out.text(fmt::format("{}{:02}:{:02} ", separator, frame.second / 60, frame.second % 60));
      write_picture(out, source, markers, std::move(frame.picture));
      separator = " ";
    }
  }

  void write_sound(PromptWriter& out, const media::Source& source) {
    const auto check_length = [&](int64_t samples) {  // A sound is held whole, so a longer one cannot be counted.
      if (const int64_t slots = samples / media::kSamplesPerToken; slots > context_) give_up(source.name(), slots);
    };
    const auto sound = std::make_shared<const std::vector<float>>(
        media::read_sound(model_.decoder(), source, check_length, file_memory_));
    if (media::mel_frames(sound->size()) == 0)
      fail(ErrorKind::media, "{} is too short to hear: 10 ms or less", source.name());

    const AudioConfig& tower = model_.audio().config;
    for (const std::span<const float> clip : media::split_at_pauses(*sound)) {
      const int frames = tower.takes_raw_samples() ? divide_up(static_cast<int>(clip.size()), tower.frame_values)
                                                   : media::mel_frames(clip.size());
      write_run(out, source.name(), kAudioMarkers,
                {.slots = {0, tower.soft_tokens(frames)},
                 .content = hash_content(identity_, std::as_bytes(clip)),
                 .input = std::make_shared<PreparedMedia>(PreparedMedia{.clip = clip, .sound = sound})});
    }
  }

  void write_embeddings(PromptWriter& out, const Media& media) {
    const size_t hidden = model_.config().hidden_size;
    file_memory_.add(sizeof(float) * media.embeddings.size());
    const auto rows = std::make_shared<const std::vector<float>>(media.embeddings);
    if (rows->size() % hidden != 0 || !std::ranges::all_of(*rows, [](float value) { return std::isfinite(value); })) {
      fail(ErrorKind::usage, "embeddings for this model must be rows of {} finite numbers", hidden);
    }
    const bool is_sound = media.kind == MediaKind::audio;
    write_run(out, "the embeddings", is_sound ? kAudioMarkers : kImageMarkers,
              {.slots = {0, static_cast<int>(rows->size() / hidden)},
               .two_way = !is_sound && model_.config().two_way_images,
               .content = hash_content("embeddings", std::as_bytes(std::span(*rows))),
               .input = std::make_shared<PreparedMedia>(PreparedMedia{.soft_tokens = rows})});
  }

  void write_run(PromptWriter& out, std::string_view name, MediaMarkers markers, MediaRun run) {
    expect_slots(name, run.slots.count);
    slots_ += run.slots.count;
    if (only_counting_) run.input = nullptr;
    run.slots.first = out.marker(markers.open).position();
    for (int slot = 0; slot < run.slots.count; ++slot) out.marker(markers.slot);
    out.marker(markers.close);
    runs_.push_back(std::move(run));
  }

  void expect_slots(std::string_view name, int64_t more) {
    if (slots_ + more > context_ + kCountedPastContext) give_up(name, more);
    only_counting_ = only_counting_ || slots_ + more > context_;
  }

  [[noreturn]] void give_up(std::string_view name, int64_t more) const {
    fail(ErrorKind::context, "with {}, the media need at least {} tokens, but the context holds {}; give less{}", name,
         slots_ + more, context_, context_ < model_.config().max_context ? ", or raise --context" : "");
  }

  const Tokenizer& tokenizer_;
  const MediaModel& model_;
  int context_;
  const StopCheck& should_stop_;
  const MemoryAccount& account_;
  MemoryMeter memory_;
  MemoryMeter::Part file_memory_{&memory_};  // The pixels or samples of the file that is being read.
  std::string identity_;                     // Of the tower for what is being written.
  int64_t slots_ = 0;                        // With the text of pages.
  bool only_counting_ = false;               // The prompt will be refused for its length.
  std::vector<MediaRun> runs_;
};

}  // namespace

PromptEncoder::PromptEncoder(const Checkpoint& checkpoint, const Tokenizer& tokenizer, const MediaModel& media)
    : checkpoint_(checkpoint), tokenizer_(tokenizer), media_(media) {}

EncodedPrompt PromptEncoder::encode(std::string_view task_prompt, const EmbeddingInput& input, int context,
                                    const StopCheck& should_stop, const MemoryAccount& account) const {
  RunWriter runs(tokenizer_, media_, context, should_stop, account, held_bytes(input));
  return runs.finish(
      render_embedding_input(tokenizer_, task_prompt, input.text, input.media, runs.media_writer(), runs.limits()));
}

EncodedPrompt PromptEncoder::encode(const Prompt& prompt, int context, const StopCheck& should_stop,
                                    const MemoryAccount& account) const {
  RunWriter runs(tokenizer_, media_, context, should_stop, account, held_bytes(prompt));
  if (const auto* ids = std::get_if<TokenIds>(&prompt)) {
    runs.limits().memory->add(held_bytes(prompt));
    return runs.finish(*ids);
  }
  if (const auto* raw = std::get_if<RawText>(&prompt)) {
    return runs.finish(render_raw(tokenizer_, raw->text, raw->media, runs.media_writer(), runs.limits()));
  }

  require_gemma_format(checkpoint_);
  // The template comes in two forms, and the sizes with per-layer inputs have the one without the empty thought. A
  // checkpoint's own copy is not run, as many carry an outdated one.
  const Chat& chat = std::get<Chat>(prompt);
  const ChatStyle style{chat.think, checkpoint_.config.per_layer_width == 0, chat.continue_last,
                        chat.preserve_thinking};
  return runs.finish(render_chat(tokenizer_, chat.messages, chat.tools, style, runs.media_writer(), runs.limits()));
}

}  // namespace gemlet

#include "engine/prompt/prompt_encoder.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/fail.h"
#include "base/numbers.h"
#include "checkpoint/towers/towers.h"
#include "engine/prompt/chat_format.h"
#include "engine/prompt/prepared_media.h"
#include "media/decoder.h"
#include "media/mel.h"
#include "media/sound.h"
#include "media/video.h"
#include "text/chat_renderer.h"
#include "text/markers.h"

namespace gemlet {
namespace {

constexpr uint64_t kBytesPerTextByte = 16;        // What the tokenizer may take.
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
  RunWriter(const Tokenizer& tokenizer, const MediaModel& model, int context, const StopCheck& should_stop)
      : tokenizer_(tokenizer), model_(model), context_(context), should_stop_(should_stop) {}

  void write(PromptWriter& out, const Media& media) {
    if (!media.embeddings.empty()) return write_embeddings(out, media);
    identity_ = model_.identity(media.kind);  // Refuses what the model cannot take before any work is done.
    const media::Source source(media, should_stop_);
    switch (media.kind) {
      case MediaKind::image: return write_pages(out, source, model_.sizing(media));
      case MediaKind::audio: return write_sound(out, source);
      case MediaKind::video: return write_video(out, source, model_.sizing(media));
    }
  }

  std::vector<MediaRun> finish() { return std::move(runs_); }

 private:
  void write_pages(PromptWriter& out, const media::Source& source, const media::Sizing& sizing) {
    model_.decoder().read_pages(source, sizing, [&](const media::Record& record, std::vector<uint8_t> bytes) {
      if (record.kind == media::Record::picture) {
        write_picture(out, source, kImageMarkers, {record.size, std::move(bytes)});
      } else if (record.kind == media::Record::text) {
        const int before = out.position();
        slots_ += out.plain_text(fmt::format("\n{}\n", std::string(bytes.begin(), bytes.end()))).position() - before;
      }
      expect_slots(source.name(), record.found.length / kCellPixels);  // The survey comes before any page.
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
    for (media::Frame& frame : media::read_video(source, sizing, processor.video_frames, processor.frames_per_second)) {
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
    const auto sound =
        std::make_shared<const std::vector<float>>(media::read_sound(model_.decoder(), source, check_length));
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
  std::string identity_;        // Of the tower for what is being written.
  int64_t slots_ = 0;           // With the text of pages.
  bool only_counting_ = false;  // The prompt will be refused for its length.
  std::vector<MediaRun> runs_;
};

// Adds up the memory for a prompt. Files are read one at a time, and only their results stay.
class MemoryEstimate {
 public:
  MemoryEstimate(const MediaModel& model, int context) : model_(model), context_(context) {}

  void add(uint64_t text_bytes, std::span<const Media> all) {
    text_ += kBytesPerTextByte * text_bytes;
    for (const Media& media : all) add(media);
  }

  uint64_t total() const { return text_ + std::min<uint64_t>(kept_, uint64_t{3} * kCellPixels * context_) + passing_; }

 private:
  void add(const Media& media) {
    text_ += media.embeddings.size() * sizeof(float);
    if (!media.embeddings.empty()) return;
    model_.identity(media.kind);  // Refuses what the model cannot take before room is made for it.
    const media::Source source(media);
    uint64_t working = 0;
    uint64_t result = 0;
    if (media.kind == MediaKind::audio) {
      result = working =
          media::sound_working_bytes(model_.decoder(), source, int64_t{context_} * media::kSamplesPerToken);
    } else if (const media::Sizing sizing = model_.sizing(media); media.kind == MediaKind::video) {
      working = media::video_working_bytes(source, sizing, model_.processor().video_frames);
      result = 3 * sizing.most_pixels() * model_.processor().video_frames;
    } else {
      const media::Survey pages = model_.decoder().survey(source, sizing);
      // Pages that the context cannot hold are only counted, one at a time.
      result = 3 * (pages.length > int64_t{kCellPixels} * context_ ? sizing.most_pixels() : pages.length);
      working = pages.working_bytes + result;
    }
    kept_ += std::exchange(latest_result_, result);
    passing_ = std::max(passing_, working);
  }

  const MediaModel& model_;
  int context_;
  uint64_t text_ = 0;
  uint64_t kept_ = 0;  // The results of all files but the latest.
  uint64_t latest_result_ = 0;
  uint64_t passing_ = 0;  // The most that one file takes, with its result.
};

}  // namespace

PromptEncoder::PromptEncoder(const Checkpoint& checkpoint, const Tokenizer& tokenizer, const MediaModel& media)
    : checkpoint_(checkpoint), tokenizer_(tokenizer), media_(media) {}

uint64_t PromptEncoder::working_bytes(const Prompt& prompt, int context) const {
  MemoryEstimate estimate(media_, context);
  if (const auto* raw = std::get_if<RawText>(&prompt)) estimate.add(raw->text.size(), raw->media);
  if (const auto* chat = std::get_if<Chat>(&prompt)) {
    for (const Tool& tool : chat->tools) estimate.add(tool.description.size() + tool.parameters.size(), {});
    for (const Message& message : chat->messages) {
      estimate.add(message.content.size() + message.reasoning.size(), message.media);
      for (const ToolCall& call : message.tool_calls) estimate.add(call.arguments.size(), {});
    }
  }
  return estimate.total();
}

uint64_t PromptEncoder::working_bytes(const EmbeddingInput& input, int context) const {
  MemoryEstimate estimate(media_, context);
  estimate.add(input.text.size(), input.media);
  return estimate.total();
}

EncodedPrompt PromptEncoder::encode(std::string_view task_prompt, const EmbeddingInput& input, int context,
                                    const StopCheck& should_stop, const MemoryAccount& account) const {
  Reservation working(account, "reading this input");
  working.resize(working_bytes(input, context), should_stop);
  RunWriter runs(tokenizer_, media_, context, should_stop);
  const MediaWriter write_media = [&runs](PromptWriter& out, const Media& media) { runs.write(out, media); };
  return {render_embedding_input(tokenizer_, task_prompt, input.text, input.media, write_media), runs.finish()};
}

EncodedPrompt PromptEncoder::encode(const Prompt& prompt, int context, const StopCheck& should_stop,
                                    const MemoryAccount& account) const {
  if (const auto* ids = std::get_if<TokenIds>(&prompt)) return {*ids};
  Reservation working(account, "reading this prompt's text and files");
  working.resize(working_bytes(prompt, context), should_stop);

  RunWriter runs(tokenizer_, media_, context, should_stop);
  const MediaWriter write_media = [&runs](PromptWriter& out, const Media& media) { runs.write(out, media); };
  if (const auto* raw = std::get_if<RawText>(&prompt)) {
    return {render_raw(tokenizer_, raw->text, raw->media, write_media), runs.finish()};
  }

  require_gemma_format(checkpoint_);
  // The template comes in two forms, and the sizes with per-layer inputs have the one without the empty thought. A
  // checkpoint's own copy is not run, as many carry an outdated one.
  const Chat& chat = std::get<Chat>(prompt);
  const ChatStyle style{chat.think, checkpoint_.config.per_layer_width == 0, chat.continue_last,
                        chat.preserve_thinking};
  return {render_chat(tokenizer_, chat.messages, chat.tools, style, write_media), runs.finish()};
}

}  // namespace gemlet

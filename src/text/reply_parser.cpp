#include "text/reply_parser.h"

#include <algorithm>
#include <utility>

#include "text/grammar/notation.h"
#include "text/markers.h"

namespace gemlet {
namespace {

// From the last marker on, or nothing if there is none.
std::span<const int32_t> last_section(const Tokenizer& tokenizer, std::span<const int32_t> prompt) {
  const auto marker = std::find_if(prompt.rbegin(), prompt.rend(), [&](int32_t id) { return tokenizer.is_marker(id); });
  return prompt.last(marker == prompt.rend() ? 0 : marker - prompt.rbegin() + 1);
}

}  // namespace

bool leaves_thought_open(const Tokenizer& tokenizer, std::span<const int32_t> prompt) {
  const std::span<const int32_t> section = last_section(tokenizer, prompt);
  return !section.empty() && section.front() == tokenizer.find(kChannelOpen);
}

ReplyParser::ReplyParser(const Tokenizer& tokenizer, std::span<const int32_t> prompt, bool has_tools)
    : tokenizer_(tokenizer),
      stream_(tokenizer),
      channel_open_(tokenizer.find(kChannelOpen)),
      channel_close_(tokenizer.find(kChannelClose)),
      call_open_(has_tools ? tokenizer.find(kCallOpen) : std::nullopt),
      call_close_(tokenizer.find(kCallClose)),
      quote_(tokenizer.find(kQuote)) {
  if (!leaves_thought_open(tokenizer, prompt)) return;
  // The prompt may hold all, some or none of the label.
  for (const int32_t id : last_section(tokenizer, prompt)) push(id);
}

ReplyPart ReplyParser::push(int32_t id) {
  if (id >= tokenizer_.size()) return {};  // A table of embeddings may be padded past the last piece.
  const bool is_marker = tokenizer_.is_marker(id);
  if (section_ == Section::call && (!is_marker || id == quote_ || id == call_close_)) {
    call_.push_back(id);
    if (id == call_close_) return end_call();
    return extend_call(is_marker ? stream_.finish() + grammar::kQuoteByte : stream_.push(id));
  }
  if (!is_marker) return route(stream_.push(id));

  ReplyPart part = finish();
  if (id == channel_open_) {
    section_ = Section::label;
    label_.clear();
  } else if (id == channel_close_) {
    section_ = Section::answer;
  } else if (id == call_open_) {
    section_ = Section::call;
    call_ = {id};
    call_parser_ = {};
  }
  return part;
}

ReplyPart ReplyParser::finish() { return section_ == Section::call ? end_call() : route(stream_.finish()); }

ReplyPart ReplyParser::extend_call(const std::string& text) {
  const bool had_name = !call_parser_.call().name.empty();
  ReplyPart part{.call_arguments = call_parser_.push(text)};
  if (!had_name) part.call_name = call_parser_.call().name;
  return part;
}

ReplyPart ReplyParser::end_call() {
  section_ = Section::answer;
  ReplyPart part = extend_call(stream_.finish());
  if (const std::string last = call_parser_.finish(); !last.empty()) {
    part.call_arguments += last;
    part.call = call_parser_.call();
  } else {
    part.text = tokenizer_.decode(call_);
    part.call_is_broken = !call_parser_.call().name.empty();
  }
  return part;
}

ReplyPart ReplyParser::route(std::string text) {
  if (section_ == Section::answer) return {.text = std::move(text)};
  return {.reasoning = section_ == Section::label ? skip_label(text) : std::move(text)};
}

std::string ReplyParser::skip_label(const std::string& text) {
  constexpr std::string_view kWord = kThoughtLabel.substr(0, kThoughtLabel.size() - 1);
  label_ += text;
  if (kWord.starts_with(label_)) return {};

  section_ = Section::reasoning;
  const bool is_labelled = label_.starts_with(kWord) && (label_[kWord.size()] == '\n' || label_[kWord.size()] == ' ');
  return label_.substr(is_labelled ? kThoughtLabel.size() : 0);
}

}  // namespace gemlet

#include "text/reply_parser.h"

#include <algorithm>
#include <utility>

#include "text/markers.h"

namespace gemlet {

ReplyParser::ReplyParser(const Tokenizer& tokenizer, std::span<const int32_t> prompt)
    : tokenizer_(tokenizer),
      stream_(tokenizer),
      channel_open_(tokenizer.find(kChannelOpen)),
      channel_close_(tokenizer.find(kChannelClose)) {
  const auto marker = std::find_if(prompt.rbegin(), prompt.rend(), [&](int32_t id) { return tokenizer.is_marker(id); });
  if (marker == prompt.rend() || *marker != channel_open_) return;
  // The prompt may hold all, some or none of the label.
  for (const int32_t id : prompt.last(marker - prompt.rbegin() + 1)) push(id);
}

ReplyPart ReplyParser::push(int32_t id) {
  if (!tokenizer_.is_marker(id)) return route(stream_.push(id));

  ReplyPart part = finish();
  if (id == channel_open_) {
    section_ = Section::label;
    label_.clear();
  } else if (id == channel_close_) {
    section_ = Section::answer;
  }
  return part;
}

ReplyPart ReplyParser::finish() { return route(stream_.finish()); }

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

#include "text/grammar/reading.h"

#include <algorithm>
#include <utility>

namespace gemlet::grammar {
namespace {

using SharedFrame = std::shared_ptr<const Frame>;

constexpr int kIndentPerLevel = 4;

// Room must be kept for the required properties that are still to come.
bool has_spare_room(const Frame& frame) {
  return frame.count + (frame.object->required - frame.required_count) < frame.object->count.max;
}

bool may_close(const Frame& frame) {
  if (frame.array != nullptr) return frame.count >= frame.array->count.min;
  return frame.count >= frame.object->count.min && frame.required_count == frame.object->required;
}

// Follows one reading through one byte.
class Step {
 public:
  Step(const Grammar& grammar, const Reading& from, uint8_t byte, Readings& next)
      : grammar_(grammar), from_(from), frame_(from.frame), byte_(byte), next_(next) {}

  void operator()(const BeforeValue& place) const {
    if (skip_space()) return;
    for (const Rule& rule : grammar_.choices[place.choice].rules) {
      if (rule.height + depth() <= kMaxValueDepth) std::visit([&](const auto& form) { begin(form); }, rule.form);
    }
  }

  void operator()(const BeforeKey&) const {
    if (skip_space()) return;
    (*this)(InWord{frame_->object->keys, 0, InWord::Role::key});
    if (!takes_extra_key(grammar_, *frame_)) return;
    if (is_quote()) {
      emit(frame_, InExtraKey{is_json() ? CharacterState::json_key : CharacterState::gemma_string});
    } else if (!is_json() && byte_ != ' ' && byte_ != ':') {
      (*this)(InExtraKey{CharacterState::bare_key});
    }
  }

  // No space goes before a comma, so one here is a promise to close.
  void operator()(const AfterValue&) const {
    if (!frame_) return;
    if (byte_ == ',') {
      if (frame_->count > 0 && !from_.after_space) begin_entry(frame_);
    } else if (may_close(*frame_) && !skip_space() && (frame_->array != nullptr ? byte_ == ']' : byte_ == '}')) {
      emit(frame_->outer, AfterValue{});
    }
  }

  void operator()(InWord place) const {
    const auto byte_of = [&](const Word& word) { return static_cast<uint8_t>(word.spelling[place.size]); };
    const auto is_before = [&](const Word& word) { return byte_of(word) < byte_; };
    const auto is_match = [&](const Word& word) { return byte_of(word) == byte_; };
    const auto is_open = [&](const Word& word) {
      return place.role != InWord::Role::key || takes_property(*frame_, word.meaning);
    };
    auto first = std::partition_point(place.candidates.begin(), place.candidates.end(), is_before);
    const auto last = std::partition_point(first, place.candidates.end(), is_match);

    ++place.size;
    for (; first != last && first->spelling.size() == place.size; ++first) {
      if (is_open(*first)) end_word(*first, place.role);
    }
    place.candidates = {first, last};
    if (std::any_of(first, last, is_open)) emit(frame_, place);
  }

  void operator()(InString place) const {
    if (place.character == CharacterState::complete) {
      if (is_quote()) {
        if (place.length >= place.range.min) emit(frame_, AfterValue{});
        return;
      }
      if (place.length++ == place.range.max) return;
      place.character = is_json() ? CharacterState::json_string : CharacterState::gemma_string;
    }
    place.character = next_state(place.character, byte_);
    if (place.character != CharacterState::refused) emit(frame_, place);
  }

  void operator()(InExtraKey place) const {
    const bool is_bare = place.start == CharacterState::bare_key;
    const bool is_between = place.character == CharacterState::complete;
    if (place.awaits_colon) {
      if (byte_ == ':') end_extra_key(place.hash);
    } else if (is_between && is_bare && byte_ == ':') {
      if (is_new_key(place.hash)) end_extra_key(place.hash);
    } else if (is_between && !is_bare && is_quote()) {
      place.awaits_colon = true;
      if (is_new_key(place.hash)) emit(frame_, place);
    } else {
      place.character = next_state(is_between ? place.start : place.character, byte_);
      place.hash = place.hash.with(byte_);
      if (place.character != CharacterState::refused) emit(frame_, place);
    }
  }

  void operator()(NumberReader number) const {
    if (!number.push(byte_)) return;
    if (number.is_complete()) emit(frame_, AfterValue{});
    emit(frame_, number);
  }

 private:
  bool is_json() const { return grammar_.notation == Notation::json; }
  bool is_quote() const { return byte_ == static_cast<uint8_t>(quote_of(grammar_.notation)); }
  int depth() const { return frame_ ? frame_->depth : 0; }

  void emit(const SharedFrame& frame, const Place& place) const {
    if (next_.size() < kMaxReadings) next_.push_back({frame, place});
  }

  // A gap in JSON is one space, or a new line and its indentation.
  bool skip_space() const {
    if (!is_json() || !frame_) return false;
    const bool fits =
        from_.after_space ? from_.indent_left > 0 && (byte_ == ' ' || byte_ == '\t') : byte_ == ' ' || byte_ == '\n';
    if (!fits || next_.size() == kMaxReadings) return false;
    const int indent = from_.after_space ? from_.indent_left - 1 : byte_ == '\n' ? kIndentPerLevel * depth() : 0;
    next_.push_back({frame_, from_.place, true, static_cast<uint16_t>(indent)});
    return true;
  }

  void begin(const LiteralRule& rule) const { (*this)(InWord{rule.values, 0, InWord::Role::literal}); }
  void begin(const CallRule& rule) const { (*this)(InWord{rule.heads, 0, InWord::Role::call}); }
  void begin(const NumberRule& rule) const { (*this)(NumberReader(rule)); }

  void begin(const StringRule& rule) const {
    if (is_quote()) emit(frame_, InString{rule.length});
  }

  void begin(const ArrayRule& rule) const {
    if (byte_ == '[') open({.array = &rule});
  }

  void begin(const ObjectRule& rule) const {
    if (byte_ == '{') open({.object = &rule, .has_property = std::vector<bool>(rule.properties.size())});
  }

  void open(Frame frame) const {
    frame.outer = frame_;
    frame.depth = depth() + 1;
    const auto shared = std::make_shared<const Frame>(std::move(frame));
    if (may_close(*shared)) emit(shared, AfterValue{});
    begin_entry(shared);
  }

  void begin_entry(const SharedFrame& frame) const {
    if (frame->object != nullptr) {
      if (takes_any_key(*frame)) emit(frame, BeforeKey{});
      return;
    }
    const ChoiceId item = frame->array->item(frame->count);
    if (frame->count < frame->array->count.max && grammar_.fits(item, frame->depth)) begin_value(*frame, item);
  }

  void begin_value(Frame frame, ChoiceId value) const {
    ++frame.count;
    emit(std::make_shared<const Frame>(std::move(frame)), BeforeValue{value});
  }

  // An answer gives the required properties in the schema's order, so that its author can put the working before the
  // result. In a call the model has habits of its own.
  bool takes_property(const Frame& frame, uint32_t index) const {
    const PropertyRule& property = frame.object->properties[index];
    if (frame.has_property[index]) return false;
    if (property.turn) return !is_json() || *property.turn == frame.required_count;
    return has_spare_room(frame) && grammar_.fits(property.value, frame.depth);
  }

  bool takes_any_key(const Frame& frame) const {
    for (uint32_t index = 0; index < frame.object->properties.size(); ++index) {
      if (takes_property(frame, index)) return true;
    }
    return takes_extra_key(grammar_, frame);
  }

  void end_word(const Word& word, InWord::Role role) const {
    if (role == InWord::Role::literal) return emit(frame_, AfterValue{});
    if (role == InWord::Role::call) return emit(frame_, BeforeValue{word.meaning});

    const PropertyRule& property = frame_->object->properties[word.meaning];
    Frame frame = *frame_;
    frame.has_property[word.meaning] = true;
    if (property.turn) ++frame.required_count;
    begin_value(std::move(frame), property.value);
  }

  bool is_new_key(KeyHash key) const {
    return !std::ranges::binary_search(frame_->object->declared, key) &&
           std::ranges::count(frame_->extra_keys, key) == 0;
  }

  void end_extra_key(KeyHash key) const {
    Frame frame = *frame_;
    frame.extra_keys.push_back(key);
    begin_value(std::move(frame), *frame_->object->extra);
  }

  const Grammar& grammar_;
  const Reading& from_;
  const SharedFrame& frame_;
  uint8_t byte_;
  Readings& next_;
};

}  // namespace

void advance(const Grammar& grammar, const Readings& readings, uint8_t byte, Readings& next) {
  next.clear();
  for (const Reading& reading : readings) {
    if (next.size() == kMaxReadings) break;
    std::visit(Step(grammar, reading, byte, next), reading.place);
  }
}

bool takes_extra_key(const Grammar& grammar, const Frame& frame) {
  return frame.object->extra && has_spare_room(frame) && grammar.fits(*frame.object->extra, frame.depth);
}

}  // namespace gemlet::grammar

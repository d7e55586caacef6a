#include "text/grammar/reading.h"

#include <algorithm>
#include <string>
#include <string_view>
#include <utility>

namespace gemlet::grammar {
namespace {

constexpr int kIndentPerLevel = 4;

// A number is mostly found to be new at the first try, but a few have very many spellings that round to the same.
constexpr int kMaxNumberTries = 500;

bool takes_extra(const Grammar& grammar, const Frame& frame, const ExtraRule& extra) {
  return frame.has_spare_room() && grammar.fits(extra.value, frame.depth);
}

// For a key, or an item that must be unique.
StringReader new_string(const Frame& frame, const StringRule& rule, CharacterState start) {
  return {rule, start, frame.rivals()};
}

bool can_be_new_number(const Frame& frame, const NumberReader& number, int& tries_left) {
  if (number.is_complete() && !frame.is_repeat(digest_of_number(number.value()))) return true;
  for (const char byte : std::string_view("9876543210.-")) {
    NumberReader longer = number;
    if (longer.push(byte) && tries_left-- > 0 && can_be_new_number(frame, longer, tries_left)) return true;
  }
  return false;
}

bool can_be_new_number(const Frame& frame, const NumberReader& number) {
  int tries_left = kMaxNumberTries;
  return can_be_new_number(frame, number, tries_left);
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
    for (const ExtraRule& extra : frame_->object->extras) {
      if (!takes_extra(grammar_, *frame_, extra)) continue;
      if (extra.quoted_key) {
        if (is_quote()) begin_held(frame_, new_string(*frame_, *extra.quoted_key, held_start()), &extra);
      } else if (is_quote()) {
        emit(frame_, InExtraKey{&extra, held_start()});
      } else if (!is_json() && byte_ != ' ' && byte_ != ':') {
        (*this)(InExtraKey{&extra, CharacterState::bare_key});
      }
    }
  }

  // No space goes before a comma, so one here is a promise to close.
  void operator()(const AfterValue&) const {
    if (!frame_) return;
    if (byte_ == ',') {
      if (frame_->count > 0 && !from_.after_space) begin_entry(frame_);
    } else if (frame_->may_close() && !skip_space() && (frame_->array != nullptr ? byte_ == ']' : byte_ == '}')) {
      end_value(frame_->outer, [&] { return frame_->digest; });
    }
  }

  void operator()(InWord place) const {
    const auto byte_of = [&](const Word& word) { return static_cast<uint8_t>(word.spelling[place.size]); };
    const auto is_before = [&](const Word& word) { return byte_of(word) < byte_; };
    const auto is_match = [&](const Word& word) { return byte_of(word) == byte_; };
    const auto is_open = [&](const Word& word) {
      if (place.role == InWord::Role::key) return takes_property(*frame_, word.meaning);
      return !is_compared() || !frame_->is_repeat(digest_of_literal(word.spelling));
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
        if (place.length >= place.range.min) emit_after_value(frame_);
        return;
      }
      if (place.length++ == place.range.max) return;
      place.character = is_json() ? CharacterState::json_string : CharacterState::gemma_string;
    }
    place.character = next_state(place.character, byte_);
    if (place.character != CharacterState::refused) emit(frame_, place);
  }

  void operator()(const InHeldString& place) const {
    const StringReader& reader = place.reader;
    const bool ends = reader.is_between_characters() && (reader.is_bare() ? byte_ == ':' : is_quote());
    if (!ends && !place.awaits_colon) {
      InHeldString longer = place;
      if (longer.reader.push(byte_)) emit(frame_, longer);
      return;
    }
    if (!reader.is_complete()) return;
    if (place.extra == nullptr) {
      const auto digest = [&] { return digest_of_string(reader.hash()); };
      end_value(frame_, digest, reader.text());
    } else if (is_new_key(reader.hash())) {
      if (byte_ == ':') {
        end_extra_key(*place.extra, reader.hash(), reader.text());
      } else if (!place.awaits_colon) {
        emit(frame_, InHeldString{reader, place.extra, true});
      }
    }
  }

  void operator()(InExtraKey place) const {
    const bool is_bare = place.start == CharacterState::bare_key;
    const bool is_between = place.character == CharacterState::complete;
    if (place.awaits_colon) {
      if (byte_ == ':') end_extra_key(*place.extra, place.hash);
    } else if (is_between && is_bare && byte_ == ':') {
      if (is_new_key(place.hash)) end_extra_key(*place.extra, place.hash);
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
    if (is_compared() && (byte_ == 'e' || byte_ == 'E' || !can_be_new_number(*frame_, number))) return;
    if (number.is_complete()) end_value(frame_, [&] { return digest_of_number(number.value()); });
    emit(frame_, number);
  }

 private:
  bool is_json() const { return grammar_.notation == Notation::json; }
  bool is_quote() const { return byte_ == static_cast<uint8_t>(quote_of(grammar_.notation)); }
  bool is_compared() const { return frame_ && frame_->compares_entries; }
  CharacterState held_start() const { return is_json() ? CharacterState::json_key : CharacterState::gemma_string; }
  int depth() const { return frame_ ? frame_->depth : 0; }

  void emit(const SharedFrame& frame, const Place& place) const {
    if (next_.size() < kMaxReadings) next_.push_back({frame, place});
  }

  // `digest` is only called where the value must differ from others, or is part of one that must.
  template <class Digest>
  void end_value(const SharedFrame& frame, Digest digest, const std::u32string* text = nullptr) const {
    if (!frame || !frame->compares_entries) return emit_after_value(frame);
    const uint64_t value = digest();
    if (frame->is_repeat(value)) return;
    Frame after = *frame;
    after.add_value(value);
    if (text != nullptr && after.has_unique_items()) after.add_text(*text);
    emit_after_value(std::make_shared<const Frame>(std::move(after)));
  }

  // Alternatives that overlap meet again here, mostly one after another. Kept apart, they would multiply with each
  // item.
  void emit_after_value(const SharedFrame& frame) const {
    const auto is_same = [&](const Reading& other) {
      if (!std::holds_alternative<AfterValue>(other.place) || other.after_space) return false;
      return other.frame == frame || (frame && other.frame && frame->is_twin_of(*other.frame));
    };
    const auto latest = std::min<std::ptrdiff_t>(std::ssize(next_), 4);
    if (std::none_of(next_.end() - latest, next_.end(), is_same)) emit(frame, AfterValue{});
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

  void begin(const SharedStringRule& rule) const {
    if (!is_quote()) return;
    if (frame_ && frame_->has_unique_items()) return begin_held(frame_, new_string(*frame_, *rule, held_start()));
    if (is_compared() || rule->has_pattern()) return begin_held(frame_, {*rule, held_start()});
    emit(frame_, InString{rule->length()});
  }

  void begin_held(const SharedFrame& frame, const StringReader& reader, const ExtraRule* extra = nullptr) const {
    if (reader.can_end_well()) emit(frame, InHeldString{reader, extra});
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
    frame.compares_entries = is_compared() || frame.has_unique_items();
    frame.digest = frame.array != nullptr ? 1 : 2;  // So that [] and {} differ.
    const auto shared = std::make_shared<const Frame>(std::move(frame));
    if (shared->may_close()) emit(shared, AfterValue{});
    begin_entry(shared);
  }

  void begin_entry(const SharedFrame& frame) const {
    if (frame->array != nullptr) return begin_item(*frame);
    if (!takes_any_key(*frame)) return;
    emit(frame, BeforeKey{});
    for (const ExtraRule& extra : frame->object->extras) {
      if (!extra.bare_key || !takes_extra(grammar_, *frame, extra)) continue;
      begin_held(frame, new_string(*frame, *extra.bare_key, CharacterState::bare_key), &extra);
    }
  }

  // While `contains` has to be counted, there is a reading for each set of them that the item may fit.
  void begin_item(const Frame& frame) const {
    if (frame.count >= frame.array->count.max) return;
    const ItemRule& item = frame.array->item(frame.count);
    if (!frame.counts_hits() && takes_item(frame, item.value)) return begin_value(frame, item.value);
    for (uint32_t hits = 0; hits < item.by_hits.size(); ++hits) {
      Frame after = frame;
      if (after.add_hits(hits) && takes_item(frame, item.by_hits[hits])) {
        begin_value(std::move(after), item.by_hits[hits]);
      }
    }
  }

  bool takes_item(const Frame& frame, ChoiceId item) const {
    if (!grammar_.fits(item, frame.depth)) return false;
    if (!frame.has_unique_items()) return true;
    const auto is_new = [&](const Word& word) { return !frame.has_seen(digest_of_literal(word.spelling)); };
    return std::ranges::any_of(grammar_.choices[item].rules, [&](const Rule& rule) {
      if (rule.height + frame.depth > kMaxValueDepth) return false;
      const auto* literal = std::get_if<LiteralRule>(&rule.form);
      if (literal != nullptr) return std::ranges::any_of(literal->values, is_new);
      const auto* number = std::get_if<NumberRule>(&rule.form);
      if (number != nullptr) return can_be_new_number(frame, NumberReader(*number));
      const auto* string = std::get_if<SharedStringRule>(&rule.form);
      return string == nullptr || new_string(frame, **string, held_start()).can_end_well();
    });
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
    const auto fits = [&](uint32_t other) { return grammar_.fits(frame.object->properties[other].value, frame.depth); };
    return frame.has_spare_room(index) && fits(index) && std::ranges::all_of(property.needs, fits);
  }

  bool takes_any_key(const Frame& frame) const {
    for (uint32_t index = 0; index < frame.object->properties.size(); ++index) {
      if (takes_property(frame, index)) return true;
    }
    return std::ranges::any_of(frame.object->extras, [&](const ExtraRule& extra) {
      return takes_extra(grammar_, frame, extra) &&
             (!extra.quoted_key || new_string(frame, *extra.quoted_key, held_start()).can_end_well());
    });
  }

  void end_word(const Word& word, InWord::Role role) const {
    if (role == InWord::Role::literal) return end_value(frame_, [&] { return digest_of_literal(word.spelling); });
    if (role == InWord::Role::call) return emit(frame_, BeforeValue{word.meaning});

    const PropertyRule& property = frame_->object->properties[word.meaning];
    Frame frame = *frame_;
    frame.has_property[word.meaning] = true;
    frame.key = property.key;
    if (property.turn) ++frame.required_count;
    begin_value(std::move(frame), property.value);
  }

  bool is_new_key(KeyHash key) const {
    return !std::ranges::binary_search(frame_->object->declared, key) &&
           std::ranges::count(frame_->extra_keys, key) == 0;
  }

  void end_extra_key(const ExtraRule& extra, KeyHash key, const std::u32string* text = nullptr) const {
    Frame frame = *frame_;
    frame.extra_keys.push_back(frame.key = key);
    if (text != nullptr) frame.add_text(*text);
    begin_value(std::move(frame), extra.value);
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

bool takes_free_key(const Grammar& grammar, const Frame& frame) {
  return std::ranges::any_of(frame.object->extras, [&](const ExtraRule& extra) {
    return !extra.quoted_key && takes_extra(grammar, frame, extra);
  });
}

}  // namespace gemlet::grammar

#include "text/grammar/frame.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <string_view>

namespace gemlet::grammar {
namespace {

uint64_t mix_digests(uint64_t first, uint64_t second) {
  uint64_t mixed = (std::rotl(first, 23) ^ 0x9E3779B97F4A7C15) * 0xD6E8FEB86659FD93 + second;
  for (int round = 0; round < 2; ++round) mixed = (mixed ^ mixed >> 32) * 0xD6E8FEB86659FD93;
  return mixed ^ mixed >> 32;
}

// The order of an object's entries does not count.
uint64_t digest_with(const Frame& frame, uint64_t value) {
  return frame.array != nullptr ? mix_digests(frame.digest, value) : frame.digest + mix_digests(frame.key.value, value);
}

bool is_full(const Frame& frame) {
  if (frame.array != nullptr) return frame.count >= frame.array->count.max;
  return frame.count >= frame.object->count.max ||
         (frame.object->extras.empty() && frame.count == frame.object->properties.size());
}

uint64_t missing_hits(const Frame& frame) {
  uint64_t missing = 0;
  for (size_t which = 0; which < frame.array->hit_counts.size(); ++which) {
    missing += frame.array->hit_counts[which].min - std::min(frame.array->hit_counts[which].min, frame.hits[which]);
  }
  return missing;
}

}  // namespace

uint64_t digest_of_number(double value) { return mix_digests('0', std::bit_cast<uint64_t>(value + 0.0)); }

uint64_t digest_of_literal(const std::string& spelling) {
  if (spelling[0] == '"' || spelling[0] == kQuoteByte) {
    return digest_of_string(KeyHash::of(std::string_view(spelling).substr(1, spelling.size() - 2)));
  }
  const bool is_number = spelling[0] == '-' || (spelling[0] >= '0' && spelling[0] <= '9');
  return is_number ? digest_of_number(std::strtod(spelling.c_str(), nullptr)) : KeyHash::of(spelling).value;
}

bool Frame::may_close() const {
  if (outer && outer->compares_entries && outer->is_repeat(digest)) return false;
  if (array != nullptr) return count >= array->count.min && missing_hits(*this) == 0;
  return count >= object->count.min && required_count == object->required && owed_properties() == 0;
}

uint32_t Frame::owed_properties(std::optional<uint32_t> next) const {
  if (!object->has_dependencies) return 0;
  std::vector<bool> is_counted = has_property;
  if (next) is_counted[*next] = true;
  uint32_t owed = 0;
  for (uint32_t index = 0; index < has_property.size(); ++index) {
    if (!has_property[index] && index != next) continue;
    for (const uint32_t needed : object->properties[index].needs) {
      owed += is_counted[needed] ? 0 : 1;
      is_counted[needed] = true;
    }
  }
  return owed;
}

bool Frame::counts_hits() const {
  const auto is_bounded = [](CountRange range) { return range.max != CountRange().max; };
  return missing_hits(*this) > 0 || std::ranges::any_of(array->hit_counts, is_bounded);
}

bool Frame::add_hits(uint32_t bits) {
  const uint64_t missing = missing_hits(*this);
  const uint32_t room = array->count.max - count - 1;
  for (size_t which = 0; which < array->hit_counts.size(); ++which) {
    const CountRange wanted = array->hit_counts[which];
    hits[which] += bits >> which & 1;
    if (hits[which] > wanted.max || uint64_t{hits[which]} + room < wanted.min) return false;
  }
  return missing_hits(*this) <= room || missing_hits(*this) < missing;  // One item may make up for several.
}

bool Frame::has_seen(uint64_t value) const { return std::ranges::count(seen, value) > 0; }

bool Frame::is_repeat(uint64_t value) const {
  if (has_seen(value)) return true;
  return outer && outer->compares_entries && is_full(*this) && outer->is_repeat(digest_with(*this, value));
}

void Frame::add_value(uint64_t value) {
  digest = digest_with(*this, value);
  if (has_unique_items()) seen.push_back(value);
}

StringReader::Rivals Frame::rivals() const {
  StringReader::Rivals found;
  if (object != nullptr) found.assign(object->declared_names.begin(), object->declared_names.end());
  for (const auto& text : texts) found.emplace_back(*text);
  return found;
}

}  // namespace gemlet::grammar

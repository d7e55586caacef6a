#include "engine/sequence.h"

namespace gemlet {

Sequence::Sequence(EncodedPrompt prompt, int answer_limit)
    : text(std::move(prompt)),
      keys(text.ids.begin(), text.ids.end()),
      prompt_tokens(length()),
      limit(answer_limit),
      soft_tokens(text.media.size()) {
  // Each half of the hash is in every other slot, so that a whole run matches only if both do.
  for (const MediaRun& run : text.media) {
    for (int slot = 0; slot < run.slots.count; ++slot) {
      keys[run.slots.first + slot] = (run.content[slot % 2] + slot) | kMediaBit;
    }
  }
  if (!keys.empty()) keys.front() ^= text.adapter.salt;
}

int Sequence::chunk_rows(int most) const {
  const int first = cache.length();
  const int end = first + most;
  for (const MediaRun& run : text.media) {
    if (run.two_way && run.slots.first < end && end < run.slots.end()) {
      return (run.slots.first > first ? run.slots.first : run.slots.end()) - first;
    }
  }
  return most;
}

bool Sequence::lacks_soft_tokens(int rows) const {
  for (size_t i = 0; i < text.media.size(); ++i) {
    if (!soft_tokens[i] && text.media[i].slots.overlaps({cache.length(), rows})) return true;
  }
  return false;
}

void Sequence::advance(int rows) {
  cache.advance(rows);
  for (size_t i = 0; i < text.media.size() && text.media[i].slots.end() <= cache.length(); ++i) soft_tokens[i].reset();
}

}  // namespace gemlet

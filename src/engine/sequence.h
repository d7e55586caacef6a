#pragma once

#include <atomic>

#include "engine/cache/kv_cache.h"
#include "engine/cache/stored_prompt.h"
#include "engine/cache/token_key.h"
#include "engine/prompt/soft_tokens.h"

namespace gemlet {

// A prompt and its answer so far, as the scheduler sees them. The request's thread fills in the first part.
struct Sequence {
  explicit Sequence(EncodedPrompt prompt, int answer_limit = 0);

  EncodedPrompt text;
  std::vector<TokenKey> keys;  // One for each token of the text.
  int prompt_tokens;
  int limit;                         // Tokens of answer.
  bool scores_prompt = false;        // Each token of the prompt is to get its log-probability.
  bool is_seeded = false;            // Its tokens are expected to come again.
  MemoryAccount account;             // The request's.
  uint64_t extra_bytes = 0;          // The most that its steps and its towers need beside its whole prompt's cache.
  std::vector<StoredPrompt> stored;  // Files to be tried, the best last.

  // Tokens that were sent to the request's thread and that it has yet to deal with.
  std::atomic<int> backlog = 0;
  static constexpr int kMostBacklog = 64;

  KvCache cache;
  std::vector<SoftRows> soft_tokens;  // For each run of media, from when it is encoded until it has been read.
  std::optional<int> cached_tokens;   // Of the prompt, those that it did not have to read. Set once it has begun.
  int scored_rows = 0;                // Positions of the prompt whose next token has been scored.

  int length() const { return static_cast<int>(text.ids.size()); }
  int generated() const { return length() - prompt_tokens; }
  bool is_scoring() const { return scores_prompt && scored_rows < prompt_tokens - 1; }

  // The last token is always left for a decode step, so that its logits have the same bits however the rest was read.
  int unread() const { return length() - 1 - cache.length(); }

  // Those that may come from another sequence or from a file.
  TokenKeys reusable_keys() const { return TokenKeys(keys).first(is_scoring() ? scored_rows : length() - 1); }

  void append(int32_t id) {
    text.ids.push_back(id);
    keys.push_back(id);
  }

  // How many rows the next chunk has: `most`, or more or fewer so as not to end inside a picture that is seen both
  // ways.
  int chunk_rows(int most) const;

  // Whether any of the next `rows` is a slot that has no soft token yet.
  bool lacks_soft_tokens(int rows) const;

  // After a step, as KvCache::advance.
  void advance(int rows);
};

// The next rows of a sequence: its tokens, and after the last of them, drafts.
struct Feed {
  Sequence* sequence = nullptr;
  int rows = 0;
  std::span<const int32_t> drafts{};
};

}  // namespace gemlet

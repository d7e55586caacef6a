#include <random>

#include "engine/engine_test.h"
#include "support/temporary_folder.h"

namespace gemlet {
namespace {

using PromptCache = EngineTest;

TEST_F(PromptCache, ARepeatedPromptIsReadOnceAndGivesTheSameBits) {
  Options options = exact();
  options.prefill_chunk = 32;
  const auto engine = start(options);
  const Request request = ask(bytes(100, 1), 3 * kWindow);
  const Reply first = engine->generate(request);
  const Reply second = engine->generate(request);
  EXPECT_EQ(first.stats.cached_tokens, 0);
  EXPECT_EQ(second.stats.cached_tokens, 99);
  EXPECT_EQ(numbers(first), numbers(second));
}

TEST_F(PromptCache, AHistoryThatDropsTheThoughtsIsReusedUpToTheLastAnswer) {
  const auto engine = start(exact());
  Chat chat{.messages = {{Role::user, std::string(200, 'x')}}};
  const Reply first = engine->generate(ask(chat, 8 * kWindow));
  chat.messages.push_back({Role::assistant, "Something else."});
  chat.messages.push_back({Role::user, "And now?"});
  const Reply second = engine->generate(ask(chat, 4));
  EXPECT_EQ(second.stats.cached_tokens, first.stats.prompt_tokens - 1);
  EXPECT_EQ(numbers(second), cold(ask(chat, 4)));
}

TEST_F(PromptCache, ConversationsShareTheirSystemTurnAndKeepTheirOwnEnds) {
  const auto engine = start(exact());
  const auto chat = [](char letter) {
    return Chat{.messages = {{Role::system, std::string(100, 's')}, {Role::user, std::string(150, letter)}}};
  };
  engine->generate(ask(chat('x'), 30));
  const Reply other = engine->generate(ask(chat('y'), 30));
  EXPECT_GT(other.stats.cached_tokens, 100);
  EXPECT_EQ(numbers(other), cold(ask(chat('y'), 30)));
  const Reply again = engine->generate(ask(chat('x'), 1));
  EXPECT_EQ(again.stats.cached_tokens, again.stats.prompt_tokens - 1);
}

TEST_F(PromptCache, ThePlaceWhereTwoPromptsPartedServesAThird) {
  const auto engine = start(exact());
  const auto with_ending = [](uint32_t seed) { return ask(join(bytes(70, 1), bytes(160, seed)), 2); };
  engine->generate(with_ending(2));
  engine->generate(with_ending(3));
  EXPECT_EQ(engine->generate(with_ending(4)).stats.cached_tokens, 70);
}

TEST_F(PromptCache, ACancelledPromptResumesFromItsLastWholeChunk) {
  Options options = exact();
  options.prefill_chunk = 40;
  const auto engine = start(options);
  const Request request = ask(bytes(1001, 1), 5);
  int done = 0;
  Request impatient = request;
  impatient.should_stop = [&] { return done > 130; };
  const Reply stopped = engine->generate(impatient, [&](const Event& event) {
    if (const auto* progress = std::get_if<Progress>(&event)) done = progress->done;
  });
  EXPECT_EQ(stopped.finish_reason, FinishReason::cancelled);

  const Reply retried = engine->generate(request);
  EXPECT_GE(retried.stats.cached_tokens, 120);  // The model may have been ahead of the handler.
  EXPECT_EQ(retried.stats.cached_tokens % 40, 0);
  EXPECT_EQ(numbers(retried), cold(request, options));
}

// A seeded walk through what clients do to their prompts, with drafts that are mostly rejected, and restarts.
class PromptWalk : public EngineTest, public ::testing::WithParamInterface<uint32_t> {
 protected:
  int below(size_t bound) { return static_cast<int>(random() % bound); }

  TokenIds next_prompt() {
    TokenIds ids = seen[below(3) > 0 ? seen.size() - 1 : below(seen.size())];
    switch (below(5)) {
      case 0: return ids;
      case 1: ids[below(ids.size())] ^= 1; return ids;
      case 2: ids.resize(1 + below(ids.size())); return ids;
      case 3: ids.resize(std::max<int>(1, static_cast<int>(ids.size()) - below(2 * size_t{kWindow}))); break;
      default: break;
    }
    return join(ids, bytes(1 + below(25), random()));
  }

  std::mt19937 random{GetParam()};
  std::vector<TokenIds> seen = {bytes(2 * kKvBlockTokens - kWindow, GetParam())};
};

TEST_P(PromptWalk, AlwaysMatchesAColdRun) {
  const TemporaryFolder folder;
  const uint32_t seed = GetParam();
  const bool long_chunks = seed % 4 == 3;
  Options options = exact();
  options.kv = long_chunks ? "16" : std::array{"16", "8", "4"}[seed % 3];
  options.draft = "lookup";
  options.draft_depth = 1 + below(7);
  if (seed % 2 == 1) options.cache_dir = folder.path();
  if (long_chunks) {
    options.prefill_chunk = seed == 7 ? 90 : 17;
    options.isa = "plain";
  }

  auto engine = start(options);
  int cached = 0;
  int rejected = 0;
  for (int step = 0; step < 16; ++step) {
    if (below(5) == 0) engine = start(options);
    const Request request = ask(next_prompt(), 1 + below(2 * size_t{kWindow}));
    const Reply reply = engine->generate(request);
    if (long_chunks) {
      expect_near(numbers(reply), cold(request, options));
    } else {
      ASSERT_EQ(numbers(reply), cold(request, options)) << step;
    }
    seen.push_back(join(reply.prompt_ids, below(2) == 0 ? reply.ids : TokenIds()));
    cached += reply.stats.cached_tokens;
    rejected += reply.stats.drafted.value_or(0) - reply.stats.accepted.value_or(0);
  }
  EXPECT_GT(cached, 0);
  EXPECT_GT(rejected, 0);
}

INSTANTIATE_TEST_SUITE_P(Seeds, PromptWalk, ::testing::Range(0U, 12U));

}  // namespace
}  // namespace gemlet

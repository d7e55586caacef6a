#include <future>
#include <latch>
#include <numeric>

#include "engine/engine_test.h"
#include "support/errors.h"
#include "support/temporary_folder.h"

namespace gemlet {
namespace {

class Batching : public EngineTest {
 protected:
  // Each on a thread of its own, and all let go together.
  static std::vector<Reply> run_together(Engine& engine, const std::vector<Request>& requests) {
    std::latch accepted(std::ssize(requests));
    std::vector<std::future<Reply>> futures;
    futures.reserve(requests.size());
    for (size_t i = 0; i < requests.size(); ++i) {
      futures.push_back(std::async(std::launch::async, [&, i] {
        return engine.generate(requests[i], [&](const Event& event) {
          if (std::holds_alternative<Accepted>(event)) accepted.arrive_and_wait();
        });
      }));
    }
    std::vector<Reply> replies;
    replies.reserve(futures.size());
    for (std::future<Reply>& future : futures) replies.push_back(future.get());
    return replies;
  }

  // Returns once the request has its first token.
  static std::future<Reply> start_answering(Engine& engine, const Request& request) {
    const auto started = std::make_shared<std::promise<void>>();
    const std::future<void> has_started = started->get_future();
    auto reply = std::async(std::launch::async, [&engine, &request, started] {
      return engine.generate(request, [&, first = true](const Event& event) mutable {
        if (std::holds_alternative<TextDelta>(event) && std::exchange(first, false)) started->set_value();
      });
    });
    has_started.wait();
    return reply;
  }

  static Options parallel(int requests) {
    Options options = exact();
    options.parallel = requests;
    return options;
  }
};

TEST_F(Batching, UpToEightRequestsShareStepsAndKeepTheirBits) {
  std::vector<Request> requests;
  requests.reserve(11);
  for (int i = 0; i < 11; ++i) requests.push_back(ask(join(bytes(20, 0), bytes(1 + 5 * i, i + 1)), 40 - 3 * i));
  for (const int slots : {0, 7}) {
    Options options = parallel(8);
    options.expert_slots = slots;
    options.draft = "lookup";
    const std::vector<Reply> replies = run_together(*start(options), requests);
    for (size_t i = 0; i < requests.size(); ++i) EXPECT_EQ(numbers(replies[i]), cold(requests[i])) << i;
  }
}

// With no bias, the tokens come from short lists, which a batch makes for all its rows at once.
TEST_F(Batching, RequestsThatSampleDifferentlyGetTheTokensTheyWouldAlone) {
  std::vector<Request> requests;
  for (const int top_k : {1, 3, 40, 0, 300, 7}) {
    Request& request = requests.emplace_back(Request{.prompt = bytes(4, top_k), .max_tokens = 30, .ignore_eos = true});
    request.sampling = {.temperature = 2, .top_k = top_k, .repeat_penalty = top_k == 7 ? 1.5F : 1, .seed = top_k};
  }
  const std::vector<Reply> replies = run_together(*start(parallel(6)), requests);
  const auto alone = start(exact());
  for (size_t i = 0; i < requests.size(); ++i) EXPECT_EQ(replies[i].ids, alone->generate(requests[i]).ids) << i;
}

TEST_F(Batching, WiderBatchesDifferOnlyByRounding) {
  Options options = parallel(20);
  options.isa = "plain";
  std::vector<Request> requests;
  requests.reserve(20);
  for (int i = 0; i < 20; ++i) requests.push_back(ask(bytes(3, i), 40));
  const std::vector<Reply> replies = run_together(*start(options), requests);
  for (size_t i = 0; i < requests.size(); ++i) {
    expect_near(numbers(replies[i]), cold(requests[i], options));
  }
}

TEST_F(Batching, AnAnswerGoesOnWhileALongPromptIsRead) {
  const auto engine = start(parallel(2));
  std::atomic<bool> long_one_done = false;
  Request endless = ask(bytes(3, 1), 8000);
  endless.should_stop = [&] { return long_one_done.load(); };
  auto reply = start_answering(*engine, endless);
  engine->generate(ask(bytes(400, 2), 1));
  long_one_done = true;
  EXPECT_GE(reply.get().ids.size(), 400 / exact().prefill_chunk);
}

TEST_F(Batching, RequestsThatOutgrowTheMemoryTakeTurnsAndLoseNothing) {
  Options options = parallel(3);
  options.context = 900;
  options.expert_slots = 16;
  const std::vector<Request> requests = {ask(bytes(5, 1), 600), ask(bytes(5, 2), 600), ask(bytes(5, 3), 600)};
  const std::vector<Reply> replies = run_together(*start(tight(options)), requests);
  for (size_t i = 0; i < requests.size(); ++i) EXPECT_EQ(numbers(replies[i]), cold(requests[i])) << i;
}

// A seeded crowd that shares, branches, drafts, is cancelled, and outgrows a memory that holds few of them.
TEST_F(Batching, ACrowdInLittleMemoryMatchesColdRuns) {
  for (uint32_t seed = 0; seed < 3; ++seed) {
    const TemporaryFolder folder;
    std::mt19937 random(seed);
    Options options = parallel(6);
    options.context = 400;
    options.kv = std::array{"16", "8", "4"}[seed];
    options.draft = "lookup";
    options.draft_depth = 2;
    if (seed == 1) options.cache_dir = folder.path();
    const auto engine = start(tight(options));
    engine->load();
    const std::shared_ptr<MemoryLedger> ledger = engine->memory();
    std::vector<Request> requests;
    for (int i = 0; i < 10; ++i) {
      TokenIds ids = bytes(150, seed);
      ids.resize(random() % 150);
      requests.push_back(
          ask(join(ids, bytes(1 + static_cast<int>(random() % 60), i + 10)), 1 + static_cast<int>(random() % 120)));
      if (i % 5 == 4) requests.back().should_stop = [left = random() % 30]() mutable { return left-- == 0; };
    }
    const std::vector<Reply> replies = run_together(*engine, requests);
    for (size_t i = 0; i < requests.size(); ++i) {
      requests[i].should_stop = {};
      std::vector<float> expected = cold(requests[i], options);
      if (replies[i].finish_reason == FinishReason::cancelled) expected.resize(numbers(replies[i]).size());
      EXPECT_EQ(numbers(replies[i]), expected) << seed << ", " << i;
    }
    EXPECT_EQ(ledger->figures().requests, 0);
  }
}

TEST_F(Batching, RequestsThatArriveTogetherReadTheirSharedBeginningOnce) {
  std::vector<Request> requests;
  requests.reserve(8);
  for (int i = 0; i < 8; ++i) requests.push_back(ask(join(bytes(600, 0), join({i}, bytes(9, i + 1))), 5));
  const std::vector<Reply> replies = run_together(*start(parallel(8)), requests);
  int read = 0;
  for (const Reply& reply : replies) read += reply.stats.prompt_tokens - reply.stats.cached_tokens;
  EXPECT_LT(read, 2 * 600);  // One that is late may find the first past the parting.
  EXPECT_EQ(numbers(replies[0]), cold(requests[0]));
  EXPECT_EQ(numbers(replies[7]), cold(requests[7]));
}

TEST_F(Batching, DraftingGoesOnBesideAnotherRequest) {
  Options options = parallel(2);
  options.draft = "lookup";
  options.draft_depth = 3;
  const auto engine = start(options);
  std::atomic<bool> is_over = false;
  Request endless = ask(bytes(3, 1), 8000);
  endless.should_stop = [&] { return is_over.load(); };
  auto other = start_answering(*engine, endless);
  const Request request = ask(bytes(5, 2), 60);
  const Reply reply = engine->generate(request);
  is_over = true;
  EXPECT_EQ(other.get().finish_reason, FinishReason::cancelled);
  EXPECT_GT(reply.stats.drafted, 0);
  EXPECT_EQ(numbers(reply), cold(request));
}

// The outer request is paused while its handler runs, so even the only place is free.
TEST_F(Batching, AHandlerCanMakeARequestOfItsOwn) {
  Options options = parallel(1);
  options.context = 400;
  const auto engine = start(tight(options));
  const Request outer = ask(bytes(150, 1), 250);
  const Request inner = ask(bytes(390, 2), 10);
  std::optional<Reply> inner_reply;
  const Reply reply = engine->generate(outer, [&](const Event& event) {
    if (std::holds_alternative<TextDelta>(event) && !inner_reply) inner_reply = engine->generate(inner);
  });
  EXPECT_EQ(numbers(reply), cold(outer));
  EXPECT_EQ(numbers(inner_reply.value_or(Reply())), cold(inner));
}

TEST_F(Batching, AStopFromAHandlerEndsTheAnswerAtThatToken) {
  int tokens = 0;
  Request request = ask(bytes(5, 1), 500);
  request.should_stop = [&] { return tokens == 7; };
  const Reply reply = start(exact())->generate(
      request, [&](const Event& event) { tokens += std::holds_alternative<TextDelta>(event) ? 1 : 0; });
  EXPECT_EQ(reply.finish_reason, FinishReason::cancelled);
  EXPECT_EQ(reply.ids.size(), 7);
}

TEST_F(Batching, EnginesWithoutABudgetShareOneLedgerAndTheirWeights) {
  Options options = exact();
  options.device = Device::cpu;
  const auto first = start(options);
  const uint64_t one = first->memory()->figures().fixed;
  auto second = start(options);
  EXPECT_EQ(second->memory(), first->memory());
  EXPECT_EQ(first->memory()->figures().fixed,
            2 * one - gemlet::Setup(model().checkpoint, options).plan().mapped_bytes());
  second.reset();
  EXPECT_EQ(first->memory()->figures().fixed, one);
  options.memory = kGiB;
  EXPECT_NE(start(options)->memory(), first->memory());
}

TEST_F(Batching, AnIdleEngineGivesUpItsSnapshotsToWhoeverWaits) {
  Options options = exact();
  options.device = Device::cpu;
  const auto engine = start(tight(options));
  const Request request = ask(bytes(500, 1), 2);
  engine->generate(request);
  const std::shared_ptr<MemoryLedger> ledger = engine->memory();
  {
    Reservation everything(*ledger, MemoryLedger::Use::model);
    const MemoryLedger::Figures figures = ledger->figures();
    ASSERT_GT(figures.model, 0);
    everything.resize(figures.available() + figures.model);
  }
  EXPECT_EQ(engine->generate(request).stats.cached_tokens, 0);
}

// Each of the 128 must have its first token before any may end.
TEST_F(Batching, ManyShortRequestsRunAtOnceInTheWholeContext) {
  constexpr int kRequests = 128;
  Options options = parallel(kRequests);
  options.prefill_chunk = 0;
  const auto engine = start(options);
  EXPECT_EQ(engine->context(), model().checkpoint.config.max_context);
  std::atomic<int> answering = 0;
  std::vector<std::future<Reply>> replies;
  replies.reserve(kRequests);
  for (int i = 0; i < kRequests; ++i) {
    replies.push_back(std::async(std::launch::async, [&, i] {
      Request request = ask(bytes(3, i), 8000);
      request.top_logprobs.reset();
      request.should_stop = [&] { return answering == kRequests; };
      return engine->generate(request, [&, has_begun = false](const Event& event) mutable {
        if (std::holds_alternative<TextDelta>(event) && !std::exchange(has_begun, true)) ++answering;
      });
    }));
  }
  for (std::future<Reply>& reply : replies) EXPECT_EQ(reply.get().finish_reason, FinishReason::cancelled);
}

TEST_F(Batching, AHandlerThatThrowsEndsOnlyItsOwnRequest) {
  const auto engine = start(parallel(2));
  const Request patient = ask(bytes(30, 1), 60);
  auto reply = std::async(std::launch::async, [&] { return engine->generate(patient); });
  const auto throw_at = [&]<class Kind>(Kind /*kind*/) {
    engine->generate(ask(bytes(50, 2), 60), [](const Event& event) {
      if (std::holds_alternative<Kind>(event)) throw Error(ErrorKind::io, "the pipe is closed");
    });
  };
  EXPECT_THAT([&] { throw_at(Progress()); }, FailsWith(ErrorKind::io, "pipe"));
  EXPECT_THAT([&] { throw_at(TextDelta()); }, FailsWith(ErrorKind::io, "pipe"));
  Request faulty = ask(bytes(5, 3), 10);
  faulty.should_stop = []() -> bool { throw Error(ErrorKind::io, "cannot tell"); };
  EXPECT_THAT([&] { engine->generate(faulty); }, FailsWith(ErrorKind::io, "cannot tell"));
  EXPECT_EQ(numbers(reply.get()), cold(patient));
}

TEST_F(Batching, AWaitingRequestCanBeStopped) {
  const auto engine = start(parallel(1));
  std::atomic<bool> is_over = false;
  Request running = ask(bytes(5, 1), 8000);
  running.should_stop = [&] { return is_over.load(); };
  const auto ran = start_answering(*engine, running);

  Request waiting = ask(bytes(5, 2), 10);
  waiting.should_stop = [] { return true; };
  const Reply reply = engine->generate(waiting);
  is_over = true;
  EXPECT_EQ(reply.finish_reason, FinishReason::cancelled);
  EXPECT_THAT(reply.ids, ::testing::IsEmpty());
}

TEST_F(Batching, APromptThatIsRefusedForItsSizeCostsNoOtherItsCache) {
  Options options = exact();
  options.device = Device::cpu;
  options.memory = 100 * kMiB;
  const auto engine = start(options);
  const Request request = ask(bytes(50, 1), 2);
  engine->generate(request);
  EXPECT_THAT([&] { engine->generate(ask(RawText{std::string(8 * kMiB, 'x')}, 1)); }, ::testing::Throws<Error>());
  EXPECT_EQ(engine->generate(request).stats.cached_tokens, 49);
}

// A server passes the message on to its client.
TEST_F(Batching, APromptThatIsTooLongIsRefusedWithoutThePathOfTheModel) {
  Options options = exact();
  options.context = 40;
  EXPECT_THAT([&] { start(options)->generate(ask(bytes(50, 1), 1)); },
              ::testing::ThrowsMessage<Error>(
                  ::testing::StartsWith("the prompt has 50 tokens, but the context holds 40; shorten the prompt")));
}

TEST_F(Batching, LogProbabilitiesAreThoseOfTheTracedLogits) {
  const auto engine = start(exact());
  const TokenIds prompt = bytes(30, 1);
  std::vector<float> logits;
  engine->trace(prompt, {.on_logits = [&](auto row) { logits.assign(row.begin(), row.end()); }, .first_logits = 29});
  const double total = std::transform_reduce(logits.begin(), logits.end(), 0.0, std::plus(),
                                             [](double logit) { return std::exp(logit); });

  const TokenLogprobs scores = engine->generate(ask(prompt, 1)).logprobs.at(0);
  EXPECT_NEAR(scores.chosen.logprob, logits[scores.chosen.id] - std::log(total), 1e-4);
  EXPECT_EQ(scores.chosen.bytes, std::string(1, static_cast<char>(scores.chosen.id)));
  std::ranges::sort(logits, std::greater());
  for (size_t i = 0; i < 3; ++i) EXPECT_NEAR(scores.top.at(i).logprob, logits[i] - std::log(total), 1e-4);
}

}  // namespace
}  // namespace gemlet

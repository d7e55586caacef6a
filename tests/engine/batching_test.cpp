#include <future>
#include <latch>
#include <numeric>

#include "engine/service_test.h"
#include "support/errors.h"

namespace gemlet {
namespace {

class Batching : public ServiceTest {
 protected:
  // Each on a thread of its own, and all let go together.
  static std::vector<Reply> run_together(Service& service, const std::vector<Request>& requests) {
    std::latch accepted(std::ssize(requests));
    std::vector<std::future<Reply>> futures;
    futures.reserve(requests.size());
    for (size_t i = 0; i < requests.size(); ++i) {
      futures.push_back(std::async(std::launch::async, [&, i] {
        return service.generate(requests[i], [&](const Event& event) {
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
  static std::future<Reply> start_answering(Service& service, const Request& request) {
    const auto started = std::make_shared<std::promise<void>>();
    const std::future<void> has_started = started->get_future();
    auto reply = std::async(std::launch::async, [&service, &request, started] {
      return service.generate(request, [&, first = true](const Event& event) mutable {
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
    EXPECT_THAT(numbers(replies[i]), ::testing::Pointwise(::testing::FloatNear(1e-3F), cold(requests[i], options)));
  }
}

TEST_F(Batching, AnAnswerGoesOnWhileALongPromptIsRead) {
  const auto service = start(parallel(2));
  std::atomic<bool> long_one_done = false;
  Request endless = ask(bytes(3, 1), 8000);
  endless.should_stop = [&] { return long_one_done.load(); };
  auto reply = start_answering(*service, endless);
  service->generate(ask(bytes(400, 2), 1));
  long_one_done = true;
  EXPECT_GE(reply.get().ids.size(), 400 / exact().prefill_chunk);
}

TEST_F(Batching, RequestsThatOutgrowTheMemoryTakeTurnsAndLoseNothing) {
  Options options = parallel(3);
  options.context = 900;
  options.expert_slots = 16;
  const auto roomy = start(options);
  options.memory = 0;
  for (const NamedBytes& item : roomy->setup().plan().items()) options.memory += item.bytes;

  const std::vector<Request> requests = {ask(bytes(5, 1), 600), ask(bytes(5, 2), 600), ask(bytes(5, 3), 600)};
  const std::vector<Reply> replies = run_together(*start(options), requests);
  for (size_t i = 0; i < requests.size(); ++i) EXPECT_EQ(numbers(replies[i]), cold(requests[i])) << i;
}

// Such memory holds the pictures of requests that wait, for one.
TEST_F(Batching, MemoryThatIsSetAsideKeepsASecondRequestWaiting) {
  const auto service = start(parallel(2));
  const gemlet::Setup& setup = service->setup();
  const TokenIndex index(service->tokenizer());
  const auto make_job = [&](uint32_t seed) {
    const Request request = ask(bytes(3, seed), 100);
    const TokenIds& ids = std::get<TokenIds>(request.prompt);
    return Job{{ids},
               3,
               100,
               Sampler(request.sampling, setup.checkpoint().generation, setup.checkpoint().config, {}),
               Guide(service->tokenizer(), index, request, ids, {})};
  };
  const uint64_t spare = setup.plan().spare_bytes(kMaxDecodeRows);
  for (const int caches : {1, 2}) {
    const std::atomic<uint64_t> set_aside = spare - caches * setup.plan().sequence_bytes(103);
    Runner runner(setup.backend(), setup.checkpoint(), setup.plan(), setup.options(), nullptr, set_aside, {});
    Job first = make_job(1);
    Job second = make_job(2);
    Batch batch(setup, runner, std::nullopt, [](Job& /*job*/, const Output& /*output*/) {});
    batch.add(first);
    batch.add(second);
    for (int turn = 0; turn < 10; ++turn) batch.turn();
    EXPECT_GT(first.generated(), 0);
    EXPECT_EQ(second.generated() > 0, caches == 2 || !runner.shares_host_memory());
  }
}

TEST_F(Batching, AHandlerThatThrowsEndsOnlyItsOwnRequest) {
  const auto service = start(parallel(2));
  const Request patient = ask(bytes(30, 1), 60);
  auto reply = std::async(std::launch::async, [&] { return service->generate(patient); });
  const auto throw_at = [&]<class Kind>(Kind /*kind*/) {
    service->generate(ask(bytes(50, 2), 60), [](const Event& event) {
      if (std::holds_alternative<Kind>(event)) throw Error(ErrorKind::io, "the pipe is closed");
    });
  };
  EXPECT_THAT([&] { throw_at(Progress()); }, FailsWith(ErrorKind::io, "pipe"));
  EXPECT_THAT([&] { throw_at(TextDelta()); }, FailsWith(ErrorKind::io, "pipe"));
  Request faulty = ask(bytes(5, 3), 10);
  faulty.should_stop = []() -> bool { throw Error(ErrorKind::io, "cannot tell"); };
  EXPECT_THAT([&] { service->generate(faulty); }, FailsWith(ErrorKind::io, "cannot tell"));
  EXPECT_EQ(numbers(reply.get()), cold(patient));
}

TEST_F(Batching, AWaitingRequestCanBeStopped) {
  const auto service = start(parallel(1));
  std::atomic<bool> is_over = false;
  Request running = ask(bytes(5, 1), 8000);
  running.should_stop = [&] { return is_over.load(); };
  const auto ran = start_answering(*service, running);

  Request waiting = ask(bytes(5, 2), 10);
  waiting.should_stop = [asked = 0]() mutable { return ++asked > 3; };
  const Reply reply = service->generate(waiting);
  is_over = true;
  EXPECT_EQ(reply.finish_reason, FinishReason::cancelled);
  EXPECT_THAT(reply.ids, ::testing::IsEmpty());
}

TEST_F(Batching, APromptThatIsRefusedForWantOfMemoryCostsNoOtherItsCache) {
  Options options = exact();
  options.device = Device::cpu;
  options.memory = 100 * kMiB;
  const auto service = start(options);
  const Request request = ask(bytes(50, 1), 2);
  service->generate(request);
  EXPECT_THAT([&] { service->generate(ask(RawText{std::string(8 * kMiB, 'x')}, 1)); },
              FailsWith(ErrorKind::memory, "there is no room"));
  EXPECT_EQ(service->generate(request).stats.cached_tokens, 49);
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
  const auto service = start(exact());
  const TokenIds prompt = bytes(30, 1);
  std::vector<float> logits;
  service->trace(prompt, {.on_logits = [&](auto row) { logits.assign(row.begin(), row.end()); }, .first_logits = 29});
  const double total = std::transform_reduce(logits.begin(), logits.end(), 0.0, std::plus(),
                                             [](double logit) { return std::exp(logit); });

  const TokenLogprobs scores = service->generate(ask(prompt, 1)).logprobs.at(0);
  EXPECT_NEAR(scores.chosen.logprob, logits[scores.chosen.id] - std::log(total), 1e-4);
  EXPECT_EQ(scores.chosen.bytes, std::string(1, static_cast<char>(scores.chosen.id)));
  std::ranges::sort(logits, std::greater());
  for (size_t i = 0; i < 3; ++i) EXPECT_NEAR(scores.top.at(i).logprob, logits[i] - std::log(total), 1e-4);
}

}  // namespace
}  // namespace gemlet

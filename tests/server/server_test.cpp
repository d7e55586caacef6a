// The server's threads and time limits, over models that misbehave on cue and over the real engine.
#include "server/server.h"

#include <atomic>
#include <future>
#include <thread>

#include "engine/engine_test.h"
#include "server/client.h"

namespace gemlet::server {
namespace {

using namespace std::literals;
using ::testing::AllOf;
using ::testing::AnyOf;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::StartsWith;

constexpr std::string_view kChat = "/v1/chat/completions";
constexpr std::string_view kWhole = R"({"messages":[{"role":"user","content":"a"}],"input":"a"})";
constexpr std::string_view kStream = R"({"messages":[{"role":"user","content":"a"}],"input":"a","stream":true})";

Reply wait_for_stop(const Request& request, const EventHandler& on_event) {
  on_event(Accepted{1});
  while (!request.should_stop()) std::this_thread::sleep_for(1ms);
  return {.finish_reason = FinishReason::cancelled};
}

class ServerTest : public EngineTest {
 protected:
  void serve(decltype(Model::generate) generate) {
    server_.emplace(settings_);
    server_->start(Model{.name = "test", .context = 100, .generate = std::move(generate), .memory = ledger_});
  }

  void TearDown() override { server_.reset(); }

  Client connect() const { return Client(server_->port()); }
  std::string post(std::string_view path, std::string_view body) const {
    return connect().post(path, body).read_until();
  }

  template <class Condition>
  void wait_until(const Condition& holds) const {
    while (!holds(ledger_->figures())) std::this_thread::sleep_for(1ms);
  }

  std::shared_ptr<MemoryLedger> ledger_ = MemoryLedger::make(16 << 20, /*share=*/2 << 20);
  ServerSettings settings_{.port = 0};
  std::optional<Server> server_;
};

TEST_F(ServerTest, AFailureIsNeverASuccessAndSpoilsNothing) {
  std::atomic<bool> broken = true;
  serve([&](const Request& /*request*/, const EventHandler& on_event) {
    on_event(Accepted{1});
    on_event(TextDelta{"So"});
    if (broken) throw Error(ErrorKind::numeric, "not a number");
    return Reply{.text = "So"};
  });
  EXPECT_THAT(post(kChat, kWhole), AllOf(StartsWith("HTTP/1.1 500"), HasSubstr("not a number")));
  EXPECT_THAT(post(kChat, kStream),
              AllOf(HasSubstr(R"(data: {"error":{"message":"not a number")"), Not(HasSubstr("DONE"))));
  EXPECT_THAT(post("/v1/messages", kStream), AllOf(HasSubstr("event: error"), Not(HasSubstr("message_stop"))));
  EXPECT_THAT(post("/v1/responses", kStream), AllOf(HasSubstr("event: response.failed"), Not(HasSubstr("completed"))));
  broken = false;
  EXPECT_THAT(post(kChat, kWhole), StartsWith("HTTP/1.1 200"));
}

TEST_F(ServerTest, NoErrorShowsAClientAPathAndNoRefusalIsQuotedInTheLog) {
  std::function<void()> thrower;
  std::string log;
  settings_.log = [&](const std::string& line) { log = line; };
  serve([&](const Request& /*request*/, const EventHandler& on_event) {
    on_event(Accepted{1});
    thrower();
    return Reply();
  });
  for (const std::string message : {"/usr/top secret/a b: is bad", "cannot use \"/usr/secret\" or (/tmp/secret/a)"}) {
    for (int kind = 0; kind <= static_cast<int>(ErrorKind::media) + 1; ++kind) {
      thrower = [&] {
        if (kind > static_cast<int>(ErrorKind::media)) throw std::runtime_error(message);
        throw Error(static_cast<ErrorKind>(kind), message);
      };
      for (const std::string_view path : {"/v1/messages"sv, "/v1/responses"sv, kChat}) {
        EXPECT_THAT(post(path, kStream), AllOf(HasSubstr("error"), Not(HasSubstr("secret"))));
      }
      const std::string response = post(kChat, kWhole);
      EXPECT_THAT(response, Not(HasSubstr("secret")));
      if (response.starts_with("HTTP/1.1 5")) {
        EXPECT_THAT(log, HasSubstr(message));
      }
    }
  }
  thrower = [] { throw Error(ErrorKind::usage, "#/usr/private and /properties/usr cannot be enforced"); };
  EXPECT_THAT(post(kChat, kWhole), HasSubstr("#/usr/private and /properties/usr cannot be enforced"));
  EXPECT_THAT(log, AllOf(StartsWith("400"), Not(HasSubstr("private"))));
}

// The engine asks whether to stop from inside its turns, so this error takes the way of a back end's.
TEST_F(ServerTest, HealthFailsAfterADeviceErrorButNotAfterABadRequest) {
  const std::unique_ptr<Engine> engine = start(exact());
  std::atomic<bool> broken = false;
  serve([&](Request request, const EventHandler& on_event) {
    bool is_running = false;
    request.should_stop = [&] {
      return broken && is_running ? throw Error(ErrorKind::device, "the GPU failed") : false;
    };
    return engine->generate(request, [&](const Event& event) {
      is_running = is_running || std::holds_alternative<Progress>(event);
      on_event(event);
    });
  });
  const auto health = [&] { return connect().send("GET /health HTTP/1.0\r\n\r\n").read_until(); };
  EXPECT_THAT(post("/v1/completions", R"({"prompt":[99999]})"), StartsWith("HTTP/1.1 400"));
  EXPECT_THAT(health(), StartsWith("HTTP/1.1 200"));
  broken = true;
  EXPECT_THAT(post(kChat, kWhole), AllOf(StartsWith("HTTP/1.1 500"), HasSubstr("the GPU failed")));
  EXPECT_THAT(health(), AllOf(StartsWith("HTTP/1.1 503"), HasSubstr("restart")));
}

TEST_F(ServerTest, ASilentStreamIsKeptAlive) {
  settings_.keep_alive_interval = 1ms;
  serve(wait_for_stop);
  EXPECT_THAT(connect().post(kChat, kStream).read_until(": keep-alive\n\n"), HasSubstr(": keep-alive\n\n"));
  EXPECT_THAT(connect().post("/v1/messages", kStream).read_until("event: ping"), HasSubstr("event: ping"));

  // Codex counts only events. The stream begins with those numbered 0 and 1.
  constexpr std::string_view kLater = R"("sequence_number":3,"type":"response.in_progress")";
  EXPECT_THAT(connect().post("/v1/responses", kStream).read_until(kLater), HasSubstr(kLater));
}

TEST_F(ServerTest, AnAnswerHasATimeLimit) {
  settings_.answer_time = 5ms;
  serve(wait_for_stop);
  EXPECT_THAT(post(kChat, kWhole), AllOf(StartsWith("HTTP/1.1 504"), HasSubstr("--timeout")));
}

TEST_F(ServerTest, SlowAndIdleClientsAreDropped) {
  settings_.transfer_time = 20ms;
  settings_.idle_time = 500ms;
  serve(wait_for_stop);
  EXPECT_THAT(connect().send("POST /v1/mess").read_until(), StartsWith("HTTP/1.1 408"));
  EXPECT_THAT(connect().send("POST /v1/messages HTTP/1.1\r\nContent-Length: 9\r\n\r\n{").read_until(),
              StartsWith("HTTP/1.1 408"));
  EXPECT_EQ(connect().read_until(), "");
}

TEST_F(ServerTest, AClientThatDoesNotReadNeverHoldsUpTheModel) {
  settings_.max_backlog = 10'000;
  ledger_ = nullptr;
  std::promise<void> stopped;
  serve([&](const Request& request, const EventHandler& on_event) {
    on_event(Accepted{1});
    while (!request.should_stop()) on_event(TextDelta{std::string(10'000, 'a')});
    stopped.set_value();
    return Reply{.finish_reason = FinishReason::cancelled};
  });
  Client deaf = connect();
  deaf.post(kChat, kStream);
  EXPECT_EQ(stopped.get_future().wait_for(50s), std::future_status::ready);
  server_.reset();
}

TEST_F(ServerTest, IdleConnectionsGiveWayAndBusyOnesAreBounded) {
  settings_.max_connections = 2;
  serve(wait_for_stop);
  Client idle = connect(), first = connect(), second = connect();
  EXPECT_EQ(idle.read_until(), "");
  EXPECT_THAT(first.post(kChat, kStream).read_until("data:"), StartsWith("HTTP/1.1 200"));
  EXPECT_THAT(second.post(kChat, kStream).read_until("data:"), StartsWith("HTTP/1.1 200"));
  EXPECT_THAT(post(kChat, kStream), AllOf(StartsWith("HTTP/1.1 429"), HasSubstr("connections")));
  EXPECT_THAT(connect().send("GET /health HTTP/1.0\r\n\r\n").read_until(), StartsWith("HTTP/1.1 200"));
}

TEST_F(ServerTest, AnUploadWaitsForMemoryBeyondItsTimeToArrive) {
  settings_.transfer_time = 1s;
  serve([](const Request& /*request*/, const EventHandler& /*on_event*/) { return Reply(); });
  Reservation other(ledger_->open_account(), "another request");
  other.resize(ledger_->figures().request_limit());
  const std::string large = fmt::format(R"({{"user":"{}",{})", std::string(2'000'000, 'a'), kWhole.substr(1));
  auto response = std::async(std::launch::async, [&] { return post(kChat, large); });
  wait_until([](const auto& now) { return now.waiting > 0; });
  EXPECT_THAT(post(kChat, kWhole), StartsWith("HTTP/1.1 200"));
  EXPECT_EQ(response.wait_for(1100ms), std::future_status::timeout);
  other = {};
  EXPECT_THAT(response.get(), StartsWith("HTTP/1.1 200"));
  wait_until([](const auto& now) { return now.requests == 0; });
}

TEST_F(ServerTest, ASilentUploadIsDroppedOnlyForOthersThatWait) {
  settings_.stall_time = 100ms;
  serve(wait_for_stop);
  Client silent = connect();
  silent.send("POST /v1/messages HTTP/1.1\r\nContent-Length: 5000000\r\n\r\n" + std::string(3'000'000, ' '));
  wait_until([](const auto& now) { return now.requests >= 3'000'000; });
  std::this_thread::sleep_for(2 * settings_.stall_time);
  EXPECT_GE(ledger_->figures().requests, 3'000'000);
  Reservation(ledger_->open_account(), "another request").resize(3'000'000);
  EXPECT_THAT(silent.read_until(), AllOf(StartsWith("HTTP/1.1 408"), HasSubstr("others waited")));
}

TEST_F(ServerTest, TheLargestBodyFollowsTheMemory) {
  serve(wait_for_stop);
  EXPECT_THAT(connect().send("POST /v1/messages HTTP/1.1\r\nContent-Length: 6000000\r\n\r\n").read_until(),
              AllOf(StartsWith("HTTP/1.1 413"), HasSubstr("--memory")));
  const std::string large = fmt::format(R"({{"user":"{}",{})", std::string(5'500'000, 'a'), kStream.substr(1));
  Client client = connect();
  EXPECT_THAT(client.post(kChat, large).read_until("data:"), StartsWith("HTTP/1.1 200"));
  EXPECT_LT(ledger_->figures().requests, 100'000);  // The body and its tree have been freed.
}

TEST_F(ServerTest, FilesKeepTheirPlacesAmongOtherStrings) {
  const std::string first(5000, 'a'), key(5000, 'b'), last = std::string(5000, 'c') + "d";
  serve([](const Request& request, const EventHandler& /*on_event*/) {
    Reply reply;
    for (const Message& message : std::get<Chat>(request.prompt).messages) reply.text += message.content + "|";
    return reply;
  });
  std::string body = fmt::format(R"({{"messages":[{{"role":"user","content":"{0}","{1}":"\\"}},)"
                                 R"({{"role":"user","content":"\"{0}\\\""}},{{"content":"{2}","role":"user"}}]}})",
                                 first, key, last);
  EXPECT_THAT(post(kChat, body), HasSubstr(fmt::format(R"("{0}|\"{0}\\\"|{1}|")", first, last)));
  body.back() = ']';
  EXPECT_THAT(post(kChat, body), HasSubstr(fmt::format("see byte {}", body.size())));
}

TEST_F(ServerTest, VectorsHoldTheirMemoryUntilTheirClientTakesThemOrLeaves) {
  constexpr int kSize = 500'000;  // As text, more than the sockets' buffers hold.
  settings_.answer_time = 200ms;
  server_.emplace(settings_);
  server_->start(Model{.embedding_size = kSize,
                       .embed =
                           [](const EmbeddingRequest& /*request*/) {
                             return Embeddings{.vectors = {std::vector(kSize, -1.2345678e-10F)}, .tokens = {1}};
                           },
                       .memory = ledger_});  // It has room for one such vector, and not for two.
  {
    Client deaf = connect();
    EXPECT_THAT(deaf.post("/v1/embeddings", R"({"input":"a"})").read_until("\r\n"), StartsWith("HTTP/1.1 200"));
    EXPECT_THAT(post("/v1/embeddings", R"({"input":"a"})"), StartsWith("HTTP/1.1 504"));
    EXPECT_THAT(post("/v1/embeddings", R"({"input":["a","b"]})"), StartsWith("HTTP/1.1 413"));
  }
  std::string head;
  for (int tries = 0; tries < 100 && !head.starts_with("HTTP/1.1 200"); ++tries) {
    head = connect().post("/v1/embeddings", R"({"input":"a"})").read_until("\r\n");
  }
  EXPECT_THAT(head, StartsWith("HTTP/1.1 200"));
}

TEST_F(ServerTest, DrainingEndsWhatOutlastsIt) {
  settings_.drain_time = 5ms;
  serve(wait_for_stop);
  Client client = connect();
  client.post(kChat, kStream).read_until("data:");
  server_->drain();
  EXPECT_THAT(client.read_until(), HasSubstr("shutting down"));
  EXPECT_THROW(connect(), std::runtime_error);
}

// Each client asks its own question again and again, while others come, go, and send nonsense.
TEST_F(ServerTest, ManyClientsShareTheEngine) {
  constexpr int kClients = 6;
  constexpr int kRounds = 4;
  Options options = exact();
  options.parallel = 3;
  options.threads = 2;
  const std::unique_ptr<Engine> engine = start(options);
  settings_.log = [](const std::string& /*line*/) {};
  serve([&](const Request& request, const EventHandler& on_event) { return engine->generate(request, on_event); });

  const auto question = [](int client, std::string_view more) {
    return fmt::format(R"({{"messages":[{{"role":"user","content":"{0}"}}],"input":"{0}","seed":{0},{1}}})", client,
                       more);
  };
  const auto answer = [&](int client) {
    const std::string response = post(kChat, question(client, R"("max_tokens":5)"));
    EXPECT_THAT(response, StartsWith("HTTP/1.1 200"));
    const size_t choices = response.find("\"choices\"");
    return response.substr(choices, response.find("\"usage\"") - choices);
  };
  const auto act = [&](int client, const std::string& alone) {
    for (int round = 0; round < kRounds; ++round) {
      connect()
          .post("/v1/messages", question(client, R"("ignore_eos":true,"max_tokens":900,"stream":true)"))
          .read_until(round % 2 == 0 ? "" : "data:");
      EXPECT_EQ(answer(client), alone);
      EXPECT_THAT(post(kChat, "{"), StartsWith("HTTP/1.1 400"));
      EXPECT_THAT(post("/v1/responses", question(client, R"("max_output_tokens":3,"stream":true)")),
                  AnyOf(HasSubstr("response.incomplete"), HasSubstr("response.completed")));
      EXPECT_THAT(connect().send("GET /metrics HTTP/1.0\r\n\r\n").read_until(), Not(HasSubstr("status=\"5")));
    }
  };
  std::vector<std::future<void>> clients;
  for (int client = 0; client < kClients; ++client) {
    clients.push_back(std::async(std::launch::async, act, client, answer(client)));
  }
  for (const std::future<void>& client : clients) client.wait();
  server_->drain();
  for (std::future<void>& client : clients) client.get();
}

}  // namespace
}  // namespace gemlet::server

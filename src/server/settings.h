#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "gemlet/embedding.h"
#include "gemlet/event.h"
#include "gemlet/request.h"

namespace gemlet::server {

using Clock = std::chrono::steady_clock;
using Duration = std::chrono::milliseconds;

// What the server needs of an Engine. Its functions are called from many threads at once.
struct Model {
  std::string name;
  int context = 0;
  std::function<Reply(const Request&, const EventHandler&)> generate;
  std::function<TokenIds(const Prompt&, const StopCheck&, const MemoryAccount&)> prompt_ids;
  int embedding_size = 0;  // 0 for a model that chats.
  std::function<Embeddings(const EmbeddingRequest&)> embed;
  std::function<TokenIds(std::string_view)> tokenize;
  std::function<std::string(const TokenIds&)> detokenize;
  std::function<std::string(int32_t)> token_bytes;
  std::function<void()> check_files;  // Throws once the model's files have been written to. May be unset.

  std::shared_ptr<MemoryLedger> memory{};  // Unset for no limit.

  std::optional<std::string> lora{};  // What this name means for Request::lora.
  std::function<void()> load{};       // Reads the weights. May be unset.
};

// What a request gets where it says nothing itself.
struct RequestDefaults {
  std::string system;
  bool think = false;
  std::optional<int> max_tokens;
  std::optional<float> temperature;
  std::optional<int> top_k;
  std::optional<float> top_p;
  std::optional<float> min_p;
  std::optional<float> repeat_penalty;
};

struct ServerSettings {
  std::string host = "127.0.0.1";
  int port = 8080;  // 0 for any that is free.

  std::string api_key;                       // Empty for none on loopback, and for a random one beyond it.
  bool keyless = false;                      // Makes none even then.
  std::vector<std::string> allowed_hosts;    // Names for this machine, besides its own; "*" for any.
  std::vector<std::string> allowed_origins;  // Web sites that may call the API, such as "https://example.com".

  int max_requests = 72;  // Those being answered and those waiting, together.
  int max_connections = 512;
  uint64_t max_body = 0;  // 0 for as much as one request has the memory to parse.
  uint64_t max_stored_bytes = uint64_t{32} << 20;
  uint64_t max_backlog = uint64_t{4} << 20;  // Bytes of a stream that its client has yet to take.

  Duration transfer_time = std::chrono::seconds(60);  // To send a request, or to take a piece of the response.
  Duration stall_time = std::chrono::seconds(3);      // Of silence in either, while other requests wait for memory.
  Duration idle_time = std::chrono::seconds(120);     // Between two requests on one connection.
  Duration answer_time = std::chrono::hours(1);       // Waiting included.
  Duration drain_time = std::chrono::seconds(30);
  Duration keep_alive_interval = std::chrono::seconds(5);
  Duration deadlock_time = std::chrono::seconds(10);  // Of no progress, while requests wait for a model.

  RequestDefaults defaults;

  std::function<void(const std::string&)> log;  // Gets one line at a time.

  // The memory to leave to the server for what no request's account holds.
  uint64_t reserved_memory() const {
    constexpr uint64_t kShared = uint64_t{10}
                                 << 20;        // The log, freed blocks, and a decoder that waits for its next file.
    constexpr uint64_t kPerThread = 96 << 10;  // The part of its stack that is used, and its request's headers.
    constexpr uint64_t kPerConnection = 8 << 10;
    return kShared + kPerThread * max_requests + kPerConnection * max_connections + max_stored_bytes;
  }
};

}  // namespace gemlet::server

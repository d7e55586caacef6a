// HTTP/1.1, with one thread for all the sockets.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "server/api_error.h"
#include "server/settings.h"

namespace gemlet::server {

using HttpHeaders = std::vector<std::pair<std::string, std::string>>;

struct HttpRequest {
  std::string method;
  std::string path;     // Without the query.
  HttpHeaders headers;  // The names are in lower case.
  std::string body;
  MemoryAccount account;  // For all that the request comes to hold.
  Reservation memory;     // Of `body`.

  // Empty if there is none.
  std::string_view header(std::string_view name) const {
    for (const auto& [key, value] : headers) {
      if (key == name) return value;
    }
    return {};
  }
};

struct HttpResponse {
  int status = 200;
  std::string type = "application/json";
  std::string body;
  HttpHeaders headers;
  std::shared_ptr<Reservation>
      memory;                      // Of `body`, if it may be large. Kept until the client has taken it or has gone.
  std::string_view static_body{};  // In place of `body`, for data that is built into the program.
};

// The way back to one client: either one `send`, or a stream. Any thread may call it, and no call blocks.
class Responder {
 public:
  virtual ~Responder() = default;

  virtual void send(HttpResponse response) = 0;

  // `on_silence` is called, on the sockets' thread, whenever nothing has been written for a while.
  virtual void open_stream(HttpResponse head, std::function<void()> on_silence) = 0;
  virtual void write(std::string bytes) = 0;
  virtual void close_stream(std::shared_ptr<Reservation> memory) = 0;  // It is kept until all has been sent.

  // The memory that has been written to the stream and not yet taken by the client.
  virtual uint64_t unsent_bytes() const = 0;

  // The client has left, or was dropped for not reading.
  virtual bool gone() const = 0;
};

// Called on the sockets' thread, which it must not keep waiting.
class HttpHandler {
 public:
  virtual ~HttpHandler() = default;

  // Sees a request before its body is read, and throws an ApiError to turn it away.
  virtual void screen(const HttpRequest& head) = 0;

  // The response to a request that was turned away, of which little may be known.
  virtual HttpResponse refusal(const HttpRequest& head, const ApiError& error) = 0;

  virtual void handle(HttpRequest request, std::shared_ptr<Responder> responder) = 0;
};

class HttpServer {
 public:
  // Takes the port at once, or throws an `io` error. It must outlive every Responder.
  HttpServer(const ServerSettings& settings, HttpHandler& handler);
  ~HttpServer();

  int port() const;
  bool is_loopback() const;

  void start(std::shared_ptr<MemoryLedger> memory);

  // Takes no more requests, and returns when the rest have been answered, or dropped after `patience`.
  void drain(Duration patience);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace gemlet::server

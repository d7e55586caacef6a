#pragma once

#include <memory>

#include "server/catalog.h"

namespace gemlet::server {

// The HTTP APIs and the chat page, over the models of a catalog. See docs/server.md.
class Server {
 public:
  // Takes the port at once, so that a clash is known before a model is loaded. Throws an `io` error.
  explicit Server(ServerSettings settings);
  ~Server();  // Drops whatever is still in flight.

  int port() const;
  bool is_loopback() const;
  const std::string& api_key() const;  // That of the settings, or the one that was made. Empty for none.

  void set_max_requests(int count);  // Before `start`, in place of that of the settings.

  // Loads the default model, and then serves on threads of its own.
  void start(Catalog catalog);

  // Takes no more requests, and waits for the rest. Those that outlast ServerSettings::drain_time end with an error.
  void drain();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace gemlet::server

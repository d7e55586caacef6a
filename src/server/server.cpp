#include "server/server.h"

#include "server/api.h"

namespace gemlet::server {

struct Server::State {
  explicit State(ServerSettings given) : settings(std::move(given)) {
    if (!http.is_loopback() && settings.api_key.empty() && !settings.keyless) settings.api_key = make_api_key();
  }

  ServerSettings settings;
  Api api{settings};
  HttpServer http{settings, api};
};

Server::Server(ServerSettings settings) : state_(std::make_unique<State>(std::move(settings))) {}

Server::~Server() {
  state_->http.drain(Duration::zero());
  state_->api.join();
}

int Server::port() const { return state_->http.port(); }
bool Server::is_loopback() const { return state_->http.is_loopback(); }
const std::string& Server::api_key() const { return state_->settings.api_key; }

void Server::set_max_requests(int count) { state_->settings.max_requests = count; }

void Server::start(Catalog catalog) {
  const std::shared_ptr<MemoryLedger> memory = catalog.memory;
  state_->api.use(std::move(catalog));
  state_->http.start(memory);
}

void Server::drain() {
  constexpr auto kTimeToSayWhy = std::chrono::seconds(5);
  state_->api.cancel_all_at(Clock::now() + state_->settings.drain_time);
  state_->http.drain(state_->settings.drain_time + kTimeToSayWhy);
  state_->api.join();
}

}  // namespace gemlet::server

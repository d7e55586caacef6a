// The API's routes for a caller in the same process, with no socket in between.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "server/http.h"

namespace gemlet::server {

class LocalApi {
 public:
  // Each request gets a thread, so the caller limits how many there are. `should_stop` cancels them all.
  LocalApi(ServerSettings settings, Model model, StopCheck should_stop);
  ~LocalApi();  // Waits for those in flight.

  // Posts a request that asks for no stream. `on_response` is called once, on any thread, and must not throw.
  void post(HttpRequest request, std::function<void(HttpResponse)> on_response);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace gemlet::server

#pragma once

#include <atomic>
#include <mutex>
#include <set>

#include "server/access.h"
#include "server/dialects/dialects.h"
#include "server/faults.h"
#include "server/http.h"
#include "server/metrics.h"
#include "server/model_pool.h"
#include "server/request_threads.h"

namespace gemlet::server {

// Takes each request from its route to its response. Those that need the model get a thread each.
class Api : public HttpHandler {
 public:
  explicit Api(const ServerSettings& settings);

  void use(Catalog catalog);  // Before the first request. It loads the default model.
  void cancel_all_at(Clock::time_point time) { cancel_time_ = time; }
  void join() { threads_.join(); }

  void screen(const HttpRequest& head) override;
  HttpResponse refusal(const HttpRequest& head, const ApiError& error) override;
  void handle(HttpRequest request, std::shared_ptr<Responder> responder) override;

 private:
  struct Exchange;

  HttpResponse look_up(const HttpRequest& request);
  void admit(HttpRequest request, const std::shared_ptr<Responder>& responder);
  void serve(Exchange& exchange);
  HttpResponse answer(Exchange& exchange);
  void read(Exchange& exchange, const StopCheck& should_stop);
  HttpResponse generate(Exchange& exchange);
  HttpResponse embed(Exchange& exchange, const StopCheck& should_stop);
  std::optional<ApiError> reason_to_stop(const Exchange& exchange) const;
  void relay(Exchange& exchange, const Event& event);
  void open_stream(Exchange& exchange);
  void note_output(Exchange& exchange);
  HttpResponse finished(const HttpRequest& request, HttpResponse response);
  void log(const Exchange& exchange, int status);

  const ServerSettings& settings_;
  Access access_;
  Faults faults_;
  std::optional<ModelPool> models_;
  ResponseStore store_;
  Metrics metrics_;
  std::atomic<int> in_flight_ = 0;
  std::atomic<Clock::time_point> cancel_time_ = Clock::time_point::max();
  std::mutex logging_;
  std::set<std::string> warned_;
  RequestThreads threads_;
};

}  // namespace gemlet::server

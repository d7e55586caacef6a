#include "server/local_api.h"

#include "server/api.h"

namespace gemlet::server {
namespace {

class LocalResponder : public Responder {
 public:
  LocalResponder(std::function<void(HttpResponse)> on_response, const StopCheck& should_stop)
      : on_response_(std::move(on_response)), should_stop_(should_stop) {}

  void send(HttpResponse response) override { on_response_(std::move(response)); }
  bool gone() const override { return should_stop_(); }
  uint64_t unsent_bytes() const override { return 0; }

  void open_stream(HttpResponse /*head*/, std::function<void()> /*on_silence*/) override {}
  void write(std::string /*bytes*/) override {}
  void close_stream(std::shared_ptr<Reservation> /*memory*/) override {
    send({.status = 400, .body = ApiError(400, "a stream needs a connection").to_json(Vendor::openai).text()});
  }

 private:
  std::function<void(HttpResponse)> on_response_;
  const StopCheck& should_stop_;
};

}  // namespace

struct LocalApi::State {
  ServerSettings settings;
  StopCheck should_stop;
  Api api{settings};
};

LocalApi::LocalApi(ServerSettings settings, Model model, StopCheck should_stop)
    : state_(new State{std::move(settings), std::move(should_stop)}) {
  state_->api.use(std::move(model));
}

LocalApi::~LocalApi() { state_->api.join(); }

void LocalApi::post(HttpRequest request, std::function<void(HttpResponse)> on_response) {
  request.method = "POST";
  state_->api.handle(std::move(request), std::make_shared<LocalResponder>(std::move(on_response), state_->should_stop));
}

}  // namespace gemlet::server

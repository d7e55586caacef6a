// The only file that includes Boost, which is slow to compile.
#include "server/http.h"

#include <fcntl.h>

#include <array>
#include <atomic>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/write.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>
#include <set>
#include <thread>

#include "base/ascii.h"
#include "base/fail.h"
#include "base/units.h"

namespace gemlet::server {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using Tcp = asio::ip::tcp;
using ErrorCode = boost::system::error_code;

constexpr size_t kMaxHead = 32 << 10;
constexpr size_t kMaxUnparsed = 60 << 10;  // Beast throws if it is handed a field of 64 KiB.
constexpr size_t kSmallBody = 16 << 10;    // Is read however many large ones are held.
constexpr auto kLingerTime = std::chrono::seconds(5);
constexpr auto kAcceptPause = std::chrono::milliseconds(100);

class Connection;

// What the connections share. Only the sockets' thread changes it.
struct Site {
  const Settings& settings;
  HttpHandler& handler;
  asio::io_context io{1};
  asio::steady_timer last_call{io};  // While draining: when the remaining connections are dropped.
  std::set<std::shared_ptr<Connection>> connections;
  uint64_t held_bytes = 0;  // Of the bodies of requests that have not been answered yet.
  bool draining = false;
};

// Asio leaves this flag off, and the decoders of media are child processes.
void close_on_exec(int descriptor) { ::fcntl(descriptor, F_SETFD, FD_CLOEXEC); }

// A read is always pending, also while the answer is being made, which is how a disconnect is seen at once.
class Connection final : public Responder, public std::enable_shared_from_this<Connection> {
 public:
  Connection(Site& site, Tcp::socket socket) : site_(site), socket_(std::move(socket)), timer_(site.io) {}

  void start() {
    ErrorCode ignored;
    socket_.set_option(Tcp::no_delay(true), ignored);
    close_on_exec(socket_.native_handle());
    await_request();
    read();
  }

  void close_if_idle() {
    if (phase_ == Phase::idle) close();
  }

  void close() {
    if (gone_.exchange(true)) return;
    ErrorCode ignored;
    socket_.close(ignored);
    timer_.cancel();
    hold(0);
    reservation_.reset();
    site_.connections.erase(shared_from_this());
    if (site_.connections.empty()) site_.last_call.cancel();
  }

  void send(HttpResponse response) override {
    post([this, response = std::move(response)]() mutable { respond(std::move(response)); });
  }

  void open_stream(HttpResponse head, std::function<void()> on_silence) override {
    post([this, head = std::move(head), on_silence = std::move(on_silence)] {
      phase_ = Phase::streaming;
      on_silence_ = on_silence;
      largest_chunk_ = 0;
      reusable_ = reusable_ && chunked_;
      queue(head_text(head, chunked_ ? "Transfer-Encoding: chunked\r\n" : ""));
    });
  }

  void write(std::string bytes) override {
    if (!bytes.empty()) post([this, bytes = std::move(bytes)] { queue_chunk(bytes); });
  }

  void close_stream() override {
    post([this] {
      phase_ = Phase::finishing;
      queue_chunk("");
    });
  }

  bool gone() const override { return gone_; }

 private:
  enum class Phase { idle, reading, answering, streaming, finishing, lingering };

  void post(std::function<void()> action) {
    asio::post(site_.io, [self = shared_from_this(), action = std::move(action)] {
      if (!self->gone_) action();
    });
  }

  void await_request() {
    parser_.emplace();
    parser_->header_limit(kMaxHead);
    parser_->body_limit(site_.settings.max_body);
    head_ = {};
    head_bytes_ = 0;
    enter(Phase::idle, site_.settings.idle_time);
    parse();
  }

  void read() {
    socket_.async_read_some(asio::buffer(block_), [this, self = shared_from_this()](ErrorCode error, size_t size) {
      if (error || gone_) return close();
      if (phase_ != Phase::lingering && (reusable_ || phase_ != Phase::finishing))
        unparsed_.append(block_.data(), size);
      if (unparsed_.size() > kMaxUnparsed) return close();
      parse();
      read();
    });
  }

  void parse() try {
    if (phase_ == Phase::idle && !unparsed_.empty()) enter(Phase::reading, site_.settings.transfer_time);
    while (phase_ == Phase::reading && !unparsed_.empty()) {
      const bool had_head = parser_->is_header_done();
      ErrorCode error;
      const size_t taken = parser_->put(asio::buffer(unparsed_), error);
      unparsed_.erase(0, taken);
      // Beast's own limit starts afresh with each piece that it is given.
      if (!had_head && (head_bytes_ += taken) > kMaxHead) error = http::error::header_limit;
      if (error == http::error::need_more) return;
      if (!had_head) copy_head();
      if (error) throw explain(error);
      if (!had_head) screen();
      hold(parser_->get().body().size());
      if (held_bytes_ > kSmallBody && site_.held_bytes > site_.settings.max_held_bodies()) {
        throw ApiError(429, "the server is holding too many large requests; try again shortly");
      }
      if (parser_->is_done()) dispatch();
    }
  } catch (const ApiError& error) {
    refuse(error);
  }

  void copy_head() {
    const auto& message = parser_->get();
    head_.method = std::string(message.method_string());
    head_.path = std::string(message.target().substr(0, message.target().find('?')));
    for (const auto& field : message) {
      head_.headers.emplace_back(lower_case(std::string(field.name_string())), std::string(field.value()));
    }
  }

  ApiError explain(ErrorCode error) const {
    if (error == http::error::body_limit) {
      return {413, fmt::format("the request is larger than {}; send less, or raise --max-body",
                               format_bytes(site_.settings.max_body))};
    }
    if (error == http::error::header_limit) {
      return {431, fmt::format("the headers are larger than {}", format_bytes(kMaxHead))};
    }
    return {400, fmt::format("the request is not valid HTTP: {}", error.message())};
  }

  void screen() {
    if (std::ssize(site_.connections) > site_.settings.max_connections) {
      throw ApiError(429, fmt::format("more than {} connections are open", site_.settings.max_connections));
    }
    site_.handler.screen(head_);
    if (lower_case(head_.header("expect")) == "100-continue") queue("HTTP/1.1 100 Continue\r\n\r\n");
  }

  void dispatch() {
    reusable_ = parser_->keep_alive();
    chunked_ = parser_->get().version() >= 11;
    HttpRequest request = head_;
    request.body = std::move(parser_->get().body());
    phase_ = Phase::answering;
    set_timer();
    site_.handler.handle(std::move(request), shared_from_this());
  }

  void refuse(const ApiError& error) {
    reusable_ = false;
    parser_.reset();
    unparsed_.clear();
    respond(site_.handler.refusal(head_, error));
  }

  void hold(uint64_t bytes) { site_.held_bytes += bytes - std::exchange(held_bytes_, bytes); }

  std::string head_text(const HttpResponse& response, std::string_view framing) {
    reusable_ = reusable_ && !site_.draining;
    std::string text = fmt::format(
        "HTTP/1.1 {} {}\r\nContent-Type: {}\r\n{}Connection: {}\r\nCache-Control: no-store\r\n"
        "X-Content-Type-Options: nosniff\r\n",
        response.status, std::string(http::obsolete_reason(http::int_to_status(response.status))), response.type,
        framing, reusable_ ? "keep-alive" : "close");
    for (const auto& [name, value] : response.headers) text += fmt::format("{}: {}\r\n", name, value);
    return text + "\r\n";
  }

  // The head goes into the body's own buffer, so that a large body is not held twice.
  void respond(HttpResponse response) {
    phase_ = Phase::finishing;
    reservation_ = std::move(response.reservation);
    backlog_ += head_text(response, fmt::format("Content-Length: {}\r\n", response.body.size()));
    if (head_.method != "HEAD") backlog_ = std::move(response.body.insert(0, backlog_));
    if (writing_.empty()) flush();
  }

  void queue_chunk(std::string_view bytes) {
    // One event may be as large as the request that it repeats.
    largest_chunk_ = std::max(largest_chunk_, bytes.size());
    if (phase_ == Phase::streaming && backlog_.size() > site_.settings.max_backlog + largest_chunk_) return close();
    chunked_ ? queue(fmt::format("{:x}\r\n{}\r\n", bytes.size(), bytes)) : queue(bytes);
  }

  void queue(std::string_view bytes) {
    backlog_ += bytes;
    if (writing_.empty()) flush();
  }

  void flush() {
    writing_ = std::exchange(backlog_, {});
    if (writing_.empty() && phase_ == Phase::finishing) return finish();
    set_timer();
    if (writing_.empty()) return;
    asio::async_write(socket_, asio::buffer(writing_), [this, self = shared_from_this()](ErrorCode error, size_t) {
      error || gone_ ? close() : flush();
    });
  }

  // Closing a socket with bytes unread resets it, and the client may then lose the response. So it gets to close first.
  void finish() {
    hold(0);
    writing_.shrink_to_fit();
    reservation_.reset();
    if (reusable_ && !site_.draining) return await_request();
    if (parser_ && unparsed_.empty()) return close();
    ErrorCode ignored;
    socket_.shutdown(Tcp::socket::shutdown_send, ignored);
    enter(Phase::lingering, kLingerTime);
  }

  void enter(Phase phase, Duration time) {
    phase_ = phase;
    deadline_ = Clock::now() + time;
    set_timer();
  }

  Clock::time_point next_timeout() const {
    if (!writing_.empty()) return Clock::now() + site_.settings.transfer_time;
    if (phase_ == Phase::streaming) return Clock::now() + site_.settings.keep_alive_interval;
    return phase_ == Phase::answering ? Clock::time_point::max() : deadline_;
  }

  void set_timer() {
    timer_.expires_at(next_timeout());
    timer_.async_wait([this, self = shared_from_this()](ErrorCode error) {
      // A wait that had already ended cannot be cancelled, so the time is checked again.
      if (error || gone_ || timer_.expiry() > Clock::now()) return;
      if (writing_.empty() && phase_ == Phase::streaming) {
        set_timer();
        return on_silence_();
      }
      if (writing_.empty() && phase_ == Phase::reading) return refuse({408, "the request took too long to arrive"});
      close();
    });
  }

  Site& site_;
  Tcp::socket socket_;
  asio::steady_timer timer_;
  std::atomic<bool> gone_ = false;  // The only member that other threads use.
  Phase phase_ = Phase::idle;
  Clock::time_point deadline_;

  std::array<char, 16 << 10> block_;
  std::string unparsed_;
  std::optional<http::request_parser<http::string_body>> parser_;  // Unset once a request has been refused.
  HttpRequest head_;
  size_t head_bytes_ = 0;
  uint64_t held_bytes_ = 0;
  std::shared_ptr<void> reservation_;

  bool reusable_ = false;
  bool chunked_ = true;
  std::function<void()> on_silence_;
  std::string writing_;
  std::string backlog_;
  size_t largest_chunk_ = 0;
};

}  // namespace

struct HttpServer::State {
  State(const Settings& settings, HttpHandler& handler) : site{settings, handler} {}

  void listen() {
    Tcp::resolver resolver(site.io);
    const std::string port = std::to_string(site.settings.port);
    address = resolver.resolve(site.settings.host, port, Tcp::resolver::numeric_service).begin()->endpoint();
    acceptor.open(address.protocol());
    close_on_exec(acceptor.native_handle());
    acceptor.set_option(Tcp::acceptor::reuse_address(true));
    acceptor.bind(address);
    acceptor.listen();
    address = acceptor.local_endpoint();
  }

  void accept() {
    if (site.draining) return;
    acceptor.async_accept([this](ErrorCode error, Tcp::socket socket) {
      if (site.draining) return;
      if (error) {  // Such as for want of descriptors.
        pause.expires_after(kAcceptPause);
        return pause.async_wait([this](ErrorCode) { accept(); });
      }
      // A little past the limit a client is still told why it is turned away.
      if (std::ssize(site.connections) <= site.settings.max_connections * 3 / 2) {
        (*site.connections.insert(std::make_shared<Connection>(site, std::move(socket))).first)->start();
      }
      accept();
    });
  }

  void drain(Duration patience) {
    site.draining = true;
    acceptor.close();
    for (const auto& connection : std::set(site.connections)) connection->close_if_idle();
    if (site.connections.empty()) return;
    site.last_call.expires_after(patience);
    site.last_call.async_wait([this](ErrorCode) {
      for (const auto& connection : std::set(site.connections)) connection->close();
    });
  }

  Site site;
  Tcp::acceptor acceptor{site.io};
  asio::steady_timer pause{site.io};
  Tcp::endpoint address;
  std::thread thread;
};

HttpServer::HttpServer(const Settings& settings, HttpHandler& handler)
    : state_(std::make_unique<State>(settings, handler)) {
  try {
    state_->listen();
  } catch (const boost::system::system_error& error) {
    fail(ErrorKind::io, "cannot listen on {} port {}: {}; choose another --host or --port", settings.host,
         settings.port, error.code().message());
  }
}

HttpServer::~HttpServer() { drain(Duration::zero()); }

int HttpServer::port() const { return state_->address.port(); }
bool HttpServer::is_loopback() const { return state_->address.address().is_loopback(); }

void HttpServer::start() {
  state_->accept();
  state_->thread = std::thread([this] { state_->site.io.run(); });
}

void HttpServer::drain(Duration patience) {
  if (!state_->thread.joinable()) return;
  asio::post(state_->site.io, [this, patience] { state_->drain(patience); });
  state_->thread.join();
}

}  // namespace gemlet::server

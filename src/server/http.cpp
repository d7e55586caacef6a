// The only file that includes Boost, which is slow to compile.
#include "server/http.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>
#include <set>
#include <thread>

#include "base/ascii.h"
#include "base/fail.h"
#include "base/units.h"
#include "os/sockets.h"

namespace gemlet::server {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using Tcp = asio::ip::tcp;
using ErrorCode = boost::system::error_code;

constexpr size_t kMaxHead = 32 << 10;
constexpr int kMaxHeaders = 200;
constexpr size_t kMaxUnparsed = 60 << 10;  // Beast throws if it is handed a field of 64 KiB.
constexpr size_t kBlockBytes = 16 << 10;
constexpr size_t kUncountedHead = 2 << 10;  // Within the server's allowance, so that /health never waits for memory.
constexpr size_t kStaticPiece = 4 << 10;    // Likewise, as a client that never reads keeps its piece.
constexpr uint64_t kLargestDefaultBody = uint64_t{1} << 30;
constexpr auto kMemoryPause = std::chrono::milliseconds(10);  // Between two tries of an upload that waits for memory.
constexpr auto kLingerTime = std::chrono::seconds(5);
constexpr auto kAcceptPause = std::chrono::milliseconds(100);

class Connection;

// What the connections share. Only the sockets' thread changes it.
struct Site {
  const ServerSettings& settings;
  HttpHandler& handler;
  std::shared_ptr<MemoryLedger> memory;
  asio::io_context io{1};
  asio::steady_timer last_call{io};  // While draining: when the remaining connections are dropped.
  std::set<std::shared_ptr<Connection>> connections;
  std::array<char, kBlockBytes> block;
  bool draining = false;

  // While a body is parsed it is held twice, and the model needs some memory too.
  uint64_t max_body() const {
    if (settings.max_body > 0) return settings.max_body;
    return std::min(memory->figures().request_limit() / 5 * 2, kLargestDefaultBody);
  }
};

// It always watches its socket, also while the answer is being made, which is how a disconnect is seen at once. The
// exception is an upload that waits for memory.
class Connection final : public Responder, public std::enable_shared_from_this<Connection> {
 public:
  Connection(Site& site, Tcp::socket socket)
      : site_(site), socket_(std::move(socket)), timer_(site.io), pause_(site.io) {}

  void start() {
    ErrorCode ignored;
    socket_.set_option(Tcp::no_delay(true), ignored);
    socket_.non_blocking(true, ignored);
    close_on_exec(socket_.native_handle());
    await_request();
    read();
  }

  // Since when its client has had nothing under way, if that was before `time`; or else `time`.
  Clock::time_point idle_since(Clock::time_point time) const {
    ErrorCode ignored;
    const bool is_stalled = phase_ == Phase::reading && Clock::now() >= last_progress_ + site_.settings.stall_time;
    const bool is_idle = phase_ == Phase::idle || phase_ == Phase::lingering || is_stalled;
    return is_idle && last_progress_ < time && socket_.available(ignored) == 0 ? last_progress_ : time;
  }

  void close_if_idle() {
    if (phase_ == Phase::idle) close();
  }

  void close() {
    if (gone_.exchange(true)) return;
    ErrorCode ignored;
    socket_.close(ignored);
    timer_.cancel();
    pause_.cancel();
    drop_request();
    std::string().swap(backlog_);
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
    if (bytes.empty()) return;
    posted_bytes_ += bytes.size();
    post([this, bytes = std::move(bytes)] {
      queue_chunk(bytes);
      posted_bytes_ -= bytes.size();
    });
  }

  void close_stream(std::shared_ptr<Reservation> memory) override {
    post([this, memory = std::move(memory)] {
      outgoing_ = memory;
      phase_ = Phase::finishing;
      queue_chunk("");
    });
  }

  // A backlog that grows is copied.
  uint64_t unsent_bytes() const override { return 2 * (posted_bytes_ + queued_bytes_); }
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
    parser_->body_limit(site_.max_body());
    head_ = {};
    head_.account = site_.memory->open_account();
    incoming_ = Reservation(head_.account, "this request's body");
    head_bytes_ = 0;
    waited_ = {};
    enter(Phase::idle, site_.settings.idle_time);
    parse();
  }

  void read() {
    socket_.async_wait(Tcp::socket::wait_read,
                       [this, self = shared_from_this()](ErrorCode error) { error || gone_ ? close() : receive(); });
  }

  void receive() {
    ErrorCode error;
    const size_t ready = std::clamp<size_t>(socket_.available(error), 1, kBlockBytes);  // The end is read as one byte.
    if (!has_memory_for(ready)) return pause();
    const size_t size = socket_.read_some(asio::buffer(site_.block.data(), ready), error);
    if (error == asio::error::would_block) return read();
    if (error) return close();
    if (is_receiving()) last_progress_ = Clock::now();
    if (phase_ != Phase::lingering && (reusable_ || phase_ != Phase::finishing))
      unparsed_.append(site_.block.data(), size);
    if (unparsed_.size() > kMaxUnparsed) return close();
    parse();
    if (!gone_) read();
  }

  bool is_receiving() const { return phase_ == Phase::idle || phase_ == Phase::reading; }

  // A body of a stated length has its buffer from the start, whose pages cost nothing until they are filled. A chunked
  // one grows by copying. The head is held in three forms.
  bool has_memory_for(size_t more) try {
    if (!is_receiving()) return true;
    const uint64_t coming = unparsed_.size() + more;
    const bool is_body = parser_->is_header_done();
    const uint64_t head = head_bytes_ + (is_body ? 0 : coming);
    const uint64_t body = is_body ? (parser_->get().body().size() + coming) * (parser_->chunked() ? 2 : 1) : 0;
    const uint64_t bytes = 3 * (head - std::min<uint64_t>(head, kUncountedHead)) + body;
    return bytes <= incoming_.bytes() || incoming_.ask(bytes);
  } catch (const Error& error) {
    refuse(ApiError(error));
    return true;
  }

  // The wait is not the client's doing, so it counts towards the time for the answer.
  void pause() {
    pause_.expires_after(kMemoryPause);
    pause_.async_wait([this, self = shared_from_this(), start = Clock::now()](ErrorCode error) {
      if (error || gone_) return;
      last_progress_ = Clock::now();
      waited_ += last_progress_ - start;
      is_paused_ = false;
      if (is_receiving()) deadline_ += last_progress_ - start;
      if (is_receiving() && waited_ > site_.settings.answer_time) {
        refuse({504, "the request waited too long for memory; try again, or raise --timeout"});
      }
      receive();
    });
    is_paused_ = true;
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
      if (!had_head && std::distance(parser_->get().begin(), parser_->get().end()) > kMaxHeaders)
        error = http::error::header_limit;
      if (error == http::error::need_more) return;
      if (!had_head) copy_head();
      if (error) throw explain(error);
      if (!had_head) screen();

      if (parser_->is_done()) dispatch();
    }
  } catch (const ApiError& error) {
    refuse(error);
  } catch (const std::bad_alloc&) {
    refuse({413, "the system has no room for a request of this size; send less"});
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
      const bool follows_memory = site_.settings.max_body == 0 && site_.max_body() < kLargestDefaultBody;
      return {413, fmt::format("the request is larger than {}; send less, or raise {}", format_bytes(site_.max_body()),
                               follows_memory ? "--memory" : "--max-body")};
    }
    if (error == http::error::header_limit) {
      return {431, fmt::format("the headers are larger than {}, or more than {}", format_bytes(kMaxHead), kMaxHeaders)};
    }
    return {400, fmt::format("the request is not valid HTTP: {}", error.message())};
  }

  void screen() {
    if (head_.method == "POST" && std::ssize(site_.connections) > site_.settings.max_connections) {
      throw ApiError(429, fmt::format("more than {} connections are open", site_.settings.max_connections));
    }
    site_.handler.screen(head_);
    if (lower_case(head_.header("expect")) == "100-continue") queue("HTTP/1.1 100 Continue\r\n\r\n");
  }

  void dispatch() {
    reusable_ = parser_->keep_alive();
    chunked_ = parser_->get().version() >= 11;
    HttpRequest request{head_.method,  head_.path,          std::move(head_.headers), std::move(parser_->get().body()),
                        head_.account, std::move(incoming_)};
    parser_->get().clear();
    unparsed_.shrink_to_fit();
    phase_ = Phase::answering;
    set_timer();
    site_.handler.handle(std::move(request), shared_from_this());
  }

  void refuse(const ApiError& error) {
    reusable_ = false;
    HttpResponse response = site_.handler.refusal(head_, error);
    drop_request();
    respond(std::move(response));
  }

  void drop_request() {
    parser_.reset();
    head_.headers = HttpHeaders();
    std::string().swap(unparsed_);
    incoming_ = {};
  }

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

  // A large body is sent from its own buffer, so that it is not held twice.
  void respond(HttpResponse response) {
    phase_ = Phase::finishing;
    outgoing_ = std::move(response.memory);
    const size_t length = response.body.size() + response.static_body.size();
    backlog_ += head_text(response, fmt::format("Content-Length: {}\r\n", length));
    if (head_.method != "HEAD") static_body_ = response.static_body;
    if (head_.method != "HEAD" && response.body.size() <= kBlockBytes) {
      backlog_ += response.body;
    } else if (head_.method != "HEAD") {
      large_body_ = std::move(response.body);
    }
    if (writing_.empty()) flush();
  }

  void queue_chunk(std::string_view bytes) {
    // One event may be as large as the request that it repeats.
    largest_chunk_ = std::max(largest_chunk_, bytes.size());
    if (phase_ == Phase::streaming && backlog_.size() > site_.settings.max_backlog + largest_chunk_) return close();
    if (!chunked_) return queue(bytes);
    backlog_.append(fmt::format("{:x}\r\n", bytes.size())).append(bytes);
    queue("\r\n");
  }

  void queue(std::string_view bytes) {
    backlog_ += bytes;
    queued_bytes_ = writing_.size() + backlog_.size();
    if (writing_.empty()) flush();
  }

  void flush() {
    std::string().swap(writing_);
    writing_.swap(backlog_.empty() ? large_body_ : backlog_);
    if (writing_.empty()) {
      writing_ = static_body_.substr(0, kStaticPiece);
      static_body_.remove_prefix(writing_.size());
    }
    queued_bytes_ = writing_.size();
    written_ = 0;
    if (writing_.empty() && phase_ == Phase::finishing) return finish();
    write_some();
  }

  void write_some() {
    last_progress_ = Clock::now();
    if (written_ == 0) write_deadline_ = last_progress_ + site_.settings.transfer_time;
    set_timer();
    if (writing_.empty()) return;
    socket_.async_write_some(asio::buffer(writing_) + written_,
                             [this, self = shared_from_this()](ErrorCode error, size_t size) {
                               if (error || gone_) return close();
                               (written_ += size) < writing_.size() ? write_some() : flush();
                             });
  }

  // Closing a socket with bytes unread resets it, and the client may then lose the response. So it gets to close first.
  void finish() {
    outgoing_.reset();
    if (reusable_ && !site_.draining) return await_request();
    if (parser_ && unparsed_.empty()) return close();
    ErrorCode ignored;
    socket_.shutdown(Tcp::socket::shutdown_send, ignored);
    enter(Phase::lingering, kLingerTime);
  }

  void enter(Phase phase, Duration time) {
    phase_ = phase;
    last_progress_ = Clock::now();
    deadline_ = last_progress_ + time;
    set_timer();
  }

  Clock::time_point next_timeout() const {
    const Clock::time_point next_look = Clock::now() + site_.settings.stall_time / 4;
    if (!writing_.empty()) return std::min(write_deadline_, next_look);
    if (phase_ == Phase::streaming) return Clock::now() + site_.settings.keep_alive_interval;
    if (phase_ == Phase::answering) return Clock::time_point::max();
    return is_paused_ ? next_look : phase_ == Phase::reading ? std::min(deadline_, next_look) : deadline_;
  }

  void set_timer() {
    timer_.expires_at(next_timeout());
    timer_.async_wait([this, self = shared_from_this()](ErrorCode error) {
      // A wait that had already ended cannot be cancelled, so the time is checked again.
      if (!error && !gone_ && timer_.expiry() <= Clock::now()) check_time();
    });
  }

  void check_time() {
    const Clock::time_point now = Clock::now();
    const bool is_in_the_way = now >= last_progress_ + site_.settings.stall_time && head_.account.held() > 0 &&
                               site_.memory->figures().waiting > 0;
    if (!writing_.empty()) return now >= write_deadline_ || is_in_the_way ? close() : set_timer();
    if (phase_ == Phase::streaming) {
      set_timer();
      return on_silence_();
    }
    if (is_paused_ && is_receiving()) return set_timer();
    if (phase_ != Phase::reading) return now >= deadline_ ? close() : set_timer();
    if (is_in_the_way) return refuse({408, "the request stopped arriving while others waited for its memory"});
    now >= deadline_ ? refuse({408, "the request took too long to arrive"}) : set_timer();
  }

  Site& site_;
  Tcp::socket socket_;
  asio::steady_timer timer_;
  asio::steady_timer pause_;
  Phase phase_ = Phase::idle;
  Clock::time_point deadline_;
  Clock::time_point last_progress_;

  // The only members that other threads use.
  std::atomic<bool> gone_ = false;
  std::atomic<uint64_t> posted_bytes_ = 0;
  std::atomic<uint64_t> queued_bytes_ = 0;

  Reservation incoming_;
  bool is_paused_ = false;
  Clock::duration waited_{};  // For memory.
  std::string unparsed_;
  std::optional<http::request_parser<http::string_body>> parser_;  // Unset once a request has been refused.
  HttpRequest head_;
  size_t head_bytes_ = 0;

  bool reusable_ = false;
  bool chunked_ = true;
  std::function<void()> on_silence_;
  std::shared_ptr<Reservation> outgoing_;
  std::string writing_;
  size_t written_ = 0;
  Clock::time_point write_deadline_;
  std::string backlog_;
  std::string large_body_;        // It follows the backlog.
  std::string_view static_body_;  // So does this, piece by piece.
  size_t largest_chunk_ = 0;
};

}  // namespace

struct HttpServer::State {
  State(const ServerSettings& settings, HttpHandler& handler) : site{settings, handler} {}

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
      if (error == asio::error::no_descriptors && close_longest_idle()) return accept();
      if (error) {
        pause.expires_after(kAcceptPause);
        return pause.async_wait([this](ErrorCode) { accept(); });
      }
      while (std::ssize(site.connections) >= site.settings.max_connections && close_longest_idle()) continue;
      // A little past the limit a client is still told why it is turned away.
      if (std::ssize(site.connections) <= site.settings.max_connections * 3 / 2) {
        (*site.connections.insert(std::make_shared<Connection>(site, std::move(socket))).first)->start();
      }
      accept();
    });
  }

  bool close_longest_idle() {
    std::shared_ptr<Connection> longest;
    Clock::time_point earliest = Clock::time_point::max();
    for (const auto& connection : site.connections) {
      if (const Clock::time_point since = connection->idle_since(earliest); since < earliest) {
        earliest = since;
        longest = connection;
      }
    }
    if (longest) longest->close();
    return longest != nullptr;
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

HttpServer::HttpServer(const ServerSettings& settings, HttpHandler& handler)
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

void HttpServer::start(std::shared_ptr<MemoryLedger> memory) {
  state_->site.memory = std::move(memory);
  state_->accept();
  state_->thread = std::thread([this] { state_->site.io.run(); });
}

void HttpServer::drain(Duration patience) {
  if (!state_->thread.joinable()) return;
  asio::post(state_->site.io, [this, patience] { state_->drain(patience); });
  state_->thread.join();
}

}  // namespace gemlet::server

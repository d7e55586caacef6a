#pragma once

#include <arpa/inet.h>
#include <fmt/format.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <stdexcept>
#include <string>

namespace gemlet::server {

// One connection to this machine, which sends and reads exactly what it is told to.
class Client {
 public:
  explicit Client(int port) : socket_(::socket(AF_INET, SOCK_STREAM, 0)) {
    const timeval patience{.tv_sec = 60};
    ::setsockopt(socket_, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience));
    sockaddr_in address{};
    address.sin_family = AF_INET;
    address.sin_port = htons(port);
    address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    if (::connect(socket_, reinterpret_cast<const sockaddr*>(&address), sizeof(address)) != 0) {
      ::close(socket_);
      throw std::runtime_error("cannot connect");
    }
  }
  Client(const Client&) = delete;
  Client& operator=(const Client&) = delete;
  ~Client() { ::close(socket_); }

  Client& send(std::string_view bytes) {
    ::send(socket_, bytes.data(), bytes.size(), MSG_NOSIGNAL);
    return *this;
  }

  Client& post(std::string_view path, std::string_view body) {
    return send(
        fmt::format("POST {} HTTP/1.1\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{}", path, body.size(), body));
  }

  // All that has arrived by the time `text` has, or by the time the server closes.
  std::string read_until(std::string_view text = "\a") {
    std::array<char, 4096> block{};
    while (received_.find(text) == std::string::npos) {
      const ssize_t size = ::recv(socket_, block.data(), block.size(), 0);
      if (size < 0 && errno == EAGAIN) throw std::runtime_error("the server hangs");
      if (size <= 0) break;
      received_.append(block.data(), size);
    }
    return received_;
  }

 private:
  int socket_;
  std::string received_;
};

}  // namespace gemlet::server

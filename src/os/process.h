#pragma once

#include <sys/types.h>

#include <array>
#include <cstdint>
#include <cstdio>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace gemlet {

// A program from PATH, started with no shell and with no descriptor of ours but `input`. It does not outlive this.
class ChildProcess {
 public:
  enum class Ending { success, failure, signal };
  using Check = std::function<void()>;  // Called ten times a second during a wait, which it can end by throwing.

  // It reads `input` from the start, or else what `send` gives it. Unless `memory` is 0, Linux holds its heap and its
  // stacks to so many bytes. Failure to start is a std::system_error.
  explicit ChildProcess(std::vector<std::string> command, int input = -1, uint64_t memory = 0);
  ~ChildProcess();

  // Its standard output: less than all only at the end.
  size_t read(void* out, size_t size, const Check& check);
  int output() const { return output_.ends[0]; }

  // Sends a short message with a copy of a descriptor, unless the program has ended.
  void send(std::string_view message, int descriptor) const;

  Ending wait(const Check& check);  // Skips the rest of the output.
  std::string complaints();         // The start of its standard error. Call it once, when the output has ended.

 private:
  struct SocketPair {
    SocketPair();
    SocketPair(const SocketPair&) = delete;
    ~SocketPair();

    std::array<int, 2> ends{};  // Ours, and the child's.
  };

  pid_t id_ = 0;
  SocketPair output_;
  SocketPair errors_;
};

// Bytes in a file that has no name, for a child process to read. On Linux it lies in memory.
class NamelessFile {
 public:
  explicit NamelessFile(std::string_view bytes);  // Throws an `io` error.

  int descriptor() const;

 private:
  std::unique_ptr<FILE, int (*)(FILE*)> file_;
};

}  // namespace gemlet

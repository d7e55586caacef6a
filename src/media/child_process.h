#pragma once

#include <sys/types.h>

#include <array>
#include <string>
#include <vector>

namespace gemlet::media {

class Source;

// A program from PATH, started with no shell and with no descriptor of ours but `input`. It does not outlive this.
class ChildProcess {
 public:
  ChildProcess(std::vector<std::string> command, int input = -1);  // Failure to start is a std::system_error.
  ~ChildProcess();

  // Its standard output: less than all only at the end. It checks ten times a second whether `source` is to stop.
  size_t read(void* out, size_t size, const Source& source);
  int output() const { return output_.ends[0]; }  // A socket, which also carries data the other way.

  bool wait(const Source& source);  // Skips the rest of the output, and says whether the program ended well.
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

}  // namespace gemlet::media

#pragma once

#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace gemlet::media {

// Closes what it is given.
class Descriptor {
 public:
  Descriptor() = default;
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() { reset(); }

  int get() const { return number_; }
  void reset(int number = -1);

 private:
  int number_ = -1;
};

// A program from PATH, started with no shell and with no descriptor of ours but `input`. It does not outlive this.
class ChildProcess {
 public:
  // `while_waiting` is called at least ten times a second, and may throw. Failure to start is a std::system_error.
  ChildProcess(std::vector<std::string> command, int input, std::function<void()> while_waiting);
  ~ChildProcess();

  size_t read(std::span<uint8_t> out);  // Its standard output: less than all only at the end.

  // Skips the rest of the output, and says whether the program ended well.
  bool wait();
  const std::string& complaints() const { return complaints_; }  // The start of its standard error.

 private:
  size_t read_some(std::span<uint8_t> out);

  pid_t id_ = 0;
  Descriptor output_;
  Descriptor errors_;
  std::function<void()> while_waiting_;
  std::string complaints_;
};

}  // namespace gemlet::media

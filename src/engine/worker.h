#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

namespace gemlet {

// A thread that sleeps until it is woken, and then works for as long as there is work.
class Worker {
 public:
  enum class Next {
    go_on,
    retry,  // It waits for something that will not wake it.
    sleep,
  };

  // `work` does a little, and never throws.
  explicit Worker(std::function<Next()> work);
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker();

  // `work` will be called again from its beginning. A call from `work` itself does nothing.
  void wake();

 private:
  void run();

  std::function<Next()> work_;
  std::mutex mutex_;
  std::condition_variable woken_;
  bool is_woken_ = false;
  bool is_stopping_ = false;
  std::thread thread_;
};

}  // namespace gemlet

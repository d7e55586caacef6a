#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace gemlet::server {

// A thread for each task that is running. Threads are made as they are needed, and sleep between tasks.
class RequestThreads {
 public:
  ~RequestThreads() { join(); }

  // The task must not throw.
  void run(std::function<void()> task);

  // Waits for every task. None may be added after that.
  void join();

 private:
  void work();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> tasks_;
  size_t idle_ = 0;
  bool joining_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace gemlet::server

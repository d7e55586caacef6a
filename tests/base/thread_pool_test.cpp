#include "base/thread_pool.h"

#include <gtest/gtest.h>

#include <chrono>

namespace gemlet {
namespace {

TEST(ThreadPool, RunsEveryTaskOnceOnAThreadOfItsOwn) {
  for (const int threads : {1, 2, 7}) {
    ThreadPool pool(threads);
    for (int round = 0; round < 400; ++round) {
      if (round % 100 == 99) std::this_thread::sleep_for(std::chrono::milliseconds(20));  // The helpers fall asleep.
      const int tasks = round % 23;
      std::vector<int> runs(tasks);
      std::vector<int> by_thread(threads);  // Not atomic: a thread number is in one thread's hands.
      pool.for_each(tasks, [&](int task, int thread) {
        ++runs.at(task);
        ++by_thread.at(thread);
      });
      ASSERT_EQ(runs, std::vector(tasks, 1));
    }
  }
}

TEST(ThreadPool, OthersTakeOverTheTasksOfAThreadThatIsStuck) {
  ThreadPool pool(2);
  std::atomic<int> done = 0;
  pool.for_each(10, [&](int task, int /*thread*/) {
    while (task == 0 && done < 9) std::this_thread::yield();
    ++done;
  });
  EXPECT_EQ(done, 10);
}

}  // namespace
}  // namespace gemlet

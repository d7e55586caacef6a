#include "base/thread_pool.h"

#include <gtest/gtest.h>

#include <chrono>
#include <ctime>

namespace gemlet {
namespace {

TEST(ThreadPool, PassesOnWhatATaskThrowsAndGoesOnWorking) {
  for (const int threads : {1, 3}) {
    ThreadPool pool(threads);
    for (const int failing : {0, 20, 39}) {
      const auto fail_once = [&](int task, int /*thread*/) {
        if (task == failing) throw std::out_of_range("no such task");
      };
      EXPECT_THROW(pool.for_each(40, fail_once), std::out_of_range);
      std::atomic<int> done = 0;
      pool.for_each(40, [&](int /*task*/, int /*thread*/) { ++done; });
      EXPECT_EQ(done, 40);
    }
  }
}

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

TEST(ThreadPool, ALateHelperNeverRunsATaskWithTheWrongLoopsWork) {
  ThreadPool pool(5);
  int64_t sum = 0;
  int64_t expected = 0;
  for (int loop = 0; loop < 20000; ++loop) {
    const int tasks = 2 + loop % 11;
    std::vector<int> values(tasks);
    pool.for_each(tasks, [&values, loop](int task, int /*thread*/) { values.at(task) += loop; });
    for (const int value : values) sum += value;
    expected += int64_t{loop} * tasks;
  }
  EXPECT_EQ(sum, expected);
}

// The caller waits for a helper that is held up, and the other helpers for the next loop. This counts the processor's
// time, which a busy machine does not add to.
TEST(ThreadPool, WaitingThreadsUseNoProcessor) {
  ThreadPool pool(3);
  std::atomic<bool> held_up = false;
  double seconds_used = 1;
  pool.for_each(2, [&](int /*task*/, int thread) {
    while (thread == 0 && !held_up) std::this_thread::yield();
    if (thread == 0 || held_up.exchange(true)) return;
    const std::clock_t before = std::clock();
    std::this_thread::sleep_for(std::chrono::milliseconds(300));
    seconds_used = static_cast<double>(std::clock() - before) / CLOCKS_PER_SEC;
  });
  EXPECT_LT(seconds_used, 0.03);
}

}  // namespace
}  // namespace gemlet

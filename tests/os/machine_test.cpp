#include "os/machine.h"

#include <gtest/gtest.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <thread>

#include "base/numbers.h"
#include "os/pages.h"
#include "support/temporary_folder.h"

namespace gemlet {
namespace {

// A made-up /proc and /sys, with 10 GiB free.
class Machine : public ::testing::Test {
 protected:
  Machine() { root.write("proc/meminfo", "MemTotal: 16777216 kB\nMemFree: 1 kB\nMemAvailable:   10485760 kB\n"); }

  void use_v2(const std::string& group) {
    root.write("proc/self/cgroup", "0::" + group + "\n");
    root.write("proc/self/mountinfo",
               "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n"
               "30 22 0:26 / /sys/fs/cgroup rw,nosuid shared:9 - cgroup2 cgroup2 rw,nsdelegate\n");
  }

  void write(const std::string& file, uint64_t number) {
    root.write("sys/fs/cgroup/" + file, std::to_string(number) + "\n");
  }

  TemporaryFolder root;
};

TEST_F(Machine, WithoutALimitAllAvailableMemoryIsFree) {
  use_v2("/user.slice");
  root.write("sys/fs/cgroup/user.slice/memory.max", "max\n");
  EXPECT_EQ(free_memory(root.path()).bytes, 10 * kGiB);
  EXPECT_FALSE(free_memory(root.path()).limited_by_cgroup);
}

TEST_F(Machine, TheTightestAncestorHoldsAndItsFileCacheCountsAsFree) {
  use_v2("/outer/inner");
  write("outer/inner/memory.max", 3 * kGiB);
  write("outer/memory.max", 4 * kGiB);
  write("outer/memory.current", 4 * kGiB);
  root.write("sys/fs/cgroup/outer/memory.stat", "anon 5\ninactive_file 1073741824\nactive_file 1073741824\n");
  EXPECT_EQ(free_memory(root.path()).bytes, 2 * kGiB);
  EXPECT_TRUE(free_memory(root.path()).limited_by_cgroup);

  write("outer/inner/memory.high", kGiB);
  EXPECT_EQ(free_memory(root.path()).bytes, kGiB);
}

TEST_F(Machine, AContainerUnderCgroupV1SeesItsOwnGroupAsTheRoot) {
  root.write("proc/self/cgroup", "5:cpu,cpuacct:/docker/1f3\n4:memory:/docker/1f3\n0::/\n");
  root.write("proc/self/mountinfo",
             "31 22 0:27 /docker/1f3 /sys/fs/cgroup/memory ro - cgroup cgroup rw,memory\n"
             "32 22 0:28 /docker/1f3 /sys/fs/cgroup/cpu,cpuacct ro - cgroup cgroup rw,cpu,cpuacct\n");
  write("memory/memory.limit_in_bytes", 2 * kGiB);
  write("memory/memory.usage_in_bytes", 300 * kMiB);
  root.write("sys/fs/cgroup/memory/memory.stat", "inactive_file 7\ntotal_inactive_file 104857600\n");
  EXPECT_EQ(free_memory(root.path()).bytes, 2 * kGiB - 200 * kMiB);

  const int unlimited = usable_cores(root.path());
  root.write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "-1\n");
  write("cpu,cpuacct/cpu.cfs_period_us", 100000);
  EXPECT_EQ(usable_cores(root.path()), unlimited);
  write("cpu,cpuacct/cpu.cfs_quota_us", 50000);
  EXPECT_EQ(usable_cores(root.path()), 1);
}

TEST_F(Machine, CoresFollowTheQuota) {
  use_v2("/");
  root.write("sys/fs/cgroup/cpu.max", "150000 100000\n");
  EXPECT_EQ(usable_cores(root.path()), 1);
}

TEST_F(Machine, HardwareThreadsOfOneCoreCountOnce) {
  for (int cpu = 0; cpu < ::sysconf(_SC_NPROCESSORS_CONF); ++cpu) {
    root.write("sys/devices/system/cpu/cpu" + std::to_string(cpu) + "/topology/thread_siblings_list", "0-1023\n");
  }
  EXPECT_EQ(usable_cores(root.path()), 1);
}

TEST_F(Machine, CoresFollowTheAffinity) {
  std::thread([&] {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(::sched_getcpu(), &one);
    ASSERT_EQ(::sched_setaffinity(0, sizeof one, &one), 0);
    EXPECT_EQ(usable_cores(root.path()), 1);
  }).join();
}

TEST_F(Machine, OnlyVerySlowCoresAreLeftOut) {
  const int all = usable_cores(root.path());
  if (all < 2) GTEST_SKIP() << "needs two cores";
  const auto set_capacities = [&](const char* of_the_others) {
    const int fast = ::sched_getcpu();
    for (int cpu = 0; cpu < ::sysconf(_SC_NPROCESSORS_CONF); ++cpu) {
      root.write("sys/devices/system/cpu/cpu" + std::to_string(cpu) + "/cpu_capacity",
                 cpu == fast ? "1024\n" : of_the_others);
    }
  };
  set_capacities("640\n");
  EXPECT_EQ(usable_cores(root.path()), all);
  set_capacities("397\n");
  EXPECT_EQ(usable_cores(root.path()), 1);
}

TEST(Memory, DiscardingSparesAPageThatIsPartlyInUse) {
  Pages pages(3 * page_size());
  std::fill_n(pages.data(), pages.size(), 1);
  pages.discard(1);
  EXPECT_EQ(std::count(pages.data(), pages.data() + pages.size(), 1), page_size());
  EXPECT_EQ(pages.data()[page_size() - 1], 1);
}

TEST(Memory, APagePastAMappedFileCanBeRead) {
  const TemporaryFolder folder;
  const File file(folder.write("weights", std::string(page_size() - 1, 'a') + "b"));
  const MappedRange range(file, page_size() - 2, 2);
  EXPECT_EQ(range.data()[1], 'b');
  EXPECT_EQ(range.data()[1 + page_size()], 0);
}

TEST(Memory, ALargeRangeIsAlignedLikeItsPlaceInTheFile) {
  std::string bytes(4 * kHugePageBytes, 0);
  std::ranges::generate(bytes, [i = 0]() mutable { return static_cast<char>(++i % 251); });
  const TemporaryFolder folder;
  const File file(folder.write("weights", bytes));
  for (const uint64_t offset : {uint64_t{0}, uint64_t{77}, kHugePageBytes - 1, kHugePageBytes + page_size()}) {
    const MappedRange range(file, offset, bytes.size() - offset);
    EXPECT_EQ(reinterpret_cast<uintptr_t>(range.data()) % kHugePageBytes, offset % kHugePageBytes);
    EXPECT_TRUE(std::string_view(reinterpret_cast<const char*>(range.data()), bytes.size() - offset) ==
                bytes.substr(offset));
    EXPECT_EQ(range.data()[bytes.size() - offset + page_size() - 1], 0);
  }
}

}  // namespace
}  // namespace gemlet

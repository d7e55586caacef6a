#include "os/machine.h"

#include <sys/resource.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <map>
#include <string>
#include <thread>

#ifdef __APPLE__
#include <mach/mach.h>
#include <sys/sysctl.h>
#else
#include <sched.h>
#endif

#include "base/numbers.h"
#include "os/cgroup.h"
#include "os/pages.h"

namespace gemlet {

#ifdef __APPLE__

FreeMemory free_memory(const std::filesystem::path& /*root*/) {
  vm_statistics64_data_t pages{};
  mach_msg_type_number_t count = HOST_VM_INFO64_COUNT;
  host_statistics64(mach_host_self(), HOST_VM_INFO64, reinterpret_cast<host_info64_t>(&pages), &count);
  return {(uint64_t{pages.free_count} + pages.external_page_count + pages.purgeable_count) * page_size()};
}

int usable_cores(const std::filesystem::path& /*root*/) {
  for (const char* name : {"hw.perflevel0.physicalcpu", "hw.physicalcpu"}) {
    int cores = 0;
    size_t size = sizeof cores;
    if (sysctlbyname(name, &cores, &size, nullptr, 0) == 0 && cores > 0) return cores;
  }
  return 1;
}

uint64_t peak_resident_bytes() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss;
}

#else

namespace {

namespace fs = std::filesystem;

// The limit of one control group, less what it holds and could not drop.
std::optional<uint64_t> free_in_cgroup(const fs::path& folder) {
  const bool unified = fs::exists(folder / "memory.max");
  std::optional<uint64_t> limit = read_counter(folder / (unified ? "memory.max" : "memory.limit_in_bytes"));
  if (const auto throttled = read_counter(folder / "memory.high"))
    limit = std::min(limit.value_or(*throttled), *throttled);
  if (!limit) return std::nullopt;

  const uint64_t used = read_counter(folder / (unified ? "memory.current" : "memory.usage_in_bytes")).value_or(0);
  uint64_t cached = 0;
  for (const std::string list : {"active_file", "inactive_file"}) {
    cached += read_counter(folder / "memory.stat", unified ? list : "total_" + list).value_or(0);
  }
  return *limit - std::min(*limit, used - std::min(used, cached));
}

// The cores' worth of time that one control group may use.
std::optional<uint64_t> quota_in_cores(const fs::path& folder) {
  uint64_t quota = 0;
  uint64_t period = 0;
  if (!(std::ifstream(folder / "cpu.max") >> quota >> period)) {
    quota = read_counter(folder / "cpu.cfs_quota_us").value_or(0);
    period = read_counter(folder / "cpu.cfs_period_us").value_or(0);
  }
  if (quota == 0 || period == 0) return std::nullopt;
  return std::max<uint64_t>(1, quota / period);
}

// Of the physical cores that the process may run on, all but those with under half the capacity of the best. The last
// task of such a core would keep the others waiting for longer than it saved them.
uint64_t worthwhile_cores(const fs::path& root) {
  cpu_set_t allowed;
  if (::sched_getaffinity(0, sizeof allowed, &allowed) != 0) return std::max(1U, std::thread::hardware_concurrency());
  std::map<uint64_t, uint64_t> capacities;  // Of each core, by the first of its hardware threads.
  uint64_t best = 0;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (!CPU_ISSET(cpu, &allowed)) continue;
    const fs::path folder = root / "sys/devices/system/cpu" / ("cpu" + std::to_string(cpu));
    const uint64_t capacity = read_counter(folder / "cpu_capacity").value_or(0);
    capacities[read_counter(folder / "topology/thread_siblings_list").value_or(cpu)] = capacity;
    best = std::max(best, capacity);
  }
  const auto count = std::ranges::count_if(capacities, [&](const auto& core) { return 2 * core.second >= best; });
  return std::max<uint64_t>(1, count);
}

}  // namespace

FreeMemory free_memory(const fs::path& root) {
  const uint64_t unused_kib = static_cast<uint64_t>(::sysconf(_SC_AVPHYS_PAGES)) * page_size() / kKiB;
  FreeMemory free{read_counter(root / "proc/meminfo", "MemAvailable:").value_or(unused_kib) * kKiB};
  for (const fs::path& folder : cgroup_folders("memory", root)) {
    const std::optional<uint64_t> in_group = free_in_cgroup(folder);
    if (in_group && *in_group < free.bytes) free = {*in_group, true};
  }
  return free;
}

int usable_cores(const fs::path& root) {
  uint64_t count = worthwhile_cores(root);
  for (const fs::path& folder : cgroup_folders("cpu", root))
    count = std::min(count, quota_in_cores(folder).value_or(count));
  return static_cast<int>(count);
}

uint64_t peak_resident_bytes() {
  // getrusage would also count the peak of the process that started this one.
  return read_counter("/proc/self/status", "VmHWM:").value_or(0) * kKiB;
}

#endif

std::string system_name() {
  utsname names{};
  ::uname(&names);
  return std::string(names.sysname) + " " + names.release + " " + names.machine;
}

std::string processor_name() {
#ifdef __APPLE__
  std::array<char, 256> name{};
  size_t size = name.size() - 1;
  ::sysctlbyname("machdep.cpu.brand_string", name.data(), &size, nullptr, 0);
  return name.data();
#else
  std::ifstream cpus("/proc/cpuinfo");
  for (std::string line; std::getline(cpus, line);) {
    const size_t colon = line.find(": ");
    if (line.starts_with("model name") && colon != std::string::npos) return line.substr(colon + 2);
  }
  return "";
#endif
}

}  // namespace gemlet

#pragma once

#include <algorithm>
#include <span>

namespace gemlet {

// Divides the experts that a GPU lacks between its link and the CPU, so that both finish as early as they can. It
// times nothing itself.
class MissBalance {
 public:
  // Until it has been seen at work, the CPU is taken to be as quick as the link.
  explicit MissBalance(double link_seconds_per_byte) : link_(link_seconds_per_byte), cpu_(link_seconds_per_byte) {}

  double link_seconds(double bytes) const { return link_ * bytes; }

  // How many of the misses, from the first on, the link should bring. `rows` has how many rows chose each, each takes
  // `bytes`, and the link is still busy for `backlog` seconds.
  size_t link_share(std::span<const int> rows, double bytes, double backlog) const {
    size_t best = 0;
    double soonest = cpu_ * cpu_work(rows, bytes);
    for (size_t count = 1; count <= rows.size(); ++count) {
      const double link = backlog + link_seconds(bytes * static_cast<double>(count));
      const double end = std::max(link, cpu_ * cpu_work(rows.subspan(count), bytes));
      if (end > soonest) break;
      soonest = end;
      best = count;
    }
    return best;
  }

  // After the CPU has computed some. One slow round, as when another program had a core, counts for little.
  void note_cpu(std::span<const int> rows, double bytes, double seconds) {
    cpu_ += (std::min(seconds / cpu_work(rows, bytes), 4 * cpu_) - cpu_) / 16;
  }

  // After it was left none. It then seems a little quicker, so that sooner or later it is measured again.
  void note_idle_cpu() { cpu_ *= 0.995; }

 private:
  // In bytes for one row. Each further row of an expert costs about a quarter as much as the first.
  static double cpu_work(std::span<const int> rows, double bytes) {
    double work = 0;
    for (const int count : rows) work += bytes * (0.75 + 0.25 * count);
    return work;
  }

  double link_;  // Seconds for a byte, as is the next.
  double cpu_;
};

}  // namespace gemlet

#include "cli/flags.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/units.h"

namespace gemlet::cli {

void Flags::choice(const std::string& name, const std::vector<std::string>& choices, const std::string& help,
                   const Take& take) {
  const std::string kind = fmt::format("{}", fmt::join(choices, "|"));
  value(name, kind, help, [=](const std::string& given) {
    if (std::ranges::count(choices, given) == 0) fail(ErrorKind::usage, "{} takes {}, not '{}'", name, kind, given);
    take(given);
  });
}

void Flags::size(const std::string& name, uint64_t& target, const std::string& help) {
  value(name, "SIZE", help, [&target](const std::string& given) { target = parse_bytes(given); });
}

void Flags::tokens(const std::string& name, int& target, const std::string& help) {
  value(name, "N", help, [name, &target](const std::string& given) {
    const int unit = given.ends_with('k') || given.ends_with('K') ? 1024 : 1;
    int count = 0;
    if (!parse(given.substr(0, given.size() - (unit > 1 ? 1 : 0)), count) || count < 1 ||
        count > kLargestCount / unit) {
      fail(ErrorKind::usage, "{} takes a whole number of tokens from 1 to {}, such as 8192 or 8k, not '{}'", name,
           kLargestCount, given);
    }
    target = count * unit;
  });
}

}  // namespace gemlet::cli

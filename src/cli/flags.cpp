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

}  // namespace gemlet::cli

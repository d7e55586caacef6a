#include "base/units.h"

#include <algorithm>

#include "base/ascii.h"
#include "base/fail.h"
#include "base/numbers.h"

namespace gemlet {

std::string format_bytes(uint64_t bytes) {
  const auto in = [bytes](uint64_t unit) { return static_cast<double>(bytes) / static_cast<double>(unit); };
  if (bytes >= kGiB) return fmt::format("{:.2f} GiB", in(kGiB));
  if (bytes >= 10 * kMiB) return fmt::format("{:.0f} MiB", in(kMiB));
  if (bytes >= kMiB) return fmt::format("{:.1f} MiB", in(kMiB));
  if (bytes >= kKiB) return fmt::format("{:.0f} KiB", in(kKiB));
  return fmt::format("{} bytes", bytes);
}

uint64_t parse_bytes(std::string_view text) {
  const std::string_view number = text.substr(0, text.find_first_not_of("0123456789."));
  std::string unit;
  for (const unsigned char c : text.substr(number.size())) {
    if (c != ' ') unit += lower_case(c);
  }

  // Parsed by hand because strtod would follow the locale of a program that embeds us.
  double value = 0;
  double divisor = 1;
  const size_t point = number.find('.');
  for (size_t i = 0; i < number.size(); ++i) {
    if (i == point) continue;
    value = value * 10 + (number[i] - '0');
    if (i > point) divisor *= 10;
  }
  value /= divisor;

  const size_t prefix = unit.empty() ? std::string_view::npos : std::string_view("kmgt").find(unit[0]);
  if (prefix != std::string_view::npos) {
    value *= static_cast<double>(kKiB << (10 * prefix));
    unit.erase(0, unit.compare(1, 1, "i") == 0 ? 2 : 1);
  }
  const bool well_formed = std::count(number.begin(), number.end(), '.') <= 1 && (unit.empty() || unit == "b");
  if (!well_formed || value < 1 || value > 0x1p60) {
    fail(ErrorKind::usage, "'{}' is not a size; write it like 2G, 1.75G or 512M", text);
  }
  return static_cast<uint64_t>(value);
}

}  // namespace gemlet

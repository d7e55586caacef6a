#include "server/durations.h"

#include <cmath>
#include <cstdlib>
#include <utility>

namespace gemlet::server {
namespace {

// In seconds. "ms" comes before "m".
constexpr std::pair<std::string_view, double> kTimeUnits[] = {{"ns", 1e-9}, {"us", 1e-6}, {"µs", 1e-6}, {"ms", 1e-3},
                                                              {"s", 1},     {"m", 60},    {"h", 3600}};
constexpr double kMostKeptSeconds = 1e9;

}  // namespace

std::optional<Duration> parse_keep_alive(const std::string& text) {
  const bool is_negative = text.starts_with('-');
  const char* const start = text.c_str() + is_negative;
  const char* const end = text.c_str() + text.size();
  double seconds = 0;
  for (const char* at = start; at != end || at == start;) {
    if ((*at < '0' || *at > '9') && *at != '.') return std::nullopt;
    char* after = nullptr;
    const double number = std::strtod(at, &after);
    const std::string_view rest(after, end - after);
    const auto* unit = std::ranges::find_if(kTimeUnits, [&](const auto& each) { return rest.starts_with(each.first); });
    const bool is_bare = at == start && rest.empty();
    if (after == at || (!is_bare && unit == std::end(kTimeUnits))) return std::nullopt;
    seconds += is_bare ? number : number * unit->second;
    at = is_bare ? end : after + unit->first.size();
  }
  if ((is_negative && seconds > 0) || seconds > kMostKeptSeconds) return kForever;
  return Duration(std::llround(std::ceil(seconds * 1000)));
}

}  // namespace gemlet::server

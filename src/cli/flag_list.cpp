#include "cli/flag_list.h"

#include <algorithm>

namespace gemlet::cli {

const FlagList::Entry* FlagList::find(std::string_view name) const {
  const auto found = std::ranges::find(entries_, name, &Entry::name);
  return found == entries_.end() ? nullptr : &*found;
}

void FlagList::toggle(const std::string& name, bool& target, const std::string& help) {
  value(name, "", help, [&target](const std::string& /*given*/) { target = true; });
}

void FlagList::value(const std::string& name, const std::string& kind, const std::string& help, const Take& take) {
  for (std::string& each : split_names(name, ',')) entries_.push_back({std::move(each), kind, help, take});
}

void FlagList::repeated(const std::string& name, const std::string& kind, const std::string& help, const Take& take) {
  value(name, kind, help, take);
}

void FlagList::words(const std::string& name, const std::string& kind, std::vector<std::string>& target,
                     const std::string& help) {
  value(name, kind, help, [&target](const std::string& given) { target.push_back(given); });
}

std::vector<std::string> split_names(std::string_view list, char separator) {
  std::vector<std::string> names(1);
  for (const char c : list) c == separator ? void(names.emplace_back()) : names.back().push_back(c);
  return names;
}

}  // namespace gemlet::cli

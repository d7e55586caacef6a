#include "cli/chat/settings.h"

#include <algorithm>

#include "base/utf8.h"
#include "cli/arguments.h"
#include "cli/flag_list.h"
#include "cli/suggestion.h"

namespace gemlet::cli {
namespace {

// The sampling flags that take a value, by their names without dashes.
std::vector<FlagList::Entry> settings_of(Request& request) {
  FlagList flags;
  add_sampling(flags, request);
  std::vector<FlagList::Entry> settings = flags.entries();
  std::erase_if(settings, [](const FlagList::Entry& flag) { return flag.kind.empty(); });
  for (FlagList::Entry& setting : settings) {
    setting.name.erase(0, 2);
    setting.help = setting.help.substr(0, setting.help.find("; may be repeated"));  // Here a value replaces the last.
  }
  return settings;
}

}  // namespace

std::vector<std::string> ChatSettings::names() {
  Request unused;
  std::vector<std::string> all;
  for (const FlagList::Entry& setting : settings_of(unused)) all.push_back(setting.name);
  return all;
}

std::string ChatSettings::set(std::string_view line) {
  std::string name(line.substr(0, line.find_first_of(" \t=")));
  const std::string value(trim(line.substr(std::min(name.size() + 1, line.size()))));
  std::ranges::replace(name, '_', '-');  // As the APIs spell them.
  if (std::ranges::count(names(), name) == 0) {
    const std::string guess = suggest(name, names());
    fail(ErrorKind::usage, "there is no setting '{}'; {}", name, guess.empty() ? "/set lists them" : guess);
  }

  std::map<std::string, std::string> changed = changed_;
  value.empty() ? void(changed.erase(name)) : void(changed[name] = value);
  Request request = given_;
  for (const FlagList::Entry& setting : settings_of(request)) {
    if (changed.contains(setting.name)) setting.take(changed[setting.name]);
  }
  request_ = std::move(request);
  changed_ = std::move(changed);
  return value.empty() ? fmt::format("{} is as it was at the start.", name) : fmt::format("{} is {}.", name, value);
}

std::string ChatSettings::describe() const {
  Request unused;
  std::string text;
  for (const FlagList::Entry& setting : settings_of(unused)) {
    const auto changed = changed_.find(setting.name);
    text += fmt::format("{:<21}{}{}\n", setting.name + " " + setting.kind, setting.help,
                        changed == changed_.end() ? "" : fmt::format(" (now {})", changed->second));
  }
  return text + "/set NAME VALUE changes one, and /set NAME puts it back.";
}

}  // namespace gemlet::cli

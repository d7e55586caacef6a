#include "cli/config_file.h"

#include <algorithm>
#include <cstdlib>
#include <set>

#define TOML_ENABLE_FORMATTERS 0
#include <toml++/toml.h>

#include "base/encoding/text_decoder.h"
#include "base/numbers.h"
#include "base/printable.h"

namespace gemlet::cli {
namespace {

using ConfigSettings = std::map<std::string, ConfigFile::Setting>;

constexpr uint64_t kLargestConfigFile = kMiB;

class RecordingFlags : public Flags {
 public:
  RecordingFlags(Flags& flags, ConfigSettings& settings) : flags_(flags), settings_(settings) {}

  void heading(const std::string& text) override { flags_.heading(text); }

  void toggle(const std::string& name, bool& target, const std::string& help) override {
    settings_[name].toggle = &target;
    flags_.toggle(name, target, help);
  }

  void value(const std::string& name, const std::string& kind, const std::string& help, const Take& take) override {
    flags_.value(name, kind, help, recorded(name, {kind, take}));
  }

  void repeated(const std::string& name, const std::string& kind, const std::string& help, const Take& take) override {
    flags_.repeated(name, kind, help, recorded(name, {.kind = kind, .take = take, .is_repeated = true}));
  }

  void words(const std::string& name, const std::string& kind, std::vector<std::string>& target,
             const std::string& help) override {
    flags_.words(name, kind, target, help);
  }

  void require_once(const std::string& name) override { flags_.require_once(name); }

  void exclude(const std::string& name, const std::vector<std::string>& others) override {
    for (const std::string& other : others) {
      settings_.at(name).rivals.push_back(other);
      settings_.at(other).rivals.push_back(name);
    }
    flags_.exclude(name, others);
  }

 private:
  Take recorded(const std::string& names, ConfigFile::Setting setting) {
    ConfigFile::Setting& kept = settings_[names.substr(names.find("--"))] = std::move(setting);
    return [&kept](const std::string& given) {
      kept.was_given = true;
      kept.take(given);
    };
  }

  Flags& flags_;
  ConfigSettings& settings_;
};

// No shell has expanded "~", and the file's writer does not know which folder the command will start in.
std::string with_path_resolved(const std::string& text, std::string_view kind, const std::filesystem::path& folder) {
  const auto takes = [&](std::string_view word) { return kind.ends_with(word); };
  if (text.empty() || !(takes("DIR") || takes("FILE") || takes("PATH") || takes("MODEL"))) return text;
  const char* home = std::getenv("HOME");
  if (text.starts_with("~/") && home != nullptr) return home + text.substr(1);
  std::error_code ignored;
  return takes("DIR") || std::filesystem::exists(folder / text, ignored) ? (folder / text).string() : text;
}

bool takes_names(const ConfigFile::Setting& setting) {
  return setting.is_repeated && setting.kind.find("NAME=") != std::string::npos;
}

// As it would be typed after the flag.
std::string as_argument(const toml::node& value, const ConfigFile::Setting& setting,
                        const std::filesystem::path& folder) {
  if (const auto* string = value.as_string()) {
    const std::string& text = string->get();
    std::error_code ignored;
    const bool may_be_named = takes_names(setting) && !std::filesystem::exists(folder / text, ignored);
    const size_t equals = may_be_named ? text.find('=') : std::string::npos;
    const size_t path_start = equals < text.find('/') ? equals + 1 : 0;
    return text.substr(0, path_start) + with_path_resolved(text.substr(path_start), setting.kind, folder);
  }
  if (const auto* whole = value.as_integer()) return std::to_string(whole->get());
  if (const auto* number = value.as_floating_point()) return fmt::format("{}", number->get());
  fail(ErrorKind::usage, "it takes a string or a number{}", setting.is_repeated ? ", or a list of them" : "");
}

// A table's members, in the order in which they were written.
std::vector<std::pair<std::string, const toml::node*>> written_order(const toml::table& table) {
  std::vector<std::pair<std::string, const toml::node*>> members;
  for (const auto& [key, value] : table) members.emplace_back(key.str(), &value);
  std::sort(members.begin(), members.end(),
            [](const auto& a, const auto& b) { return a.second->source().begin < b.second->source().begin; });
  return members;
}

void set_flag(const ConfigFile::Setting& setting, const toml::node& value, const std::filesystem::path& folder) {
  if (setting.toggle != nullptr) {
    if (!value.is_boolean()) fail(ErrorKind::usage, "it takes true or false, without quotes");
    *setting.toggle = value.as_boolean()->get();
  } else if (setting.is_repeated && value.is_array()) {
    for (const toml::node& item : *value.as_array()) setting.take(as_argument(item, setting, folder));
  } else if (takes_names(setting) && value.is_table()) {
    for (const auto& [name, item] : written_order(*value.as_table())) {
      if (!item->is_string()) {
        fail(ErrorKind::usage,
             "'{}' must be a string; a name with a dot needs quotes, and other settings go above this table",
             printable(name));
      }
      setting.take(name + "=" + with_path_resolved(item->as_string()->get(), setting.kind, folder));
    }
  } else {
    setting.take(as_argument(value, setting, folder));
  }
}

toml::table parse_config(const std::filesystem::path& path) {
  const std::string text = with_line_feeds(read_text_file(path, kLargestConfigFile));
  try {
    return toml::parse(text);
  } catch (const toml::parse_error& error) {
    fail(ErrorKind::usage, "{}, line {}, is not TOML: {}", path.string(), error.source().begin.line,
         error.description());
  }
}

}  // namespace

std::unique_ptr<Flags> ConfigFile::record(Flags& flags) { return std::make_unique<RecordingFlags>(flags, settings_); }

void ConfigFile::apply(const std::filesystem::path& path) const {
  std::set<std::string> typed;
  for (const auto& [flag, setting] : settings_) {
    if (setting.was_given || (setting.toggle != nullptr && *setting.toggle)) typed.insert(flag);
  }
  std::set<std::string> written;
  const toml::table table = parse_config(path);
  for (const auto& [key, value] : written_order(table)) {
    std::string flag = "--" + key;
    std::ranges::replace(flag, '_', '-');
    try {
      const auto found = settings_.find(flag);
      if (found == settings_.end())
        fail(ErrorKind::usage, "there is no such setting; the keys are the flags of --help");
      const Setting& setting = found->second;
      const auto has_rival_in = [&](const std::set<std::string>& flags) {
        return std::ranges::any_of(setting.rivals, [&](const std::string& rival) { return flags.contains(rival); });
      };
      if (typed.contains(flag) || has_rival_in(typed)) continue;
      set_flag(setting, *value, std::filesystem::absolute(path).parent_path());
      if (setting.toggle != nullptr && !*setting.toggle) continue;
      if (has_rival_in(written)) fail(ErrorKind::usage, "it excludes {}", setting.rivals.front().substr(2));
      if (!written.insert(flag).second) fail(ErrorKind::usage, "it is set twice");
    } catch (const Error& error) {
      fail(error.kind(), "{}, line {}, at {}: {}", path.string(), value->source().begin.line, printable(key),
           error.what());
    }
  }
}

}  // namespace gemlet::cli

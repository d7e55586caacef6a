#pragma once

#include <string_view>

#include "cli/flags.h"

namespace gemlet::cli {

// Keeps the flags that are declared to it, for those who look them up without a command line to parse.
class FlagList : public Flags {
 public:
  struct Entry {
    std::string name;  // One of its names: "--model", "-m", or "model" for a positional argument.
    std::string kind;  // Of its value. Empty for a toggle, whose `take` turns it on.
    std::string help;
    Take take;
  };

  const std::vector<Entry>& entries() const { return entries_; }
  const Entry* find(std::string_view name) const;  // Null if there is none.

  void heading(const std::string& /*text*/) override {}
  void toggle(const std::string& name, bool& target, const std::string& help) override;
  void value(const std::string& name, const std::string& kind, const std::string& help, const Take& take) override;
  void repeated(const std::string& name, const std::string& kind, const std::string& help, const Take& take) override;
  void words(const std::string& name, const std::string& kind, std::vector<std::string>& target,
             const std::string& help) override;
  void require_once(const std::string& /*name*/) override {}
  void exclude(const std::string& /*name*/, const std::vector<std::string>& /*others*/) override {}

 private:
  std::vector<Entry> entries_;
};

// The parts of "model,-m,--model" or of "auto|cpu|cuda".
std::vector<std::string> split_names(std::string_view list, char separator);

}  // namespace gemlet::cli

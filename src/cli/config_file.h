// A command's flags, written in a TOML file.
#pragma once

#include <filesystem>
#include <map>
#include <memory>

#include "cli/flags.h"

namespace gemlet::cli {

// What is known of the flags that a file may set. Each key is a flag's long name, and takes what the flag does.
class ConfigFile {
 public:
  struct Setting {
    std::string kind;  // Of its value, as the help shows it.
    Flags::Take take;
    bool* toggle = nullptr;  // In place of both.
    bool is_repeated = false;
    bool was_given = false;
    std::vector<std::string> rivals;  // The flags that exclude it.
  };

  // Flags that are added to the result are added to `flags`, and may be set in the file too. This must outlive parsing.
  std::unique_ptr<Flags> record(Flags& flags);

  // Sets the flags that the command line did not. Throws an error that names the file and the line.
  void apply(const std::filesystem::path& path) const;

 private:
  std::map<std::string, Setting> settings_;  // By the flag's name, such as "--port".
};

}  // namespace gemlet::cli

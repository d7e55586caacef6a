#pragma once

#include <chrono>
#include <filesystem>
#include <string>

#include "gemlet/locate.h"

namespace gemlet::hub {

struct Settings {
  std::filesystem::path cache;
  std::string endpoint;  // With no slash at its end.
  std::string token;     // If empty, the one in `token_file` is used, if there is one.
  std::filesystem::path token_file;
  std::string certificates;  // A file of trusted authorities; empty for the system's.
  bool offline = false;
  std::chrono::seconds timeout{30};  // The longest silence to wait out.

  // Reads the variables that huggingface_hub reads, with its defaults.
  static Settings from_environment();
};

struct Observer : Download {
  void note(const std::string& text) const;

  // Throws a `cancelled` error if the caller has asked for one.
  void check_stop() const;
};

}  // namespace gemlet::hub

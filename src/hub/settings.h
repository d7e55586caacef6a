#pragma once

#include <chrono>
#include <filesystem>
#include <string>
#include <vector>

#include "gemlet/locate.h"

namespace gemlet::hub {

struct HubSettings {
  std::filesystem::path cache;
  bool symlinks = true;  // Otherwise a snapshot holds the files themselves.
  std::string endpoint;  // With no slash at its end, and without the login.
  std::string login;     // "user:password", if the endpoint's address had one. It is sent in place of a token.
  std::string token;     // If empty, the one in `token_file` is used, if there is one.
  std::filesystem::path token_file;
  std::string proxy;               // Empty for the one that libcurl finds in the environment.
  std::string certificates;        // A file of trusted authorities; empty for the system's.
  std::string certificate_folder;  // Likewise a folder of them, named by their hashes.
  bool offline = false;

  // Where other programs keep models.
  std::vector<std::filesystem::path> ollama_stores;
  std::filesystem::path home;

  // The longest silence to wait out: for a file, and for a listing or a file's description.
  std::chrono::seconds timeout{30};
  std::chrono::seconds metadata_timeout{30};
  int retries = 5;  // In a row, with nothing gained.

  // Reads the variables that huggingface_hub reads, with its defaults.
  static HubSettings from_environment();
};

struct Observer : Download {
  void note(const std::string& text) const;

  // Throws a `cancelled` error if the caller has asked for one.
  void check_stop() const;
};

}  // namespace gemlet::hub

#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "gemlet/engine.h"

namespace gemlet::cli {

constexpr int kSuccess = 0;
constexpr int kFailure = 1;
constexpr int kWrongCall = 2;

// Everything that a command line can say. Each command takes a part of it.
struct Arguments {
  std::string model;
  Options options;

  std::optional<std::string> prompt;
  bool wait_for_stdin = false;
  std::optional<std::string> system;
  bool think = false;
  bool raw = false;
  std::optional<std::string> ids;
  Request request;  // All but its prompt.

  bool json = false;
  bool decode = false;           // tokenize
  std::filesystem::path output;  // trace
  Benchmark benchmark;           // bench
};

// Returns the exit status, or throws.
using Command = int (*)(const Arguments&);

int run_command(const Arguments& arguments);
int chat_command(const Arguments& arguments);
int tokenize_command(const Arguments& arguments);
int trace_command(const Arguments& arguments);
int bench_command(const Arguments& arguments);
int inspect_command(const Arguments& arguments);
int pull_command(const Arguments& arguments);
int list_command(const Arguments& arguments);
int rm_command(const Arguments& arguments);

// Fills `arguments` and returns the command that they are for; null if the line asked for help, which was printed.
// Throws a usage error.
Command parse_command_line(int argc, char** argv, Arguments& arguments);

}  // namespace gemlet::cli

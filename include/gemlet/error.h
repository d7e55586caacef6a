#pragma once

#include <functional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace gemlet {

enum class ErrorKind {
  usage,      // The caller asked for something that makes no sense.
  model,      // A checkpoint is damaged, incomplete or of a kind that gemlet does not read.
  io,         // A file could not be read or written.
  network,    // A download failed.
  memory,     // The model does not fit the budget.
  context,    // The prompt does not fit the context.
  numeric,    // The model produced something that is not a number.
  device,     // The requested device or instruction set cannot be used.
  cancelled,  // The caller stopped the work.
  media,      // A picture or a sound is damaged, too large, or of a kind that the model cannot take.
};

// The only exception that the library throws on purpose. The message names the cause and, where there is one, the
// remedy.
class Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}

  ErrorKind kind() const { return kind_; }

  // The options that the message blames or advises changing, in its order, such as "context" and "gpu_memory".
  std::vector<std::string> options() const;

 private:
  ErrorKind kind_;
};

// Given an option's name as Error::options has it, and the value that goes with it or none, returns what to show.
using OptionSpeller = std::function<std::string(std::string_view name, std::string_view value)>;

// Errors, notes and warnings spell an option as the command line does: "--context", or "--kv 8". This rewrites one for
// users who set options in another way. Only the library's own options count, as whole words outside quotation marks.
std::string respell_options(std::string_view message, const OptionSpeller& spell);

}  // namespace gemlet

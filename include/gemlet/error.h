#pragma once

#include <stdexcept>
#include <string>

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

 private:
  ErrorKind kind_;
};

}  // namespace gemlet

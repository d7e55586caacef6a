#pragma once

#include <memory>
#include <optional>
#include <string>

struct editline;
struct history;

namespace gemlet::cli {

// Reads lines from a terminal, with editing and with earlier lines on the arrow keys.
class LineEditor {
 public:
  LineEditor();
  LineEditor(const LineEditor&) = delete;
  LineEditor& operator=(const LineEditor&) = delete;

  // Less its newline. Nothing after Ctrl-D; Ctrl-C throws a `cancelled` error.
  std::optional<std::string> read_line(std::string prompt);

 private:
  static char* prompt_of(editline* editor);

  std::string prompt_;
  std::unique_ptr<struct history, void (*)(struct history*)> history_;
  std::unique_ptr<editline, void (*)(editline*)> editor_;
};

}  // namespace gemlet::cli

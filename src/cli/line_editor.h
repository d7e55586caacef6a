#pragma once

#include <cwchar>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

struct editline;
struct history;

namespace gemlet::cli {

// The ways in which the last word of a line could go on.
struct Completions {
  std::string typed;
  std::vector<std::string> words;  // Those that do not start with `typed` are ignored.
};

// Reads lines from a terminal, with editing and with earlier lines on the arrow keys. What is pasted stays one line,
// with its line breaks and tabs.
class LineEditor {
 public:
  struct Hooks {
    std::function<std::optional<Completions>(std::string_view line)> complete;  // Nothing where Tab is just a tab.
    std::function<bool(std::string_view line)> stands_alone;                    // Even if more arrives right behind it.
  };

  explicit LineEditor(Hooks hooks);
  LineEditor(const LineEditor&) = delete;
  LineEditor& operator=(const LineEditor&) = delete;

  // Less its newline. Nothing after Ctrl-D; Ctrl-C throws a `cancelled` error.
  std::optional<std::string> read_line(std::string prompt);

 private:
  static LineEditor& owner_of(editline* editor);

  template <unsigned char (LineEditor::*kHandler)(wchar_t key)>
  void bind(std::initializer_list<const wchar_t*> keys, const wchar_t* name);

  // Each returns one of libedit's CC_ codes.
  unsigned char on_paste(wchar_t key);
  unsigned char on_enter(wchar_t key);
  unsigned char on_tab(wchar_t key);

  std::string before_cursor() const;

  Hooks hooks_;
  std::string prompt_;
  std::unique_ptr<struct history, void (*)(struct history*)> history_;
  std::unique_ptr<editline, void (*)(editline*)> editor_;
  bool brackets_pastes_ = false;
};

}  // namespace gemlet::cli

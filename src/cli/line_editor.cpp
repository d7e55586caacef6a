#include "cli/line_editor.h"

#include <histedit.h>

#include <cstdio>
#include <new>

#include "cli/signals.h"
#include "cli/terminal.h"
#include "os/console.h"

namespace gemlet::cli {
namespace {

constexpr int kLinesRemembered = 1000;

// libedit drops whatever the locale cannot spell, and the model reads UTF-8.
EditLine* open_editor() {
  use_utf8_locale();
  return ::el_init("gemlet", stdin, stderr, stderr);
}

}  // namespace

LineEditor::LineEditor() : history_(::history_init(), ::history_end), editor_(open_editor(), ::el_end) {
  if (history_ == nullptr || editor_ == nullptr) throw std::bad_alloc();
  HistEvent ignored;
  ::history(history_.get(), &ignored, H_SETSIZE, kLinesRemembered);
  ::history(history_.get(), &ignored, H_SETUNIQUE, 1);
  ::el_set(editor_.get(), EL_EDITOR, "emacs");
  ::el_set(editor_.get(), EL_HIST, ::history, history_.get());
  ::el_set(editor_.get(), EL_CLIENTDATA, this);
  ::el_set(editor_.get(), EL_PROMPT, prompt_of);
  ::el_set(editor_.get(), EL_SIGNAL, 1);
  ::el_set(editor_.get(), EL_BIND, "^W", "ed-delete-prev-word", nullptr);
  ::el_source(editor_.get(), nullptr);  // The user's ~/.editrc.
}

std::optional<std::string> LineEditor::read_line(std::string prompt) {
  prompt_ = std::move(prompt);
  int size = 0;
  const char* typed = ::el_gets(editor_.get(), &size);
  if (typed == nullptr || size <= 0) {
    report("");
    check_stop();
    return std::nullopt;
  }
  std::string line = typed;
  if (line.ends_with('\n')) line.pop_back();
  HistEvent ignored;
  if (!line.empty()) ::history(history_.get(), &ignored, H_ENTER, line.c_str());
  return line;
}

char* LineEditor::prompt_of(editline* editor) {
  void* self = nullptr;
  ::el_get(editor, EL_CLIENTDATA, &self);
  return static_cast<LineEditor*>(self)->prompt_.data();
}

}  // namespace gemlet::cli

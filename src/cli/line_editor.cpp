#include "cli/line_editor.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <histedit.h>

#include <algorithm>
#include <cstdio>
#include <new>

#include "base/utf8.h"
#include "cli/signals.h"
#include "cli/terminal.h"
#include "os/console.h"
#include "os/process_input.h"

namespace gemlet::cli {
namespace {

constexpr int kLinesRemembered = 1000;
constexpr size_t kMostWordsListed = 100;
constexpr size_t kLongestPaste = size_t{16} << 20;  // In characters; as much as stdin may hold.

// In "bracketed paste" mode, a terminal marks where a paste starts and ends.
constexpr std::string_view kBracketsOn = "\x1b[?2004h";
constexpr std::string_view kBracketsOff = "\x1b[?2004l";
constexpr wchar_t kPasteStart[] = L"\x1b[200~";
constexpr std::wstring_view kPasteEnd = L"\x1b[201~";

// Without those marks, a line break is taken as pasted if more follows it sooner than anyone can type.
constexpr int kPasteGapMilliseconds = 15;

constexpr wchar_t kAcceptKey[] = L"\x1e";  // Ctrl-^ is free, and takes over what Enter does in libedit.

// libedit drops whatever the locale cannot spell, and the model reads UTF-8.
EditLine* open_editor() {
  use_utf8_locale();
  return ::el_init("gemlet", stdin, stderr, stderr);
}

bool is_line_break(wchar_t key) { return key == L'\r' || key == L'\n'; }

// A terminal may send CR, LF or both, and libedit has the system swap the two.
std::wstring with_plain_breaks(std::wstring_view pasted) {
  std::wstring text;
  for (size_t at = 0; at < pasted.size(); ++at) {
    const wchar_t key = pasted[at];
    if (key != L'\0') text += is_line_break(key) ? L'\n' : key;
    if (is_line_break(key) && at + 1 < pasted.size() && is_line_break(pasted[at + 1]) && pasted[at + 1] != key) ++at;
  }
  return text;
}

// Of sorted words, in whole characters.
std::string common_start(const std::vector<std::string>& words) {
  std::string start(words.front().begin(), std::ranges::mismatch(words.front(), words.back()).in1);
  return start.erase(start.size() - utf8_unfinished_size(start));
}

}  // namespace

LineEditor& LineEditor::owner_of(editline* editor) {
  void* self = nullptr;
  ::el_get(editor, EL_CLIENTDATA, &self);
  return *static_cast<LineEditor*>(self);
}

// No exception may pass through libedit.
template <unsigned char (LineEditor::*kHandler)(wchar_t key)>
void LineEditor::bind(std::initializer_list<const wchar_t*> keys, const wchar_t* name) {
  const auto call = [](EditLine* editor, wint_t key) noexcept -> unsigned char {
    try {
      return (owner_of(editor).*kHandler)(static_cast<wchar_t>(key));
    } catch (const std::exception&) {
      return CC_ERROR;
    }
  };
  ::el_wset(editor_.get(), EL_ADDFN, name, name, +call);
  for (const wchar_t* key : keys) ::el_wset(editor_.get(), EL_BIND, key, name, nullptr);
}

LineEditor::LineEditor(Hooks hooks)
    : hooks_(std::move(hooks)), history_(::history_init(), ::history_end), editor_(open_editor(), ::el_end) {
  if (history_ == nullptr || editor_ == nullptr) throw std::bad_alloc();
  HistEvent ignored;
  ::history(history_.get(), &ignored, H_SETSIZE, kLinesRemembered);
  ::history(history_.get(), &ignored, H_SETUNIQUE, 1);
  ::el_set(editor_.get(), EL_EDITOR, "emacs");
  ::el_set(editor_.get(), EL_HIST, ::history, history_.get());
  ::el_set(editor_.get(), EL_CLIENTDATA, this);
  ::el_set(
      editor_.get(), EL_PROMPT, +[](EditLine* editor) { return owner_of(editor).prompt_.data(); });
  ::el_set(editor_.get(), EL_SIGNAL, 1);
  ::el_set(editor_.get(), EL_BIND, "^W", "ed-delete-prev-word", nullptr);
  ::el_source(editor_.get(), nullptr);  // The user's ~/.editrc, which may reset all the keys.

  ::el_wset(editor_.get(), EL_BIND, kAcceptKey, L"ed-newline", nullptr);
  bind<&LineEditor::on_enter>({L"^J", L"^M"}, L"gemlet-enter");
  bind<&LineEditor::on_tab>({L"^I"}, L"gemlet-tab");

  // With vi's keys, the Escape that starts a mark would leave insert mode.
  const wchar_t* keys = L"";
  int is_editing = 0;
  ::el_wget(editor_.get(), EL_EDITOR, &keys);
  ::el_wget(editor_.get(), EL_EDITMODE, &is_editing);
  brackets_pastes_ = is_editing != 0 && std::wstring_view(keys) == L"emacs" && stderr_is_terminal();
  if (brackets_pastes_) bind<&LineEditor::on_paste>({kPasteStart}, L"gemlet-paste");
}

std::optional<std::string> LineEditor::read_line(std::string prompt) {
  prompt_ = std::move(prompt);
  int size = 0;
  ::el_set(editor_.get(), EL_PREP_TERM, 1);  // Or the system would edit what comes right after the prompt.
  if (brackets_pastes_) write_all(StandardStream::errors, kBracketsOn);
  const char* typed = ::el_gets(editor_.get(), &size);
  if (brackets_pastes_) write_all(StandardStream::errors, kBracketsOff);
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

unsigned char LineEditor::on_paste(wchar_t key) {
  std::wstring pasted;
  bool is_too_long = false;
  while (!pasted.ends_with(kPasteEnd)) {
    if (::el_wgetc(editor_.get(), &key) != 1) return CC_EOF;
    if (pasted.size() > kLongestPaste) {  // The rest is read all the same, or it would be taken for keys.
      is_too_long = true;
      pasted.erase(0, pasted.size() - kPasteEnd.size());
    }
    pasted += key;
  }
  if (is_too_long) {
    report(fmt::format("\nThe paste is left out, as it has over {} million characters.", kLongestPaste / 1'000'000));
    return CC_REDISPLAY;
  }
  pasted.resize(pasted.size() - kPasteEnd.size());
  ::el_winsertstr(editor_.get(), with_plain_breaks(pasted).c_str());
  return CC_REFRESH;
}

unsigned char LineEditor::on_enter(wchar_t key) {
  wchar_t next[2] = {};
  const auto more_follows = [&] {
    return wait_for_stdin(kPasteGapMilliseconds) && ::el_wgetc(editor_.get(), next) == 1;
  };
  bool is_pasted = !hooks_.stands_alone(before_cursor()) && more_follows();
  if (is_pasted && is_line_break(next[0]) && next[0] != key) is_pasted = more_follows();  // Both are one break.
  if (is_pasted) ::el_winsertstr(editor_.get(), L"\n");
  ::el_wpush(editor_.get(), is_pasted ? next : kAcceptKey);
  return is_pasted ? CC_REFRESH : CC_NORM;
}

unsigned char LineEditor::on_tab(wchar_t /*key*/) {
  std::optional<Completions> found = hooks_.complete(before_cursor());
  if (!found) return ::el_insertstr(editor_.get(), "\t") == 0 ? CC_REFRESH : CC_ERROR;

  std::vector<std::string>& words = found->words;
  std::erase_if(words, [&](const std::string& word) { return !word.starts_with(found->typed); });
  if (words.empty()) return CC_ERROR;
  std::ranges::sort(words);
  if (const std::string start = common_start(words); start.size() > found->typed.size()) {
    return ::el_insertstr(editor_.get(), start.c_str() + found->typed.size()) == 0 ? CC_REFRESH : CC_ERROR;
  }
  if (words.size() == 1) return CC_NORM;
  const size_t unlisted = words.size() - std::min(words.size(), kMostWordsListed);
  words.resize(words.size() - unlisted);
  report(fmt::format("\n{}{}", fmt::join(words, "  "), unlisted > 0 ? fmt::format("  and {} more", unlisted) : ""));
  return CC_REDISPLAY;
}

std::string LineEditor::before_cursor() const {
  const LineInfo* line = ::el_line(editor_.get());
  return {line->buffer, line->cursor};
}

}  // namespace gemlet::cli

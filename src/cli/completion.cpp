#include "cli/completion.h"

#include <algorithm>

#include "base/ascii.h"
#include "cli/command_line.h"
#include "cli/flag_list.h"
#include "gemlet/model_store.h"

namespace gemlet::cli {
namespace {

class Candidates {
 public:
  explicit Candidates(std::string typed) : typed_(std::move(typed)) {}

  // A model's name comes from a folder, and might hold anything.
  void offer(const std::string& word, std::string_view description = "") {
    const bool is_plain = std::ranges::none_of(word, [](unsigned char c) { return c <= ' '; });
    if (is_plain && word.starts_with(typed_)) lines_ += fmt::format("{}\t{}\n", word, description);
  }

  // A kind lists choices in lower case, and stands for other values in capitals: "auto|off|lookup|MODEL".
  void offer_values(const std::string& kind, const std::string& prefix = "") {
    for (const std::string& part : split_names(kind, '|')) {
      if (part == lower_case(part) && part.find(',') == std::string::npos) offer(prefix + part);
      if (part == "MODEL") offer_models(prefix);
      for (const char* path : {"FILE", "PATH", "DIR", "TRACE", "MODEL"}) files_ = files_ || part.ends_with(path);
    }
  }

  std::string finish() const { return files_ ? lines_ + ":files\n" : lines_; }

 private:
  void offer_models(const std::string& prefix) {
    for (const ShortName& model : kShortNames) offer(prefix + std::string(model.name), model.repository);
    offer(prefix + "demo", "The toy model");
    for (const StoredModel& model : list_models()) {
      if (model.short_name.empty()) offer(prefix + model.name, model.store);
    }
  }

  std::string typed_;
  std::string lines_;
  bool files_ = false;
};

void complete_arguments(const FlagList& flags, std::span<const std::string> words, Candidates& candidates) {
  const std::string& typed = words.back();
  size_t positionals = 0;
  for (size_t index = 0; index + 1 < words.size(); ++index) {
    const FlagList::Entry* flag = flags.find(words[index]);
    if (!words[index].starts_with('-')) {
      ++positionals;
    } else if (flag != nullptr && !flag->kind.empty() && ++index + 1 == words.size()) {
      return candidates.offer_values(flag->kind);
    }
  }
  if (const size_t equals = typed.find('='); typed.starts_with("--") && equals != std::string::npos) {
    const FlagList::Entry* flag = flags.find(typed.substr(0, equals));
    if (flag != nullptr && !flag->kind.empty()) candidates.offer_values(flag->kind, typed.substr(0, equals + 1));
  } else if (typed.starts_with('-')) {
    for (const FlagList::Entry& flag : flags.entries()) candidates.offer(flag.name, flag.help);
    candidates.offer("--help", "List the flags");
  } else {
    for (const FlagList::Entry& entry : flags.entries()) {
      if (!entry.name.starts_with('-') && positionals-- == 0) return candidates.offer_values(entry.kind);
    }
  }
}

}  // namespace

std::string complete_words(std::span<const std::string> words) {
  Candidates candidates(words.empty() ? "" : words.back());
  for (const Command& command : commands()) {
    if (words.size() <= 1) {
      candidates.offer(command.name, command.help);
    } else if (words.front() == command.name) {
      Arguments unused;
      unused.model = kShortNames.front().name;
      FlagList flags;
      command.declare(flags, unused);
      complete_arguments(flags, words.subspan(1), candidates);
    }
  }
  if (words.size() == 1 && words.front().starts_with('-')) {
    candidates.offer("--help", "List the commands");
    candidates.offer("--version", "Print the version");
  }
  return candidates.finish();
}

}  // namespace gemlet::cli

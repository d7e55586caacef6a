#include "cli/command_line.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <algorithm>
#include <iterator>
#include <map>
#include <span>

#include "cli/completion.h"
#include "cli/misplaced.h"
#include "cli/suggestion.h"
#include "cli/terminal.h"
#include "gemlet/model_store.h"

namespace gemlet::cli {
namespace {

// CLI11 takes "[a,b]" for a list and "[[aa]]" for an escape, in ways that differ by version. So a word that ends with a
// bracket goes through it with a NUL behind, which no argument can hold.
std::string shielded(const std::string& word) { return word.ends_with(']') ? word + '\0' : word; }

std::string unshielded(const std::string& word) { return word.substr(0, word.find('\0')); }

std::vector<std::string> unshielded(std::vector<std::string> words) {
  for (std::string& word : words) word = unshielded(word);
  return words;
}

// Shows a flag's kind of value, but not the flags that it excludes.
class BriefFormatter : public CLI::Formatter {
 public:
  std::string make_option_opts(const CLI::Option* option) const override {
    return option->get_type_size() == 0 || option->get_type_name().empty()
               ? ""
               : fmt::format(" {}", option->get_type_name());
  }
};

class CommandFlags : public Flags {
 public:
  explicit CommandFlags(CLI::App& command) : command_(command) {}

  void heading(const std::string& text) override { heading_ = text; }

  void toggle(const std::string& name, bool& target, const std::string& help) override {
    command_.add_flag(name, target, help)->group(heading_);
  }

  void value(const std::string& name, const std::string& kind, const std::string& help, const Take& take) override {
    add(name, kind, help, take)->take_last();
  }

  void repeated(const std::string& name, const std::string& kind, const std::string& help, const Take& take) override {
    add(name, kind, help, take)->trigger_on_parse();
  }

  // To CLI11 this is one value of very many words.
  void words(const std::string& name, const std::string& kind, std::vector<std::string>& target,
             const std::string& help) override {
    constexpr int kMostWords = 1 << 24;
    const CLI::callback_t take = [&command = command_, name, &target](const CLI::results_t& /*reduced*/) {
      target = unshielded(command.get_option(name)->results());
      return true;
    };
    command_.add_option(name, take, help)->type_name(kind)->type_size(kMostWords)->take_all()->group(heading_);
  }

  void require_once(const std::string& name) override {
    command_.get_option(name)->required()->multi_option_policy(CLI::MultiOptionPolicy::Throw);
  }

  void exclude(const std::string& name, const std::vector<std::string>& others) override {
    for (const std::string& other : others) command_.get_option(name)->excludes(command_.get_option(other));
  }

 private:
  CLI::Option* add(const std::string& name, const std::string& kind, const std::string& help, const Take& take) {
    const Take take_as_typed = [take](const std::string& given) { take(unshielded(given)); };
    return command_.add_option_function(name, take_as_typed, help)->type_name(kind)->group(heading_);
  }

  CLI::App& command_;
  std::string heading_ = "Options";
};

constexpr Command kCommands[] = {
    {"run", run_command, "Answer a prompt, from the command line or stdin"},
    {"chat", chat_command, "Converse in the terminal"},
    {"embed", embed_command, "Turn texts, pictures, sounds and films into vectors, or rank texts against a query"},
    {"transcribe", transcribe_command, "Write down the speech in a sound or a film, as text or subtitles"},
    {"batch", batch_command, "Answer every row of a JSONL or CSV file, and resume after a stop"},
    {"serve", serve_command, "Serve the OpenAI, Anthropic and Ollama APIs, and a chat page"},
    {"inspect", inspect_command, "Show what a model is, and how it would spend its memory"},
    {"bench", bench_command, "Measure the speed of reading and writing tokens"},
    {"tokenize", tokenize_command, "Turn the text on stdin into token ids"},
    {"trace", trace_command, "Record the logits of a prompt, or every stage of the model"},
    {"diff", diff_command, "Find the first stage at which two traces part"},
    {"doctor", doctor_command, "Describe this machine, and check the fast kernels against float32 on a model"},
    {"eval", eval_command, "Measure perplexity, or how far two checkpoints or settings differ"},
    {"convert", convert_command, "Quantise a checkpoint, or write it in another layout"},
    {"pull", pull_command, "Download or update a model in the Hugging Face cache"},
    {"list", list_command, "List the models in the Hugging Face cache"},
    {"rm", rm_command, "Delete a model from the Hugging Face cache"},
    {"completion", completion_command, "Print the script that completes commands and flags in a shell"},
};

std::map<std::string, Action> add_commands(CLI::App& app, Arguments& arguments) {
  std::map<std::string, Action> actions;
  for (const Command& command : kCommands) {
    CommandFlags flags(*app.add_subcommand(command.name, command.help)->group("Commands"));
    actions[command.name] = command.declare(flags, arguments);
  }
  return actions;
}

[[noreturn]] void refuse_command(std::string_view word) {
  std::vector<std::string> names{"--help", "--version"};
  for (const Command& command : kCommands) names.emplace_back(command.name);
  const std::string guess = suggest(word, names);
  fail(ErrorKind::usage, "'{}' is not a command; {}", word,
       guess.empty() ? "see `gemlet --help`, or try `gemlet run \"Hello\"`" : guess);
}

// `word` may be "--flag=value".
std::string suggest_flag(const CLI::App& command, const std::string& word) {
  std::vector<std::string> names;
  for (const CLI::Option* option : command.get_options()) {
    for (const std::string& name : option->get_lnames()) names.push_back("--" + name);
  }
  return suggest(word.substr(0, word.find('=')), names);
}

// Throws if a command's text, or a word that it did not expect, is the name of a file or a model. What follows "--" is
// text whatever it looks like.
void refuse_misplaced(const CLI::App& app, std::span<char* const> line) {
  if (app.get_subcommands().empty()) return;
  const CLI::App& command = *app.get_subcommands().front();
  const auto values_of = [&](const std::string& name) {
    const CLI::Option* option = command.get_option_no_throw(name);
    return option == nullptr ? std::vector<std::string>() : unshielded(option->results());
  };
  if (command.get_option_no_throw("--model") == nullptr) return;
  GivenFlags given{.model = !values_of("--model").empty()};
  for (const char* flag : {"--image", "--audio", "--video"}) {
    std::ranges::copy(values_of(flag), std::back_inserter(given.media));
  }
  const bool takes_text = command.get_option_no_throw("prompt") || command.get_option_no_throw("texts");
  const std::span<char* const> literal(std::ranges::find(line, std::string_view("--")), line.end());

  std::vector<std::string> words = values_of(command.get_option_no_throw("texts") ? "texts" : "prompt");
  for (const std::string& extra : unshielded(app.remaining(/*recurse=*/true))) {
    if (extra.starts_with('-') && extra != "--") return;  // Any of the words may be an unknown flag's value.
    words.push_back(extra);
  }
  for (const std::string& word : words) {
    if (std::ranges::count(literal, std::string_view(word)) > 0) continue;
    std::optional<std::string> advice = &word == &words.front() ? advice_if_model(word, given) : std::nullopt;
    if (!advice && command.get_option_no_throw("--image")) advice = advice_if_file(word, given);
    if (advice) fail(ErrorKind::usage, "{}{}", *advice, takes_text ? ". If it is the text, put -- before it" : "");
  }
}

[[noreturn]] void refuse_call(const CLI::App& app, std::string_view complaint, std::string_view guess = "") {
  if (!guess.empty()) fail(ErrorKind::usage, "{}; {}", complaint, guess);
  const std::string command = app.get_subcommands().empty() ? "" : app.get_subcommands().front()->get_name() + " ";
  fail(ErrorKind::usage, "{}; see `gemlet {}--help`", complaint, command);
}

// CLI11 would list the words backwards, and the value of an unknown flag may have been taken for the prompt.
[[noreturn]] void refuse_extras(const CLI::App& app, bool has_prompt) {
  const std::vector<std::string> early = unshielded(app.remaining());
  if (!early.empty() && early.front().starts_with('-')) {
    refuse_call(
        app, fmt::format("{} is not a flag of gemlet itself, and a command's flags go after its name", early.front()),
        suggest_flag(app, early.front()));
  }
  std::vector<std::string> words = unshielded(app.remaining(/*recurse=*/true));
  const bool flags_were_ended = std::erase(words, "--") > 0;
  for (const std::string& word : words) {
    if (!word.starts_with('-') || flags_were_ended) continue;
    const CLI::App& command = app.get_subcommands().empty() ? app : *app.get_subcommands().front();
    refuse_call(app, fmt::format("there is no flag {}", word), suggest_flag(command, word));
  }
  refuse_call(app, fmt::format("'{}' was not expected{}", fmt::join(words, " "),
                               has_prompt ? "; put the prompt in quotes" : ""));
}

}  // namespace

std::span<const Command> commands() { return kCommands; }

Action parse_command_line(int argc, char** argv, Arguments& arguments) {
  if (argc > 1 && std::string_view(argv[1]) == "__complete") {
    print(complete_words(std::vector<std::string>(argv + 2, argv + argc)));
    return nullptr;
  }
  CLI::App app("Runs Gemma 4 models.", "gemlet");
  app.formatter(std::make_shared<BriefFormatter>());
  app.set_version_flag("--version", "gemlet " GEMLET_VERSION, "Print the version");
  app.require_subcommand(0, 1);
  arguments.model = kShortNames.front().name;
  const std::map<std::string, Action> actions = add_commands(app, arguments);

  if (argc > 1 && argv[1][0] != '-' && !actions.contains(argv[1])) refuse_command(argv[1]);
  std::vector<std::string> backwards;  // As CLI11 takes them.
  for (int index = argc - 1; index > 0; --index) backwards.push_back(shielded(argv[index]));
  try {
    app.parse(backwards);
  } catch (const CLI::CallForVersion& version) {
    print(fmt::format("{}\n", version.what()));
    return nullptr;
  } catch (const CLI::CallForHelp&) {
    print(app.help());
    return nullptr;
  } catch (const CLI::ParseError& error) {
    // A flag that is required may be missing because it was mistyped.
    const bool is_missing = dynamic_cast<const CLI::RequiredError*>(&error) != nullptr;
    const bool has_extras = dynamic_cast<const CLI::ExtrasError*>(&error) != nullptr;
    if (has_extras) refuse_misplaced(app, {argv, argv + argc});
    const auto is_flag = [](const std::string& word) { return word.starts_with("--") && word != "--"; };
    if (has_extras || (is_missing && std::ranges::any_of(app.remaining(/*recurse=*/true), is_flag))) {
      refuse_extras(app, arguments.prompt.has_value());
    }
    refuse_call(app, error.what());
  }
  if (app.get_subcommands().empty()) fail(ErrorKind::usage, "no command was given\n\n{}", app.help());
  refuse_misplaced(app, {argv, argv + argc});
  return actions.at(app.get_subcommands().front()->get_name());
}

}  // namespace gemlet::cli

#include "cli/command_line.h"

#include <fmt/ranges.h>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <limits>
#include <map>

#include "base/fail.h"
#include "base/units.h"
#include "checkpoint/hub/model_name.h"
#include "cli/terminal.h"

namespace gemlet::cli {
namespace {

constexpr int kLargestCount = 1 << 30;
constexpr int kMostThreads = 1024;
constexpr float kLargestFactor = 1000;

// Shows a flag's kind of value, but not the flags that it excludes.
class BriefFormatter : public CLI::Formatter {
 public:
  std::string make_option_opts(const CLI::Option* option) const override {
    return option->get_type_size() == 0 || option->get_type_name().empty()
               ? ""
               : fmt::format(" {}", option->get_type_name());
  }
};

// Adds flags to one command, under the heading that was named last.
class Flags {
 public:
  explicit Flags(CLI::App& command) : command_(command) {}

  void heading(std::string text) { heading_ = std::move(text); }

  CLI::Option* toggle(const std::string& name, bool& target, const std::string& help) {
    return command_.add_flag(name, target, help)->group(heading_);
  }

  // A flag that is given twice takes its last value, so that an alias can be overridden.
  CLI::Option* value(const std::string& name, const std::string& kind, const std::string& help,
                     const std::function<void(const std::string&)>& take) {
    return command_.add_option_function(name, take, help)->type_name(kind)->take_last()->group(heading_);
  }

  template <class Target>
  CLI::Option* text(const std::string& name, const std::string& kind, Target& target, const std::string& help) {
    return value(name, kind, help, [&target](const std::string& given) { target = given; });
  }

  CLI::Option* texts(const std::string& name, std::vector<std::string>& target, const std::string& help) {
    return command_.add_option(name, target, help)->type_name("TEXT")->allow_extra_args(false)->group(heading_);
  }

  template <class Target, class Number>
  CLI::Option* number(const std::string& name, Target& target, Number least, Number most, const std::string& help) {
    return value(name, std::is_integral_v<Number> ? "N" : "X", help, [=, &target](const std::string& given) {
      Number parsed{};
      if (!parse(given, parsed) || !(parsed >= least && parsed <= most)) {
        fail(ErrorKind::usage, "{} takes a {}number from {} to {}, not '{}'", name,
             std::is_integral_v<Number> ? "whole " : "", least, most, given);
      }
      target = parsed;
    });
  }

  CLI::Option* choice(const std::string& name, const std::vector<std::string>& choices, const std::string& help,
                      const std::function<void(const std::string&)>& take) {
    const std::string kind = fmt::format("{}", fmt::join(choices, "|"));
    return value(name, kind, help, [=](const std::string& given) {
      if (std::ranges::count(choices, given) == 0) fail(ErrorKind::usage, "{} takes {}, not '{}'", name, kind, given);
      take(given);
    });
  }

  CLI::Option* size(const std::string& name, uint64_t& target, const std::string& help) {
    return value(name, "SIZE", help, [&target](const std::string& given) { target = parse_bytes(given); });
  }

 private:
  template <class Integer>
  static bool parse(const std::string& text, Integer& number) {
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
    return error == std::errc() && end == text.data() + text.size();
  }

  static bool parse(const std::string& text, float& number) {
    char* end = nullptr;
    number = std::strtof(text.c_str(), &end);
    return !text.empty() && *end == '\0';
  }

  CLI::App& command_;
  std::string heading_ = "Options";
};

CLI::Option* add_model(Flags& flags, Arguments& arguments, const std::string& name = "-m,--model") {
  return flags.text(name, "MODEL", arguments.model,
                    fmt::format("A folder, a .gguf file, owner/repo[:quant], or one of {} (default {})",
                                hub::list_short_names(), arguments.model));
}

void add_json(Flags& flags, Arguments& arguments) { flags.toggle("--json", arguments.json, "Print one JSON object"); }

void add_machine(Flags& flags, Options& options) {
  const auto set_device = [&options](const std::string& name) {
    options.device = name == "cpu" ? Device::cpu : name == "cuda" ? Device::cuda : Device::automatic;
  };
  const auto nothing_to_set = [](const std::string& /*only_choice*/) {};
  flags.heading("Machine");
  flags.choice("--device", {"auto", "cpu", "cuda"}, "Where to compute (default auto)", set_device);
  flags.text("--isa", "NAME", options.isa, "CPU kernels: auto, avx512-vnni, avx512, avx2, neon-dot, neon or plain");
  flags.number("--threads", options.threads, 1, kMostThreads, "Threads (default: one for each core)");
  flags.size("--memory", options.memory, "Limit for the whole process, such as 2G (default: what is free)");
  flags.size("--gpu-memory", options.gpu_memory, "Limit on the GPU (default: what is free)");
  flags.number("--context", options.context, 1, kLargestCount,
               "Tokens of prompt and answer together (default: the most that fit)");
  flags.number("--prefill-chunk", options.prefill_chunk, 1, kLargestCount, "Prompt tokens in one pass of the layers");
  flags.number("--expert-slots", options.expert_slots, 1, kLargestCount, "Stream experts through a cache of this many");
  flags.choice("--kv", {"16"}, "Bits for each cached key and value", nothing_to_set);
  flags.choice("--draft", {"auto", "off"}, "Speculative decoding; auto uses none", nothing_to_set);
}

// Returns the two flags, which mean nothing outside the chat format.
std::pair<CLI::Option*, CLI::Option*> add_chat_format(Flags& flags, Arguments& arguments) {
  flags.heading("Prompt");
  return {flags.text("--system", "TEXT", arguments.system, "Instructions for the model"),
          flags.toggle("--think", arguments.think, "Let the model reason before it answers")};
}

void add_prompt(Flags& flags, Arguments& arguments) {
  CLI::Option* prompt = flags.text("prompt", "TEXT", arguments.prompt, "In quotes. Any text on stdin comes before it");
  const auto [system, think] = add_chat_format(flags, arguments);
  CLI::Option* raw = flags.toggle("--raw", arguments.raw, "Continue the text as it is, with no chat format");
  CLI::Option* ids = flags.text("--ids", "2,9259", arguments.ids, "Read exactly these tokens");
  CLI::Option* wait = flags.toggle("--stdin", arguments.wait_for_stdin, "Wait for stdin, however slow it is to start");
  raw->excludes(system, think);
  ids->excludes(system, think, prompt, wait);
}

void add_sampling(Flags& flags, Request& request) {
  Sampling& sampling = request.sampling;
  flags.heading("Sampling (defaults come from the checkpoint)");
  flags.number("--max-tokens", request.max_tokens, 0, kLargestCount, "End the answer after this many tokens");
  flags.number("--temperature", sampling.temperature, 0.0F, kLargestFactor, "0 always takes the likeliest token");
  flags.number("--top-k", sampling.top_k, 0, kLargestCount, "Keep this many of the likeliest tokens; 0 for all");
  flags.number("--top-p", sampling.top_p, 0.0F, 1.0F, "Keep the likeliest tokens up to this total probability");
  flags.number("--min-p", sampling.min_p, 0.0F, 1.0F, "Drop tokens below this share of the top probability");
  flags.number("--repeat-penalty", sampling.repeat_penalty, 1 / kLargestFactor, kLargestFactor,
               "Make recent tokens less likely; 1 for no change");
  flags.number("--repeat-window", sampling.repeat_window, 0, kLargestCount, "How many tokens are recent (default 64)");
  flags.number("--seed", sampling.seed, uint64_t{0}, std::numeric_limits<uint64_t>::max(),
               "Makes the answer repeatable");
  flags.texts("--stop", request.stop, "End the answer before this text; may be repeated");
  flags.toggle("--ignore-eos", request.ignore_eos, "Write exactly --max-tokens tokens");
}

void add_benchmark(Flags& flags, Benchmark& benchmark) {
  flags.number("--prefill", benchmark.prefill, 0, kLargestCount,
               fmt::format("Prompt tokens to time; 0 to skip (default {})", benchmark.prefill));
  flags.number("--decode", benchmark.decode, 0, kLargestCount,
               fmt::format("Tokens to generate; 0 to skip (default {})", benchmark.decode));
  flags.number("--depth", benchmark.depth, 0, kLargestCount, "Tokens in the cache when decoding starts (default 0)");
  flags.text("--routing-trace", "FILE", benchmark.routing_trace, "Replay recorded expert choices from a CSV file");
}

std::map<std::string, Command> add_commands(CLI::App& app, Arguments& arguments) {
  std::map<std::string, Command> commands;
  const auto add = [&](const std::string& name, Command command, const std::string& help) {
    commands[name] = command;
    return Flags(*app.add_subcommand(name, help)->group("Commands"));
  };

  Flags run = add("run", run_command, "Answer a prompt, from the command line or stdin");
  add_model(run, arguments);
  add_json(run, arguments);
  add_prompt(run, arguments);
  add_sampling(run, arguments.request);
  add_machine(run, arguments.options);

  Flags chat = add("chat", chat_command, "Converse in the terminal");
  add_model(chat, arguments);
  add_chat_format(chat, arguments);
  add_sampling(chat, arguments.request);
  add_machine(chat, arguments.options);

  Flags inspect = add("inspect", inspect_command, "Show what a model is, and how it would spend its memory");
  add_model(inspect, arguments, "model,-m,--model");
  add_json(inspect, arguments);
  add_machine(inspect, arguments.options);

  Flags bench = add("bench", bench_command, "Measure the speed of reading and writing tokens");
  add_model(bench, arguments);
  add_json(bench, arguments);
  add_benchmark(bench, arguments.benchmark);
  add_machine(bench, arguments.options);

  Flags tokenize = add("tokenize", tokenize_command, "Turn the text on stdin into token ids");
  add_model(tokenize, arguments);
  add_json(tokenize, arguments);
  tokenize.toggle("--decode", arguments.decode, "Turn ids back into text");

  Flags trace = add("trace", trace_command, "Write the logits of every prompt position to a safetensors file");
  add_model(trace, arguments);
  trace.text("-o,--output", "FILE", arguments.output, "The file to write")->required();
  add_prompt(trace, arguments);
  add_machine(trace, arguments.options);

  Flags pull = add("pull", pull_command, "Download or update a model in the Hugging Face cache");
  pull.text("model,-m,--model", "MODEL", arguments.model,
            fmt::format("owner/repo[:quant], or one of {} (default {})", hub::list_short_names(), arguments.model));

  Flags list = add("list", list_command, "List the models in the Hugging Face cache");
  add_json(list, arguments);

  Flags rm = add("rm", rm_command, "Delete a model from the Hugging Face cache");
  rm.text("model,-m,--model", "MODEL", arguments.model, "A short name, owner/repo, or owner/repo:quant for one quant")
      ->required()
      ->multi_option_policy(CLI::MultiOptionPolicy::Throw);
  return commands;
}

}  // namespace

Command parse_command_line(int argc, char** argv, Arguments& arguments) {
  CLI::App app("Runs Gemma 4 models.", "gemlet");
  app.formatter(std::make_shared<BriefFormatter>());
  app.set_version_flag("--version", "gemlet " GEMLET_VERSION, "Print the version");
  app.require_subcommand(0, 1);
  arguments.model = hub::kShortNames.front().name;
  const std::map<std::string, Command> commands = add_commands(app, arguments);

  if (argc > 1 && argv[1][0] != '-' && !commands.contains(argv[1])) {
    fail(ErrorKind::usage, "'{}' is not a command; see `gemlet --help`, or try `gemlet run \"Hello\"`", argv[1]);
  }
  try {
    app.parse(argc, argv);
  } catch (const CLI::CallForVersion& version) {
    print(fmt::format("{}\n", version.what()));
    return nullptr;
  } catch (const CLI::CallForHelp&) {
    print(app.help());
    return nullptr;
  } catch (const CLI::ParseError& error) {
    const bool stray_word = dynamic_cast<const CLI::ExtrasError*>(&error) != nullptr && arguments.prompt;
    const std::string command = app.get_subcommands().empty() ? "" : app.get_subcommands().front()->get_name() + " ";
    fail(ErrorKind::usage, "{}; {}see `gemlet {}--help`", error.what(),
         stray_word ? "put the prompt in quotes, or " : "", command);
  }
  if (app.get_subcommands().empty()) fail(ErrorKind::usage, "no command was given\n\n{}", app.help());
  return commands.at(app.get_subcommands().front()->get_name());
}

}  // namespace gemlet::cli

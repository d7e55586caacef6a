#include <utility>

#include "base/encoding/text_decoder.h"
#include "base/numbers.h"
#include "cli/input.h"
#include "cli/json_findings.h"
#include "cli/model.h"
#include "cli/progress_bar.h"
#include "cli/signals.h"
#include "cli/standard_input.h"
#include "cli/terminal.h"
#include "gemlet/model_tokenizer.h"

namespace gemlet::cli {
namespace {

constexpr uint64_t kLargestText = 64 * kMiB;

struct EvalArguments {
  std::optional<std::string> file;
  std::string request = "Write a passage of text.";
  int window = Evaluation().window;
  std::optional<int> max_tokens;

  // Each makes the reference differ from the model in one way.
  std::vector<std::function<void(Arguments&)>> differences;
};

std::string read_text(const std::optional<std::string>& file, bool raw) {
  const Nul nul = raw ? Nul::keep : Nul::refuse;
  const std::string text =
      !file || file == "-" ? StandardInput(nul).read_all() : read_text_file(*file, kLargestText, nul);
  return raw ? text : with_line_feeds(text);
}

// The model must have been located. An engine that is opened again does not repeat its notes.
std::function<Engine()> opener(Arguments arguments) {
  arguments.options.draft = "off";
  return [arguments, first = true]() mutable {
    return std::exchange(first, false) ? load_model(arguments) : Engine(arguments.model, arguments.options);
  };
}

// The user's input is read and checked before any model is sought.
Evaluation read_input(Arguments& arguments, const EvalArguments& own) {
  const std::string text = arguments.ids ? "" : read_text(own.file, arguments.raw);
  const std::string request = text_argument(own.request, "--prompt");
  const TokenIds ids = parse_ids(arguments.ids.value_or(""), "--ids");
  if (arguments.ids && ids.size() < 2)
    fail(ErrorKind::usage, "--ids needs two tokens at least: the first is not scored");
  if (!arguments.ids && text.empty())
    fail(ErrorKind::usage, "the text is empty; name a file, or give the text on stdin");
  arguments.model = locate_model(arguments.model).string();

  Evaluation evaluation{.window = own.window, .should_stop = stop_requested};
  if (arguments.ids) {
    evaluation.prompt = TokenIds{ids.front()};
    evaluation.text.assign(ids.begin() + 1, ids.end());
  } else {
    evaluation.prompt = Chat{{{Role::user, request}}};
    if (arguments.raw) evaluation.prompt = RawText{};
    evaluation.text = ModelTokenizer(arguments.model).tokenize_plain(text);
  }
  if (own.max_tokens && std::ssize(evaluation.text) > *own.max_tokens) evaluation.text.resize(*own.max_tokens);
  return evaluation;
}

void print_scores(const TextScores& scores) {
  const auto row = [](std::string_view name, const std::string& value) {
    print(fmt::format("{:<22}{}\n", name, value));
  };
  row("tokens", fmt::format("{} in {} window{}", scores.tokens, scores.windows, scores.windows == 1 ? "" : "s"));
  row("perplexity", fmt::format("{:.4f}", scores.perplexity));
  if (!scores.comparison) return;
  row("reference perplexity", fmt::format("{:.4f}", scores.comparison->reference_perplexity));
  row("KL", fmt::format("{:.6f} nats (at worst {:.4f})", scores.comparison->kl, scores.comparison->kl_max));
  row("top-1 agreement", fmt::format("{:.2f}%", 100 * scores.comparison->top1_agreement));
}

int score(Arguments arguments, const EvalArguments& own) {
  Evaluation evaluation = read_input(arguments, own);
  evaluation.open_model = opener(arguments);
  if (!own.differences.empty()) {
    Arguments reference = arguments;
    for (const auto& differ : own.differences) differ(reference);
    evaluation.open_reference = opener(reference);
  }
  ProgressBar bar(ProgressBar::Unit::tokens);
  evaluation.on_progress = [&](int64_t done, int64_t total) { bar.update("scoring", done, total); };

  const TextScores scores = evaluate(evaluation);
  arguments.json ? print_json(scores) : print_scores(scores);
  return kSuccess;
}

void add_reference(Flags& flags, EvalArguments& own) {
  using Set = void (*)(Arguments&, const std::string&);
  const auto taker = [&own](Set set) {
    return [&own, set](const std::string& value) {
      own.differences.emplace_back([set, value](Arguments& reference) { set(reference, value); });
    };
  };
  flags.heading("Reference (any of these adds KL and top-1 agreement; the rest is as for the model)");
  flags.value("--against", "MODEL", "Its checkpoint", taker([](Arguments& reference, const std::string& model) {
                reference.model = locate_model(model).string();
              }));
  flags.value("--against-kv", "16|8|4|mixed|FILE", "Its bits for keys and values",
              taker([](Arguments& reference, const std::string& kv) { reference.options.kv = kv; }));
  flags.value("--against-isa", "NAME", "Its kernels, on the CPU; plain is exact",
              taker([](Arguments& reference, const std::string& isa) {
                reference.options.isa = isa;
                reference.options.device = Device::cpu;
              }));
}

}  // namespace

Action eval_command(Flags& flags, Arguments& arguments) {
  const auto own = std::make_shared<EvalArguments>();
  flags.text("file", "FILE", own->file, "The text to score (default: stdin)");
  add_model(flags, arguments);
  add_json(flags, arguments);
  flags.text("--prompt", "TEXT", own->request, fmt::format("What the text answers (default \"{}\")", own->request));
  flags.toggle("--raw", arguments.raw, "Score the text as it is, with no chat format");
  flags.text("--ids", "2,9259", arguments.ids, "Score exactly these tokens, after the first");
  flags.exclude("--raw", {"--prompt"});
  flags.exclude("--ids", {"--prompt", "file"});
  flags.number("--window", own->window, 1, kLargestCount,
               fmt::format("Tokens to score before starting afresh (default {})", own->window));
  flags.number("--max-tokens", own->max_tokens, 1, kLargestCount, "Score only the first so many");
  add_reference(flags, *own);
  add_machine(flags, arguments.options);
  return [&arguments, own] { return score(arguments, *own); };
}

}  // namespace gemlet::cli

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <memory>
#include <numeric>
#include <utility>

#include "base/numbers.h"
#include "base/units.h"
#include "base/utf8.h"
#include "cli/input.h"
#include "cli/json_object.h"
#include "cli/model.h"
#include "cli/signals.h"
#include "cli/standard_input.h"
#include "cli/terminal.h"
#include "os/machine.h"

namespace gemlet::cli {
namespace {

// Enough to fill many steps, and little enough that output keeps coming.
constexpr size_t kMostLinesAtOnce = 512;
constexpr size_t kMostLineBytesAtOnce = 64 * kKiB;

struct EmbedArguments {
  Arguments common;
  std::vector<std::string> texts;
  bool lines = false;
  std::optional<std::string> query;
  std::optional<std::string> task;
  int dimensions = 0;
};

// "-" stands for stdin, less the line ending that `echo` or an editor leaves.
std::string text_or_stdin(const std::string& given) {
  if (given != "-") return text_argument(given, "a text on the command line");
  std::string text = with_line_feeds(StandardInput().read_all());
  if (text.ends_with('\n')) text.pop_back();
  return text;
}

// Stdin is read only if nothing else is given, so that a call inside `while read` does not swallow the loop's input.
std::vector<EmbeddingInput> read_inputs(const EmbedArguments& given, std::vector<Media> media) {
  if (std::ranges::count(given.texts, "-") > 1) fail(ErrorKind::usage, "'-' stands for stdin, so give it only once");
  if (given.texts.size() > 1 && !media.empty()) {
    fail(ErrorKind::usage, "media and one text make one vector, but {} texts were given; put a text in quotes",
         given.texts.size());
  }
  std::vector<EmbeddingInput> inputs;
  for (const std::string& text : given.texts) inputs.push_back({text_or_stdin(text)});
  if (inputs.empty()) inputs.push_back({media.empty() ? text_or_stdin("-") : ""});
  if (inputs.size() == 1 && inputs.front().text.empty() && media.empty()) {
    fail(ErrorKind::usage, "the text is empty; give one after the command, or on stdin");
  }
  inputs.front().media = std::move(media);
  return inputs;
}

// The next lines of stdin, without waiting for more once there is one. None at the end.
std::vector<EmbeddingInput> read_lines(StandardInput& input) {
  std::vector<EmbeddingInput> lines;
  size_t bytes = 0;
  while (lines.empty() || (lines.size() < kMostLinesAtOnce && bytes < kMostLineBytesAtOnce && input.has_line())) {
    std::optional<std::string> line = input.read_line();
    if (!line) break;
    bytes += line->size();
    lines.push_back({std::move(*line)});
  }
  return lines;
}

// Runs the model on the command's inputs, and hands each result on in their order.
class EmbeddingRun {
 public:
  using Take = std::function<void(const EmbeddingInput& input, const std::vector<float>& vector, int tokens)>;

  explicit EmbeddingRun(const EmbedArguments& given)
      : engine_(load_model(given.common)), dimensions_(given.dimensions) {}

  void embed(std::vector<EmbeddingInput> inputs, const std::string& task, const Take& take) {
    const EmbeddingRequest request{std::move(inputs), task, dimensions_, stop_requested};
    const Embeddings result = engine_.embed(request);
    seconds_ += result.seconds;
    for (size_t index = 0; index < result.vectors.size(); ++index) {
      take(request.inputs[index], result.vectors[index], result.tokens[index]);
      tokens_ += result.tokens[index];
      ++count_;
    }
  }

  // As `embed`, for one input, which an error about its length calls `name`.
  void embed_named(const std::string& name, const EmbeddingInput& input, const std::string& task, const Take& take) {
    try {
      embed({input}, task, take);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::context) throw;
      fail(error.kind(), "{}: {}", name, error.what());
    }
  }

  void embed_lines(const std::string& task, const Take& take) {
    StandardInput input;
    int64_t done = 0;
    for (std::vector<EmbeddingInput> lines; !(lines = read_lines(input)).empty(); done += std::ssize(lines)) {
      try {
        embed(lines, task, take);
      } catch (const Error& error) {
        if (error.kind() != ErrorKind::context) throw;
        // None of them has run. One at a time, the output goes right up to the line at fault.
        int64_t number = done;
        for (const EmbeddingInput& line : lines) embed_named(fmt::format("line {}", ++number), line, task, take);
      }
      if (stderr_is_terminal()) show_status(fmt::format("{} lines", done + std::ssize(lines)));
    }
  }

  int64_t tokens() const { return tokens_; }

  std::string statistics() const {
    return fmt::format("{} input{}, {} tokens, {:.1f}/s | peak memory {}", count_, count_ == 1 ? "" : "s", tokens_,
                       seconds_ > 0 ? static_cast<double>(tokens_) / seconds_ : 0, format_bytes(peak_resident_bytes()));
  }

 private:
  Engine engine_;
  int dimensions_;
  int64_t count_ = 0;
  int64_t tokens_ = 0;
  double seconds_ = 0;
};

// Under --json too, each vector is printed as it comes, as those of a large file would not fit in memory.
int print_vectors(const EmbedArguments& given) {
  std::vector<EmbeddingInput> inputs;
  if (!given.lines) inputs = read_inputs(given, read_media(given.common));
  EmbeddingRun run(given);

  constexpr std::string_view kOpening = R"({"embeddings":[)";
  std::vector<int> counts;
  const auto take = [&](const EmbeddingInput& /*input*/, const std::vector<float>& vector, int tokens) {
    if (!given.common.json) return print(fmt::format("[{}]\n", fmt::join(vector, ",")));
    print(fmt::format("{}[{}]", counts.empty() ? kOpening : ",", fmt::join(vector, ",")));
    counts.push_back(tokens);
  };
  const std::string task = given.task.value_or("");
  try {
    given.lines ? run.embed_lines(task, take) : run.embed(std::move(inputs), task, take);
  } catch (const Error& error) {
    if (!counts.empty()) print(fmt::format("],\"error\":{}}}\n", OrderedJson(repair_utf8(error.what())).dump()));
    throw;
  }

  if (given.common.json) {
    print(fmt::format("{}],\"tokens\":[{}],\"total_tokens\":{}}}\n", counts.empty() ? kOpening : "",
                      fmt::join(counts, ","), run.tokens()));
  } else {
    report(run.statistics());
  }
  return kSuccess;
}

struct RankedText {
  double score = 0;
  int64_t index = 0;
  std::string text;
};

void print_ranking(const std::vector<RankedText>& ranking, const EmbeddingRun& run, bool as_json) {
  if (as_json) {
    OrderedJson results = OrderedJson::array();
    for (const auto& [score, index, text] : ranking) {
      results.push_back({{"index", index}, {"score", score}, {"text", text}});
    }
    return print_object({{"results", std::move(results)}, {"total_tokens", run.tokens()}});
  }
  for (const RankedText& ranked : ranking) print(fmt::format("{:.4f}\t{}\n", ranked.score, ranked.text));
  report(run.statistics());
}

int rank_texts(const EmbedArguments& given) {
  if (given.texts.empty() && !given.lines) {
    fail(ErrorKind::usage, "--rank needs texts to rank; give them after the query, or add --lines for those of stdin");
  }
  const EmbeddingInput query{text_argument(*given.query, "the query"), read_media(given.common)};
  if (query.text.empty() && query.media.empty()) fail(ErrorKind::usage, "the query is empty");
  std::vector<EmbeddingInput> inputs;
  if (!given.lines) inputs = read_inputs(given, {});
  EmbeddingRun run(given);

  // The model was trained with no prompt in front of media alone.
  std::vector<float> wanted;
  run.embed_named(
      "the query", query, given.task.value_or(query.text.empty() ? "" : "query"),
      [&](const EmbeddingInput& /*input*/, const std::vector<float>& vector, int /*tokens*/) { wanted = vector; });

  std::vector<RankedText> ranking;
  int64_t index = 0;
  const auto take = [&](const EmbeddingInput& input, const std::vector<float>& vector, int /*tokens*/) {
    const double score = std::inner_product(wanted.begin(), wanted.end(), vector.begin(), 0.0);
    if (!trim(input.text).empty()) ranking.push_back({score, index, input.text});
    ++index;
  };
  given.lines ? run.embed_lines("document", take) : run.embed(std::move(inputs), "document", take);
  std::ranges::stable_sort(ranking, std::greater(), &RankedText::score);
  print_ranking(ranking, run, given.common.json);
  return kSuccess;
}

}  // namespace

Action embed_command(Flags& flags, Arguments& arguments) {
  const auto given = std::make_shared<EmbedArguments>(EmbedArguments{.common = arguments});
  Arguments& common = given->common;
  common.model = "embeddinggemma";

  flags.words("texts", "TEXT...", given->texts, "Each in quotes, and each one vector; - is stdin, as is none at all");
  add_model(flags, common);
  add_json(flags, common);
  flags.toggle("--lines", given->lines, "Take each line of stdin as one text");
  flags.text("--rank", "QUERY", given->query, "Print the texts with their similarity to this, best first");
  flags.text("--task", "NAME", given->task, "The model's prompt to put in front, such as query or document");
  flags.number("--dimensions", given->dimensions, 1, kLargestCount,
               "Keep this many values, such as 256 (default: all)");
  flags.exclude("--lines", {"texts"});
  flags.heading("Media (with --rank, they belong to the query)");
  add_media(flags, common);
  add_machine(flags, common.options);
  return [given] {
    if (given->query) return rank_texts(*given);
    if (given->lines && !given->common.media.empty()) {
      fail(ErrorKind::usage, "--lines takes text alone; embed media in a call of their own");
    }
    return print_vectors(*given);
  };
}

}  // namespace gemlet::cli

#include "cli/answer.h"

#include <fmt/format.h>

#include <utility>

#include "cli/progress_bar.h"
#include "cli/terminal.h"

namespace gemlet::cli {
namespace {

class AnswerPrinter {
 public:
  void show(const Event& event) {
    progress_(event);
    if (const auto* reasoning = std::get_if<ReasoningDelta>(&event); reasoning != nullptr && !reasoning->text.empty()) {
      print_dimmed(reasoning->text);
      reasoning_open_ = true;
    }
    if (const auto* answer = std::get_if<TextDelta>(&event); answer != nullptr && !answer->text.empty()) {
      end_reasoning();
      print(answer->text);
      line_open_ = !answer->text.ends_with('\n');
    }
  }

  void finish() {
    end_reasoning();
    if (std::exchange(line_open_, false)) print("\n");
  }

 private:
  void end_reasoning() {
    if (std::exchange(reasoning_open_, false)) print_dimmed("\n\n");
  }

  EventHandler progress_ = show_progress();
  bool reasoning_open_ = false;
  bool line_open_ = false;
};

}  // namespace

EventHandler show_progress() {
  return [bar = ProgressBar(ProgressBar::Unit::tokens)](const Event& event) mutable {
    if (const auto* progress = std::get_if<Progress>(&event)) bar.update("prompt", progress->done, progress->total);
    if (const auto* warning = std::get_if<Warning>(&event)) report(fmt::format("Warning: {}", warning->text));
  };
}

Reply stream_answer(Engine& engine, const Request& request) {
  AnswerPrinter printer;
  try {
    Reply reply = engine.generate(request, [&](const Event& event) { printer.show(event); });
    printer.finish();
    return reply;
  } catch (const Error&) {
    printer.finish();
    throw;
  }
}

bool report_if_cut_short(const Engine& engine, const Request& request, const Reply& reply) {
  const bool as_asked = request.max_tokens && std::cmp_greater_equal(reply.ids.size(), *request.max_tokens);
  if (reply.finish_reason != FinishReason::length || as_asked) return false;
  report(fmt::format("The answer ends here because the context of {} tokens is full; see --context and --memory.",
                     engine.context()));
  return true;
}

bool check_fits_schema(const Request& request, const Reply& reply) {
  if (request.schema.empty()) return true;
  if (reply.finish_reason == FinishReason::length) {
    report_error("the answer ran out of tokens, and may not fit the schema; raise --max-tokens or --context");
  } else if (reply.finish_reason == FinishReason::repetition) {
    report_error(
        "the answer was stopped for repeating itself, and does not fit the schema; try another prompt or --seed");
  } else {
    return true;
  }
  return false;
}

}  // namespace gemlet::cli

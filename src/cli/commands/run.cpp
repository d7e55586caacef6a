#include "cli/answer.h"
#include "cli/input.h"
#include "cli/json.h"
#include "cli/model.h"
#include "cli/signals.h"
#include "cli/statistics.h"
#include "cli/terminal.h"

namespace gemlet::cli {
namespace {

int answer(const Arguments& arguments) {
  Request request = arguments.request;
  request.prompt = read_prompt(arguments);
  Engine engine = load_model(arguments);

  const Reply reply = arguments.json ? engine.generate(request, show_progress()) : stream_answer(engine, request);
  if (arguments.json) print_json(reply);
  if (reply.finish_reason == FinishReason::cancelled) check_stop();
  report_if_cut_short(engine, request, reply);
  if (!arguments.json) report(describe(reply.stats));
  return check_fits_schema(request, reply) ? kSuccess : kFailure;
}

}  // namespace

Action run_command(Flags& flags, Arguments& arguments) {
  add_model(flags, arguments);
  add_json(flags, arguments);
  add_prompt(flags, arguments);
  add_sampling(flags, arguments.request);
  add_machine(flags, arguments.options);
  return [&arguments] {
    arguments.options.keep_prompts = false;
    return answer(arguments);
  };
}

}  // namespace gemlet::cli

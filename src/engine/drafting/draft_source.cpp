#include "engine/drafting/draft_source.h"

#include "base/fail.h"
#include "checkpoint/model_file.h"
#include "model/assistant.h"

namespace gemlet {
namespace {

// A folder of GGUFs may hold the assistants of several models, so a misfit is worth a note only if none fits.
std::optional<AssistantCheckpoint> first_that_fits(const Checkpoint& target, const Options& options,
                                                   std::vector<std::string>& notes) {
  std::string complaint;
  for (const auto& path : options.assistant.empty() ? assistants_beside(target) : std::vector{options.assistant}) {
    try {
      return open_assistant(path, target);
    } catch (const Error& error) {
      if (complaint.empty()) complaint = error.what();
    }
  }
  if (!complaint.empty()) notes.push_back("drafting by lookup instead of with " + complaint);
  return std::nullopt;
}

}  // namespace

// Each takes a logit row for its last token, and at least one for a draft.
int DraftSource::sequences(const Backend& backend) const {
  const int most = backend.traits().logit_rows / 2;
  return parallel > 0 ? std::min(parallel, most) : most;
}

uint64_t DraftSource::bytes(const Backend& backend) const {
  return !off && assistant ? Assistant::bytes(backend, *assistant, sequences(backend)) : 0;
}

std::string DraftSource::name() const { return off ? "off" : assistant ? assistant->model.path.string() : "lookup"; }

DraftSource find_drafter(const Checkpoint& target, const Options& options, std::vector<std::string>& notes) {
  DraftSource source{
      .off = options.draft == "off", .chosen_by_user = options.draft != "auto", .parallel = options.parallel};
  if (options.draft == "auto") {
    source.assistant = first_that_fits(target, options, notes);
  } else if (!source.off && options.draft != "lookup") {
    if (!is_present(options.draft)) {
      fail(ErrorKind::usage, "--draft takes auto, off, lookup or an assistant, and there is no file or folder {}",
           options.draft);
    }
    source.assistant = open_assistant(options.draft, target);
  }
  return source;
}

}  // namespace gemlet

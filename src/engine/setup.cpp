#include "engine/setup.h"

#include "base/fail.h"
#include "engine/cache/kv_choice.h"
#include "engine/prompt/chat_format.h"

namespace gemlet {

Setup::Setup(Checkpoint checkpoint, Options options)
    : checkpoint_(std::move(checkpoint)), options_(std::move(options)) {
  if (options_.draft_depth < 0 || options_.draft_depth >= kMaxDecodeRows) {
    fail(ErrorKind::usage, "--draft-depth takes a number from 1 to {}", kMaxDecodeRows - 1);
  }
  watch_->add(ModelWatch::Part::text, checkpoint_.tensors);
  if (!checkpoint_.config.embeds()) {  // That keeps no keys and has nothing to draft.
    choose_chat_template(checkpoint_, options_, notes_);
    choose_kv_formats(checkpoint_, options_, notes_);
    drafter_ = find_drafter(checkpoint_, options_, notes_);
    drafter_.fixed_depth = options_.draft_depth;
  }
  placement_ = std::make_unique<Placement>(checkpoint_, options_, drafter_, watch_->identity(ModelWatch::Part::text));
  drafter_.off = !placement_->has_drafter();
  notes_.insert(notes_.begin(), placement_->notes().begin(), placement_->notes().end());
}

void Setup::require_chat_model() const {
  if (!checkpoint_.config.embeds()) return;
  fail(ErrorKind::usage,
       "this is an embedding model, which gives vectors and cannot write text; use a Gemma 4 chat model, such as e2b");
}

}  // namespace gemlet

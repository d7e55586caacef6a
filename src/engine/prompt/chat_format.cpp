#include "engine/prompt/chat_format.h"

#include "base/fail.h"
#include "checkpoint/model_file.h"

namespace gemlet {

void choose_chat_template(Checkpoint& checkpoint, const Options& options, std::vector<std::string>& notes) {
  if (options.chat_template == "gemma") {
    checkpoint.chat_template = ChatTemplate::googles;
  } else if (options.chat_template != "auto") {
    fail(ErrorKind::usage, "--chat-template takes auto or gemma, not '{}'; gemlet runs no Jinja templates",
         printable(options.chat_template));
  } else if (checkpoint.chat_template == ChatTemplate::gemma_style) {
    notes.emplace_back(
        "this model's chat template is in Gemma's style but is not one of Google's; chats are written in Google's "
        "format, without whatever the template changes (--chat-template gemma hides this note)");
  }
}

void require_gemma_format(const Checkpoint& checkpoint) {
  if (checkpoint.chat_template != ChatTemplate::other) return;
  fail(ErrorKind::usage,
       "this model's chat template is not Gemma's, and gemlet writes no other chat format; write the prompt in the "
       "model's own format and send it raw (run --raw, /v1/completions, or raw=True in Python), or load the model with "
       "--chat-template gemma to use Gemma's format anyway");
}

}  // namespace gemlet

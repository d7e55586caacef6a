// Whether a checkpoint is to be given Gemma's chat format, which is the only one that gemlet writes.
#pragma once

#include <string>
#include <vector>

#include "checkpoint/checkpoint.h"
#include "gemlet/options.h"

namespace gemlet {

// Lets the options overrule the checkpoint's template, or else notes that it has been changed.
void choose_chat_template(Checkpoint& checkpoint, const Options& options, std::vector<std::string>& notes);

// A usage error if the model expects another format.
void require_gemma_format(const Checkpoint& checkpoint);

}  // namespace gemlet

#pragma once

#include "checkpoint/vocabulary.h"

namespace gemlet {

// Reads a file of the `tokenizers` library, which must describe Gemma's kind of BPE.
Vocabulary read_tokenizer_json(const std::filesystem::path& path);

}  // namespace gemlet

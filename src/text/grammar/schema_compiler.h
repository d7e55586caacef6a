// Turns JSON Schemas into grammars. docs/schemas.md lists what is enforced, and the limits.
#pragma once

#include <span>
#include <string_view>

#include "base/memory_meter.h"
#include "gemlet/chat.h"
#include "text/grammar/grammar.h"

namespace gemlet::grammar {

// JSON that fits `schema`. A schema that is malformed, too large or impossible to fit is a usage error. `memory` counts
// the work while it lasts, and then the grammar.
Grammar compile_answer(std::string_view schema, MemoryMeter* memory = nullptr);

// "call:NAME{ARGUMENTS}" for any one of `tools`, of which there must be some. The same goes for the schema of
// a strict tool. Of any other, as much is enforced as can be.
Grammar compile_calls(std::span<const Tool* const> tools, MemoryMeter* memory = nullptr);

}  // namespace gemlet::grammar

// Gemma's own notation for tools. It looks like JSON, but keys are bare and sorted, and a string stands unescaped
// between two quote markers.
#pragma once

#include <string_view>

#include "gemlet/chat.h"
#include "text/prompt_writer.h"

namespace gemlet {

// Each writes one block with the markers around it. A schema that is malformed is a usage error. Arguments that are no
// JSON object, as those of a call that was cut off, are written as they are.
void write_declaration(PromptWriter& out, const Tool& tool);
void write_call(PromptWriter& out, const ToolCall& call);
void write_result(PromptWriter& out, std::string_view function, std::string_view result);

}  // namespace gemlet

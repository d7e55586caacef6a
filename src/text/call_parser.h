#pragma once

#include <optional>
#include <string_view>

#include "gemlet/chat.h"

namespace gemlet {

// Reads "call:NAME{ARGUMENTS}" in Gemma's notation, with kQuoteByte for each quote marker. Numbers keep their digits
// and keys their order. Nothing, if it is malformed or incomplete.
std::optional<ToolCall> parse_call(std::string_view bytes);

}  // namespace gemlet

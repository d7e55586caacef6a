// The memory that a request's own values take.
#pragma once

#include <cstdint>
#include <span>

#include "gemlet/embedding.h"
#include "gemlet/request.h"

namespace gemlet {

// The most that tokenizing takes for each byte of text, with the text and the ids.
constexpr uint64_t kTokenizingBytesPerByte = 24;

uint64_t held_bytes(std::span<const Message> messages);
uint64_t held_bytes(const Prompt& prompt);
uint64_t held_bytes(const EmbeddingInput& input);

}  // namespace gemlet

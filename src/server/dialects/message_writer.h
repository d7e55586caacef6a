// Writes the answer to Anthropic's /v1/messages.
#pragma once

#include <memory>

#include "server/dialects/writer.h"

namespace gemlet::server {

struct MessagePlan {
  std::string model;
  std::optional<int> max_tokens;
  bool hide_thinking = false;  // It then travels in the block's signature, since the next turn needs it.
};

std::unique_ptr<Writer> make_message_writer(MessagePlan plan, Toolbox toolbox);

// The reasoning in a thinking block that a client sends back.
std::string thinking_of(const std::string& shown, std::string_view signature);

}  // namespace gemlet::server

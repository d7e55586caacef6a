// Builds the messages of a Chat from the pieces that the dialects send.
#pragma once

#include "gemlet/chat.h"
#include "server/field.h"

namespace gemlet::server {

// Adds one part of a message's text, as Gemma's template joins parts.
void add_text(Message& message, std::string_view text);

// For a message that is to be continued: puts back the white space that `add_text` took from the end of its `content`.
// The client will join the reply to its own text, so the model must see where that ends.
void restore_trailing_space(Message& message, const Field& content);

// `data` is base64, bare or in a data: URL. Nothing else is taken, so no request can name a file or a host.
void add_media(Message& message, MediaKind kind, const Field& data, int tokens = 0);

// As `add_media`, for a file of any kind. A PDF counts as pictures, and text becomes a paragraph of the message.
void add_file(Message& message, const Field& data, int image_tokens);

// One part of OpenAI's content, as either of its APIs spells it. Unless it is 0, `image_tokens` overrides a picture's
// `detail`.
void add_openai_part(Message& message, const Field& part, int image_tokens);

// Of a message that is not a tool's result.
Role read_role(const Field& role);

// Puts `system` first, unless it is empty or the conversation has a system message of its own.
void add_default_system(std::vector<Message>& messages, const std::string& system);

// Tells the model, in the system message, how much to say.
void add_verbosity(std::vector<Message>& messages, const Field& verbosity);

}  // namespace gemlet::server

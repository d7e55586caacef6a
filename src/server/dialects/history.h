// A client sends its whole conversation again with every turn, and cannot mend what is already in it. So nothing in an
// earlier turn or in a tool's result is a reason to refuse a request.
#pragma once

#include <functional>

#include "gemlet/chat.h"
#include "server/api_error.h"
#include "server/field.h"
#include "server/settings.h"

namespace gemlet::server {

struct PartReader {
  int image_tokens = 0;  // Unless it is 0, it overrides a picture's `detail`.
  Warnings& warnings;
  bool is_past = false;  // The assistant has spoken since the message that is being read.

  // Whether the message is beyond the client's mending.
  bool must_accept(const Message& message) const;

  // Calls `read` to add `part`. If that refuses a part that must be accepted, the model and the log are told instead.
  void add(Message& message, const Field& part, const std::function<void()>& read) const;

  // A string, or a list of parts for `read`. Any other value is shown as JSON, if it must be accepted.
  void add_content(Message& message, const Field& content, const std::function<void(const Field&)>& read) const;

  // The `content` of either of OpenAI's APIs.
  void add_openai_content(Message& message, const Field& content) const;

  // The `images` that Ollama's clients put beside the content. They have no other place for a WAV file.
  void add_images(Message& message, const Field& images) const;
};

// How many of the messages come before the assistant's last.
size_t count_past(const std::vector<Field>& messages);

// Appends a message. A tool's result goes right after the latest calls, where Gemma has it, even if a client has put a
// note of its own in between. One that answers none of them is shown as the user's.
void add_message(std::vector<Message>& messages, Message message);

// The entries of a list that must not be refused. A lone value is one, and an empty value none: Lua writes [] as {}.
std::vector<Field> entries_of(const Field& list);

// Whether a file may be the cause, in a way that no later try would mend.
bool may_be_about_a_file(const Error& error);

// Puts a note in place of each file of an earlier turn or a tool's result that the model cannot read. Returns whether
// there was any.
bool leave_out_unreadable_files(Request& request, const Model& model, Warnings& warnings);

// Past a limit on their number, warnings are dropped.
void warn(Warnings& warnings, std::string text);

// Of a block, an item or a tool that only its vendor can use.
void warn_left_out(std::string_view noun, const Field& type, Warnings& warnings);

}  // namespace gemlet::server

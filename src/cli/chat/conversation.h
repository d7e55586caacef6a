#pragma once

#include <optional>
#include <span>

#include "cli/arguments.h"
#include "cli/chat/commands.h"
#include "cli/chat/settings.h"

namespace gemlet::cli {

// The state of the terminal chat, and what messages and commands do to it.
class Conversation {
 public:
  explicit Conversation(const Arguments& arguments);

  // A turn that throws, or that is stopped before its answer starts, leaves the turns and attachments as they were.
  // Both return false if they give an answer that does not fit the schema.
  bool answer(const std::string& text);
  bool obey(const ChatCommand& command);

  void advise_after(const Error& error) const;

 private:
  bool ask(Message question, size_t earlier);
  Chat chat_of(std::span<const Message> earlier, const Message* question) const;
  bool retry();
  bool trim_turns();
  void attach(MediaKind kind, std::string_view path);
  void save(std::string_view argument);
  void load(const std::filesystem::path& path);
  void start_afresh(const std::filesystem::path& file);

  const Arguments& arguments_;
  std::vector<Media> attached_;  // For the next message.
  Engine engine_;
  ChatSettings settings_;
  std::string system_;
  bool think_;

  std::vector<Message> turns_;
  size_t left_out_ = 0;                    // So many of the first are saved, but no longer shown to the model.
  std::optional<std::string> unanswered_;  // The last message, if it did not become a turn.
  bool is_full_ = false;                   // The last message or its answer did not fit the context.
  int retries_ = 0;                        // Of the last message.
  std::filesystem::path file_;             // The one that was last saved or loaded.
};

}  // namespace gemlet::cli

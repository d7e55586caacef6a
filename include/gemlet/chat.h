// A conversation, as the caller states it. All text is UTF-8.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace gemlet {

enum class Role { system, user, assistant, tool };

// A function that the model may call.
struct Tool {
  std::string name;
  std::string description;
  std::string parameters;  // A JSON Schema, as text. Empty if the function takes none.
  bool strict = false;     // A schema that cannot be enforced in full is then a usage error.
};

struct ToolCall {
  std::string id;
  std::string name;
  std::string arguments;  // A JSON object, as text. Empty if there are none.
};

enum class MediaKind { image, audio, video };

// A picture, a sound or a film, in any format that is read. The format is recognised by content.
struct Media {
  MediaKind kind = MediaKind::image;
  std::filesystem::path path;  // The file to read,
  std::string bytes;           // or else, its contents.
  size_t position = 0;         // It stands before this byte of the text, after any earlier media at the same place.

  int tokens = 0;  // The budget for a picture, or for each frame: 70, 140, 280, 560 or 1120; 0 for the model's default.
  int height = 0;  // If both are set, the picture is resized to exactly this many pixels, whatever its shape.
  int width = 0;

  // In place of a file: finished soft tokens from the caller's own encoder, [tokens, Engine::hidden_size].
  std::vector<float> embeddings;
};

struct Message {
  Role role = Role::user;
  std::string content;
  std::string reasoning;             // For an assistant: what it thought before it answered.
  std::vector<ToolCall> tool_calls;  // For an assistant. The results are the tool messages that directly follow.
  std::string tool_call_id;          // For a tool: the call that `content` answers.
  std::vector<Media> media;          // In the order of their positions in `content`.
};

}  // namespace gemlet

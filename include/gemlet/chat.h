// A conversation, as the caller states it. All text is UTF-8.
#pragma once

#include <filesystem>
#include <optional>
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

// Pixels that are in no file: uint8 [height, width, channels], in sRGB.
struct PixelLayout {
  int height = 0;
  int width = 0;
  int channels = 3;  // 1 for grey, 2 for grey with alpha, 3 for RGB, 4 for RGBA.
};

// Samples that are in no file: float [samples, channels], from -1 to 1.
struct SampleLayout {
  int rate = 16000;  // Samples a second. The model hears this rate, and any other is resampled.
  int channels = 1;
};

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

  // If the one for its kind is set, `bytes` holds no file but the values themselves.
  std::optional<PixelLayout> pixels;
  std::optional<SampleLayout> samples;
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

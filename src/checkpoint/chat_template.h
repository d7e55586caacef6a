// gemlet never runs a checkpoint's chat template, but looks at it to see whether the model expects Gemma's format.
#pragma once

#include <filesystem>
#include <string_view>

namespace gemlet {

// Each is further from what gemlet writes than the one before.
enum class ChatTemplate {
  googles,      // Or none at all.
  gemma_style,  // It opens turns with Gemma's marker, but someone has changed it.
  other,
};

ChatTemplate classify_template(std::string_view text);

// That of a model's folder, from whichever file transformers would take it.
ChatTemplate read_chat_template(const std::filesystem::path& folder);

}  // namespace gemlet

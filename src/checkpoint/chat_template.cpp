#include "checkpoint/chat_template.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <cstdint>
#include <string>

#include "checkpoint/metadata.h"
#include "checkpoint/model_file.h"

namespace gemlet {
namespace {

// XXH64 of each without carriage returns or white space at its ends: that of E2B and E4B, and that of the larger sizes.
constexpr uint64_t kGooglesTemplates[] = {
    0xD8676D365D3F7A58, 0x91CC1CD6743F977F,  // April 2026
    0xA437137FDB36026A, 0xB16E0E0FBB5EFCE8,  // May 2026
    0xAA2CB8F22BE6FBC4, 0xC9ECF274040FB5FE,  // 2026-07-09
};

std::string without_jinja_comments(std::string_view text) {
  std::string code;
  for (size_t open; (open = text.find("{#")) != text.npos;) {
    const size_t close = text.find("#}", open + 2);
    if (close == text.npos) break;
    code += text.substr(0, open);
    text.remove_prefix(close + 2);
  }
  return code.append(text);
}

// The setting is one template, or a list of named ones.
ChatTemplate template_in_json(const std::filesystem::path& file) {
  if (!is_present(file)) return ChatTemplate::googles;
  const Metadata settings = Metadata::read(file);
  if (!settings.has_list("chat_template")) return classify_template(settings.text("chat_template", ""));
  ChatTemplate furthest = ChatTemplate::googles;
  for (const Metadata& entry : settings.sections("chat_template")) {
    const ChatTemplate kind = classify_template(entry.text("template"));
    if (entry.text("name", "") == "default") return kind;
    furthest = std::max(furthest, kind);
  }
  return furthest;
}

}  // namespace

ChatTemplate classify_template(std::string_view text) {
  std::string plain(text);
  std::erase(plain, '\r');
  plain.erase(plain.find_last_not_of(" \t\n") + 1);
  plain.erase(0, plain.find_first_not_of(" \t\n"));
  if (plain.empty() || std::ranges::count(kGooglesTemplates, XXH64(plain.data(), plain.size(), 0)) > 0) {
    return ChatTemplate::googles;
  }
  const std::string code = without_jinja_comments(plain);
  const bool opens_turns = code.find("<|turn>") != code.npos || code.find("sot_token") != code.npos;
  return opens_turns ? ChatTemplate::gemma_style : ChatTemplate::other;
}

ChatTemplate read_chat_template(const std::filesystem::path& folder) {
  const std::filesystem::path own_file = folder / "chat_template.jinja";
  if (is_present(own_file)) return classify_template(read_model_text(own_file, limits::kJsonBytes));
  // The first is the processor's and the second the tokenizer's, and a fine-tune may have been trained with either.
  return std::max(template_in_json(folder / "chat_template.json"), template_in_json(folder / "tokenizer_config.json"));
}

}  // namespace gemlet

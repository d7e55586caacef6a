#include "checkpoint/vocabulary.h"

#include <algorithm>
#include <map>

#include "checkpoint/gguf/gguf_model.h"
#include "checkpoint/metadata.h"
#include "checkpoint/model_file.h"
#include "checkpoint/model_paths.h"
#include "checkpoint/safetensors/tokenizer_json.h"

namespace gemlet {
namespace {

// The text of each token that a tokenizer_config.json adds, in order, and whether it is normalized.
std::vector<std::pair<std::string, bool>> configured_tokens(const Metadata& settings) {
  std::vector<std::pair<std::string, bool>> tokens;
  const Metadata by_id = settings.section("added_tokens_decoder");
  std::vector<std::string> ids = by_id.keys();
  std::ranges::stable_sort(ids, {}, &std::string::size);  // From the order of texts to that of numbers.
  for (const std::string& id : ids) {
    const Metadata token = by_id.section(id);
    for (const std::string_view option : {"lstrip", "rstrip", "single_word"}) token.allow_only(option, {"false"});
    tokens.emplace_back(token.text("content"), token.flag("normalized", !token.flag("special", false)));
  }
  for (const std::string_view key : {"extra_special_tokens", "additional_special_tokens"}) {
    if (settings.has_section(key)) {
      const Metadata named = settings.section(key);
      for (const std::string& name : named.keys()) tokens.emplace_back(named.text(name), false);
    } else {
      for (std::string& text : settings.texts(key)) tokens.emplace_back(std::move(text), false);
    }
  }
  return tokens;
}

// transformers adds those that tokenizer.json lacks. Each keeps the id of its piece, or else takes the next one.
void add_configured_tokens(const std::filesystem::path& file, Vocabulary& vocabulary) {
  if (!is_present(file)) return;
  const auto tokens = configured_tokens(Metadata::read(file));
  std::map<std::string_view, int32_t> missing;  // With -1 for one that is no piece.
  for (const auto& token : tokens) missing.emplace(token.first, -1);
  missing.erase("");
  for (const AddedToken& token : vocabulary.added_tokens) missing.erase(vocabulary.pieces[token.id]);
  for (size_t id = 0; id < vocabulary.pieces.size() && !missing.empty(); ++id) {
    if (const auto found = missing.find(vocabulary.pieces[id]); found != missing.end()) {
      found->second = static_cast<int32_t>(id);
    }
  }
  for (const auto& [text, normalized] : tokens) {
    auto entry = missing.extract(text);
    // Google's config names the slot for video, which early vocabularies lack and their models have no row for.
    if (!entry || (entry.mapped() < 0 && text == "<|video|>")) continue;
    if (entry.mapped() < 0) {
      entry.mapped() = static_cast<int32_t>(vocabulary.pieces.size());
      vocabulary.pieces.push_back(text);
    }
    vocabulary.add_token({entry.mapped(), normalized});
  }
}

}  // namespace

void Vocabulary::add_merge(std::string_view left, std::string_view right) {
  if (left.empty() || right.empty()) refuse_damaged(source, "merge {} is not a pair of pieces", merge_lefts.size());
  merge_lefts.push_back(left);
  merge_rights.push_back(right);
}

void Vocabulary::add_merge(std::string_view joined) {
  const size_t space = joined.find(' ', 1);  // The left piece is never empty, though it might be a space.
  add_merge(joined.substr(0, space), space == joined.npos ? "" : joined.substr(space + 1));
}

void Vocabulary::add_token(AddedToken token) {
  if (pieces[token.id].empty()) refuse_damaged(source, "added token {} has no text", token.id);
  added_tokens.push_back(token);
}

Vocabulary read_vocabulary(const std::filesystem::path& path) {
  if (path.extension() == ".json" && path.filename() != "config.json") return read_tokenizer_json(path);
  const ModelLocation model = locate_model(path);
  if (model.is_gguf) return read_gguf_vocabulary(model.path);
  Vocabulary vocabulary = read_tokenizer_json(model.path / "tokenizer.json");
  add_configured_tokens(model.path / "tokenizer_config.json", vocabulary);
  return vocabulary;
}

}  // namespace gemlet

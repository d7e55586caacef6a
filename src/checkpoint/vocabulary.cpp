#include "checkpoint/vocabulary.h"

#include "checkpoint/gguf_model.h"
#include "checkpoint/model_file.h"
#include "checkpoint/model_paths.h"
#include "checkpoint/tokenizer_json.h"

namespace gemlet {

void Vocabulary::add_merge(std::string_view left, std::string_view right) {
  if (left.empty() || right.empty()) refuse_damaged(source, "merge {} is not a pair of pieces", merge_lefts.size());
  merge_lefts.push_back(left);
  merge_rights.push_back(right);
}

void Vocabulary::add_merge(std::string_view joined) {
  const size_t space = joined.find(' ', 1);  // The left piece is never empty, though it might be a space.
  add_merge(joined.substr(0, space), space == joined.npos ? "" : joined.substr(space + 1));
}

void Vocabulary::add_marker(int32_t id) {
  if (pieces[id].empty()) refuse_damaged(source, "special token {} has no text", id);
  marker_ids.push_back(id);
}

Vocabulary read_vocabulary(const std::filesystem::path& path) {
  if (path.extension() == ".json" && path.filename() != "config.json") return read_tokenizer_json(path);
  const ModelLocation model = locate_model(path);
  return model.is_gguf ? read_gguf_vocabulary(model.path) : read_tokenizer_json(model.path / "tokenizer.json");
}

}  // namespace gemlet

#include "checkpoint/safetensors/tokenizer_json.h"

#include <simdjson.h>

#include <algorithm>
#include <map>

#include "base/units.h"
#include "checkpoint/metadata.h"
#include "checkpoint/model_file.h"

namespace gemlet {
namespace {

namespace fs = std::filesystem;
namespace ondemand = simdjson::ondemand;

// The pieces and merges, which are nearly all of the file, are streamed. Each of the few other values is copied out as
// text, to be read through Metadata.
class TokenizerReader {
 public:
  explicit TokenizerReader(const fs::path& path) : vocabulary_{path} {}

  Vocabulary read(ondemand::document& document) && {
    std::string rest;
    for (ondemand::field field : document.get_object()) {
      const std::string_view key = field.unescaped_key();
      if (key == "model") {
        copy_member(rest, key, read_model(field.value()));
      } else if (key == "normalizer" || key == "pre_tokenizer" || key == "added_tokens") {
        copy_member(rest, key, simdjson::to_json_string(field.value()));
      }
    }
    const Metadata settings = Metadata::parse(path(), "{" + rest + "}");
    check_kind(settings);
    const std::map<int32_t, bool> added = place_added_tokens(settings);

    if (pieces_.empty()) refuse_damaged(path(), "it has no vocabulary");
    for (const std::string_view piece : pieces_) {
      if (piece.data() == nullptr) refuse_damaged(path(), "no piece has the id {}", vocabulary_.pieces.size());
      vocabulary_.pieces.push_back(piece);
    }
    for (const auto& [id, normalized] : added) vocabulary_.add_token({id, normalized});
    return std::move(vocabulary_);
  }

 private:
  const fs::path& path() const { return vocabulary_.source; }

  static void copy_member(std::string& members, std::string_view key, std::string_view value) {
    members += fmt::format("{}\"{}\":{}", members.empty() ? "" : ",", key, value);
  }

  // Returns the model's options as a JSON object.
  std::string read_model(ondemand::object model) {
    static constexpr std::string_view kOptions[] = {
        "type", "byte_fallback", "ignore_merges", "dropout", "continuing_subword_prefix", "end_of_word_suffix"};
    std::string options;
    for (ondemand::field field : model) {
      const std::string_view key = field.unescaped_key();
      if (key == "vocab" && field.value().type() == ondemand::json_type::object) {  // Unigram's is an array.
        for (ondemand::field entry : field.value().get_object()) {
          const std::string_view piece = entry.unescaped_key();
          place(piece, entry.value().get_int64());
        }
      } else if (key == "merges") {
        for (ondemand::value merge : field.value().get_array()) read_merge(merge);
      } else if (std::ranges::count(kOptions, key) > 0) {
        copy_member(options, key, simdjson::to_json_string(field.value()));
      }
    }
    return "{" + options + "}";
  }

  void read_merge(ondemand::value merge) {
    if (merge.type() == ondemand::json_type::string) return vocabulary_.add_merge(merge.get_string());
    std::string_view pair[2];
    size_t count = 0;
    for (ondemand::value piece : merge.get_array()) pair[count++ % 2] = piece.get_string();
    vocabulary_.add_merge(pair[0], count == 2 ? pair[1] : "");
  }

  void place(std::string_view piece, int64_t id) {
    if (id < 0 || id >= limits::kVocabulary.most) {
      refuse_damaged(path(), "piece '{}' has the id {}, which is not from 0 to {}", printable(piece), id,
                     limits::kVocabulary.most - 1);
    }
    if (id >= std::ssize(pieces_)) pieces_.resize(id + 1);
    if (pieces_[id].data() != nullptr && pieces_[id] != piece) {
      refuse_damaged(path(), "pieces '{}' and '{}' both have the id {}", printable(pieces_[id]), printable(piece), id);
    }
    pieces_[id] = piece;
  }

  // Added tokens may repeat pieces of the model or follow them. Returns, by id, whether each is normalized.
  std::map<int32_t, bool> place_added_tokens(const Metadata& settings) {
    const std::vector<Metadata> tokens = settings.sections("added_tokens");
    added_texts_.reserve(tokens.size());
    std::map<int32_t, bool> added;
    for (const Metadata& token : tokens) {
      for (const std::string_view option : {"lstrip", "rstrip", "single_word"}) token.allow_only(option, {"false"});
      const int32_t id = token.integer("id", limits::kVocabulary.or_zero());
      place(added_texts_.emplace_back(token.text("content")), id);
      added[id] = token.flag("normalized", false);
    }
    return added;
  }

  void check_kind(const Metadata& settings) const {
    const auto require = [this](bool holds, std::string_view otherwise) {
      if (!holds) refuse(path(), "this is not Gemma's tokenizer: {}; use the model's own tokenizer.json", otherwise);
    };
    const auto acts_on_spaces = [](const Metadata& step, std::string_view type) {
      return step.text("type", "") == type && step.section("pattern").text("String", "") == " ";
    };
    const Metadata model = settings.section("model");
    const std::string type = model.text("type", "missing");
    require(type == "BPE", fmt::format("its model is {}, not BPE", printable(type)));
    require(model.flag("byte_fallback", false), "it has no byte_fallback");
    require(!model.flag("ignore_merges", false), "it has ignore_merges");
    require(model.number("dropout", 0, 1, 0) == 0, "it has dropout");
    require(model.text("continuing_subword_prefix", "").empty() && model.text("end_of_word_suffix", "").empty(),
            "its pieces have a prefix or a suffix");
    const Metadata normalizer = settings.section("normalizer");
    require(acts_on_spaces(normalizer, "Replace") && normalizer.text("content", "") == "\u2581",
            "its normalizer does not just replace spaces with U+2581");
    // No space survives the normalizer, so splitting at spaces does nothing, unless it is inverted.
    const Metadata splitter = settings.section("pre_tokenizer");
    require(!settings.has("pre_tokenizer") || (acts_on_spaces(splitter, "Split") && !splitter.flag("invert", false)),
            "its pre_tokenizer splits the text");
  }

  Vocabulary vocabulary_;
  std::vector<std::string_view> pieces_;  // By id, in the parser's buffer or `added_texts_`. Null where not yet seen.
  std::vector<std::string> added_texts_;
};

}  // namespace

Vocabulary read_tokenizer_json(const fs::path& path) {
  const auto file = open_model_file(path);
  if (file->size() > limits::kTokenizerJsonBytes) {
    refuse_damaged(path, "a tokenizer.json may hold {} at most", format_bytes(limits::kTokenizerJsonBytes));
  }
  simdjson::padded_string text(file->size());
  if (text.data() == nullptr) throw std::bad_alloc();
  file->read(0, {reinterpret_cast<uint8_t*>(text.data()), text.size()});
  // Decoding 32 MB would slow every start, and changes nothing in UTF-8 that has no byte order mark.
  if (text.data()[0] != '{' || text.data()[1] == '\0' || !simdjson::validate_utf8(text.data(), text.size())) {
    text = simdjson::padded_string(read_model_text(path, limits::kTokenizerJsonBytes));
  }
  try {
    ondemand::parser parser;
    ondemand::document document = parser.iterate(text);
    return TokenizerReader(path).read(document);
  } catch (const simdjson::simdjson_error& error) {
    refuse(path, "it is truncated or not a tokenizer's JSON ({}); download it again", error.what());
  }
}

}  // namespace gemlet

#include "gemlet/model_tokenizer.h"

#include "checkpoint/vocabulary.h"
#include "gemlet/locate.h"
#include "text/tokenizer.h"

namespace gemlet {

ModelTokenizer::ModelTokenizer(const std::filesystem::path& model)
    : tokenizer_(std::make_shared<const Tokenizer>(read_vocabulary(locate_base(model)))) {}

std::vector<int32_t> ModelTokenizer::tokenize(std::string_view text) const { return tokenizer_->encode(text); }

std::vector<int32_t> ModelTokenizer::tokenize_plain(std::string_view text) const {
  return tokenizer_->encode_plain(text);
}

std::string ModelTokenizer::detokenize(std::span<const int32_t> ids) const { return tokenizer_->decode(ids); }

}  // namespace gemlet

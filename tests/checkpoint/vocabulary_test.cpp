#include "checkpoint/vocabulary.h"

#include "checkpoint/expectations.h"

namespace gemlet {
namespace {

using testing::ElementsAre;

std::vector<std::string> strings(const StringList& list) {
  std::vector<std::string> all;
  for (size_t i = 0; i < list.size(); ++i) all.emplace_back(list[i]);
  return all;
}

Vocabulary vocabulary_of(const Files& files, const std::string& entry = "") {
  const TemporaryFolder folder;
  return read_vocabulary(write_files(folder, files) / entry);
}

Files with_tokenizer(const std::string& patch) {
  json tokenizer = draft_tokenizer();
  tokenizer.merge_patch(json::parse("{" + patch + "}"));
  return {{"tokenizer.json", tokenizer.dump()}};
}

TEST(Vocabulary, IsTheSameFromEverySource) {
  const std::string escaped = "\xEF\xBB\xBF" + draft_tokenizer().dump(2, ' ', /*ensure_ascii=*/true) + "\r\n";
  for (const Vocabulary& vocabulary :
       {vocabulary_of(with_tokenizer("")), vocabulary_of(with_tokenizer(R"("model": {"merges": ["\n \n", "▁ \n"]})")),
        vocabulary_of(with_tokenizer(R"("pre_tokenizer": null)")), vocabulary_of({{"t.json", escaped}}, "t.json"),
        vocabulary_of(GgufDraft{draft_gguf().keys}.files()),
        vocabulary_of(draft_gguf().parts(2), "model-00002-of-00002.gguf")}) {
    EXPECT_THAT(strings(vocabulary.pieces),
                ElementsAre("<pad>", "<eos>", "\n", "▁", "\n\n", "▁\n", "<|\"|>", "<0x00>"));
    EXPECT_THAT(strings(vocabulary.merge_lefts), ElementsAre("\n", "▁"));
    EXPECT_THAT(strings(vocabulary.merge_rights), ElementsAre("\n", "\n"));
    const auto with_id = [](int32_t id) { return testing::Field(&AddedToken::id, id); };
    EXPECT_THAT(vocabulary.added_tokens, ElementsAre(with_id(0), with_id(1), with_id(6)));
  }
}

TEST(Vocabulary, AMergedPieceMayBeASpace) {
  const Vocabulary vocabulary = vocabulary_of(with_keys(R"("tokenizer.ggml.merges": ["  a", "a  ", "#version \r"])"));
  EXPECT_THAT(strings(vocabulary.merge_lefts), ElementsAre(" ", "a", "#version"));
  EXPECT_THAT(strings(vocabulary.merge_rights), ElementsAre("a", " ", "\r"));
}

TEST(Vocabulary, RefusesOtherTokenizersAndDamagedOnes) {
  const std::pair<Files, std::string> cases[] = {
      {with_tokenizer(R"("model": {"type": "Unigram", "vocab": [["a", 0.0]]})"), "its model is Unigram"},
      {with_tokenizer(R"("model": {"byte_fallback": false})"), "byte_fallback"},
      {with_tokenizer(R"("model": {"ignore_merges": true})"), "ignore_merges"},
      {with_tokenizer(R"("normalizer": {"type": "NFC"})"), "normalizer"},
      {with_tokenizer(R"("pre_tokenizer": {"type": "ByteLevel"})"), "pre_tokenizer"},
      {with_tokenizer(R"("model": {"vocab": {"z": 9}})"), "no piece has the id 8"},
      {with_tokenizer(R"("model": {"vocab": {"z": 2}})"), "both have the id 2"},
      {with_tokenizer(R"("model": {"vocab": {"z": 4000000000}})"), "4000000000"},
      {with_tokenizer(R"("model": {"merges": [["a", "b", "c"]]})"), "merge 0 is not a pair"},
      {with_tokenizer(R"("added_tokens": [{"id": 6, "content": ""}])"), "no text"},
      {with_tokenizer(R"("added_tokens": [{"id": 6, "content": "x", "lstrip": true}])"), "lstrip"},
      {{{"tokenizer.json", draft_tokenizer().dump().substr(0, 300)}}, "tokenizer.json: it is truncated"},
      {{{"tokenizer.json", "version https://git-lfs.github.com/spec/v1"}}, "Git LFS"},
      {draft_safetensors().files(), "tokenizer.json: the file is missing"},
      {with_keys(R"("tokenizer.ggml.model": "llama")"), "llama"},
      {with_keys(R"("tokenizer.ggml.merges": null)"), "merges is missing"},
      {with_keys(R"("tokenizer.ggml.merges": ["a b", "ab"])"), "merge 1 is not a pair"},
      {with_keys(R"("tokenizer.ggml.token_type": [1, 3])"), "each token must have one"}};
  for (const auto& entry : cases) expect_refusal([&] { vocabulary_of(entry.first); }, {entry.second});
}

}  // namespace
}  // namespace gemlet

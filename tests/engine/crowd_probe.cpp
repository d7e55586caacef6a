// Runs many sequences in shared steps, and then each of them alone. See `crowd` in tools/gpu_check.py.
//
//   crowd_probe MODEL DEVICE SEQUENCES FOLDER
//
// FOLDER gets two bare arrays of logits, `together` and `alone`, each [sequences, 3, vocabulary].
#include <fmt/format.h>

#include <fstream>
#include <random>

#include "backend/ranking.h"
#include "backend/select_backend.h"
#include "checkpoint/checkpoint.h"
#include "gemlet/error.h"
#include "support/device.h"
#include "support/lone_cache.h"

namespace gemlet {
namespace {

constexpr int kSharedTokens = 1100;  // Every fourth sequence begins with the same.
constexpr int kArrivals = 4;         // In one step.
constexpr int kScoredRows = 3;

struct Text {
  std::vector<int32_t> ids;
  KvCache cache;
  std::vector<float> logits;
};

class Crowd {
 public:
  Crowd(Backend& backend, const Checkpoint& checkpoint)
      : backend_(backend),
        config_(checkpoint.config),
        decoder_(backend, checkpoint, {.step_rows = 4096}, [] {}),
        pool_(backend, config_) {}

  // Newcomers read their prompts beside those that decode. The last step has two rows of each, as if one were a draft.
  void run_together(std::span<Text> texts) {
    Text shared;
    step({{&shared, kSharedTokens}});
    for (size_t first = 0; first < texts.size(); first += kArrivals) {
      Feeds feeds;
      for (size_t i = first; i < std::min(first + kArrivals, texts.size()); ++i) {
        if (i % 4 == 0) texts[i] = shared;
        feeds.emplace_back(&texts[i], 2 + static_cast<int>(random_() % 300));
      }
      for (Text& text : texts.first(first)) feeds.emplace_back(&text, 1);
      step(feeds);
    }
    for (const int rows : {1, kScoredRows - 1}) {
      Feeds feeds;
      for (Text& text : texts) feeds.emplace_back(&text, rows);
      step(feeds, /*is_scored=*/true);
    }
  }

  void run_alone(Text& text) {
    text.cache = {};
    text.logits.clear();
    step({{&text, static_cast<int>(text.ids.size()) - kScoredRows}});
    for (int i = 0; i < kScoredRows; ++i) step({{&text, 1}}, /*is_scored=*/true);
    text.cache = {};
  }

 private:
  using Feeds = std::vector<std::pair<Text*, int>>;

  // Texts grow by random tokens as far as they must.
  void step(const Feeds& feeds, bool is_scored = false) {
    std::vector<int32_t> tokens;
    std::vector<SequenceRows> sequences;
    for (const auto& [text, rows] : feeds) {
      const int first = text->cache.length();
      while (std::ssize(text->ids) < first + rows) {
        text->ids.push_back(static_cast<int32_t>(random_() % config_.vocabulary_size));
      }
      tokens.insert(tokens.end(), &text->ids[first], &text->ids[first] + rows);
      sequences.push_back(pool_.next(text->cache, rows));
    }
    decoder_.forward({.tokens = tokens,
                      .sequences = sequences,
                      .logit_rows = is_scored ? static_cast<int>(tokens.size()) : 0,
                      .forced_experts = experts_for(tokens)});
    std::vector<std::vector<float>*> owners;
    for (const auto& [text, rows] : feeds) {
      text->cache.advance(rows);
      if (is_scored) owners.insert(owners.end(), rows, &text->logits);
    }
    std::vector<float> row(config_.vocabulary_size);
    for (int first = 0, most = backend_.traits().logit_rows; first < std::ssize(owners); first += most) {
      const Tensor logits = decoder_.logits({first, std::min(most, static_cast<int>(owners.size()) - first)});
      for (int i = 0; i < logits.rows; ++i) {
        backend_.read(row.data(), logits.row(i), sizeof(float) * row.size());
        for (const float logit : row) owners[first + i]->push_back(soft_cap(logit, config_.logit_cap));
      }
    }
  }

  // A random router has so many near ties that any rounding tips some, so the token and the layer choose instead.
  std::vector<int32_t> experts_for(std::span<const int32_t> tokens) const {
    std::vector<int32_t> experts;
    for (int layer = 0; config_.experts > 0 && layer < config_.layer_count(); ++layer) {
      for (const int32_t token : tokens) {
        for (int i = 0; i < config_.experts_per_token; ++i)
          experts.push_back((token / (1 + layer) + i) % config_.experts);
      }
    }
    return experts;
  }

  Backend& backend_;
  const Config& config_;
  Decoder decoder_;
  TestPool pool_;
  std::mt19937 random_;
};

void save(const std::filesystem::path& path, std::span<const Text> texts) {
  std::ofstream file(path, std::ios::binary);
  for (const Text& text : texts) {
    const std::span bytes = std::as_bytes(std::span(text.logits));
    file.write(reinterpret_cast<const char*>(bytes.data()), std::ssize(bytes));
  }
}

void run(const std::vector<std::string>& words) {
  std::vector<std::string> notes;
  const auto backend = select_backend({.device = device_named(words.at(1))}, notes);
  const Checkpoint checkpoint = open_checkpoint(words[0]);
  const std::filesystem::path folder = words.at(3);
  Crowd crowd(*backend, checkpoint);
  std::vector<Text> texts(std::stoi(words[2]));
  crowd.run_together(texts);
  save(folder / "together", texts);
  for (Text& text : texts) crowd.run_alone(text);
  save(folder / "alone", texts);
}

}  // namespace
}  // namespace gemlet

int main(int argc, char** argv) {
  try {
    gemlet::run({argv + 1, argv + argc});
  } catch (const gemlet::Error& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 1;
  }
}

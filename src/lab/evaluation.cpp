#include "lab/evaluation.h"

#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "base/numbers.h"
#include "os/spool.h"

namespace gemlet {
namespace {

// The model's logits wait on disk for the reference's. The two take turns, so that those stay near this size.
constexpr uint64_t kSpoolBytes = kGiB;

// What a row of logits says of the next token.
class Distribution {
 public:
  explicit Distribution(std::span<const float> logits)
      : logits_(logits), best_(std::ranges::max_element(logits) - logits.begin()) {
    double total = 0;
    for (const float logit : logits) total += std::exp(logit - logits[best_]);
    log_total_ = logits[best_] + std::log(total);
    if (!std::isfinite(log_total_)) {
      fail(ErrorKind::numeric, "the model's logits are not numbers; `gemlet trace --stages` shows where that starts");
    }
  }

  size_t best() const { return best_; }
  double log_probability(size_t id) const { return logits_[id] - log_total_; }

  // KL(this || other)
  double divergence_of(const Distribution& other) const {
    double sum = 0;
    for (size_t id = 0; id < logits_.size(); ++id) {
      const double own = log_probability(id);
      sum += std::exp(static_cast<float>(own)) * (own - other.log_probability(id));
    }
    return std::max(sum, 0.0);
  }

 private:
  std::span<const float> logits_;
  size_t best_;
  double log_total_;
};

class Evaluator {
 public:
  explicit Evaluator(const Evaluation& evaluation) : evaluation_(evaluation) {
    if (evaluation.text.empty()) fail(ErrorKind::usage, "the text is empty, so there is nothing to score");
    if (evaluation.window < 1) fail(ErrorKind::usage, "a window must hold a token at least");
    if (!evaluation.open_reference) return;
    spool_.emplace(std::filesystem::temp_directory_path() / "gemlet-eval-");
  }

  TextScores run() {
    plan();
    const size_t window_bytes = sizeof(float) * vocabulary_size_ * window_;
    std::span<const int32_t> rest = evaluation_.text;
    const size_t turn = spool_ ? window_ * std::max<size_t>(1, kSpoolBytes / window_bytes) : rest.size();
    while (!rest.empty()) {
      const std::span<const int32_t> part = rest.first(std::min(turn, rest.size()));
      score_model(part);
      if (spool_) score_reference(part);
      rest = rest.subspan(part.size());
    }

    const auto tokens = static_cast<int>(evaluation_.text.size());
    TextScores scores{prompt_, tokens, divide_up(tokens, window_), std::exp(loss_ / tokens)};
    if (spool_) scores.comparison = {std::exp(reference_loss_ / tokens), kl_ / tokens, kl_max_, agreements_ / tokens};
    return scores;
  }

 private:
  using Scorer = std::function<void(std::span<const float> logits, int32_t next)>;

  // An engine that has not been asked for logits has loaded no weights, so this is quick.
  void plan() {
    const Engine model = evaluation_.open_model();
    prompt_ = model.prompt_ids(evaluation_.prompt);
    vocabulary_size_ = model.vocabulary_size();
    int context = model.context();
    if (spool_) {
      const Engine reference = evaluation_.open_reference();
      context = std::min(context, reference.context());
      if (reference.vocabulary_size() != vocabulary_size_) {
        fail(ErrorKind::usage, "the two models have vocabularies of {} and {} tokens, so they cannot be compared",
             vocabulary_size_, reference.vocabulary_size());
      }
    }
    for (const int32_t id : evaluation_.text) {
      if (id < 0 || id >= vocabulary_size_) fail(ErrorKind::usage, "the model has no token {}", id);
    }
    window_ = std::min(evaluation_.window, context - static_cast<int>(prompt_.size()) + 1);
    if (window_ < 1) fail(ErrorKind::context, "the prompt leaves no room for the text; shorten it, or raise --context");
  }

  void score_model(std::span<const int32_t> text) {
    read(evaluation_.open_model(), text, [&](std::span<const float> logits, int32_t next) {
      loss_ -= Distribution(logits).log_probability(next);
      if (spool_) spool_->append(bytes_of(logits));
    });
  }

  void score_reference(std::span<const int32_t> text) {
    std::vector<float> kept(vocabulary_size_);
    uint64_t offset = 0;
    read(evaluation_.open_reference(), text, [&](std::span<const float> logits, int32_t next) {
      spool_->read(offset, std::span(kept));
      offset += logits.size_bytes();
      const Distribution reference(logits);
      const Distribution model(kept);
      const double kl = reference.divergence_of(model);
      reference_loss_ -= reference.log_probability(next);
      kl_ += kl;
      kl_max_ = std::max(kl_max_, kl);
      agreements_ += reference.best() == model.best() ? 1 : 0;
    });
    spool_->clear();
  }

  void read(Engine engine, std::span<const int32_t> text, const Scorer& score) {
    const int64_t total = std::ssize(evaluation_.text) * (spool_ ? 2 : 1);
    for (size_t first = 0; first < text.size(); first += window_) {
      const std::span<const int32_t> window = text.subspan(first, std::min<size_t>(window_, text.size() - first));
      TokenIds ids = prompt_;
      ids.insert(ids.end(), window.begin(), window.end() - 1);
      size_t next = 0;
      Trace trace;
      trace.first_logits = static_cast<int>(prompt_.size()) - 1;
      trace.should_stop = evaluation_.should_stop;
      trace.on_logits = [&](std::span<const float> logits) {
        score(logits, window[next++]);
        if (evaluation_.on_progress) evaluation_.on_progress(++done_, total);
      };
      engine.trace(ids, trace);
    }
  }

  const Evaluation& evaluation_;
  std::optional<Spool> spool_;  // Set if there is a reference.
  TokenIds prompt_;
  int vocabulary_size_ = 0;
  int window_ = 0;
  int64_t done_ = 0;

  // Sums over tokens.
  double loss_ = 0;
  double reference_loss_ = 0;
  double kl_ = 0;
  double agreements_ = 0;
  double kl_max_ = 0;
};

}  // namespace

TextScores evaluate(const Evaluation& evaluation) { return Evaluator(evaluation).run(); }

}  // namespace gemlet

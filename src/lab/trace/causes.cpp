#include "lab/trace/causes.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <bit>
#include <numeric>

#include "lab/trace/distance.h"

namespace gemlet {
namespace {

using Rows = Sample::Rows;

constexpr float kSoftCap = 30;
constexpr size_t kHeadSizes[] = {512, 256, 128, 72, 64, 32};
constexpr size_t kMostHeads = 64;

// A run of columns.
struct Columns {
  size_t first;
  size_t count;

  std::span<const float> of(const std::vector<float>& row) const { return std::span(row).subspan(first, count); }
};

// The root of the mean square of the rows' errors.
double error_between(const Rows& a, Columns in_a, const Rows& b, Columns in_b) {
  double squares = 0;
  for (size_t row = 0; row < a.size(); ++row)
    squares += std::pow(Distance(in_a.of(a[row]), in_b.of(b[row])).error(), 2);
  return std::sqrt(squares / static_cast<double>(a.size()));
}

double error_between(const Rows& a, const Rows& b) { return error_between(a, {0, a[0].size()}, b, {0, b[0].size()}); }

// Rows of the same shape, whose values are value(row, column).
template <class Value>
Rows rebuilt(Rows rows, const Value& value) {
  for (size_t row = 0; row < rows.size(); ++row) {
    for (size_t col = 0; col < rows[row].size(); ++col) rows[row][col] = static_cast<float>(value(row, col));
  }
  return rows;
}

Rows capped(const Rows& logits) {
  return rebuilt(logits, [&](size_t row, size_t col) { return kSoftCap * std::tanh(logits[row][col] / kSoftCap); });
}

// Each method guesses how B was made from A, and describes the guess if it is right.
class Guesser {
 public:
  explicit Guesser(const Sample& sample)
      : a_(sample.a), b_(sample.b), width_(a_[0].size()), error_(error_between(a_, b_)) {}

  std::string not_finite() const {
    if (std::isfinite(error_)) return {};
    const auto is_finite = [](const std::vector<float>& row) {
      return std::ranges::all_of(row, [](float value) { return std::isfinite(value); });
    };
    return fmt::format("{} has infinities or NaNs. Gemma 4's activations overflow float16.",
                       std::ranges::all_of(b_, is_finite) ? "A" : "B");
  }

  std::string constant_factor() const {
    double factor = 0;
    for (size_t row = 0; row < a_.size(); ++row) factor += Distance(a_[row], b_[row]).factor();
    factor /= static_cast<double>(a_.size());
    if (!gives_b([&](size_t row, size_t col) { return a_[row][col] * factor; })) return {};
    const auto is_root = [&](double f) { return std::abs(f / std::sqrt(static_cast<double>(width_)) - 1) < 0.01; };
    const char* root = is_root(factor) ? "the square root" : is_root(1 / factor) ? "one over the square root" : nullptr;
    return fmt::format("B is A times a constant factor of {:.4g}{}.", factor,
                       root ? fmt::format(", {} of the width, {}", root, width_) : "");
  }

  std::string factor_for_each_row() const {
    return scales_each(width_) ? "Each row of B is A's times a factor of its own, as when a norm is missing." : "";
  }

  std::string factor_for_each_column() const {
    constexpr size_t kFewestRows = 4;  // With fewer, anything fits.
    if (a_.size() < kFewestRows) return {};
    std::vector<double> aa(width_);
    std::vector<double> ab(width_);
    for (size_t row = 0; row < a_.size(); ++row) {
      const double weight = 1 / (Distance(a_[row], a_[row]).aa + 1e-30);
      for (size_t col = 0; col < width_; ++col) {
        aa[col] += weight * a_[row][col] * a_[row][col];
        ab[col] += weight * a_[row][col] * b_[row][col];
      }
    }
    if (!gives_b([&](size_t row, size_t col) { return aa[col] == 0 ? 0 : a_[row][col] * ab[col] / aa[col]; }))
      return {};
    return "Each column of B is A's times a factor of its own, as when a norm has the wrong weight. Gemma 4's norms "
           "multiply by the weight, not by 1 + weight.";
  }

  std::string factor_for_each_head(size_t head) const {
    if (!scales_each(head)) return {};
    return fmt::format("Each head of {} values in B is A's times a factor of its own, as when a norm is missing.",
                       head);
  }

  std::string permuted_heads(size_t head) const {
    std::vector<size_t> sources;
    for (size_t first = 0; first < width_; first += head) {
      std::vector<double> errors;
      for (size_t source = 0; source < width_; source += head) {
        errors.push_back(error_between(a_, {source, head}, b_, {first, head}));
      }
      sources.push_back(std::ranges::min_element(errors) - errors.begin());
    }
    if (!gives_b([&](size_t row, size_t col) { return a_[row][sources[col / head] * head + col % head]; })) return {};
    return fmt::format("The heads are permuted: in blocks of {} values, B has A's {}.", head, fmt::join(sources, ", "));
  }

  std::string interleaved_halves(size_t head) const {
    const auto mixed = [&](size_t row, size_t col) {
      return a_[row][col - col % head + col % head / 2 + col % 2 * (head / 2)];
    };
    const auto parted = [&](size_t row, size_t col) {
      return a_[row][col - col % head + col % (head / 2) * 2 + col % head / (head / 2)];
    };
    const char* trace = gives_b(mixed) ? "B" : gives_b(parted) ? "A" : nullptr;
    if (!trace) return {};
    return fmt::format("{} interleaves the two halves of each head of {} values. RoPE pairs n with n + {}.", trace,
                       head, head / 2);
  }

  std::string only_some_heads(size_t head) const {
    std::vector<size_t> wrong;
    for (size_t first = 0; first < width_; first += head) {
      const double error = error_between(a_, {first, head}, b_, {first, head});
      if (error > error_ * 0.75) {
        wrong.push_back(first / head);
      } else if (error > error_ / 8) {
        return {};
      }
    }
    if (wrong.size() == width_ / head) return {};
    return fmt::format(
        "Of {} heads of {} values, only these differ: {}. Query head h reads key and value head "
        "h / (heads / kv_heads).",
        width_ / head, head, fmt::join(wrong, ", "));
  }

  bool splits_into_heads(size_t head) const { return width_ % head == 0 && width_ / head <= kMostHeads; }

 private:
  template <class Value>
  bool gives_b(const Value& value) const {
    return error_between(rebuilt(a_, value), b_) < std::min(error_ / 3, 0.2);
  }

  bool scales_each(size_t run) const {
    std::vector<double> factors;
    for (size_t row = 0; row < a_.size(); ++row) {
      for (Columns part{0, run}; part.first < width_; part.first += run) {
        factors.push_back(Distance(part.of(a_[row]), part.of(b_[row])).factor());
      }
    }
    return gives_b([&](size_t row, size_t col) { return a_[row][col] * factors[(row * width_ + col) / run]; });
  }

  const Rows& a_;
  const Rows& b_;
  size_t width_;
  double error_;
};

}  // namespace

Sample::Sample(const RowPairs& pairs, const std::vector<size_t>& chosen) {
  constexpr size_t kValues = 1 << 20;
  const size_t count = std::min(chosen.size(), std::clamp<size_t>(kValues / pairs.width(), 1, 32));
  for (size_t i = 0; i < count; ++i) pairs.read(chosen[i * chosen.size() / count], a.emplace_back(), b.emplace_back());
}

std::string find_cause(const std::string& stage, const Sample& sample) {
  const Guesser guess(sample);
  // The fewer numbers a guess is free to fit, the earlier it comes.
  std::vector<std::string> causes{guess.not_finite(), guess.constant_factor()};
  const auto for_each_head_size = [&](std::string (Guesser::*method)(size_t) const) {
    for (const size_t head : kHeadSizes) {
      if (guess.splits_into_heads(head)) causes.push_back((guess.*method)(head));
    }
  };
  if (stage == "logits") causes.push_back(find_missing_soft_cap(sample));
  for_each_head_size(&Guesser::permuted_heads);
  for_each_head_size(&Guesser::interleaved_halves);
  causes.push_back(guess.factor_for_each_row());
  for_each_head_size(&Guesser::factor_for_each_head);
  causes.push_back(guess.factor_for_each_column());
  if (stage.ends_with(".attention")) for_each_head_size(&Guesser::only_some_heads);
  const auto found = std::ranges::find_if(causes, [](const std::string& cause) { return !cause.empty(); });
  return found == causes.end() ? "" : *found;
}

std::string find_missing_soft_cap(const Sample& logits) {
  constexpr double kClearlyNearer = 0.85;
  const double limit = kClearlyNearer * error_between(logits.a, logits.b);
  const char* trace = error_between(logits.a, capped(logits.b)) < limit   ? "B"
                      : error_between(capped(logits.a), logits.b) < limit ? "A"
                                                                          : nullptr;
  return trace ? fmt::format("{0} lacks the soft cap, {1} * tanh(z / {1}).", trace, kSoftCap) : "";
}

std::string hint_from_positions(const std::string& stage, int first_wrong) {
  constexpr int kShortestWindow = 8;
  if (stage.ends_with("_rope")) {
    return "RoPE pairs n with n + half a head. A full layer turns only the first quarter of its pairs, with a base of "
           "its own and exponents over the whole head.";
  }
  if (!stage.ends_with(".attention") || first_wrong == 0) return {};
  if (first_wrong == 1) {
    return "Position 0, whose one key always has weight 1, agrees, so the scores or the mask differ. Scores are not "
           "divided by the root of the head size.";
  }
  const bool is_window = first_wrong >= kShortestWindow && std::has_single_bit(static_cast<unsigned>(first_wrong));
  return fmt::format("The first {} positions agree, so the masks differ{}.", first_wrong,
                     is_window ? ", perhaps by a sliding window of that length" : ", as they may over an image");
}

}  // namespace gemlet

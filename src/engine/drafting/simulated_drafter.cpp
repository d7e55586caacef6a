#include "engine/drafting/simulated_drafter.h"

#include <algorithm>
#include <cstdlib>
#include <iterator>
#include <random>
#include <sstream>

#include "base/fail.h"

namespace gemlet {
namespace {

class SimulatedDrafter final : public Drafter {
 public:
  SimulatedDrafter(std::unique_ptr<Drafter> drafter, std::vector<double> rates)
      : drafter_(std::move(drafter)), rates_(std::move(rates)) {}

  StateRequest needs() const override { return drafter_->needs(); }

  void propose(std::span<const DraftOrder> orders) override {
    drafter_->propose(orders);
    for (const DraftOrder& order : orders) {
      const double luck = std::uniform_real_distribution()(random_);
      const int32_t right = order.tokens.back();
      for (size_t i = 0; int32_t & draft : order.state.drafts) {
        draft = i < rates_.size() && luck < rates_[i] ? right : right ^ 1;
        ++i;
      }
    }
  }

 private:
  std::unique_ptr<Drafter> drafter_;
  std::vector<double> rates_;
  std::mt19937 random_;
};

}  // namespace

std::unique_ptr<Drafter> simulate_if_asked(std::unique_ptr<Drafter> drafter) {
  const char* listed = std::getenv("GEMLET_SIMULATED_ACCEPTANCE");
  if (!drafter || !listed) return drafter;
  std::istringstream words(listed);
  std::vector<double> rates(std::istream_iterator<double>(words), {});
  if (!words.eof() || std::ranges::any_of(rates, [](double rate) { return rate < 0 || rate > 1; })) {
    fail(ErrorKind::usage, "GEMLET_SIMULATED_ACCEPTANCE takes shares from 0 to 1, with spaces between, not {}", listed);
  }
  return std::make_unique<SimulatedDrafter>(std::move(drafter), std::move(rates));
}

}  // namespace gemlet

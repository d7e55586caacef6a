// Numbers within bounds, read a byte at a time. A byte is refused unless the number can still end well.
#pragma once

#include <cstdint>
#include <limits>
#include <vector>

namespace gemlet::grammar {

// A number of up to 20 digits before the point and 18 after it, in units of the last place.
using Decimal = __int128;

class NumberRule {
 public:
  static bool takes_factor(double factor);  // Whether it is positive and a Decimal.

  void require_whole();
  void require_at_least(double bound, bool exclusive);
  void require_at_most(double bound, bool exclusive);
  void require_multiple_of(double factor);
  void forbid_multiples_of(double factor);

  bool admits(double value) const;
  bool is_possible() const;
  bool has_crossed_bounds() const { return low_value_ > high_value_; }

 private:
  friend class NumberReader;

  void require_step(Decimal step);
  bool admits_any(bool negative, Decimal first, Decimal last) const;  // Of these magnitudes. There is no -0.

  static constexpr Decimal kOne = 1'000'000'000'000'000'000;
  static constexpr Decimal kLargest = kOne * kOne * 100 - 1;

  // Both are inclusive. Rounding keeps order, so text within the first pair parses to a value within the second.
  Decimal low_ = -kLargest;
  Decimal high_ = kLargest;
  double low_value_ = std::numeric_limits<double>::lowest();
  double high_value_ = std::numeric_limits<double>::max();
  Decimal step_ = 1;
  bool whole_ = false;
  std::vector<Decimal> non_factors_;
};

// An exponent is only offered after digits that could have done without one, so 1e-5 in (0, 0.1] becomes 0.00001.
class NumberReader {
 public:
  explicit NumberReader(const NumberRule& rule) : rule_(&rule) {}

  // After a refusal the reader is of no more use.
  bool push(uint8_t byte);
  bool is_complete() const;
  double value() const { return value_with(negative_exponent_ ? -exponent_ : exponent_); }

 private:
  enum class Part : uint8_t { start, whole, fraction, exponent_sign, exponent };

  bool push_digit(int digit);
  bool takes_point() const;
  void begin(Part part);
  bool can_end_well() const;
  bool whole_can_end_well() const;
  bool exponent_can_end_well(bool negative) const;
  bool admits_exponents(bool negative, int first, int last) const;  // Any of them.
  double value_with(int exponent) const;

  Decimal magnitude_ = 0;  // Before any exponent.
  const NumberRule* rule_;
  int16_t exponent_ = 0;
  Part part_ = Part::start;
  uint8_t digits_ = 0;  // Of this part.
  bool negative_ = false;
  bool negative_exponent_ = false;
};

}  // namespace gemlet::grammar

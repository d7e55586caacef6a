#include "text/grammar/numbers.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstdlib>
#include <string_view>
#include <utility>

namespace gemlet::grammar {
namespace {

constexpr int kWholeDigits = 20;
constexpr int kFractionDigits = 18;
constexpr int kExponentDigits = 3;
constexpr int kMaxExponent = 288;  // Keeps any digits within the range of a double.
constexpr double kInfinity = std::numeric_limits<double>::infinity();

constexpr auto kPowers = [] {
  std::array<Decimal, kWholeDigits + kFractionDigits + 1> powers{1};
  for (size_t power = 1; power < powers.size(); ++power) powers[power] = powers[power - 1] * 10;
  return powers;
}();

// The shortest digits that stand for `value`, rounded down. What is too large becomes just too large.
Decimal round_down(double value) {
  if (std::abs(value) >= 1e20) return value < 0 ? -kPowers.back() : kPowers.back();
  std::array<char, 400> buffer{};
  const char* end = std::to_chars(buffer.begin(), buffer.end(), std::abs(value), std::chars_format::fixed).ptr;
  const std::string_view text(buffer.data(), end - buffer.data());

  int power = static_cast<int>(std::min(text.find('.'), text.size())) + kFractionDigits;
  Decimal magnitude = 0;
  for (const char digit : text) {
    if (digit == '.') continue;
    if (power == 0) return value < 0 ? -magnitude - 1 : magnitude;
    magnitude += (digit - '0') * kPowers[--power];
  }
  return value < 0 ? -magnitude : magnitude;
}

Decimal round_up(double value) { return -round_down(-value); }

Decimal common_divisor(Decimal a, Decimal b) {
  while (b != 0) a = std::exchange(b, a % b);
  return a;
}

}  // namespace

bool NumberRule::takes_factor(double factor) { return factor > 0 && round_down(factor) == round_up(factor); }

void NumberRule::require_whole() {
  whole_ = true;
  require_step(kOne);
}

void NumberRule::require_at_least(double bound, bool exclusive) {
  low_value_ = std::max(low_value_, exclusive ? std::nextafter(bound, kInfinity) : bound);
  low_ = std::max(low_, round_up(low_value_));
}

void NumberRule::require_at_most(double bound, bool exclusive) {
  high_value_ = std::min(high_value_, exclusive ? std::nextafter(bound, -kInfinity) : bound);
  high_ = std::min(high_, round_down(high_value_));
}

void NumberRule::require_multiple_of(double factor) { require_step(round_down(factor)); }

void NumberRule::forbid_multiples_of(double factor) { non_factors_.push_back(round_down(factor)); }

void NumberRule::require_step(Decimal step) {
  const Decimal factor = step / common_divisor(step, step_);
  step_ = factor > kLargest / step_ ? kLargest + 1 : step_ * factor;
}

bool NumberRule::admits(double value) const {
  if (value < low_value_ || value > high_value_) return false;
  if (!non_factors_.empty()) {
    if (std::abs(value) >= 1e20 || round_down(value) != round_up(value)) return false;
    if (std::ranges::any_of(non_factors_, [&](Decimal factor) { return round_down(value) % factor == 0; }))
      return false;
  }
  return step_ == 1 || (round_down(value) == round_up(value) && round_down(value) % step_ == 0);
}

bool NumberRule::is_possible() const { return admits_any(false, 0, kLargest) || admits_any(true, 0, kLargest); }

bool NumberRule::admits_any(bool negative, Decimal first, Decimal last) const {
  first = std::max(first, negative ? std::max<Decimal>(-high_, 1) : low_);
  last = std::min(last, negative ? -low_ : high_);
  if (non_factors_.empty()) return first <= last && last - last % step_ >= first;

  // With many digits, a fraction would be rounded to a double that may well be a multiple.
  constexpr int kTries = 64;
  const Decimal step = step_ == 1 ? kOne / 1'000'000 : step_;
  if (!whole_) last = std::min(last, kOne * 1'000'000'000);
  Decimal candidate = last - last % step;
  for (int tried = 0; first <= last && candidate >= first && tried < kTries; ++tried, candidate -= step) {
    if (std::ranges::none_of(non_factors_, [&](Decimal factor) { return candidate % factor == 0; })) return true;
  }
  return false;
}

bool NumberReader::push(uint8_t byte) {
  if (byte >= '0' && byte <= '9') return push_digit(byte - '0') && can_end_well();

  const bool after_digits = digits_ > 0 && part_ != Part::exponent;
  if (byte == '-' && part_ == Part::start) {
    negative_ = true;
    begin(Part::whole);
  } else if (byte == '.' && after_digits && part_ == Part::whole && takes_point()) {
    begin(Part::fraction);
  } else if ((byte == 'e' || byte == 'E') && after_digits && rule_->step_ == 1 && rule_->non_factors_.empty()) {
    begin(Part::exponent_sign);
  } else if ((byte == '-' || byte == '+') && part_ == Part::exponent_sign) {
    negative_exponent_ = byte == '-';
    begin(Part::exponent);
  } else {
    return false;
  }
  return can_end_well();
}

// With a point a number is read as a double, and a large multiple would be rounded to one that is none.
bool NumberReader::takes_point() const {
  constexpr Decimal kExactlyHeld = NumberRule::kOne << 53;
  return !rule_->whole_ && (magnitude_ < kExactlyHeld || rule_->step_ % NumberRule::kOne != 0);
}

void NumberReader::begin(Part part) {
  part_ = part;
  digits_ = 0;
}

bool NumberReader::push_digit(int digit) {
  if (part_ == Part::start) begin(Part::whole);
  if (part_ == Part::exponent_sign) begin(Part::exponent);
  ++digits_;

  if (part_ == Part::whole) {
    if (digits_ > kWholeDigits || (digits_ > 1 && magnitude_ == 0)) return false;
    magnitude_ = magnitude_ * 10 + digit * NumberRule::kOne;
  } else if (part_ == Part::fraction) {
    if (digits_ > kFractionDigits) return false;
    magnitude_ += digit * kPowers[kFractionDigits - digits_];
  } else {
    if (digits_ > kExponentDigits) return false;
    exponent_ = static_cast<int16_t>(exponent_ * 10 + digit);
  }
  return true;
}

bool NumberReader::can_end_well() const {
  switch (part_) {
    case Part::fraction:
      return rule_->admits_any(negative_, magnitude_, magnitude_ + kPowers[kFractionDigits - digits_] - 1);
    case Part::exponent_sign: return exponent_can_end_well(false) || exponent_can_end_well(true);
    case Part::exponent: return exponent_can_end_well(negative_exponent_);
    default: return whole_can_end_well();
  }
}

bool NumberReader::whole_can_end_well() const {
  const int most = digits_ > 0 && magnitude_ == 0 ? 0 : kWholeDigits - digits_;
  for (int more = 0; more <= most; ++more) {
    const Decimal first = magnitude_ * kPowers[more];
    if (rule_->admits_any(negative_, first, first + kPowers[kFractionDigits + more] - 1)) return true;
  }
  return false;
}

bool NumberReader::exponent_can_end_well(bool negative) const {
  for (int more = 0, scale = 1; more <= kExponentDigits - digits_; ++more, scale *= 10) {
    const int last = std::min((exponent_ + 1) * scale - 1, kMaxExponent);
    if (admits_exponents(negative, exponent_ * scale, last)) return true;
  }
  return false;
}

// The value moves one way with the exponent, so the two ends of a range mostly decide.
bool NumberReader::admits_exponents(bool negative, int first, int last) const {
  if (first > last) return false;
  const double first_value = value_with(negative ? -first : first);
  if (rule_->admits(first_value)) return true;
  const double last_value = value_with(negative ? -last : last);
  if (std::max(first_value, last_value) < rule_->low_value_) return false;
  if (std::min(first_value, last_value) > rule_->high_value_) return false;
  const int middle = (first + last) / 2;
  return admits_exponents(negative, first + 1, middle) || admits_exponents(negative, middle + 1, last);
}

double NumberReader::value_with(int exponent) const {
  const std::string text = fmt::format("{}e{}", negative_ ? -magnitude_ : magnitude_, exponent - kFractionDigits);
  return std::strtod(text.c_str(), nullptr);
}

bool NumberReader::is_complete() const {
  if (digits_ == 0) return false;
  if (part_ != Part::exponent) return rule_->admits_any(negative_, magnitude_, magnitude_);
  return rule_->admits(value());
}

}  // namespace gemlet::grammar

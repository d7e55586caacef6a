#include "cli/number_list.h"

#include <algorithm>

namespace gemlet::cli {

void NumberList::add_to(Flags& flags, const std::string& name, const std::string& help) {
  name_ = name;
  flags.value(name, "0,5-9,last", help, [this](const std::string& text) { parse(text); });
}

void NumberList::parse(const std::string& text) {
  const auto number = [&](std::string_view word) {
    word.remove_prefix(std::min(word.size(), word.find_first_not_of(' ')));
    word = word.substr(0, word.find_last_not_of(' ') + 1);
    if (word == "last") return kLast;
    int value = 0;
    const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), value);
    if (error != std::errc() || end != word.data() + word.size() || value < 0) {
      fail(ErrorKind::usage, "{} takes numbers and ranges such as 0,5-9,last, not '{}'", name_, text);
    }
    return value;
  };
  for (size_t start = 0; start <= text.size();) {
    const std::string_view item = std::string_view(text).substr(start, text.find(',', start) - start);
    const size_t dash = item.find('-');
    ranges_.emplace_back(number(item.substr(0, dash)), number(dash == item.npos ? item : item.substr(dash + 1)));
    start += item.size() + 1;
  }
}

std::vector<int> NumberList::among(int count) const {
  std::vector<bool> chosen(is_given() ? count : 0);
  for (auto [first, last] : ranges_) {
    if (first == kLast) first = count - 1;
    if (last == kLast) last = count - 1;
    if (std::max(first, last) >= count) {
      fail(ErrorKind::usage, "{} has {}, but they run from 0 to {}", name_, std::max(first, last), count - 1);
    }
    if (first > last) fail(ErrorKind::usage, "{} has the range {}-{}, which runs backwards", name_, first, last);
    std::fill(chosen.begin() + first, chosen.begin() + last + 1, true);
  }
  std::vector<int> numbers;
  for (int number = 0; number < std::ssize(chosen); ++number) {
    if (chosen[number]) numbers.push_back(number);
  }
  return numbers;
}

std::string describe_numbers(const std::vector<int>& numbers) {
  constexpr size_t kLongest = 60;
  std::string text;
  for (size_t first = 0, last = 0; first < numbers.size(); first = ++last) {
    if (text.size() > kLongest) return fmt::format("{}, ... ({} in all)", text, numbers.size());
    while (last + 1 < numbers.size() && numbers[last + 1] == numbers[last] + 1) ++last;
    text += fmt::format("{}{}", text.empty() ? "" : ", ", numbers[first]);
    if (last > first) text += fmt::format("-{}", numbers[last]);
  }
  return text;
}

}  // namespace gemlet::cli

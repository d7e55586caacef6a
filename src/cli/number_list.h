#pragma once

#include <string>
#include <vector>

#include "cli/flags.h"

namespace gemlet::cli {

// A flag's choice among numbered things, such as "0,5-9,last".
class NumberList {
 public:
  void add_to(Flags& flags, const std::string& name, const std::string& help);

  bool is_given() const { return !ranges_.empty(); }

  // Ascending and each once; none if the flag was not given. Throws a usage error for one that is not below `count`.
  std::vector<int> among(int count) const;

 private:
  static constexpr int kLast = -1;

  void parse(const std::string& text);

  std::string name_;
  std::vector<std::pair<int, int>> ranges_;
};

// "0, 5-9", for ascending numbers. A long list is cut short.
std::string describe_numbers(const std::vector<int>& numbers);

}  // namespace gemlet::cli

#pragma once

#include <charconv>
#include <cstdlib>
#include <functional>
#include <string>
#include <vector>

#include "base/fail.h"

namespace gemlet::cli {

constexpr int kLargestCount = 1 << 30;

// Adds flags to one command. A name without dashes is a positional argument, and "model,-m" is both.
class Flags {
 public:
  using Take = std::function<void(const std::string&)>;

  virtual ~Flags() = default;

  // The help lists the flags that follow under this.
  virtual void heading(const std::string& text) = 0;

  virtual void toggle(const std::string& name, bool& target, const std::string& help) = 0;

  // A flag that is given twice takes its last value, so that an alias can be overridden.
  virtual void value(const std::string& name, const std::string& kind, const std::string& help, const Take& take) = 0;

  // Takes every value, in the order in which the repeated flags of the command were given.
  virtual void repeated(const std::string& name, const std::string& kind, const std::string& help,
                        const Take& take) = 0;

  // Takes all the positional arguments, however many.
  virtual void words(const std::string& name, const std::string& kind, std::vector<std::string>& target,
                     const std::string& help) = 0;

  // Rules for flags that were added, each by one of its names.
  virtual void require_once(const std::string& name) = 0;
  virtual void exclude(const std::string& name, const std::vector<std::string>& others) = 0;

  template <class Target>
  void text(const std::string& name, const std::string& kind, Target& target, const std::string& help) {
    value(name, kind, help, [&target](const std::string& given) { target = given; });
  }

  template <class Target, class Number>
  void number(const std::string& name, Target& target, Number least, Number most, const std::string& help) {
    value(name, std::is_integral_v<Number> ? "N" : "X", help, [=, &target](const std::string& given) {
      Number parsed{};
      if (!parse(given, parsed) || !(parsed >= least && parsed <= most)) {
        fail(ErrorKind::usage, "{} takes a {}number from {} to {}, not '{}'", name,
             std::is_integral_v<Number> ? "whole " : "", least, most, given);
      }
      target = parsed;
    });
  }

  void choice(const std::string& name, const std::vector<std::string>& choices, const std::string& help,
              const Take& take);
  void size(const std::string& name, uint64_t& target, const std::string& help);
  void tokens(const std::string& name, int& target, const std::string& help);  // "8k" is 8,192.

 private:
  template <class Integer>
  static bool parse(const std::string& text, Integer& number) {
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
    return error == std::errc() && end == text.data() + text.size();
  }

  static bool parse(const std::string& text, float& number) {
    char* end = nullptr;
    number = std::strtof(text.c_str(), &end);
    return !text.empty() && *end == '\0';
  }
};

}  // namespace gemlet::cli

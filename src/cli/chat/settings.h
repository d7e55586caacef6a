#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "gemlet/request.h"

namespace gemlet::cli {

// What /set changes. Its names and values are those of the sampling flags.
class ChatSettings {
 public:
  explicit ChatSettings(const Request& given) : given_(given), request_(given) {}

  static std::vector<std::string> names();

  const Request& request() const { return request_; }  // Without a prompt.

  // "temperature 0.2" sets one, and "temperature" alone puts it back. Returns what to tell the user.
  std::string set(std::string_view line);

  std::string describe() const;

 private:
  Request given_;                               // By the command line.
  std::map<std::string, std::string> changed_;  // As they were typed.
  Request request_;
};

}  // namespace gemlet::cli

// For the sources that build what --json prints.
#pragma once

#include <nlohmann/json.hpp>

#include "cli/terminal.h"

namespace gemlet::cli {

using OrderedJson = nlohmann::ordered_json;

// On one line. An infinity or a NaN comes out as null.
inline void print_object(const OrderedJson& object) {
  print(object.dump(-1, ' ', false, OrderedJson::error_handler_t::replace) + "\n");
}

}  // namespace gemlet::cli

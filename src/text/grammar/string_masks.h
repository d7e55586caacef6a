#pragma once

#include <cstddef>
#include <span>
#include <string_view>

#include "text/grammar/string_reader.h"
#include "text/grammar/token_tables.h"

namespace gemlet::grammar {

// Adds the plain tokens that a string can go on with from `at`, other than those that spell one of `dead_ends`.
// Returns the work that this took, in steps of a few nanoseconds.
size_t add_plain_tokens(const StringRule& rule, StringPosition at, std::span<const std::u32string_view> dead_ends,
                        const TokenTables& tables, TokenMask& mask);

}  // namespace gemlet::grammar

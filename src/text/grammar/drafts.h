// Which keywords each draft of JSON Schema has.
#pragma once

#include <optional>
#include <string_view>

namespace gemlet::grammar {

enum class SchemaDraft { v3, v4, v6, v7, v2019, v2020 };

// By the value of `$schema`.
std::optional<SchemaDraft> find_draft(std::string_view uri);

// Whether `keyword` belongs to other drafts only, so that a validator of this one ignores it.
bool lacks_keyword(SchemaDraft draft, std::string_view keyword);

}  // namespace gemlet::grammar

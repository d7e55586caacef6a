#include "text/guide.h"

#include "base/fail.h"

namespace gemlet {

class Guide::State {};

Guide::Guide(const Tokenizer&, const TokenIndex&, const Request& request, std::span<const int32_t>,
             std::span<const int32_t>) {
  if (!request.schema.empty()) fail(ErrorKind::usage, "This build cannot hold an answer to a schema.");
}

Guide::Guide(Guide&&) noexcept = default;
Guide& Guide::operator=(Guide&&) noexcept = default;
Guide::~Guide() = default;

Allowed Guide::allowed() { return {}; }
void Guide::push(int32_t) {}
bool Guide::looping() const { return false; }

}  // namespace gemlet

#include "text/token_index.h"

#include "text/grammar/token_tables.h"

namespace gemlet {

const grammar::TokenTables& TokenIndex::tables() const {
  const std::lock_guard lock(mutex_);
  if (!tables_) tables_ = std::make_shared<const grammar::TokenTables>(tokenizer_);
  return *tables_;
}

}  // namespace gemlet

#include "os/page_cache.h"

#include <fcntl.h>

namespace gemlet {
namespace {

void drop([[maybe_unused]] const File& file, [[maybe_unused]] uint64_t offset, [[maybe_unused]] uint64_t bytes) {
#ifdef POSIX_FADV_DONTNEED
  if (file.is_computed()) return;
  ::posix_fadvise(file.descriptor(), static_cast<off_t>(offset), static_cast<off_t>(bytes), POSIX_FADV_DONTNEED);
#endif
}

}  // namespace

void drop_from_page_cache(const StoredTensor& matrix) {
  for (const auto& [extent, row_bytes] : matrix.planes()) {
    if (row_bytes > 0) drop(*extent.file, extent.offset, row_bytes * matrix.rows);
  }
}

void drop_from_page_cache(const File& file) { drop(file, 0, file.size()); }

}  // namespace gemlet

#include "os/page_cache.h"

#include <fcntl.h>

namespace gemlet {

void drop_from_page_cache([[maybe_unused]] const StoredTensor& matrix) {
#ifdef POSIX_FADV_DONTNEED
  for (const auto& [extent, row_bytes] : matrix.planes()) {
    if (row_bytes == 0 || extent.file->is_computed()) continue;
    ::posix_fadvise(extent.file->descriptor(), static_cast<off_t>(extent.offset),
                    static_cast<off_t>(row_bytes * matrix.rows), POSIX_FADV_DONTNEED);
  }
#endif
}

}  // namespace gemlet

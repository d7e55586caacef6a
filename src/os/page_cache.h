#pragma once

#include "os/stored_tensor.h"

namespace gemlet {

// Asks the system to stop caching a matrix that nothing has mapped any more. A cgroup is charged for cached pages, and
// would make room for more of them by dropping some that are still needed.
void drop_from_page_cache(const StoredTensor& matrix);

// The same for a whole file. Pages that the drive does not have yet stay.
void drop_from_page_cache(const File& file);

}  // namespace gemlet

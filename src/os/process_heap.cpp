#include "os/process_heap.h"

#include <cstdlib>

#ifdef __GLIBC__
#include <malloc.h>
#endif

namespace gemlet {

void keep_heap_small() {
#ifdef __GLIBC__
  constexpr int kLargeBlock = 256 << 10;
  constexpr int kArenas = 4;  // What one request has freed is of use only to those that share its arena.
  ::mallopt(M_MMAP_THRESHOLD, kLargeBlock);
  ::mallopt(M_TRIM_THRESHOLD, kLargeBlock);
  ::mallopt(M_ARENA_MAX, kArenas);
#endif
}

void return_freed_memory() {
#ifdef __GLIBC__
  ::malloc_trim(0);
#endif
}

}  // namespace gemlet

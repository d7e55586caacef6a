#pragma once

namespace gemlet {

// Makes the allocator give freed memory back to the system, which a budget relies on. Left to itself, glibc keeps tens
// of megabytes for each thread that has once needed them. Call it before starting threads.
void keep_heap_small();

// Makes the allocator give the system what has been freed, which it would otherwise keep for each thread.
void return_freed_memory();

}  // namespace gemlet

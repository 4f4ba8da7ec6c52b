// The server's allocator is jemalloc. glibc's returns gRPC's read buffers to the system and faults
// them in again for each message, which costs a quarter of the wire's speed. It also keeps each
// thread's arena near its peak for ever.

// A thread of jemalloc's returns memory that has been unused for two seconds.
// NOLINTNEXTLINE(readability-identifier-naming,misc-use-internal-linkage): jemalloc looks it up.
const char* malloc_conf = "background_thread:true,dirty_decay_ms:2000,muzzy_decay_ms:0";

// The library has a copy of OpenBLAS to itself, so that NumPy's keeps its threads. The linker sends
// three of that copy's internal calls here, by --wrap, to make it behave as a guest.
#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <new>

namespace {

// OpenBLAS maps a buffer of at most this size for each product that runs at once, and keeps it.
constexpr size_t kBlasBufferBytes = size_t{129} << 20U;
std::atomic<int> buffers_in_use = 0;
std::atomic<int> buffers_mapped = 0;

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming): the linker names these.
extern "C" {

void* __real_blas_memory_alloc(int position);
void __real_blas_memory_free(void* buffer);

// OpenBLAS would otherwise start a thread for each core as it is loaded. The engine's own threads
// share a product.
int __wrap_openblas_num_threads_env() { return 1; }

// OpenBLAS ends the process if it can't map a buffer, so this tries first.
void* __wrap_blas_memory_alloc(int position) {
  if (const int count = ++buffers_in_use; count > buffers_mapped) {
    const size_t bytes = kBlasBufferBytes * std::max(count - buffers_mapped, 1);
    void* trial = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (trial == MAP_FAILED) {
      --buffers_in_use;
      throw std::bad_alloc();
    }
    munmap(trial, bytes);
    void* buffer = __real_blas_memory_alloc(position);
    buffers_mapped = count;
    return buffer;
  }
  return __real_blas_memory_alloc(position);
}

void __wrap_blas_memory_free(void* buffer) {
  __real_blas_memory_free(buffer);
  --buffers_in_use;
}

}  // extern "C"
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

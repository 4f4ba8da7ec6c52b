// Copies between a GPU and a caller's ordinary memory.
//
// The GPU can read and write only pinned memory. For any other, the driver copies through a pinned
// buffer of its own on one thread, at a fifth of the bus's speed. This does the same with several
// threads, and fills one buffer while the GPU empties another.
#pragma once

#include <cuda_runtime_api.h>

#include <array>

#include "common/thread_pool.h"
#include "server/runtime/types.h"

namespace ketstream::server {

// For one thread at a time, whose current device is always the same.
class CudaStaging {
 public:
  // With a pool of one thread, it takes no copy.
  explicit CudaStaging(ThreadPool* threads) : threads_(threads) {}
  CudaStaging(const CudaStaging&) = delete;
  CudaStaging& operator=(const CudaStaging&) = delete;
  ~CudaStaging();

  // Whether this is quicker than the driver for a copy of `bytes` at `host`. The first time that it
  // is, this pins its buffers.
  bool Takes(const void* host, uint64_t bytes);

  // As cudaMemcpyAsync with memory that isn't pinned: when it returns, the host's side is done.
  absl::Status Transfer(const Copy& copy, cudaMemcpyKind kind, cudaStream_t stream);

 private:
  static constexpr uint64_t kBufferBytes = uint64_t{2} << 20U;
  static constexpr size_t kBuffers = 3;

  void CopyOnHost(const Copy& copy) const;

  ThreadPool* const threads_;
  std::byte* buffers_ = nullptr;
  // The end of each buffer's last copy on the GPU.
  std::array<cudaEvent_t, kBuffers> ends_ = {};
  // Counts the pieces, which take the buffers in turn.
  uint64_t next_piece_ = 0;
};

}  // namespace ketstream::server

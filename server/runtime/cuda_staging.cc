#include "server/runtime/cuda_staging.h"

#include <algorithm>

#include "absl/status/status_macros.h"
#include "common/sizes.h"
#include "kernels/cuda/status.h"
#include "server/runtime/cuda_worker.h"

namespace ketstream::server {
namespace {

// What one thread copies at a time. That takes about as long as handing it out.
constexpr uint64_t kShareBytes = uint64_t{64} << 10U;

}  // namespace

CudaStaging::~CudaStaging() {
  for (cudaEvent_t end : ends_) {
    if (end != nullptr) CudaWarn(cudaEventDestroy(end), "cudaEventDestroy");
  }
  if (buffers_ != nullptr) CudaWarn(cudaFreeHost(buffers_), "cudaFreeHost");
}

bool CudaStaging::Takes(const void* host, uint64_t bytes) {
  if (threads_->threads() < 2 || bytes < 4 * kShareBytes) return false;
  const auto succeeds = [](cudaError_t error) { return CudaStatus(error, "").ok(); };
  cudaPointerAttributes attributes = {};
  if (!succeeds(cudaPointerGetAttributes(&attributes, host)) ||
      attributes.type != cudaMemoryTypeUnregistered)
    return false;
  // A failed call may leave anything in its result.
  for (cudaEvent_t& end : ends_) {
    cudaEvent_t made = end;
    if (end == nullptr && !succeeds(cudaEventCreateWithFlags(&made, cudaEventDisableTiming)))
      return false;
    end = made;
  }
  void* pinned = buffers_;
  if (buffers_ == nullptr && !succeeds(cudaMallocHost(&pinned, kBuffers * kBufferBytes)))
    return false;
  buffers_ = static_cast<std::byte*>(pinned);
  return true;
}

absl::Status CudaStaging::Transfer(const Copy& copy, cudaMemcpyKind kind, cudaStream_t stream) {
  const bool is_to_gpu = kind == cudaMemcpyHostToDevice;
  const uint64_t pieces = CeilDiv(copy.bytes, kBufferBytes);
  const uint64_t first = std::exchange(next_piece_, next_piece_ + pieces);
  const auto end_of = [&](uint64_t piece) { return ends_[(first + piece) % kBuffers]; };
  // A piece's copy into its buffer, or out of it.
  const auto half = [&](uint64_t piece, bool fills) -> Copy {
    std::byte* buffer = buffers_ + (first + piece) % kBuffers * kBufferBytes;
    const uint64_t offset = piece * kBufferBytes;
    return {fills ? buffer : copy.to + offset, fills ? copy.from + offset : buffer,
            std::min(kBufferBytes, copy.bytes - offset)};
  };
  const auto await = [&](uint64_t piece) {
    return CudaStatus(cudaEventSynchronize(end_of(piece)), "a kernel or copy");
  };
  // The GPU runs this many pieces ahead of the host on the way back.
  const uint64_t lead = is_to_gpu ? 0 : kBuffers - 1;
  for (uint64_t piece = 0; piece < pieces + lead; ++piece) {
    if (piece < pieces) {
      ABSL_RETURN_IF_ERROR(await(piece));
      if (is_to_gpu) CopyOnHost(half(piece, true));
      const auto [to, from, bytes] = half(piece, !is_to_gpu);
      ABSL_RETURN_IF_ERROR(
          CudaStatus(cudaMemcpyAsync(to, from, bytes, kind, stream), "cudaMemcpyAsync"));
      ABSL_RETURN_IF_ERROR(CudaStatus(cudaEventRecord(end_of(piece), stream), "cudaEventRecord"));
    }
    if (is_to_gpu || piece < lead) continue;
    ABSL_RETURN_IF_ERROR(await(piece - lead));
    CopyOnHost(half(piece - lead, false));
  }
  return absl::OkStatus();
}

void CudaStaging::CopyOnHost(const Copy& copy) const {
  threads_->ForEach(static_cast<int64_t>(CeilDiv(copy.bytes, kShareBytes)), [&](int64_t share) {
    const uint64_t offset = share * kShareBytes;
    std::copy_n(copy.from + offset, std::min(kShareBytes, copy.bytes - offset), copy.to + offset);
  });
}

}  // namespace ketstream::server

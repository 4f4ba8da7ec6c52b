#include "server/runtime/cuda_guests.h"

#include "absl/cleanup/cleanup.h"
#include "absl/status/status_macros.h"
#include "common/error.h"
#include "server/runtime/cuda_scope.h"
#include "server/runtime/cuda_staging.h"
#include "server/runtime/cuda_worker.h"

namespace ketstream::server {

class CudaGuests::Lane {
 public:
  explicit Lane(ThreadPool* copiers) : staging_(copiers) {}
  ~Lane() {
    if (own_stream_ != nullptr) CudaWarn(cudaStreamDestroy(own_stream_), "cudaStreamDestroy");
    CudaWarn(cudaFree(faults_), "cudaFree");
    CudaWarn(cudaFreeHost(raised_), "cudaFreeHost");
  }

  absl::Status Open() {
    // A failed call may leave anything in its result.
    ABSL_RETURN_IF_ERROR(CudaStatus(
        cudaStreamCreateWithFlags(&context_.stream, cudaStreamNonBlocking), "cudaStreamCreate"));
    own_stream_ = context_.stream;
    ABSL_RETURN_IF_ERROR(CudaStatus(
        cudaMalloc(reinterpret_cast<void**>(&faults_), 2 * sizeof(*faults_)), "cudaMalloc"));
    ABSL_RETURN_IF_ERROR(
        CudaStatus(cudaMallocHost(reinterpret_cast<void**>(&raised_), 2 * sizeof(*raised_)),
                   "cudaMallocHost"));
    return ClearFault();
  }

  cudaStream_t own_stream() const { return own_stream_; }

  // A step that nobody waits for reports to a second sink, which is never read.
  absl::Status Enqueue(const Step& step, cudaStream_t stream, bool is_watched) {
    const int sink = is_watched ? 0 : 1;
    context_.stream = stream;
    context_.faults = {.first = faults_ + sink, .raised = raised_ + sink};
    for (const Copy& copy : step.copies_in)
      ABSL_RETURN_IF_ERROR(Transfer(copy, cudaMemcpyHostToDevice));
    for (const auto& [loop, begin, end] : step.kernels)
      ABSL_RETURN_IF_ERROR(loop->run(context_, begin, end));
    for (const Copy& copy : step.copies_out)
      ABSL_RETURN_IF_ERROR(Transfer(copy, cudaMemcpyDeviceToHost));
    return absl::OkStatus();
  }

  absl::Status Wait(Step& step) {
    ABSL_RETURN_IF_ERROR(CudaStatus(cudaStreamSynchronize(context_.stream), "a kernel or copy"));
    if (*raised_ == 0) return absl::OkStatus();
    step.fault = kernels::MakeFault(0, 0, {});
    return ClearFault();
  }

 private:
  absl::Status Transfer(const Copy& copy, cudaMemcpyKind kind) {
    if (staging_.Takes(kind == cudaMemcpyHostToDevice ? copy.from : copy.to, copy.bytes))
      return staging_.Transfer(copy, kind, context_.stream);
    return CudaStatus(cudaMemcpyAsync(copy.to, copy.from, copy.bytes, kind, context_.stream),
                      "cudaMemcpyAsync");
  }

  absl::Status ClearFault() {
    *raised_ = 0;
    ABSL_RETURN_IF_ERROR(CudaStatus(
        cudaMemsetAsync(faults_, 0xFF, 2 * sizeof(*faults_), own_stream_), "cudaMemsetAsync"));
    return CudaStatus(cudaStreamSynchronize(own_stream_), "cudaStreamSynchronize");
  }

  CudaStaging staging_;
  cudaStream_t own_stream_ = nullptr;
  kernels::Fault* faults_ = nullptr;
  uint32_t* raised_ = nullptr;
  kernels::cuda::Context context_;
};

CudaGuests::CudaGuests(int ordinal, ThreadPool* copiers) : ordinal_(ordinal), copiers_(copiers) {}

CudaGuests::~CudaGuests() {
  for (const Running& each : running_) spare_events_.push_back(each.end);
  for (cudaEvent_t event : spare_events_) CudaWarn(cudaEventDestroy(event), "cudaEventDestroy");
}

absl::Status CudaGuests::Run(Step& step, const Guest& guest) {
  const CudaScope scope(ordinal_);
  ABSL_RETURN_IF_ERROR(scope.status());
  ABSL_ASSIGN_OR_RETURN(std::unique_ptr<Lane> lane, TakeLane());
  const absl::Cleanup give_back = [&] {
    const absl::MutexLock lock(mutex_);
    idle_lanes_.push_back(std::move(lane));
  };
  auto* const stream = static_cast<cudaStream_t>(guest.stream.value_or(lane->own_stream()));
  cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
  ABSL_RETURN_IF_ERROR(
      CudaStatus(cudaStreamIsCapturing(stream, &capture), "cudaStreamIsCapturing"));
  if (capture != cudaStreamCaptureStatusNone)
    return Error(Cause::kBadPlace, "a call can't be captured in a CUDA graph; make it outside");

  const bool is_watched = guest.left_running == nullptr;
  absl::Status status = CatchingFailures([&] { return lane->Enqueue(step, stream, is_watched); });
  // Even after an error, what has been queued uses the step's memory.
  if (is_watched || !status.ok() || !KeepWhileRunning(guest.left_running, stream))
    status.Update(lane->Wait(step));
  if (is_watched) DropFinished();
  return status;
}

absl::StatusOr<std::unique_ptr<CudaGuests::Lane>> CudaGuests::TakeLane() {
  absl::ReleasableMutexLock lock(mutex_);
  if (!idle_lanes_.empty()) {
    std::unique_ptr<Lane> lane = std::move(idle_lanes_.back());
    idle_lanes_.pop_back();
    return lane;
  }
  // So that giving a lane back allocates nothing.
  idle_lanes_.reserve(idle_lanes_.capacity() + 1);
  lock.Release();
  auto lane = std::make_unique<Lane>(copiers_);
  ABSL_RETURN_IF_ERROR(lane->Open());
  return lane;
}

bool CudaGuests::KeepWhileRunning(std::shared_ptr<void> owner, cudaStream_t stream) {
  constexpr size_t kMostRunning = 16;
  const absl::MutexLock lock(mutex_);
  if (running_.size() >= kMostRunning) return false;
  if (cudaEvent_t made = nullptr; spare_events_.empty()) {
    if (!CudaStatus(cudaEventCreateWithFlags(&made, cudaEventDisableTiming), "").ok()) return false;
    spare_events_.push_back(made);
  }
  if (!CudaStatus(cudaEventRecord(spare_events_.back(), stream), "").ok()) return false;
  running_.push_back({std::move(owner), spare_events_.back()});
  spare_events_.pop_back();
  return true;
}

void CudaGuests::DropFinished() {
  const absl::MutexLock lock(mutex_);
  while (!running_.empty() && cudaEventQuery(running_.front().end) == cudaSuccess) {
    spare_events_.push_back(running_.front().end);
    running_.pop_front();
  }
}

}  // namespace ketstream::server

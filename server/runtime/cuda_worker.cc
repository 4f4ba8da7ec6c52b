#include "server/runtime/cuda_worker.h"

#include <algorithm>
#include <nvtx3/nvtx3.hpp>

#include "absl/log/log.h"
#include "absl/status/status_macros.h"
#include "absl/time/clock.h"
#include "common/spin.h"
#include "kernels/cuda/backend.h"
#include "kernels/cuda/status.h"
#include "server/runtime/cuda_scope.h"
#include "server/runtime/cuda_staging.h"

namespace ketstream::server {
namespace {

using kernels::Fault;

struct Nvtx {
  static constexpr const char* name = "ketstream";  // NOLINT(readability-identifier-naming)
};
using Range = nvtx3::scoped_range_in<Nvtx>;

// A group's copies in, kernels and copies out each go together. Beside another busy process, a
// kernel waits for a time slice, and a copy between two kernels would cost one more.
class CudaWorker : public Worker {
 public:
  CudaWorker(int ordinal, ThreadPool* copiers) : ordinal_(ordinal), staging_(copiers) {}

  ~CudaWorker() override {
    CudaWarn(cudaSetDevice(ordinal_), "cudaSetDevice");
    for (cudaEvent_t event : events_) {
      if (event != nullptr) CudaWarn(cudaEventDestroy(event), "cudaEventDestroy");
    }
    if (stream_ != nullptr) CudaWarn(cudaStreamDestroy(stream_), "cudaStreamDestroy");
    CudaWarn(cudaFree(faults_), "cudaFree");
    CudaWarn(cudaFreeHost(raised_), "cudaFreeHost");
  }

  absl::Status Open(bool urgent) {
    ABSL_RETURN_IF_ERROR(CudaStatus(cudaSetDevice(ordinal_), "cudaSetDevice"));
    // A failed call may leave anything in its result.
    ABSL_RETURN_IF_ERROR(CudaStatus(
        cudaStreamCreateWithPriority(&context_.stream, cudaStreamNonBlocking, urgent ? -1 : 0),
        "cudaStreamCreate"));
    stream_ = context_.stream;
    for (cudaEvent_t& event : events_) {
      const unsigned flags = &event == &events_.back() ? cudaEventBlockingSync : cudaEventDefault;
      ABSL_RETURN_IF_ERROR(CudaStatus(cudaEventCreateWithFlags(&event, flags), "cudaEventCreate"));
    }
    ABSL_RETURN_IF_ERROR(
        CudaStatus(cudaMalloc(reinterpret_cast<void**>(&faults_), kMaxStepsInGroup * sizeof(Fault)),
                   "cudaMalloc"));
    ABSL_RETURN_IF_ERROR(CudaStatus(
        cudaMallocHost(reinterpret_cast<void**>(&raised_), kMaxStepsInGroup * sizeof(*raised_)),
        "cudaMallocHost"));
    return ClearFaults();
  }

  absl::Status Run(std::span<Step* const> steps) override {
    AllowCaptures();
    ABSL_RETURN_IF_ERROR(CudaStatus(cudaSetDevice(ordinal_), "cudaSetDevice"));
    const absl::Time start = absl::Now();
    ABSL_RETURN_IF_ERROR(Enqueue(steps));
    ABSL_RETURN_IF_ERROR(Wait());
    // An event ahead of the copies would time them better, but would cost a time slice of its own.
    const absl::Duration whole = absl::Now() - start;
    float milliseconds = 0;
    ABSL_RETURN_IF_ERROR(CudaStatus(cudaEventElapsedTime(&milliseconds, events_[0], events_[1]),
                                    "cudaEventElapsedTime"));
    bool faulted = false;
    for (size_t i = 0; i < steps.size(); ++i) {
      steps[i]->kernel_time = absl::Milliseconds(milliseconds);
      steps[i]->copy_time = whole - steps[i]->kernel_time;
      if (raised_[i] == 0) continue;
      faulted = true;
      ABSL_RETURN_IF_ERROR(
          Transfer(&steps[i]->fault, faults_ + i, sizeof(Fault), cudaMemcpyDeviceToHost));
    }
    if (!faulted) return absl::OkStatus();
    ABSL_RETURN_IF_ERROR(ClearFaults());
    return CudaStatus(cudaStreamSynchronize(stream_), "cudaStreamSynchronize");
  }

 private:
  // What can't be queued fails only its own step. If it has ruined the device, the events and the
  // wait fail too.
  absl::Status Enqueue(std::span<Step* const> steps) {
    const auto stage = [&](const char* name, cudaEvent_t end, auto items, auto enqueue) {
      const Range range(name);
      for (size_t i = 0; i < steps.size(); ++i) {
        context_.faults = {.first = faults_ + i, .raised = raised_ + i};
        for (const auto& item : steps[i]->*items) {
          if (steps[i]->status.ok()) steps[i]->status = enqueue(item);
        }
      }
      return CudaStatus(cudaEventRecord(end, stream_), "cudaEventRecord");
    };
    ABSL_RETURN_IF_ERROR(stage("copy in", events_[0], &Step::copies_in, [&](const Copy& copy) {
      if (staging_.Takes(copy.from, copy.bytes))
        return staging_.Transfer(copy, cudaMemcpyHostToDevice, stream_);
      return Transfer(copy.to, copy.from, copy.bytes, cudaMemcpyHostToDevice);
    }));
    ABSL_RETURN_IF_ERROR(
        stage("kernels", events_[1], &Step::kernels, [&](const kernels::Stretch& stretch) {
          return stretch.loop->run(context_, stretch.begin, stretch.end);
        }));
    return stage("copy out", events_[2], &Step::copies_out, [&](const Copy& copy) {
      if (staging_.Takes(copy.to, copy.bytes))
        return staging_.Transfer(copy, cudaMemcpyDeviceToHost, stream_);
      return Transfer(copy.to, copy.from, copy.bytes, cudaMemcpyDeviceToHost);
    });
  }

  absl::Status Transfer(void* to, const void* from, uint64_t bytes, cudaMemcpyKind kind) {
    // A copy engine works off all that one worker has queued before it turns to another, so a large
    // copy is queued a piece at a time. A piece takes about 0.15 ms.
    constexpr uint64_t kPiece = uint64_t{8} << 20U;
    for (uint64_t done = 0; done < bytes; done += kPiece) {
      if (done > 0) {
        ABSL_RETURN_IF_ERROR(CudaStatus(cudaStreamSynchronize(stream_), "a kernel or copy"));
      }
      ABSL_RETURN_IF_ERROR(
          CudaStatus(cudaMemcpyAsync(static_cast<std::byte*>(to) + done,
                                     static_cast<const std::byte*>(from) + done,
                                     std::min(kPiece, bytes - done), kind, stream_),
                     "cudaMemcpyAsync"));
    }
    return absl::OkStatus();
  }

  absl::Status Wait() {
    const Range range("wait");
    // Polls seldom, because each query takes a lock that the other workers need for their launches.
    for (int i = 0; i < 40; ++i) {
      SpinUntil([] { return false; }, std::chrono::microseconds(5));
      if (cudaEventQuery(events_.back()) != cudaErrorNotReady) break;
    }
    return CudaStatus(cudaEventSynchronize(events_.back()), "a kernel or copy");
  }

  absl::Status ClearFaults() {
    static_assert(kernels::kNoFault == ~Fault{0});
    std::fill_n(raised_, kMaxStepsInGroup, 0);
    return CudaStatus(cudaMemsetAsync(faults_, 0xFF, kMaxStepsInGroup * sizeof(Fault), stream_),
                      "cudaMemsetAsync");
  }

  int ordinal_;
  CudaStaging staging_;
  cudaStream_t stream_ = nullptr;
  // The end of each of a group's three stages.
  std::array<cudaEvent_t, 3> events_ = {};
  // A FaultSink for each step of a group.
  Fault* faults_ = nullptr;
  uint32_t* raised_ = nullptr;
  kernels::cuda::Context context_;
};

}  // namespace

void CudaWarn(cudaError_t error, std::string_view call) {
  // A process that is exiting has already given everything back.
  if (error != cudaSuccess && error != cudaErrorCudartUnloading)
    LOG(WARNING) << CudaStatus(error, call).message();
}

absl::StatusOr<std::unique_ptr<Worker>> OpenCudaWorker(int ordinal, bool urgent,
                                                       ThreadPool* copiers) {
  auto worker = std::make_unique<CudaWorker>(ordinal, copiers);
  ABSL_RETURN_IF_ERROR(worker->Open(urgent));
  return worker;
}

}  // namespace ketstream::server

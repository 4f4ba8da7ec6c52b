#include "server/engine/cuda_lane.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <nvtx3/nvtx3.hpp>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/spin.h"
#include "common/status_macros.h"
#include "kernels/cuda/blas.h"
#include "kernels/cuda/gram.h"
#include "kernels/fault.h"

namespace ketstream::server {
namespace {

using kernels::Fault;

struct Nvtx {
  static constexpr const char* name = "ketstream";  // NOLINT(readability-identifier-naming)
};
using Range = nvtx3::scoped_range_in<Nvtx>;

// A group's copies in, kernels and copies out each go together. Beside another busy process, a
// kernel waits for a time slice, and a copy between two kernels would cost one more.
class CudaLane : public Lane {
 public:
  CudaLane(int ordinal, kernels::cuda::DeviceLimits limits) : ordinal_(ordinal), limits_(limits) {}

  ~CudaLane() override {
    CudaWarn(cudaSetDevice(ordinal_), "cudaSetDevice");
    for (cudaEvent_t event : events_) {
      if (event != nullptr) CudaWarn(cudaEventDestroy(event), "cudaEventDestroy");
    }
    if (stream_ != nullptr) CudaWarn(cudaStreamDestroy(stream_), "cudaStreamDestroy");
    CudaWarn(cudaFree(faults_), "cudaFree");
    CudaWarn(cudaFreeHost(raised_), "cudaFreeHost");
  }

  absl::Status Open(bool urgent) {
    KETSTREAM_TRY(CudaStatus(cudaSetDevice(ordinal_), "cudaSetDevice"));
    KETSTREAM_TRY(
        CudaStatus(cudaStreamCreateWithPriority(&stream_, cudaStreamNonBlocking, urgent ? -1 : 0),
                   "cudaStreamCreate"));
    for (cudaEvent_t& event : events_) {
      const unsigned flags = &event == &events_.back() ? cudaEventBlockingSync : cudaEventDefault;
      KETSTREAM_TRY(CudaStatus(cudaEventCreateWithFlags(&event, flags), "cudaEventCreate"));
    }
    KETSTREAM_TRY(
        CudaStatus(cudaMalloc(reinterpret_cast<void**>(&faults_), kMaxJobsInGroup * sizeof(Fault)),
                   "cudaMalloc"));
    KETSTREAM_TRY(CudaStatus(
        cudaMallocHost(reinterpret_cast<void**>(&raised_), kMaxJobsInGroup * sizeof(*raised_)),
        "cudaMallocHost"));
    return ClearFaults();
  }

  absl::Status Run(std::span<Job* const> jobs) override {
    KETSTREAM_TRY(CudaStatus(cudaSetDevice(ordinal_), "cudaSetDevice"));
    const absl::Time start = absl::Now();
    KETSTREAM_TRY(Enqueue(jobs));
    KETSTREAM_TRY(WaitAndTime(jobs, start));
    bool faulted = false;
    for (size_t i = 0; i < jobs.size(); ++i) {
      if (raised_[i] == 0) continue;
      faulted = true;
      KETSTREAM_TRY(FetchFault(i, *jobs[i]));
    }
    return faulted ? ClearFaults() : absl::OkStatus();
  }

  absl::Status RunStep(Job& job) override {
    KETSTREAM_TRY(CudaStatus(cudaSetDevice(ordinal_), "cudaSetDevice"));
    const absl::Time start = absl::Now();
    KETSTREAM_TRY(Record(events_[0]));
    KETSTREAM_TRY(EnqueueStrips(*job.gram));
    const kernels::Tile& tile = job.gram->tile;
    if (tile.size() > 0) KETSTREAM_TRY(EnqueueTile(tile, job.status));
    KETSTREAM_TRY(Record(events_[1]));
    KETSTREAM_TRY(Copy(job.gram->result, tile.entries, tile.bytes(), cudaMemcpyDeviceToHost));
    KETSTREAM_TRY(Record(events_[2]));
    KETSTREAM_TRY(WaitAndTime(std::array{&job}, start));
    return raised_[0] != 0 ? ClearFaults() : absl::OkStatus();
  }

 private:
  absl::Status EnqueueStrips(const GramStep& step) {
    const Range range("features");
    for (const Strip& strip : step.strips) {
      KETSTREAM_TRY(
          Copy(step.staging, strip.rows, strip.plan.shape.input_bytes(), cudaMemcpyHostToDevice));
      const kernels::cuda::Buffers buffers = {
          .input = step.staging, .output = strip.features, .faults = {faults_, raised_}};
      KETSTREAM_TRY(CudaStatus(
          kernels::cuda::WriteFeatures(strip.plan, step.tile.features, buffers, limits_, stream_),
          "kernel launch"));
    }
    return absl::OkStatus();
  }

  // A failure of cuBLAS is only the job's `status`. If the device has failed, the wait will show
  // it.
  absl::Status EnqueueTile(const kernels::Tile& tile, absl::Status& status) {
    const Range range("tile");
    if (tile.features.form == kernels::Features::Form::kBlochVectors) {
      KETSTREAM_TRY(CudaStatus(kernels::cuda::WriteOverlaps(tile, stream_), "kernel launch"));
    } else if (status = blas_.WriteSums(tile, stream_); !status.ok()) {
      cudaGetLastError();  // Or this thread's next launch would report it.
      return absl::OkStatus();
    }
    return CudaStatus(kernels::cuda::WriteEntries(tile, stream_), "kernel launch");
  }

  absl::Status Record(cudaEvent_t event) {
    return CudaStatus(cudaEventRecord(event, stream_), "cudaEventRecord");
  }

  absl::Status WaitAndTime(std::span<Job* const> jobs, absl::Time start) {
    KETSTREAM_TRY(Wait());
    // An event ahead of the copies would time them better, but would cost a time slice of its own.
    const absl::Duration whole = absl::Now() - start;
    float milliseconds = 0;
    KETSTREAM_TRY(CudaStatus(cudaEventElapsedTime(&milliseconds, events_[0], events_[1]),
                             "cudaEventElapsedTime"));
    for (Job* job : jobs) {
      job->kernel_time = absl::Milliseconds(milliseconds);
      job->copy_time = whole - job->kernel_time;
    }
    return absl::OkStatus();
  }

  kernels::cuda::Buffers BuffersOf(size_t index, const Job& job) const {
    const WorkingLayout layout(job.plan, job.input.space, job.output.space);
    // NOLINTNEXTLINE(misc-const-correctness): the output and the scratch are written through it.
    std::byte* working = job.working.get();
    return {.input = job.input.space == Space::kHost ? working : job.input.data.get(),
            .output =
                job.output.space == Space::kHost ? working + layout.output : job.output.data.get(),
            .scratch = working + layout.scratch,
            .faults = {.first = faults_ + index, .raised = raised_ + index}};
  }

  absl::Status Enqueue(std::span<Job* const> jobs) {
    const auto stage = [&](const char* name, cudaEvent_t end, auto enqueue) {
      const Range range(name);
      for (size_t i = 0; i < jobs.size(); ++i)
        KETSTREAM_TRY(enqueue(*jobs[i], BuffersOf(i, *jobs[i])));
      return Record(end);
    };
    using Buffers = kernels::cuda::Buffers;
    KETSTREAM_TRY(stage("copy in", events_[0], [&](const Job& job, const Buffers& /*buffers*/) {
      if (job.input.space == Space::kDevice) return absl::OkStatus();
      return Copy(job.working.get(), job.input.data.get(), job.plan.shape.input_bytes(),
                  cudaMemcpyHostToDevice);
    }));
    KETSTREAM_TRY(stage("encode", events_[1], [&](const Job& job, const Buffers& buffers) {
      return CudaStatus(kernels::cuda::Encode(job.plan, buffers, limits_, stream_),
                        "kernel launch");
    }));
    return stage("copy out", events_[2], [&](const Job& job, const Buffers& buffers) {
      if (job.output.space == Space::kDevice) return absl::OkStatus();
      return Copy(job.output.data.get(), buffers.output, job.plan.shape.output_bytes(),
                  cudaMemcpyDeviceToHost);
    });
  }

  absl::Status Copy(void* to, const void* from, uint64_t bytes, cudaMemcpyKind kind) {
    // A copy engine works off all that one lane has queued before it turns to another, so a large
    // copy is queued a piece at a time. A piece takes about 0.15 ms.
    constexpr uint64_t kPiece = uint64_t{8} << 20U;
    for (uint64_t done = 0; done < bytes; done += kPiece) {
      if (done > 0) KETSTREAM_TRY(CudaStatus(cudaStreamSynchronize(stream_), "a kernel or copy"));
      KETSTREAM_TRY(CudaStatus(cudaMemcpyAsync(static_cast<std::byte*>(to) + done,
                                               static_cast<const std::byte*>(from) + done,
                                               std::min(kPiece, bytes - done), kind, stream_),
                               "cudaMemcpyAsync"));
    }
    return absl::OkStatus();
  }

  absl::Status Wait() {
    const Range range("wait");
    // Polls seldom, because each query takes a lock that the other lanes need for their launches.
    for (int i = 0; i < 40; ++i) {
      SpinUntil([] { return false; }, std::chrono::microseconds(5));
      if (cudaEventQuery(events_.back()) != cudaErrorNotReady) break;
    }
    return CudaStatus(cudaEventSynchronize(events_.back()), "a kernel or copy");
  }

  absl::Status Fetch(void* to, const void* from, uint64_t bytes) {
    KETSTREAM_TRY(Copy(to, from, bytes, cudaMemcpyDeviceToHost));
    return CudaStatus(cudaStreamSynchronize(stream_), "cudaStreamSynchronize");
  }

  absl::Status FetchFault(size_t index, Job& job) {
    const kernels::Shape& shape = job.plan.shape;
    Fault fault = kernels::kNoFault;
    KETSTREAM_TRY(Fetch(&fault, faults_ + index, sizeof(fault)));
    const auto* input = static_cast<const std::byte*>(BuffersOf(index, job).input);
    kernels::Complex<double> value = {};
    KETSTREAM_TRY(Fetch(&value, input + OffsetOf(fault, shape), SizeOf(shape.input)));
    job.status = FaultStatus(fault, shape, &value, job.first_row);
    return absl::OkStatus();
  }

  absl::Status ClearFaults() {
    static_assert(kernels::kNoFault == ~Fault{0});
    std::fill_n(raised_, kMaxJobsInGroup, 0);
    return CudaStatus(cudaMemsetAsync(faults_, 0xFF, kMaxJobsInGroup * sizeof(Fault), stream_),
                      "cudaMemsetAsync");
  }

  int ordinal_;
  kernels::cuda::DeviceLimits limits_;
  cudaStream_t stream_ = nullptr;
  // The end of each of a group's three stages.
  std::array<cudaEvent_t, 3> events_ = {};
  // A FaultSink for each job of a group.
  Fault* faults_ = nullptr;
  uint32_t* raised_ = nullptr;
  kernels::cuda::Blas blas_;
};

}  // namespace

absl::Status CudaStatus(cudaError_t error, std::string_view call) {
  if (error == cudaSuccess) return absl::OkStatus();
  cudaGetLastError();  // Or this thread's next launch would report it again.
  return {error == cudaErrorMemoryAllocation ? absl::StatusCode::kResourceExhausted
                                             : absl::StatusCode::kInternal,
          absl::StrCat(call, ": ", cudaGetErrorString(error))};
}

void CudaWarn(cudaError_t error, std::string_view call) {
  if (error != cudaSuccess) spdlog::warn("{}", CudaStatus(error, call).message());
}

WorkingLayout::WorkingLayout(const kernels::Plan& plan, Space input_space, Space output_space) {
  constexpr uint64_t kAlignment = 256;
  output = input_space == Space::kHost ? RoundUp(plan.shape.input_bytes(), kAlignment) : 0;
  scratch =
      output + (output_space == Space::kHost ? RoundUp(plan.shape.output_bytes(), kAlignment) : 0);
  bytes = scratch + kernels::cuda::ScratchBytes(plan);
}

absl::StatusOr<std::unique_ptr<Lane>> OpenCudaLane(int ordinal, kernels::cuda::DeviceLimits limits,
                                                   bool urgent) {
  auto lane = std::make_unique<CudaLane>(ordinal, limits);
  KETSTREAM_TRY(lane->Open(urgent));
  return lane;
}

}  // namespace ketstream::server

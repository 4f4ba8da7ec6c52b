// Jobs: small kernels that an operation writes once, for the CPU and the GPU alike.
//
// A job is a trivially copyable struct with `KETSTREAM_INLINE void operator()(int64_t index)
// const`. It is called once for each of its indices, in any order, and no two calls write the same
// address. So every sum has a fixed order, and a result's bits repeat. A job that can meet a bad
// value takes a second argument, which it calls with the Fault.
//
// The backends know no job by name. An operation lists its jobs in a .cu file of its own folder,
// with KETSTREAM_GPU_JOB from kernels/cuda/job_kernel.cuh, and one that is missing there fails to
// link.
#pragma once

#include <atomic>
#include <functional>

#include "kernels/math/complex.h"
#include "kernels/math/fault_code.h"

namespace ketstream::kernels {

// A job may be for the GPU alone, so nvcc must not ask for its host code.
#ifdef __NVCC__
#pragma nv_exec_check_disable
#endif
template <typename Own, typename Report>
KETSTREAM_INLINE void RunIndex(const Own& job, int64_t index, Report report) {
  if constexpr (requires { job(index, report); }) {
    job(index, report);
  } else {
    job(index);
  }
}

// Keeps the first of the faults that any CPU thread reports.
struct HostReporter {
  std::atomic<Fault>* first;

  void operator()(Fault fault) const {
    Fault seen = first->load(std::memory_order_relaxed);
    while (fault < seen && !first->compare_exchange_weak(seen, fault)) {
    }
  }
};

namespace cuda {

struct JobLaunch;

// Queues some of a job's indices on a CUDA stream, and does not synchronise.
template <typename Own>
void LaunchJob(const Own& job, const JobLaunch& launch);

}  // namespace cuda

// Any job, as the code for each backend.
struct Job {
  template <typename Own>
  static Job Of(const Own& own) {
    return {[own](int64_t begin, int64_t end, HostReporter report) {
              for (int64_t i = begin; i < end; ++i) RunIndex(own, i, report);
            },
#if KETSTREAM_CUDA
            [own](const cuda::JobLaunch& launch) { cuda::LaunchJob(own, launch); }
#endif
    };
  }

  std::function<void(int64_t begin, int64_t end, HostReporter report)> on_cpu;
  std::function<void(const cuda::JobLaunch& launch)> on_gpu;
};

}  // namespace ketstream::kernels

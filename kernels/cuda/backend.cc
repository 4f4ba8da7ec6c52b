#include "kernels/cuda/backend.h"

#include <algorithm>

#include "absl/status/status_macros.h"
#include "kernels/cuda/gram.h"

namespace ketstream::kernels::cuda {
namespace {

// A sine and a cosine, in float64.
constexpr double kSinCosFlops = 150;

double FactorFlops(const Plan& plan) {
  const auto* product = std::get_if<Product>(&plan.family());
  return product != nullptr ? kSinCosFlops + 20.0 * product->reps : 0;
}

}  // namespace

absl::StatusOr<Backend> Backend::Create(const Options& options) {
  DeviceLimits limits;
  ABSL_RETURN_IF_ERROR(CudaStatus(cuda::Prepare(&limits), "loading kernels"));
  if (options.shared_memory_bytes > 0) limits.shared_memory_bytes = options.shared_memory_bytes;
  int device = 0;
  ABSL_RETURN_IF_ERROR(CudaStatus(cudaGetDevice(&device), "cudaGetDevice"));
  // Where a card doesn't say, a modest one's figure stands in.
  const auto attribute = [&](cudaDeviceAttr which, double otherwise) {
    int value = 0;
    const bool known = CudaStatus(cudaDeviceGetAttribute(&value, which, device), "").ok();
    return known && value > 0 ? value : otherwise;
  };
  const double flops = attribute(cudaDevAttrMultiProcessorCount, 40) *
                       attribute(cudaDevAttrClockRate, 1.5e6) * 1e3 * 256;
  const Speeds speeds = {
      .bytes = attribute(cudaDevAttrMemoryClockRate, 5e6) * 2e3 *
               attribute(cudaDevAttrGlobalMemoryBusWidth, 256) / 8,
      .float32_flops = flops,
      .float64_flops = flops / attribute(cudaDevAttrSingleToDoublePrecisionPerfRatio, 32)};
  void* memory = nullptr;
  ABSL_RETURN_IF_ERROR(CudaStatus(cudaMalloc(&memory, TableStore::kBytes), "cudaMalloc"));
  return Backend(limits, speeds, options,
                 std::make_shared<TableStore>(
                     std::shared_ptr<std::byte>(static_cast<std::byte*>(memory), cudaFree)));
}

double Backend::Seconds(uint64_t bytes, double flops, ScalarType type) const {
  const bool single = type == ScalarType::kFloat32 || type == ScalarType::kComplex64;
  return std::max(static_cast<double>(bytes) / speeds_.bytes,
                  flops / (single ? speeds_.float32_flops : speeds_.float64_flops));
}

// A unit is one pass over one group of rows, and a group has all of its passes before the next.
template <typename Launch>
Loop Backend::InGroups(const Plan& plan, const Arrays& arrays, uint64_t output_stride,
                       double row_seconds, int passes, Launch launch) const {
  const int64_t rows = plan.shape.rows;
  const int64_t group =
      std::max<int64_t>(std::min(rows, static_cast<int64_t>(launch_seconds_ / row_seconds)), 1);
  auto run = [=](kernels::Context& context, int64_t begin, int64_t end) -> absl::Status {
    for (int64_t start = begin / passes * passes; start < end; start += passes) {
      const int64_t row = start / passes * group;
      Buffers buffers = {.input = arrays.input + row * plan.shape.row_bytes(),
                         .output = arrays.output + row * output_stride,
                         .scratch = arrays.scratch,
                         .faults = Own(context).faults};
      buffers.faults.first_row = row;
      const PassRange range = {static_cast<int>(std::max<int64_t>(begin - start, 0)),
                               static_cast<int>(std::min<int64_t>(end - start, passes))};
      ABSL_RETURN_IF_ERROR(Launched(
          launch(plan.WithRows(std::min(group, rows - row)), range, buffers, Own(context).stream)));
    }
    return absl::OkStatus();
  };
  return {(rows + group - 1) / group * passes,
          kLaunchSeconds + static_cast<double>(group) * row_seconds, std::move(run)};
}

uint64_t Backend::ScratchBytes(const Plan& plan) const {
  const auto* family = std::get_if<Interpreted>(&plan.family());
  return family != nullptr ? CircuitScratchBytes(plan, *family) : cuda::ScratchBytes(plan);
}

Loops Backend::WriteStates(const Plan& plan, const Arrays& arrays) const {
  if (const auto* family = std::get_if<Interpreted>(&plan.family()))
    return RunCircuit(plan, *family, arrays);
  const Shape& shape = plan.shape;
  const auto amplitudes = static_cast<double>(shape.amplitudes());
  const int passes = CountPasses(plan, limits_);
  double seconds =
      Seconds(2 * shape.row_bytes() + shape.state_bytes(), 12 * amplitudes, shape.output);
  if (const auto* layered = std::get_if<Layered>(&plan.family())) {
    // A butterfly takes as long as four multiplications, and its exchange as long again.
    const double flops = 40.0 * layered->reps + 8.0 * shape.qubits * layered->transforms();
    seconds = Seconds((shape.qubits > 12 ? 2 : 1) * shape.state_bytes(),
                      flops * amplitudes / passes, shape.output);
  }
  seconds += Seconds(0, shape.qubits * FactorFlops(plan), ScalarType::kFloat64);
  return Only(InGroups(
      plan, arrays, shape.state_bytes(), seconds, passes,
      [this](const Plan& group, PassRange range, const Buffers& buffers, cudaStream_t stream) {
        return Encode(group, range, buffers, limits_, stream);
      }));
}

Loops Backend::WriteFeatures(const Plan& plan, const Features& features,
                             const Arrays& arrays) const {
  if (features.moduli > 0) return WriteResidues(plan, features, arrays);
  if (features.form == Features::Form::kStates) return WriteStates(plan, arrays);
  const double seconds =
      Seconds(2 * plan.shape.row_bytes() + features.row_bytes(),
              static_cast<double>(plan.shape.columns) * FactorFlops(plan), ScalarType::kFloat64);
  return {InGroups(plan, arrays, features.row_bytes(), seconds, 1,
                   [features](const Plan& group, PassRange /*range*/, const Buffers& buffers,
                              cudaStream_t stream) {
                     return cuda::WriteFeatures(group, features, buffers, stream);
                   })};
}

}  // namespace ketstream::kernels::cuda

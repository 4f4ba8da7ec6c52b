// Circuits on a GPU, in three kernels: for a row's values, for a pass's coefficients, and for the
// pass itself. kernels/compiler/code.h explains passes, rounds, register qubits and positions.
#include <algorithm>

#include "kernels/backend/interpreter.h"
#include "kernels/compiler/coefficients.h"
#include "kernels/cuda/circuit.h"
#include "kernels/cuda/circuit_thread.cuh"
#include "kernels/cuda/measure.cuh"

namespace ketstream::kernels::cuda {
namespace {

using circuit::Code;
using circuit::kRegisterQubits;
using circuit::kThreadBits;
using circuit::Op;
using circuit::Pass;

constexpr int kThreads = kTileThreads;

// A block has `block_rows` rows, and takes their instructions a level at a time.
__global__ void __launch_bounds__(kThreads)
    ValuesKernel(const CircuitLaunch launch, int64_t first_row, uint32_t rows, uint32_t block_rows,
                 Reporter report) {
  const uint32_t first = blockIdx.x * block_rows;
  const uint32_t own_rows = min(block_rows, rows - first);
  uint32_t begin = 0;
  for (uint32_t level = 0; level < launch.size.levels; ++level) {
    const uint32_t count = launch.code.levels[level] - begin;
    for (uint32_t i = threadIdx.x; i < count * own_rows; i += kThreads) {
      const uint32_t row = first + i % own_rows;
      circuit::Evaluate(launch.code, begin + i / own_rows, {launch.input, launch.shape.input},
                        launch.shape.columns, first_row + row, {launch.values + row, rows}, report);
    }
    begin += count;
    __syncthreads();
  }
}

// Stores four of a row's coefficients at `own`. A thread stores at most 16 bytes at a time, and the
// cache works in 32. So in double precision two neighbouring threads share the stores of both their
// rows.
template <typename Coefficient>
__device__ void StoreFour(const std::array<Coefficient, 4>& four, Coefficient* own,
                          Coefficient* neighbours) {
  if constexpr (sizeof(Coefficient) == sizeof(uint32_t)) {
    *reinterpret_cast<Four<Coefficient>*>(own) = {four};
  } else {
    const bool odd = threadIdx.x % 2 != 0;
    const ulonglong2 got = {__shfl_xor_sync(~0U, odd ? four[0] : four[2], 1),
                            __shfl_xor_sync(~0U, odd ? four[1] : four[3], 1)};
    *reinterpret_cast<ulonglong2*>(odd ? neighbours + 2 : own) =
        odd ? got : ulonglong2{four[0], four[1]};
    *reinterpret_cast<ulonglong2*>(odd ? own + 2 : neighbours) =
        odd ? ulonglong2{four[2], four[3]} : got;
  }
}

// A block has 32 rows, and each of its warps evaluates some recipes for all of them. So a warp's
// threads take the same branches.
template <typename Real>
__global__ void __launch_bounds__(kThreads, 2)
    CoefficientsKernel(const Code code, const Pass pass, double* values, uint32_t rows,
                       uint32_t recipes_per_warp, Turns<Real>* coefficients) {
  constexpr uint32_t kWarps = kThreads / kWarp;
  // Threads beyond the last row repeat it.
  const uint32_t row = min(blockIdx.x * kWarp + threadIdx.x % kWarp, rows - 1);
  Turns<Real>* own = coefficients + row * pass.coefficients;
  Turns<Real>* neighbours = coefficients + __shfl_xor_sync(~0U, row, 1) * pass.coefficients;
  const uint32_t begin = pass.begin_recipe + blockIdx.y * kWarps * recipes_per_warp;
  const uint32_t end = min(begin + kWarps * recipes_per_warp, pass.end_recipe);
  for (uint32_t i = begin + threadIdx.x / kWarp; i < end; i += kWarps) {
    circuit::EvaluateRecipe<Real>(code, {values + row, rows}, code.recipes[i],
                                  [&](uint32_t offset, const std::array<Turns<Real>, 4>& four) {
                                    StoreFour(four, own + offset, neighbours + offset);
                                  });
  }
}

// A thread's amplitudes take 64 registers in complex128, and 32 in complex64.
template <typename Real>
__global__ void __launch_bounds__(kThreads, std::is_same_v<Real, double> ? 2 : 3)
    PassKernel(const Code code, const __grid_constant__ Pass pass, int qubits, uint32_t rows,
               uint32_t first_tile, const Real* __restrict__ coefficients,
               Complex<Real>* __restrict__ states, const __grid_constant__ Measure measure) {
  using Interpreter = circuit::Interpreter<Thread<Real>>;
  const uint32_t tile = first_tile + blockIdx.x;
  const uint32_t position = tile << kThreadBits | threadIdx.x;
  const int position_bits = circuit::PaddedQubits(qubits) - kRegisterQubits;
  // Threads beyond the last row repeat it, and store nothing.
  const Thread<Real> thread = {
      coefficients + min(position >> position_bits, rows - 1) * pass.coefficients, position};
  typename Interpreter::Registers registers = {};
  if (pass.loads) {
    const Loader loader(pass, tile, qubits, rows << qubits);
#pragma unroll
    for (int i = 0; i < circuit::kRegisterAmplitudes; ++i) registers[i] = loader.From(states, i);
  }
  uint32_t round = pass.begin_round;
  uint32_t own = code.rounds[round].AddressOf(threadIdx.x);
  Exchanged<Real>(own).re =
      WarmCoefficients(thread, min(position_bits, kThreadBits), pass.coefficients);
  Interpreter interpreter(thread, code.groups, registers);
  if (!pass.loads) interpreter.Start(position_bits);
  for (uint32_t next = pass.first_op;;) {
    for (const uint32_t end = code.rounds[round].end; next < end; ++next) {
      const Op op = code.ops[next];
      interpreter.Run(op);
    }
    if (++round == pass.end_round) break;
    // A thread writes the addresses that it read last, so no barrier is needed first.
    circuit::ForAddresses(code.rounds[round - 1].columns, own,
                          [&](int i, uint32_t at) { Exchanged<Real>(at) = registers[i]; });
    own = code.rounds[round].AddressOf(ThreadNumber());
    const auto columns = code.rounds[round].columns;
    AwaitTeam(qubits);
    circuit::ForAddresses(columns, own,
                          [&](int i, uint32_t at) { registers[i] = Exchanged<Real>(at); });
  }
  if (measure.on.count == 0) {
    return ForAmplitudes(pass.last, pass.mask, tile, qubits, rows << qubits,
                         [&](int i, uint32_t index) { states[index] = registers[i]; });
  }
  // The tile's rows go to shared memory as they would to the device's.
  auto* const own_rows = SharedMemory<Complex<Real>>();
  __syncthreads();
  ForAmplitudes(pass.last, pass.mask, 0, qubits, kThreads >> position_bits << qubits,
                [&](int i, uint32_t index) { own_rows[index] = registers[i]; });
  __syncthreads();
  if (position >> position_bits < rows)
    MeasureShare(measure, measure.on.ShareOf(own_rows, threadIdx.x), position);
}

template <typename Real>
void RunPass(const CircuitLaunch& launch, const circuit::Stage& stage, Complex<Real>* states,
             cudaStream_t stream) {
  const Pass& pass = *stage.pass;
  const int qubits = launch.shape.qubits;
  if (stage.first_tile == 0) LaunchCoefficients(launch, pass, stage.rows, stream);
  const int64_t blocks = BlocksFor(stage.tiles, qubits);
  Measure measure = launch.measure;
  measure.partial_sums.first +=
      stage.first_row * measure.partial_sums.in_row * measure.partial_sums.outputs;
  PassKernel<<<blocks, kThreads, kExchangeBytes<Real>, stream>>>(
      launch.code, pass, qubits, stage.rows, stage.first_tile,
      static_cast<const Real*>(launch.coefficients), states + (stage.first_row << qubits), measure);
}

}  // namespace

cudaError_t PrepareCircuits() {
  // Every GPU from Turing on allows this much.
  return cudaFuncSetAttribute(PassKernel<double>, cudaFuncAttributeMaxDynamicSharedMemorySize,
                              kExchangeBytes<double>);
}

void LaunchCoefficients(const CircuitLaunch& launch, const Pass& pass, int64_t rows,
                        cudaStream_t stream) {
  const uint32_t recipes = pass.end_recipe - pass.begin_recipe;
  if (recipes == 0) return;
  const uint32_t recipes_per_warp = rows < 8192 ? 1 : 4;
  const dim3 grid(Tiles(rows, 5), (recipes - 1) / (kThreads / kWarp * recipes_per_warp) + 1);
  VisitOutput(launch.shape.output, nullptr, [&]<typename Real>(Complex<Real>* /*states*/) {
    CoefficientsKernel<Real>
        <<<grid, kThreads, 0, stream>>>(launch.code, pass, launch.values, rows, recipes_per_warp,
                                        static_cast<Turns<Real>*>(launch.coefficients));
  });
}

cudaError_t RunStage(const CircuitLaunch& launch, const circuit::Stage& stage, FaultSink faults,
                     cudaStream_t stream) {
  if (stage.pass != nullptr) {
    VisitOutput(launch.shape.output, launch.states,
                [&](auto* states) { RunPass(launch, stage, states, stream); });
  } else if (launch.size.values > 0) {
    // A thread has an instruction or more in a level, and a warp has 32 rows if there are many.
    const uint32_t block_rows =
        std::bit_floor(std::max({kThreads * launch.size.levels / launch.size.values,
                                 std::min<uint32_t>(stage.rows / 256, kWarp), 1U}));
    ValuesKernel<<<(stage.rows - 1) / block_rows + 1, kThreads, 0, stream>>>(
        launch, stage.first_row, stage.rows, block_rows, {faults});
  }
  return cudaGetLastError();
}

}  // namespace ketstream::kernels::cuda

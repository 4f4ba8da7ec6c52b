// Circuits on a GPU. kernels/circuit/code.h explains passes, rounds, windows and places.
#include "kernels/circuit/coefficients.h"
#include "kernels/circuit/interpreter.h"
#include "kernels/cuda/circuit.h"
#include "kernels/cuda/families.cuh"

namespace ketstream::kernels::cuda {
namespace {

using circuit::Code;
using circuit::kThreadBits;
using circuit::kTileBits;
using circuit::kWindowBits;
using circuit::kWindowSize;
using circuit::Op;
using circuit::Pass;
using circuit::Round;

constexpr int kThreads = 1 << kThreadBits;

template <typename Word>
struct alignas(16) Four {
  std::array<Word, 4> words;
};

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
      const uint32_t row = first + i / count;
      circuit::Evaluate(launch.code, begin + i % count, {launch.input, launch.shape.input},
                        launch.shape.columns, first_row + row,
                        launch.values + int64_t{row} * launch.size.values, report);
    }
    begin += count;
    __syncthreads();
  }
}

// A thread has one recipe for one row.
template <typename Real>
__global__ void __launch_bounds__(kThreads)
    WordsKernel(const CircuitLaunch launch, const Pass pass, uint32_t rows) {
  const uint32_t recipes = pass.end_recipe - pass.begin_recipe;
  const uint32_t number = blockIdx.x * kThreads + threadIdx.x;
  const uint32_t row = number / recipes;
  if (row >= rows) return;
  Turns<Real>* words = static_cast<Turns<Real>*>(launch.words) + row * pass.words;
  circuit::Cook<Real>(launch.code, launch.values + int64_t{row} * launch.size.values,
                      launch.code.recipes[pass.begin_recipe + number % recipes],
                      [&](uint32_t word, const std::array<Turns<Real>, 4>& four) {
                        *reinterpret_cast<Four<Turns<Real>>*>(words + word) = {four};
                      });
}

template <typename Real>
struct Thread {
  using Number = Real;
  using Angle = Turns<Real>;

  template <typename Word>
  __device__ std::array<Word, 4> Load(size_t word) const {
    const Four<Word> four = *reinterpret_cast<const Four<Word>*>(words + word);
    return four.words;
  }
  __device__ auto Numbers(size_t word) const { return Load<Number>(word); }
  __device__ auto Angles(size_t word) const { return Load<Angle>(word); }
  __device__ static Complex<Real> Phasor(Angle angle) { return kernels::Phasor<Real>(angle); }
  __device__ bool IsOdd(uint32_t mask) const { return (__popc(place & mask) & 1) != 0; }
  __device__ Real Pick(int bit, Real a, Real b) const { return (place >> bit & 1U) != 0 ? b : a; }

  template <typename Window, typename Change>
  __device__ __forceinline__ void Where(const Op& op, Window& /*window*/, Change change) const {
    if ((place & op.a) == op.b) change();
  }

  const Real* words;
  // The bits above a row's own are its number, which no mask has.
  uint32_t place;
};

// Calls `visit(i, index)` for each of the thread's amplitudes that is among the first `total`.
template <typename Visit>
__device__ __forceinline__ void ForAmplitudes(const circuit::Order& order, uint32_t mask,
                                              uint32_t tile, int qubits, uint32_t total,
                                              Visit visit) {
  // The tile's number fills the bits that are outside it.
  uint32_t first = tile << circuit::kRunBits;
#pragma unroll
  for (int k = 0; k < kTileBits; ++k, mask &= mask - 1) {
    if (k >= circuit::kRunBits) first += first & (mask | -mask);
  }
#pragma unroll
  for (int k = 0; k < kThreadBits; ++k) first |= (threadIdx.x >> k & 1U) << order[k];
  // A padded row's window is among the bits of rows, so a thread has real amplitudes or none.
  const int padding = circuit::PaddedQubits(qubits) - qubits;
  if (padding > 0) {
    if (first % kWindowSize >> qubits != 0) return;
    first = first >> kWindowBits << qubits | first % kWindowSize;
  }
#pragma unroll
  for (int i = 0; i < kWindowSize; ++i) {
    uint32_t index = first;
#pragma unroll
    for (int k = 0; k < kWindowBits; ++k)
      index |= (i >> k & 1U) << (order[kThreadBits + k] - padding);
    if (index < total) visit(i, index);
  }
}

template <typename Real>
__device__ __forceinline__ Complex<Real>& Exchanged(uint32_t address) {
  const uint32_t bytes = address / (circuit::kAddressStep / sizeof(Complex<Real>));
  return *reinterpret_cast<Complex<Real>*>(SharedMemory<char>() + bytes);
}

// Waits for the threads that this one trades with, which are those of its row.
__device__ __forceinline__ void AwaitTeam(int qubits) {
  if (qubits <= circuit::kWarpQubits) return __syncwarp();
  const int bits = min(qubits - kWindowBits, kThreadBits);
  asm volatile("bar.sync %0, %1;" ::"r"(threadIdx.x >> bits), "r"(1U << bits) : "memory");
}

// A thread's amplitudes take 64 registers in complex128, and 32 in complex64.
template <typename Real>
__global__ void __launch_bounds__(kThreads, std::is_same_v<Real, double> ? 2 : 3)
    PassKernel(const Code code, const __grid_constant__ Pass pass, int qubits, uint32_t rows,
               uint32_t first_tile, const Real* __restrict__ words,
               Complex<Real>* __restrict__ states) {
  using Interpreter = circuit::Interpreter<Thread<Real>>;
  const uint32_t tile = first_tile + blockIdx.x;
  const uint32_t place = tile << kThreadBits | threadIdx.x;
  const int place_bits = circuit::PaddedQubits(qubits) - kWindowBits;
  // Threads beyond the last row repeat it, and store nothing.
  const Thread<Real> thread = {words + min(place >> place_bits, rows - 1) * pass.words, place};
  // The ops would otherwise wait for their words one after another.
  constexpr uint32_t kLine = 128 / sizeof(Real);
  const uint32_t team = 1U << min(place_bits, kThreadBits);
  for (uint32_t word = place % team * kLine; word < pass.words; word += team * kLine) {
    asm volatile("prefetch.global.L1 [%0];" ::"l"(thread.words + word));
  }

  typename Interpreter::Window window = {};
  Interpreter interpreter(thread, code.terms, window);
  if (pass.loads) {
    ForAmplitudes(pass.first, pass.mask, tile, qubits, rows << qubits,
                  [&](int i, uint32_t index) { window[i] = states[index]; });
  } else {
    interpreter.Start(place_bits);
  }
  uint32_t next = pass.first_op;
  const Round* round = code.rounds + pass.begin_round;
  uint32_t own = round->AddressOf(threadIdx.x);
  for (uint32_t left = pass.end_round - pass.begin_round;;) {
    for (const uint32_t end = round->end; next < end; ++next) {
      const Op op = code.ops[next];
      interpreter.Run(op);
    }
    if (--left == 0) break;
    // These are the places that this same thread read last, so no barrier is needed first.
    circuit::ForAddresses(round->columns, own,
                          [&](int i, uint32_t at) { Exchanged<Real>(at) = window[i]; });
    own = (++round)->AddressOf(threadIdx.x);
    const auto columns = round->columns;
    AwaitTeam(qubits);
    circuit::ForAddresses(columns, own,
                          [&](int i, uint32_t at) { window[i] = Exchanged<Real>(at); });
  }
  ForAmplitudes(pass.last, pass.mask, tile, qubits, rows << qubits,
                [&](int i, uint32_t index) { states[index] = window[i]; });
}

template <typename Real>
constexpr int kExchangeBytes = sizeof(Complex<Real>) << kTileBits;

template <typename Real>
void RunPass(const CircuitLaunch& launch, const circuit::Stage& stage, Complex<Real>* states,
             cudaStream_t stream) {
  const Pass& pass = *stage.pass;
  const int qubits = launch.shape.qubits;
  const int64_t recipes = stage.rows * (pass.end_recipe - pass.begin_recipe);
  if (stage.first_tile == 0 && recipes > 0) {
    WordsKernel<Real>
        <<<Tiles(recipes, kThreadBits), kThreads, 0, stream>>>(launch, pass, stage.rows);
  }
  const int64_t blocks = Tiles(stage.tiles, std::max(kTileBits - circuit::PaddedQubits(qubits), 0));
  PassKernel<<<blocks, kThreads, kExchangeBytes<Real>, stream>>>(
      launch.code, pass, qubits, stage.rows, stage.first_tile,
      static_cast<const Real*>(launch.words), states + (stage.first_row << qubits));
}

}  // namespace

cudaError_t PrepareCircuits() {
  // Every GPU from Turing on allows this much.
  return cudaFuncSetAttribute(PassKernel<double>, cudaFuncAttributeMaxDynamicSharedMemorySize,
                              kExchangeBytes<double>);
}

cudaError_t RunStage(const CircuitLaunch& launch, const circuit::Stage& stage, FaultSink faults,
                     cudaStream_t stream) {
  if (stage.pass != nullptr) {
    VisitOutput(launch.shape.output, launch.states,
                [&](auto* states) { RunPass(launch, stage, states, stream); });
  } else if (launch.size.values > 0) {
    // A thread then has about one instruction in a level.
    const uint32_t block_rows = std::max(kThreads * launch.size.levels / launch.size.values, 1U);
    ValuesKernel<<<(stage.rows - 1) / block_rows + 1, kThreads, 0, stream>>>(
        launch, stage.first_row, stage.rows, block_rows, {faults});
  }
  return cudaGetLastError();
}

}  // namespace ketstream::kernels::cuda

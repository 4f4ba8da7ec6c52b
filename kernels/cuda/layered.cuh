// The layered family's kernel, and its launch. Each precision is instantiated in a file of its own,
// so that the two compile side by side.
#pragma once

#include <utility>

#include "kernels/cuda/families.cuh"
#include "kernels/cuda/layered_tile.cuh"
#include "kernels/cuda/read_ahead.cuh"
#include "kernels/cuda/relay.cuh"

namespace ketstream::kernels::cuda {

template <typename Real, Geometry kGeometry>
struct LayeredShared {
  using Phase = RowPhase<Real, kGeometry>;

  Tile<Real, kGeometry>::Exchange exchange;
  // A team of one keeps its phase in registers.
  std::array<Phase, Phase::kTeam == 1 ? 0 : kGeometry.rows()> phases;
};

// Sets the tile to D on ones, and then `layers` - 1 times sweeps it and applies D again, always at
// the sweep's upper end. Moving the register qubits back there costs less than evaluating D at the
// other end.
template <typename Real, Geometry kGeometry>
__device__ __forceinline__ void ApplyLayers(Diagonal<Real> diagonal, int layers,
                                            Tile<Real, kGeometry>& tile) {
  constexpr int kLower = kGeometry.lowest_register_qubit(0);
  constexpr int kUpper = kGeometry.lowest_register_qubit(kGeometry.last_stop());
  diagonal.template Apply<true>(tile.values());
  // In complex64 there are registers enough to keep all of D. In complex128 it is expanded again.
  std::array<Complex<Real>, kRegisterAmplitudes> kept;
#pragma unroll
  for (int i = 0; i < kRegisterAmplitudes; ++i) kept[i] = tile.values()[i];
  for (int layer = 1; layer < layers; ++layer) {
    tile.template Sweep<false>();
    if constexpr (kLower != kUpper) tile.template Move<kLower, kUpper>();
    if constexpr (std::is_same_v<Real, float>) {
#pragma unroll
      for (int i = 0; i < kRegisterAmplitudes; ++i) tile.values()[i] = tile.values()[i] * kept[i];
    } else {
      diagonal.Forget();
      diagonal.template Apply<false>(tile.values());
    }
  }
}

// The blocks to fit on a multiprocessor, which has 65,536 registers and may hold only 16 blocks.
template <typename Real>
constexpr int Residents(Geometry geometry) {
  // A thread's amplitudes take 64 registers in complex128, and 32 in complex64, where a whole
  // state's D takes as many again.
  const int single_registers = geometry.whole_qubits > 0 ? 80 : 64;
  const int registers = std::is_same_v<Real, double> ? 128 : single_registers;
  return std::min(16, 65536 / registers / geometry.threads());
}

// What every pass over a batch has.
template <typename Real>
struct LayeredBatch {
  Shape shape;
  Layered family;
  RealInput input;
  Complex<Real>* states;
  Real scale;
  Reporter report;
};

// Memory is best read and written from the sweep's upper end. So D goes there if it is the last
// stage of a pass that doesn't load, and otherwise to the lower end.
constexpr bool PhaseIsLast(bool loads, int stages) { return !loads && stages % 2 == 1; }

// Runs a pass's stages and stores the tile. If the pass loads, the tile has been loaded.
template <bool kFinal, typename Real, Geometry kGeometry>
__device__ __forceinline__ void RunStages(const LayeredBatch<Real>& batch, int stages,
                                          const RowPhase<Real, kGeometry>& phase,
                                          Tile<Real, kGeometry>& tile) {
  constexpr int kLower = kGeometry.lowest_register_qubit(0);
  constexpr int kUpper = kGeometry.lowest_register_qubit(kGeometry.last_stop());
  const auto& [shape, family, input, states, scale, report] = batch;
  if constexpr (kGeometry.loads) {
    tile.template Sweep<false>();
    if (stages > 1) {
      phase.template OwnDiagonal<kLower>(family, scale).template Apply<false>(tile.values());
    }
    if (stages < 3) return tile.template Store<kLower, kFinal>(shape.rows, states);
    tile.template Sweep<true>();
  } else if (PhaseIsLast(false, stages)) {
    const int layers = kGeometry.whole_qubits > 0 ? (stages + 1) / 2 : 1;
    ApplyLayers(phase.template OwnDiagonal<kUpper>(family, scale), layers, tile);
  } else {
    phase.template OwnDiagonal<kLower>(family, scale).template Apply<true>(tile.values());
    tile.template Sweep<true>();
  }
  tile.template Store<kUpper, kFinal>(shape.rows, states);
}

// The geometry is given by its number, because nvcc can't launch a kernel templated on a struct.
template <typename Real, int kNumber>
__global__ void __launch_bounds__(kGeometries[kNumber].threads(),
                                  Residents<Real>(kGeometries[kNumber]))
    LayeredKernel(const __grid_constant__ LayeredBatch<Real> batch, const Pass pass,
                  ReadAhead ahead) {
  constexpr Geometry kGeometry = kGeometries[kNumber];
  using Phase = RowPhase<Real, kGeometry>;
  const Shape& shape = batch.shape;
  auto& shared = *SharedMemory<LayeredShared<Real, kGeometry>>();
  Tile<Real, kGeometry> tile(shared.exchange, pass, blockIdx.x);
  if constexpr (kGeometry.loads) tile.Load(batch.states);

  Phase own;
  Phase& phase = Phase::kTeam == 1 ? own : shared.phases.data()[threadIdx.x / Phase::kTeam];
  if (!kGeometry.loads || pass.stages > 1) {
    ahead.Prefetch();
    const int piece_bits = kGeometry.whole_qubits > 0 ? 0 : shape.qubits - kGeometry.row_bits;
    const int64_t row = int64_t{blockIdx.x >> piece_bits} * kGeometry.rows() +
                        (kGeometry.rows() > 1 ? threadIdx.x / Phase::kTeam : 0);
    // Teams beyond the batch's end repeat its last row, and store nothing.
    phase.FillTerms(shape, batch.family, batch.input, min(row, shape.rows - 1), pass.gap,
                    batch.report);
    Phase::Synchronise();
    constexpr int kUpper = kGeometry.lowest_register_qubit(kGeometry.last_stop());
    constexpr int kLower = kGeometry.lowest_register_qubit(0);
    phase.FillBits(shape, batch.family, blockIdx.x & ((1U << piece_bits) - 1),
                   PhaseIsLast(kGeometry.loads, pass.stages) ? kUpper : kLower);
    Phase::Synchronise();
  }
  RunStages<false>(batch, pass.stages, phase, tile);
}

inline constexpr Geometry kSecondOfRelay = Geometry::Strided(kLargeTileBits);

template <typename Real, int kFirstBits>
struct RelayShared {
  static constexpr Geometry kFirst = Geometry::Low(kLargeTileBits, kFirstBits, false);

  Tile<Real, kSecondOfRelay>::Exchange exchange;
  RowPhase<Real, kFirst> first;
  RowPhase<Real, kSecondOfRelay> second;
};

// Both passes of one transform. A row's signal counts the tiles that have had the first.
template <typename Real, int kFirstBits>
__global__ void __launch_bounds__(kSecondOfRelay.threads(), Residents<Real>(kSecondOfRelay))
    RelayKernel(const __grid_constant__ LayeredBatch<Real> batch, Pass second, Signals done,
                ReadAhead ahead) {
  using Shared = RelayShared<Real, kFirstBits>;
  const auto& [shape, family, input, states, scale, report] = batch;
  Shared& shared = *SharedMemory<Shared>();
  const int piece_bits = shape.qubits - kLargeTileBits;
  const uint32_t row = blockIdx.x >> piece_bits;
  const uint32_t piece = blockIdx.x & ((1U << piece_bits) - 1);
  const bool has_first = row < shape.rows;
  const bool ends_with_phase = row > 0 && second.stages > 1;
  // Most threads only wait while a phase is filled, so both are filled at once.
  ahead.Prefetch();
  if (has_first) shared.first.FillTerms(shape, family, input, row, 0, report);
  if (ends_with_phase) shared.second.FillTerms(shape, family, input, row - 1, second.gap, report);
  __syncthreads();
  constexpr int kSecondLowest = kSecondOfRelay.lowest_register_qubit(0);
  if (has_first) shared.first.FillBits(shape, family, piece, 0);
  if (ends_with_phase) shared.second.template FillBits<1>(shape, family, piece, kSecondLowest);
  __syncthreads();

  if (has_first) {
    Tile<Real, Shared::kFirst> tile(shared.exchange, {}, blockIdx.x);
    RunStages<false>(batch, 2, shared.first, tile);
    __syncthreads();
    // Not the thread that waits, which needn't wait for this too.
    if (threadIdx.x == kWarp) done[row].fetch_add(1, ::cuda::memory_order_release);
  }
  if (row == 0) return;
  while (threadIdx.x == 0 && done[row - 1].load(::cuda::memory_order_acquire) >> piece_bits == 0) {
  }
  __syncthreads();
  Tile<Real, kSecondOfRelay> tile(shared.exchange, second, blockIdx.x - (1U << piece_bits));
  tile.Load(states);
  RunStages<true>(batch, ends_with_phase ? 2 : 1, shared.second, tile);
}

// The relay's shared memory, which is the same for either first pass.
template <typename Real>
inline constexpr int kRelayBytes = sizeof(RelayShared<Real, kGroupBits>);

template <typename Real>
auto RelayKernelFor(int first_bits) {
  return first_bits == kGroupBits ? RelayKernel<Real, kGroupBits>
                                  : RelayKernel<Real, kLargeTileBits>;
}

template <typename Real>
struct LayeredVariant {
  Geometry geometry;
  decltype(&LayeredKernel<Real, 0>) kernel;
  int shared_bytes;
};

template <typename Real>
const auto& LayeredVariants() {
  static const auto kVariants = []<int... kIndex>(std::integer_sequence<int, kIndex...>) {
    return std::array{LayeredVariant<Real>{kGeometries[kIndex], LayeredKernel<Real, kIndex>,
                                           sizeof(LayeredShared<Real, kGeometries[kIndex]>)}...};
  }(std::make_integer_sequence<int, kGeometries.size()>());
  return kVariants;
}

template <typename Real>
cudaError_t PrepareLayered(const DeviceLimits& limits) {
  cudaError_t error = cudaSuccess;
  const auto allow = [&](auto kernel, int bytes) {
    if (error == cudaSuccess && bytes <= limits.shared_memory_bytes)
      error = cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes);
  };
  for (const auto& variant : LayeredVariants<Real>()) allow(variant.kernel, variant.shared_bytes);
  for (const int bits : {kGroupBits, kLargeTileBits})
    allow(RelayKernelFor<Real>(bits), kRelayBytes<Real>);
  return error;
}

template <typename Real>
int LayeredTileBits(const DeviceLimits& limits) {
  const auto fits = [&](const LayeredVariant<Real>& variant) {
    return std::max(variant.shared_bytes, kRelayBytes<Real>) <= limits.shared_memory_bytes;
  };
  return std::ranges::all_of(LayeredVariants<Real>(), fits) ? kLargeTileBits : kSmallTileBits;
}

template <typename Real>
void RunLayered(const Launch& launch, const Layered& family, Complex<Real>* states) {
  const Shape& shape = launch.shape;
  const auto& variants = LayeredVariants<Real>();
  const LayeredBatch<Real> batch = {shape,
                                    family,
                                    launch.real_input(),
                                    states,
                                    static_cast<Real>(LayerScale(family, shape.qubits)),
                                    {launch.buffers.faults}};
  const std::vector<Pass> passes =
      PlanPasses(family, shape.qubits, LayeredTileBits<Real>(launch.limits));
  if (AreRelayed(passes)) {
    const int piece_bits = shape.qubits - kLargeTileBits;
    const Signals done(launch, shape.rows);
    const auto kernel = RelayKernelFor<Real>(passes[0].geometry.sweep_end);
    kernel<<<(shape.rows + 1) << piece_bits, kSecondOfRelay.threads(), kRelayBytes<Real>,
             launch.stream>>>(batch, passes[1], done, ReadAhead(launch, kLargeTileBits));
    return;
  }
  for (int i = launch.passes.begin; i < launch.passes.end; ++i) {
    const Pass& pass = passes[i];
    const Geometry& geometry = pass.geometry;
    const auto& variant = *std::ranges::find(variants, geometry, &LayeredVariant<Real>::geometry);
    const int padding = std::max(kRegisterQubits - shape.qubits, 0);
    const int tile_bits = geometry.tile_bits() - padding;
    variant.kernel<<<Tiles(shape.rows << shape.qubits, tile_bits), geometry.threads(),
                     variant.shared_bytes, launch.stream>>>(batch, pass,
                                                            ReadAhead(launch, tile_bits));
  }
}

}  // namespace ketstream::kernels::cuda

// The layered family's kernel, and its launch. Each precision is instantiated in a file of its own,
// so that the two compile side by side.
#pragma once

#include <utility>

#include "kernels/cuda/families.cuh"
#include "kernels/cuda/layered_tile.cuh"
#include "kernels/cuda/read_ahead.cuh"

namespace ketstream::kernels::cuda {

template <typename Real, Geometry kGeometry>
struct LayeredShared {
  using Phase = RowPhase<Real, kGeometry>;

  Tile<Real, kGeometry>::Exchange exchange;
  // A team of one keeps its phase in registers.
  std::array<Phase, Phase::kTeam == 1 ? 0 : kGeometry.rows()> phases;
};

// Sets the tile to D on ones, then `layers` - 1 times sweeps it and applies D again, with the
// window at the sweep's upper end. Moving it back there costs less than working out D at the other
// end.
template <typename Real, Geometry kGeometry>
__device__ __forceinline__ void ApplyLayers(Diagonal<Real> diagonal, int layers,
                                            Tile<Real, kGeometry>& tile) {
  constexpr int kLower = kGeometry.window(0);
  constexpr int kUpper = kGeometry.window(kGeometry.last_window());
  diagonal.template Apply<true>(tile.values());
  // In complex64 there are registers enough to keep all of D. In complex128 it is expanded again.
  std::array<Complex<Real>, kWindowSize> kept;
#pragma unroll
  for (int i = 0; i < kWindowSize; ++i) kept[i] = tile.values()[i];
  for (int layer = 1; layer < layers; ++layer) {
    tile.template Sweep<false>();
    if constexpr (kLower != kUpper) tile.template Move<kLower, kUpper>();
    if constexpr (std::is_same_v<Real, float>) {
#pragma unroll
      for (int i = 0; i < kWindowSize; ++i) tile.values()[i] = tile.values()[i] * kept[i];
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

// The geometry is given by its number, because nvcc can't launch a kernel templated on a struct.
template <typename Real, int kNumber>
__global__ void __launch_bounds__(kGeometries[kNumber].threads(),
                                  Residents<Real>(kGeometries[kNumber]))
    LayeredKernel(const Shape shape, const __grid_constant__ Layered recipe, const Pass pass,
                  RealInput input, Complex<Real>* states, Real scale, ReadAhead ahead,
                  Reporter report) {
  constexpr Geometry kGeometry = kGeometries[kNumber];
  using Phase = RowPhase<Real, kGeometry>;
  auto& shared = *SharedMemory<LayeredShared<Real, kGeometry>>();
  Tile<Real, kGeometry> tile(shared.exchange, pass);
  if constexpr (kGeometry.loads) tile.Load(states);

  Phase own;
  Phase& phase = Phase::kTeam == 1 ? own : shared.phases.data()[threadIdx.x / Phase::kTeam];
  constexpr int kLower = kGeometry.window(0);
  constexpr int kUpper = kGeometry.window(kGeometry.last_window());
  // Memory is best read and written from the sweep's upper end. So D goes there if it is the last
  // step of a pass that doesn't load, and otherwise to the lower end.
  const bool phase_is_last = !kGeometry.loads && pass.steps % 2 == 1;
  if (!kGeometry.loads || pass.steps > 1) {
    ahead.Prefetch();
    const int piece_bits = kGeometry.whole_qubits > 0 ? 0 : shape.qubits - kGeometry.row_bits;
    const int64_t row = int64_t{blockIdx.x >> piece_bits} * kGeometry.rows() +
                        (kGeometry.rows() > 1 ? threadIdx.x / Phase::kTeam : 0);
    // Teams beyond the batch's end repeat its last row, and store nothing.
    phase.Fill(shape, recipe, input, min(row, shape.rows - 1), pass.gap,
               blockIdx.x & ((1U << piece_bits) - 1), phase_is_last ? kUpper : kLower, report);
  }

  if constexpr (kGeometry.loads) {
    tile.template Sweep<false>();
    if (pass.steps > 1) {
      phase.template OwnDiagonal<kLower>(recipe, scale).template Apply<false>(tile.values());
    }
    if (pass.steps < 3) return tile.template Store<kLower>(shape.rows, states);
    tile.template Sweep<true>();
  } else if (phase_is_last) {
    const int layers = kGeometry.whole_qubits > 0 ? (pass.steps + 1) / 2 : 1;
    ApplyLayers(phase.template OwnDiagonal<kUpper>(recipe, scale), layers, tile);
  } else {
    phase.template OwnDiagonal<kLower>(recipe, scale).template Apply<true>(tile.values());
    tile.template Sweep<true>();
  }
  tile.template Store<kUpper>(shape.rows, states);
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
  for (const LayeredVariant<Real>& variant : LayeredVariants<Real>()) {
    if (variant.shared_bytes > limits.shared_memory_bytes) continue;
    const cudaError_t error = cudaFuncSetAttribute(
        variant.kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, variant.shared_bytes);
    if (error != cudaSuccess) return error;
  }
  return cudaSuccess;
}

template <typename Real>
int LayeredTileBits(const DeviceLimits& limits) {
  const auto fits = [&](const LayeredVariant<Real>& variant) {
    return variant.shared_bytes <= limits.shared_memory_bytes;
  };
  return std::ranges::all_of(LayeredVariants<Real>(), fits) ? kLargeTileBits : kSmallTileBits;
}

template <typename Real>
void RunLayered(const Launch& launch, const Layered& recipe, Complex<Real>* states) {
  const Shape& shape = launch.shape;
  const auto& variants = LayeredVariants<Real>();
  const auto scale = static_cast<Real>(LayerScale(recipe, shape.qubits));
  const std::vector<Pass> passes =
      PlanPasses(recipe, shape.qubits, LayeredTileBits<Real>(launch.limits));
  for (int i = launch.passes.begin; i < launch.passes.end; ++i) {
    const Pass& pass = passes[i];
    const Geometry& geometry = pass.geometry;
    const auto& variant = *std::ranges::find(variants, geometry, &LayeredVariant<Real>::geometry);
    const int padding = std::max(kWindowBits - shape.qubits, 0);
    const int tile_bits = geometry.tile_bits() - padding;
    variant.kernel<<<Tiles(shape.rows << shape.qubits, tile_bits), geometry.threads(),
                     variant.shared_bytes, launch.stream>>>(
        shape, recipe, pass, launch.real_input(), states, scale, ReadAhead(launch, tile_bits),
        {launch.buffers.faults});
  }
}

}  // namespace ketstream::kernels::cuda

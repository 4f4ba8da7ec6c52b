// A backward pass on a GPU: it applies one pass of the circuit's inverse to the states and their
// cotangents, and takes the matrix elements. kernels/compiler/adjoint_code.h has the method.
#include "kernels/backend/prober.h"
#include "kernels/cuda/circuit.h"
#include "kernels/cuda/circuit_thread.cuh"
#include "kernels/cuda/measure.cuh"

namespace ketstream::kernels::cuda {
namespace {

// A real number of the state, and the same number of its cotangent. An op goes over both at once,
// so its coefficients are read only once.
template <typename Real>
struct Both {
  Real state;
  Real cotangent;

  __device__ Both operator+(Both other) const {
    return {state + other.state, cotangent + other.cotangent};
  }
  __device__ Both operator-(Both other) const {
    return {state - other.state, cotangent - other.cotangent};
  }
  __device__ Both operator*(Both other) const {
    return {state * other.state, cotangent * other.cotangent};
  }
  __device__ Both operator-() const { return {-state, -cotangent}; }
};

template <typename Real>
struct ThreadOfBoth : Thread<Real> {
  using Number = Both<Real>;

  __device__ std::array<Number, 4> FourCoefficients(size_t offset) const {
    const auto [a, b, c, d] = Thread<Real>::FourCoefficients(offset);
    return {{{a, a}, {b, b}, {c, c}, {d, d}}};
  }
  __device__ static Complex<Number> Phasor(Turns<Real> angle) {
    const auto [re, im] = Thread<Real>::Phasor(angle);
    return {{re, re}, {im, im}};
  }
};

// The Thread type of kernels/backend/prober.h. All of a warp team's threads make the same calls,
// and add their sums up by shuffles.
template <typename Real>
struct ProbingThread {
  using Number = Real;
  using Angle = Turns<Real>;

  __device__ __forceinline__ void Add(uint32_t probe, std::array<Real, 16> sums, uint32_t fours,
                                      const circuit::Op& op) const {
    const bool is_met = (position & op.control_mask()) == op.control_values();
    if (op.is_controlled_matrix()) {
#pragma unroll
      for (int k = 0; k < 4; ++k) sums[k] = is_met ? sums[k] : 0;
    }
    const auto store = [&](uint32_t k, Real sum, bool wanted) {
      Store(probe + 4 * __popc(fours % (1U << k / 4)) + k % 4, sum,
            wanted && (fours >> k / 4 & 1U) != 0);
    };
    // A reduce-scatter: at each level a thread hands half of its sums to its partner, until the
    // team's bits run out.
    const uint32_t member = team.member();
#pragma unroll
    for (int level = 0; level < 4; ++level) {
      if (level == team.bits) {
#pragma unroll
        for (int k = 0; k < 16; ++k) {
          if (k < 16 >> level) store(k << level | member, sums[k], true);
        }
        return;
      }
      const bool is_high = (member >> level & 1U) != 0;
#pragma unroll
      for (int k = 0; k < 8; ++k) {
        if (k >= 8 >> level) continue;
        const Real low = sums[2 * k];
        const Real high = sums[2 * k + 1];
        sums[k] = (is_high ? high : low) + __shfl_xor_sync(~0U, is_high ? low : high, 1 << level);
      }
    }
    if (team.size() == kWarp) sums[0] += __shfl_xor_sync(~0U, sums[0], 16);
    store(member, sums[0], member < 16);
  }

  __device__ __forceinline__ void AddSigned(circuit::ProbeRange probes, Real sum) const {
    // After a Walsh-Hadamard transform, member m has the total for the signs of m's bits.
    for (uint32_t distance = 1; distance < team.size(); distance *= 2)
      sum = __shfl_xor_sync(~0U, sum, static_cast<int>(distance)) +
            ((team.member() & distance) != 0 ? -sum : sum);
    for (uint32_t first = probes.begin; first < probes.end; first += team.size()) {
      const uint32_t probe = first + team.member();
      const uint32_t mask = probe < probes.end ? masks[probe] : 0;
      const Real total =
          __shfl_sync(~0U, sum, static_cast<int>(mask), static_cast<int>(team.size()));
      Store(probe, circuit::IsOdd((position & mask) >> team.bits) ? -total : total,
            probe < probes.end);
    }
  }

  __device__ void Store(uint32_t probe, Real sum, bool wanted) const {
    if (wanted && sums_at != nullptr) sums_at[probe - first_probe] = sum;
  }

  WarpTeam team;
  uint32_t position;
  // The team's partial sums, or null beyond the last row.
  double* sums_at;
  uint32_t first_probe;
  const uint32_t* masks;
};

template <typename Real>
struct Sides {
  using Registers = std::array<Complex<Real>, circuit::kRegisterAmplitudes>;

  __device__ __forceinline__ Complex<Real> Get(int side, int i) const {
    const auto& [re, im] = both[i];
    return side == 0 ? Complex<Real>{re.state, im.state}
                     : Complex<Real>{re.cotangent, im.cotangent};
  }
  __device__ __forceinline__ void Set(int side, int i, Complex<Real> value) {
    auto& [re, im] = both[i];
    (side == 0 ? re.state : re.cotangent) = value.re;
    (side == 0 ? im.state : im.cotangent) = value.im;
  }
  __device__ __forceinline__ Registers Of(int side) const {
    Registers registers;
#pragma unroll
    for (int i = 0; i < circuit::kRegisterAmplitudes; ++i) registers[i] = Get(side, i);
    return registers;
  }

  std::array<Complex<Both<Real>>, circuit::kRegisterAmplitudes> both = {};
};

// `first_block` counts the blocks of the job's earlier launches.
template <typename Real>
__global__ void __launch_bounds__(kTileThreads, std::is_same_v<Real, double> ? 1 : 2)
    BackwardKernel(const __grid_constant__ BackwardPass job, uint32_t first_block) {
  const circuit::Code& code = job.group.code;
  const circuit::Pass& pass = job.pass;
  const int qubits = job.group.shape.qubits;
  const auto rows = static_cast<uint32_t>(job.group.shape.rows);
  const uint32_t block = first_block + blockIdx.x;
  const uint32_t tile = job.first_tile + block;
  const uint32_t position = tile << circuit::kThreadBits | threadIdx.x;
  const int position_bits = circuit::PaddedQubits(qubits) - circuit::kRegisterQubits;
  const uint32_t row = position >> position_bits;
  const ThreadOfBoth<Real> thread = {
      {static_cast<const Real*>(job.coefficients) + min(row, rows - 1) * pass.coefficients,
       position}};
  const WarpTeam team(qubits);
  const int64_t sums_at = (block << circuit::kThreadBits | threadIdx.x) >> team.bits;
  const ProbingThread<Real> probing = {
      team, position,
      row < rows ? job.partial_sums.first + sums_at * job.partial_sums.outputs : nullptr,
      job.probes.begin, job.group.adjoint.probe_masks};
  auto* const states = static_cast<Complex<Real>*>(job.group.states.data);
  auto* const cotangents = static_cast<Complex<Real>*>(job.group.cotangents.data);

  Sides<Real> sides;
  const Loader loader(pass, tile, qubits, rows << qubits);
#pragma unroll
  for (int i = 0; i < circuit::kRegisterAmplitudes; ++i) {
    sides.Set(0, i, loader.From(states, i));
    sides.Set(1, i, loader.From(cotangents, i));
  }
  uint32_t round = pass.begin_round;
  uint32_t own = code.rounds[round].AddressOf(threadIdx.x);
  Exchanged<Real>(own).re =
      WarmCoefficients(thread, min(position_bits, circuit::kThreadBits), pass.coefficients);
  for (uint32_t next = pass.first_op;;) {
    for (const uint32_t end = code.rounds[round].end; next < end; ++next) {
      const circuit::Op op = code.ops[next];
      const circuit::AdjointCode& adjoint = job.group.adjoint;
      const uint32_t probe = adjoint.op_probes[next];
      // In a branch of its own, a mirror layer's sums take no registers from the other ops.
      if (op.is(circuit::Op::Kind::kMirrorLayer)) {
        const auto before =
            circuit::Prober(probing, adjoint, sides.Of(0), sides.Of(1)).Before(op, probe);
        circuit::Interpreter(thread, code.groups, sides.both).Run(op);
        circuit::Prober(probing, adjoint, sides.Of(0), sides.Of(1)).After(op, probe, before);
      } else {
        circuit::Prober(probing, adjoint, sides.Of(0), sides.Of(1)).Before(op, probe);
        circuit::Interpreter(thread, code.groups, sides.both).Run(op);
      }
    }
    if (++round == pass.end_round) break;
    // The state and the cotangent go through the exchange one after the other, since some GPUs have
    // shared memory for only one.
    const uint32_t last = own;
    own = code.rounds[round].AddressOf(ThreadNumber());
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      if (side > 0) AwaitTeam(qubits);
      circuit::ForAddresses(code.rounds[round - 1].columns, last,
                            [&](int i, uint32_t at) { Exchanged<Real>(at) = sides.Get(side, i); });
      AwaitTeam(qubits);
      circuit::ForAddresses(code.rounds[round].columns, own,
                            [&](int i, uint32_t at) { sides.Set(side, i, Exchanged<Real>(at)); });
    }
  }
  if (!job.stores) return;
  ForAmplitudes(pass.last, pass.mask, tile, qubits, rows << qubits, [&](int i, uint32_t index) {
    states[index] = sides.Get(0, i);
    cotangents[index] = sides.Get(1, i);
  });
}

}  // namespace

cudaError_t PrepareBackwardPass() {
  return cudaFuncSetAttribute(BackwardKernel<double>, cudaFuncAttributeMaxDynamicSharedMemorySize,
                              kExchangeBytes<double>);
}

void LaunchBackwardPass(const BackwardPass& job, const JobLaunch& launch) {
  const int64_t begin = launch.begin;
  cudaStream_t stream = launch.stream;
  const Shape& shape = job.group.shape;
  if (job.first_tile == 0 && begin == 0) {
    LaunchCoefficients({.shape = shape,
                        .code = job.group.code,
                        .values = job.group.values,
                        .coefficients = job.coefficients},
                       job.pass, shape.rows, stream);
  }
  VisitOutput(shape.output, nullptr, [&]<typename Real>(Complex<Real>* /*states*/) {
    BackwardKernel<Real><<<BlocksFor(launch.end - begin, shape.qubits), kTileThreads,
                           kExchangeBytes<Real>, stream>>>(job, BlocksFor(begin, shape.qubits));
  });
}

}  // namespace ketstream::kernels::cuda

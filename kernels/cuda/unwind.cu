// A pass of a circuit's inverse over states and their cotangents, which takes the torques.
// kernels/circuit/adjoint_code.h has the method.
#include "kernels/circuit/prober.h"
#include "kernels/cuda/circuit.h"
#include "kernels/cuda/circuit_thread.cuh"
#include "kernels/cuda/measure.cuh"

namespace ketstream::kernels::cuda {
namespace {

// A number of the state, and the same of its cotangent. An op then goes over both at once, and its
// coefficients, whose halves are equal, are read and worked out once.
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

  __device__ std::array<Number, 4> Numbers(size_t word) const {
    const auto [a, b, c, d] = Thread<Real>::Numbers(word);
    return {{{a, a}, {b, b}, {c, c}, {d, d}}};
  }
  __device__ static Complex<Number> Phasor(Turns<Real> angle) {
    const auto [re, im] = Thread<Real>::Phasor(angle);
    return {{re, re}, {im, im}};
  }
};

// All of a crew's threads make the same calls.
template <typename Real>
struct ProbingThread {
  using Number = Real;
  using Angle = Turns<Real>;

  __device__ __forceinline__ void Add(uint32_t probe, std::array<Real, 16> sums, uint32_t fours,
                                      const circuit::Op& op) const {
    const bool is_met = (place & op.a) == op.b;
    if (op.code < circuit::Op::kFlip) {
#pragma unroll
      for (int k = 0; k < 4; ++k) sums[k] = is_met ? sums[k] : 0;
    }
    const auto store = [&](uint32_t k, Real sum, bool wanted) {
      Store(probe + 4 * __popc(fours % (1U << k / 4)) + k % 4, sum,
            wanted && (fours >> k / 4 & 1U) != 0);
    };
    // In each step a thread hands on half of its sums, until the crew's bits run out.
    const uint32_t member = crew.member();
#pragma unroll
    for (int step = 0; step < 4; ++step) {
      if (step == crew.bits) {
#pragma unroll
        for (int k = 0; k < 16; ++k) {
          if (k < 16 >> step) store(k << step | member, sums[k], true);
        }
        return;
      }
      const bool is_high = (member >> step & 1U) != 0;
#pragma unroll
      for (int k = 0; k < 8; ++k) {
        if (k >= 8 >> step) continue;
        const Real low = sums[2 * k];
        const Real high = sums[2 * k + 1];
        sums[k] = (is_high ? high : low) + __shfl_xor_sync(~0U, is_high ? low : high, 1 << step);
      }
    }
    if (crew.size() == kWarp) sums[0] += __shfl_xor_sync(~0U, sums[0], 16);
    store(member, sums[0], member < 16);
  }

  __device__ __forceinline__ void AddSigned(circuit::ProbeRange probes, Real sum) const {
    // After a Walsh-Hadamard transform, member m has the total for the signs of m's bits.
    for (uint32_t distance = 1; distance < crew.size(); distance *= 2)
      sum = __shfl_xor_sync(~0U, sum, static_cast<int>(distance)) +
            ((crew.member() & distance) != 0 ? -sum : sum);
    for (uint32_t first = probes.begin; first < probes.end; first += crew.size()) {
      const uint32_t probe = first + crew.member();
      const uint32_t mask = probe < probes.end ? masks[probe] : 0;
      const Real total =
          __shfl_sync(~0U, sum, static_cast<int>(mask), static_cast<int>(crew.size()));
      Store(probe, circuit::IsOdd((place & mask) >> crew.bits) ? -total : total,
            probe < probes.end);
    }
  }

  __device__ void Store(uint32_t probe, Real sum, bool wanted) const {
    if (wanted && part != nullptr) part[probe - first_probe] = sum;
  }

  Crew crew;
  uint32_t place;
  // Null beyond the last row.
  double* part;
  uint32_t first_probe;
  const uint32_t* masks;
};

template <typename Real>
struct Sides {
  using Window = std::array<Complex<Real>, circuit::kWindowSize>;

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
  __device__ __forceinline__ Window Of(int side) const {
    Window window;
#pragma unroll
    for (int i = 0; i < circuit::kWindowSize; ++i) window[i] = Get(side, i);
    return window;
  }

  std::array<Complex<Both<Real>>, circuit::kWindowSize> both = {};
};

// `first_block` counts the blocks of the job's earlier launches.
template <typename Real>
__global__ void __launch_bounds__(kTileThreads, std::is_same_v<Real, double> ? 1 : 2)
    UnwindKernel(const __grid_constant__ training::Unwind job, uint32_t first_block) {
  const circuit::Code& code = job.group.code;
  const circuit::Pass& pass = job.pass;
  const int qubits = job.group.shape.qubits;
  const auto rows = static_cast<uint32_t>(job.group.shape.rows);
  const uint32_t block = first_block + blockIdx.x;
  const uint32_t tile = job.first_tile + block;
  const uint32_t place = tile << circuit::kThreadBits | threadIdx.x;
  const int place_bits = circuit::PaddedQubits(qubits) - circuit::kWindowBits;
  const uint32_t row = place >> place_bits;
  const ThreadOfBoth<Real> thread = {
      {static_cast<const Real*>(job.words) + min(row, rows - 1) * pass.words, place}};
  const Crew crew(qubits);
  const int64_t part = (block << circuit::kThreadBits | threadIdx.x) >> crew.bits;
  const ProbingThread<Real> probing = {
      crew, place, row < rows ? job.parts.first + part * job.parts.slots : nullptr,
      job.probes.begin, job.group.adjoint.probe_masks};
  auto* const states = static_cast<Complex<Real>*>(job.group.states.data);
  auto* const cotangents = static_cast<Complex<Real>*>(job.group.cotangents.data);

  Sides<Real> sides;
  const Loader loader(pass, tile, qubits, rows << qubits);
#pragma unroll
  for (int i = 0; i < circuit::kWindowSize; ++i) {
    sides.Set(0, i, loader.From(states, i));
    sides.Set(1, i, loader.From(cotangents, i));
  }
  uint32_t round = pass.begin_round;
  uint32_t own = code.rounds[round].AddressOf(threadIdx.x);
  Exchanged<Real>(own).re = WarmWords(thread, min(place_bits, circuit::kThreadBits), pass.words);
  for (uint32_t next = pass.first_op;;) {
    for (const uint32_t end = code.rounds[round].end; next < end; ++next) {
      const circuit::Op op = code.ops[next];
      const circuit::AdjointCode& adjoint = job.group.adjoint;
      const uint32_t probe = adjoint.op_probes[next];
      // In a branch of its own, a mirror layer's sums take no registers from the other ops.
      if (op.code == circuit::Op::kMirrorLayer) {
        const auto before =
            circuit::Prober(probing, adjoint, sides.Of(0), sides.Of(1)).Before(op, probe);
        circuit::Interpreter(thread, code.terms, sides.both).Run(op);
        circuit::Prober(probing, adjoint, sides.Of(0), sides.Of(1)).After(op, probe, before);
      } else {
        circuit::Prober(probing, adjoint, sides.Of(0), sides.Of(1)).Before(op, probe);
        circuit::Interpreter(thread, code.terms, sides.both).Run(op);
      }
    }
    if (++round == pass.end_round) break;
    // The two take turns, since some GPUs have shared memory for only one.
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

cudaError_t PrepareUnwinding() {
  return cudaFuncSetAttribute(UnwindKernel<double>, cudaFuncAttributeMaxDynamicSharedMemorySize,
                              kExchangeBytes<double>);
}

void RunUnwind(const training::Unwind& job, int64_t begin, int64_t end, cudaStream_t stream) {
  const Shape& shape = job.group.shape;
  if (job.first_tile == 0 && begin == 0) {
    CookWords(
        {.shape = shape, .code = job.group.code, .values = job.group.values, .words = job.words},
        job.pass, shape.rows, stream);
  }
  VisitOutput(shape.output, nullptr, [&]<typename Real>(Complex<Real>* /*states*/) {
    UnwindKernel<Real>
        <<<BlocksFor(end - begin, shape.qubits), kTileThreads, kExchangeBytes<Real>, stream>>>(
            job, BlocksFor(begin, shape.qubits));
  });
}

}  // namespace ketstream::kernels::cuda

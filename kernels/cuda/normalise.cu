// The normalise family on a GPU. A short row stays in registers between its sum and its division,
// so it is read once. A longer one is read twice, if it can be from the cache. Sums are taken in an
// order that only the row's length decides.
#include <algorithm>

#include "kernels/cuda/relay.cuh"
#include "kernels/math/norm.h"

namespace ketstream::kernels::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kMaxThreads = 1024;
constexpr int kMaxShortQubits = 13;
// A long row is summed and written in pieces of this many values.
constexpr int kSumBits = 12;
constexpr int kWriteBits = 10;

// The threads that share a row: a power of two of neighbours, which is the whole block if it is
// more than a warp.
struct Group {
  int size;

  __device__ int lane() const { return threadIdx.x & (size - 1); }

  // Every thread of the group calls this.
  __device__ double Sum(double value) const {
    const unsigned members =
        size >= kWarp ? ~0U : ((1U << size) - 1) << (threadIdx.x % kWarp - lane());
    for (int distance = min(size, kWarp) / 2; distance > 0; distance /= 2) {
      value += __shfl_xor_sync(members, value, distance);
    }
    if (size <= kWarp) return value;
    __shared__ std::array<double, kMaxThreads / kWarp> warp_sums;
    if (threadIdx.x % kWarp == 0) warp_sums[threadIdx.x / kWarp] = value;
    __syncthreads();
    const int warps = size / kWarp;
    value = warp_sums[threadIdx.x & (warps - 1)];
    for (int distance = warps / 2; distance > 0; distance /= 2) {
      value += __shfl_xor_sync(members, value, distance);
    }
    return value;
  }
};

// Sums a row again from memory if its first sum, `squares`, can't be used, and reports its faults.
template <typename In>
__device__ Divisor DivisorOf(const Shape& shape, const Normalise& family, const In* input,
                             int64_t row, double squares, Group group, Reporter report) {
  if (IsAccurate(squares)) return {JudgeSquares(family, squares, 1, row, report), 1};
  const double prescale = Prescale(squares);
  double sum = 0;
  for (int64_t column = group.lane(); column < shape.columns && IsFinite(sum);
       column += group.size) {
    const auto value = Widen(input[row * shape.columns + column]);
    if (!IsFinite(value)) report(MakeFault(row, column, FaultKind::kNotFinite));
    sum += Square(value * prescale);
  }
  if (group.size > kWarp) __syncthreads();
  squares = group.Sum(sum) + PadSquares(shape, family, prescale);
  return {JudgeSquares(family, squares, prescale, row, report), prescale};
}

// 2^`group_bits` threads share a row, and each holds kCount of its values.
template <int kCount, typename In, typename Real>
__global__ void __launch_bounds__(kMaxThreads)
    ShortRowsKernel(Shape shape, Normalise family, const In* __restrict__ input,
                    Complex<Real>* __restrict__ output, int group_bits, Reporter report) {
  family.unit_rows = false;  // Those go to UnitRowsKernel. Their check would spill registers here.
  const Group group = {1 << group_bits};
  const int64_t row = (int64_t{blockIdx.x} * blockDim.x + threadIdx.x) >> group_bits;
  if (row >= shape.rows) return;
  const In* own = input + row * shape.columns + group.lane();
  Complex<Real>* state = output + (row << shape.qubits) + group.lane();
  const int columns = static_cast<int>(shape.columns) - group.lane();

  std::array<In, kCount> values;
  double sum = 0;
#pragma unroll
  for (int i = 0; i < kCount; ++i)
    values[i] = i * group.size < columns ? own[i * group.size] : In{};
#pragma unroll
  for (int i = 0; i < kCount; ++i) sum += Square(Widen(values[i]));
  const double squares = group.Sum(sum) + PadSquares(shape, family, 1);

  // Within these bounds even a float holds the norm and its inverse.
  const bool ordinary = squares > 0x1p-200 && squares < 0x1p200;
  if (!ordinary) {
    const Divisor divisor = DivisorOf(shape, family, input, row, squares, group, report);
#pragma unroll 1
    for (int i = 0; i < kCount * group.size; i += group.size) {
      state[i] = i < columns ? divisor.Apply<Real>(Widen(own[i])) : divisor.Apply<Real>(family.pad);
    }
    return;
  }
  const auto write = [&](Complex<Real> pad, auto divide) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      state[i * group.size] = i * group.size < columns ? divide(values[i]) : pad;
    }
  };
  if constexpr (std::is_same_v<In, float> && std::is_same_v<Real, float>) {
    // Converting to double and back would take longer than the memory does.
    const double inverse = rsqrt(squares);
    const auto high = static_cast<float>(inverse);
    const auto low = static_cast<float>(inverse - high);
    write(Cast<float>(family.pad * inverse),
          [&](float value) { return Complex<float>{fmaf(value, high, value * low), 0}; });
  } else {
    const Divisor divisor(squares, 1);
    write(divisor.Apply<Real>(family.pad),
          [&](In value) { return divisor.Apply<Real>(Widen(value)); });
  }
}

// For short rows that must have a norm of 1 already. 2^`group_bits` threads share a row.
template <typename In, typename Real>
__global__ void __launch_bounds__(kMaxThreads)
    UnitRowsKernel(Shape shape, Normalise family, const In* __restrict__ input,
                   Complex<Real>* __restrict__ output, int group_bits, Reporter report) {
  const Group group = {1 << group_bits};
  const int64_t row = (int64_t{blockIdx.x} * blockDim.x + threadIdx.x) >> group_bits;
  if (row >= shape.rows) return;
  const In* own = input + row * shape.columns;
  double sum = 0;
  for (int i = group.lane(); i < shape.columns; i += group.size) sum += Square(Widen(own[i]));
  const double squares = group.Sum(sum) + PadSquares(shape, family, 1);
  const Divisor divisor = DivisorOf(shape, family, input, row, squares, group, report);
  for (int i = group.lane(); i < shape.amplitudes(); i += group.size) {
    output[(row << shape.qubits) + i] =
        i < shape.columns ? divisor.Apply<Real>(Widen(own[i])) : divisor.Apply<Real>(family.pad);
  }
}

// A thread's share of the piece of 2^kBits values that starts at `start`. It is `last` if the
// values won't be read again.
template <int kBits, typename In>
class Share {
 public:
  __device__ Share(const Shape& shape, const In* row, int start, bool last)
      : first_(start + threadIdx.x), left_(static_cast<int>(shape.columns) - first_) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const In* own = row + first_ + i * kThreads;
      values_[i] = In{};
      if (i * kThreads < left_) values_[i] = last ? LoadLast(own) : *own;
    }
  }

  // Every thread of the block calls this.
  __device__ double SumOfPiece() const {
    double sum = 0;
#pragma unroll
    for (int i = 0; i < kCount; ++i) sum += Square(Widen(values_[i]));
    return Group{kThreads}.Sum(sum);
  }

  template <typename Real>
  __device__ void Divide(const Normalise& family, const Divisor& divisor,
                         Complex<Real>* state) const {
    const Complex<Real> pad = divisor.Apply<Real>(family.pad);
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      StoreLast(state + first_ + i * kThreads,
                i * kThreads < left_ ? divisor.Apply<Real>(Widen(values_[i])) : pad);
    }
  }

 private:
  static constexpr int kCount = (1 << kBits) / kThreads;

  int first_;
  int left_;
  std::array<In, kCount> values_;
};

// A piece's signal is its sum, with the sign bit set.
template <typename In, typename Real>
__global__ void __launch_bounds__(kThreads)
    RelayRowsKernel(Shape shape, Normalise family, const In* __restrict__ input,
                    Complex<Real>* __restrict__ output, Signals sums, Reporter report) {
  static_assert(kThreads << kSumBits >= 1 << kMaxRelayQubits);
  constexpr uint64_t kSign = uint64_t{1} << 63U;
  const int piece_bits = shape.qubits - kSumBits;
  const int start = (blockIdx.x & ((1U << piece_bits) - 1)) << kSumBits;
  int64_t row = blockIdx.x >> piece_bits;
  if (row < shape.rows && start < shape.columns) {
    const double sum =
        Share<kSumBits, In>(shape, input + row * shape.columns, start, false).SumOfPiece();
    if (threadIdx.x == 0)
      sums[blockIdx.x].store(std::bit_cast<uint64_t>(sum) | kSign, ::cuda::memory_order_relaxed);
  }
  if (row-- == 0) return;

  const In* own = input + row * shape.columns;
  const Share<kSumBits, In> share(shape, own, start, true);
  uint64_t signal = int64_t{threadIdx.x << kSumBits} < shape.columns ? 0 : kSign;
  while (signal == 0)
    signal = sums[(row << piece_bits) + threadIdx.x].load(::cuda::memory_order_relaxed);
  __syncthreads();  // Every thread has read its own piece's sum.
  const Group block = {kThreads};
  const double squares =
      block.Sum(std::bit_cast<double>(signal ^ kSign)) + PadSquares(shape, family, 1);
  Complex<Real>* state = output + (row << shape.qubits);
  if (IsAccurate(squares))
    return share.Divide(family, {JudgeSquares(family, squares, 1, row, report), 1}, state);
  // The rare row that must be summed again is left to its first block.
  if (start > 0) return;
  const Divisor divisor = DivisorOf(shape, family, input, row, squares, block, report);
  for (int next = 0; next < shape.amplitudes(); next += 1 << kWriteBits)
    Share<kWriteBits, In>(shape, own, next, true).Divide(family, divisor, state);
}

template <typename In>
__global__ void __launch_bounds__(kThreads)
    SumPiecesKernel(Shape shape, const In* __restrict__ input, int pieces, double* sums) {
  const In* row = input + blockIdx.x / pieces * shape.columns;
  const double sum =
      Share<kSumBits, In>(shape, row, blockIdx.x % pieces << kSumBits, false).SumOfPiece();
  if (threadIdx.x == 0) sums[blockIdx.x] = sum;
}

// One block a row. The rare row that must be summed again is summed by that block alone.
template <typename In>
__global__ void __launch_bounds__(kThreads)
    DivisorsKernel(Shape shape, Normalise family, const In* input, int pieces, const double* sums,
                   Divisor* divisors, Reporter report) {
  const int64_t row = blockIdx.x;
  double sum = 0;
  for (int i = threadIdx.x; i < pieces; i += kThreads) sum += sums[row * pieces + i];
  const Group block = {kThreads};
  const double squares = block.Sum(sum) + PadSquares(shape, family, 1);
  const Divisor divisor = DivisorOf(shape, family, input, row, squares, block, report);
  if (threadIdx.x == 0) divisors[row] = divisor;
}

// Gives the divisors of rows that are too long for one block to sum again. It runs after each of
// the two sums, and leaves the second to the whole GPU.
__global__ void __launch_bounds__(kThreads)
    NormsKernel(Shape shape, Normalise family, bool again, int pieces, const double* sums,
                Norm* norms, Divisor* divisors, Reporter report) {
  const int64_t row = blockIdx.x;
  const double prescale = again ? norms[row].prescale : 1;
  if (again && prescale == 1) return;
  double sum = 0;
  for (int i = threadIdx.x; i < pieces; i += kThreads) sum += sums[row * pieces + i];
  const double squares = Group{kThreads}.Sum(sum) + PadSquares(shape, family, prescale);
  if (threadIdx.x != 0) return;
  const bool is_last_sum = again || IsAccurate(squares);
  norms[row] = {squares, is_last_sum ? prescale : Prescale(squares)};
  if (is_last_sum) divisors[row] = {JudgeSquares(family, squares, prescale, row, report), prescale};
}

// A few blocks share a row's pieces, so that the launch costs little when no row needs it. The
// grid's second index is the row.
template <typename In>
__global__ void __launch_bounds__(kThreads)
    SumAgainKernel(Shape shape, const In* input, int pieces, const Norm* norms, double* sums,
                   Reporter report) {
  const int64_t row = blockIdx.y;
  const double prescale = norms[row].prescale;
  if (prescale == 1) return;
  bool reported = false;
  for (int64_t piece = blockIdx.x; piece < pieces; piece += gridDim.x) {
    const int64_t end = min((piece + 1) << kSumBits, shape.columns);
    double sum = 0;
    for (int64_t column = (piece << kSumBits) + threadIdx.x; column < end; column += kThreads) {
      const auto value = Widen(input[row * shape.columns + column]);
      if (!IsFinite(value) && !reported) report(MakeFault(row, column, FaultKind::kNotFinite));
      reported = reported || !IsFinite(value);
      sum += Square(value * prescale);
    }
    __syncthreads();  // Every thread has read the last piece's sum.
    sum = Group{kThreads}.Sum(sum);
    if (threadIdx.x == 0) sums[row * pieces + piece] = sum;
  }
}

// Blocks go from the batch's end to its start, because the end is what is still in cache.
template <typename In, typename Real>
__global__ void __launch_bounds__(kThreads)
    DivideKernel(Shape shape, Normalise family, const In* __restrict__ input,
                 const Divisor* __restrict__ divisors, Complex<Real>* __restrict__ output) {
  const int64_t index = int64_t{gridDim.x - 1 - blockIdx.x} << kWriteBits;
  const int64_t row = index >> shape.qubits;
  Share<kWriteBits, In>(shape, input + row * shape.columns, index & (shape.amplitudes() - 1), true)
      .Divide(family, divisors[row], output + (row << shape.qubits));
}

template <int kCountBits, typename In, typename Real>
void RunShortRows(const Launch& launch, const Normalise& family, const In* input,
                  Complex<Real>* output) {
  const int group_bits = launch.shape.qubits - kCountBits;
  const int block_bits = 1 << group_bits > kWarp ? group_bits : 7;
  const auto kernel =
      family.unit_rows ? UnitRowsKernel<In, Real> : ShortRowsKernel<1 << kCountBits, In, Real>;
  kernel<<<Tiles(launch.shape.rows << group_bits, block_bits), 1 << block_bits, 0, launch.stream>>>(
      launch.shape, family, input, output, group_bits, {launch.buffers.faults});
}

template <typename In, typename Real>
void RunRelayRows(const Launch& launch, const Normalise& family, const In* input,
                  Complex<Real>* output) {
  const int piece_bits = launch.shape.qubits - kSumBits;
  const Signals sums(launch, launch.shape.rows << piece_bits);
  RelayRowsKernel<<<(launch.shape.rows + 1) << piece_bits, kThreads, 0, launch.stream>>>(
      launch.shape, family, input, output, sums, {launch.buffers.faults});
}

// The scratch of a batch of long rows.
struct Sums {
  explicit Sums(const Launch& launch)
      : pieces(static_cast<int>(Tiles(launch.shape.columns, kSumBits))),
        divisors(static_cast<Divisor*>(launch.buffers.scratch)),
        norms(reinterpret_cast<Norm*>(divisors + launch.shape.rows)),
        of_pieces(reinterpret_cast<double*>(norms + launch.shape.rows)) {}

  int pieces;
  Divisor* divisors;
  Norm* norms;
  double* of_pieces;
};

template <typename In>
Sums SumLongRows(const Launch& launch, const Normalise& family, const In* input) {
  const Shape& shape = launch.shape;
  const Sums sums(launch);
  const Reporter report = {launch.buffers.faults};
  SumPiecesKernel<<<shape.rows * sums.pieces, kThreads, 0, launch.stream>>>(
      shape, input, sums.pieces, sums.of_pieces);
  if (shape.columns <= kMaxBlockColumns) {
    DivisorsKernel<<<shape.rows, kThreads, 0, launch.stream>>>(
        shape, family, input, sums.pieces, sums.of_pieces, sums.divisors, report);
    return sums;
  }
  const auto add_up = [&](bool again) {
    NormsKernel<<<shape.rows, kThreads, 0, launch.stream>>>(
        shape, family, again, sums.pieces, sums.of_pieces, sums.norms, sums.divisors, report);
  };
  add_up(false);
  const dim3 grid(std::min(sums.pieces / 16, 2048), shape.rows);
  SumAgainKernel<<<grid, kThreads, 0, launch.stream>>>(shape, input, sums.pieces, sums.norms,
                                                       sums.of_pieces, report);
  add_up(true);
  return sums;
}

template <typename In, typename Real>
void RunLongRows(const Launch& launch, const Normalise& family, const In* input,
                 Complex<Real>* output) {
  const Shape& shape = launch.shape;
  const Sums sums = SumLongRows(launch, family, input);
  DivideKernel<<<Tiles(shape.rows << shape.qubits, kWriteBits), kThreads, 0, launch.stream>>>(
      shape, family, input, sums.divisors, output);
}

}  // namespace

const Norm* FindNorms(const Launch& launch, const Normalise& family) {
  return VisitInput(launch.shape.input, launch.buffers.input,
                    [&](const auto* input) { return SumLongRows(launch, family, input).norms; });
}

uint64_t NormaliseScratchBytes(const Shape& shape) {
  if (shape.qubits <= kMaxShortQubits) return 0;
  if (shape.qubits <= kMaxRelayQubits)
    return sizeof(uint64_t) * shape.rows << (shape.qubits - kSumBits);
  return shape.rows *
         (sizeof(Divisor) + sizeof(Norm) + sizeof(double) * Tiles(shape.columns, kSumBits));
}

void Run(const Launch& launch, const Normalise& family) {
  const int n = launch.shape.qubits;
  VisitInput(launch.shape.input, launch.buffers.input, [&](const auto* input) {
    VisitOutput(launch.shape.output, launch.buffers.output, [&](auto* output) {
      if (n > kMaxRelayQubits) return RunLongRows(launch, family, input, output);
      if (n > kMaxShortQubits) return RunRelayRows(launch, family, input, output);
      // A thread has about 64 bytes in flight, as long as that leaves a row four threads.
      if constexpr (sizeof(*input) == sizeof(float)) {
        if (n >= 11) return RunShortRows<4>(launch, family, input, output);
      }
      if (n >= 5) return RunShortRows<3>(launch, family, input, output);
      if (n == 4) return RunShortRows<2>(launch, family, input, output);
      return RunShortRows<1>(launch, family, input, output);
    });
  });
}

}  // namespace ketstream::kernels::cuda

// Shares jobs, uploads and the primitives among the CPU's threads.
#include <algorithm>
#include <numeric>

#include "kernels/cpu/circuit_tiles.h"
#include "kernels/cpu/families.h"
#include "kernels/cpu/paulis.h"

namespace ketstream::kernels::cpu {
namespace {

// Gives one partial sum for each observable, from a row that is only one share.
void MeasureShortRow(const Measure& job, int64_t row) {
  double* sums = job.partial_sums.first + row * job.partial_sums.outputs;
  std::fill_n(sums, job.partial_sums.outputs, 0);
  const uint32_t first = job.on.terms->observable;
  VisitOutput(job.on.states.type, job.on.states.data, [&](const auto* states) {
    job.on.ShareOf(states, row)
        .Measure(job.on.terms, job.on.count,
                 [&](uint32_t observable, double sum) { sums[observable - first] += sum; });
  });
}

template <int64_t kMostSums>
void SumWeight(const SumWeights& job, int64_t weight) {
  const int64_t count = job.partial_sums.in_row;
  std::array<double, kMostSums> sums = {};
  const bool is_padding = weight == job.weights;
  for (int64_t k = 0; k < count && job.first_row > 0 && !is_padding; ++k)
    sums[k] = job.partial_sums.At(0, k, weight);
  const double* own = job.gradients + weight * job.rows;
  for (int64_t row = 0; row < job.rows && !is_padding; ++row) {
    const double gradient =
        job.scales.sizes[row] == 0 ? own[row] : own[row] * job.scales.Of(row, -1);
    sums[(job.first_row + row) & (count - 1)] += gradient;
  }
  if (job.totals != nullptr) {
    job.totals[weight] = std::accumulate(sums.begin(), sums.end(), 0.0);
    return;
  }
  for (int64_t k = 0; k < count; ++k) job.partial_sums.At(0, k, weight) = sums[k];
}

}  // namespace

Loop Backend::Upload(std::shared_ptr<const void> owner, std::span<const std::byte> bytes,
                     std::byte* to) const {
  return InShares(pool_, std::ssize(bytes), 0.2,
                  [=, owner = std::move(owner)](int64_t begin, int64_t end, Reporter /*report*/) {
                    std::copy(bytes.begin() + begin, bytes.begin() + end, to + begin);
                  });
}

// Jobs gain too little from wide vectors to be compiled for each instruction set.
Loop Backend::Run(Job job, int64_t indices, Effort effort) const {
  return InShares(pool_, indices, effort.flops / 6 + effort.bytes / 20, std::move(job.on_cpu));
}

template <typename Own>
Loop Backend::InTiles(const Own& job, int64_t shares, Effort effort,
                      void (*run)(const Own&, int64_t)) const {
  const int in_tile = 1 << std::min(job.on.share_bits(), circuit::kThreadBits);
  return InShares(pool_, shares / in_tile, 100 + effort.flops / 30 * in_tile,
                  [job, run](int64_t begin, int64_t end, Reporter /*report*/) {
                    for (int64_t tile = begin; tile < end; ++tile) run(job, tile);
                  });
}

Loop Backend::Run(const Measure& measure, int64_t shares, Effort effort) const {
  return InTiles(measure, shares, effort,
                 measure.on.qubits < kLeastPauliQubits ? MeasureShortRow : MeasureTile);
}

Loop Backend::Run(const Observe& observe, int64_t shares, Effort effort) const {
  if (observe.on.qubits < kLeastPauliQubits)
    return Run(Job{[observe](int64_t begin, int64_t end, Reporter /*report*/) {
                 for (int64_t i = begin; i < end; ++i) observe(i);
               }},
               shares, effort);
  return InTiles(observe, shares, effort, ObserveTile);
}

Loop Backend::Run(const SumWeights& sum, int64_t indices, Effort effort) const {
  const auto on_cpu = [sum](int64_t begin, int64_t end, Reporter /*report*/) {
    for (int64_t weight = begin; weight < end; ++weight) SumWeight<kWeightSums>(sum, weight);
  };
  return Run(Job{on_cpu}, indices, effort);
}

Loop Backend::Run(const BackwardPass& pass, int64_t tiles, Effort effort) const {
  const int64_t lanes = LanesOf(pass.group.shape.output);
  const double nanoseconds = effort.flops / 10 + effort.bytes / 10 * static_cast<double>(lanes);
  return InShares(pool_, CeilDiv(tiles, lanes), nanoseconds,
                  [=](int64_t begin, int64_t end, Reporter /*report*/) {
                    for (int64_t first = begin * lanes; first < end * lanes; first += lanes) {
                      RunTiles({.shape = pass.group.shape,
                                .code = pass.group.code,
                                .pass = pass.pass,
                                .values = pass.group.values,
                                .states = pass.group.states.data,
                                .first = pass.first_tile + first,
                                .count = static_cast<int>(std::min(lanes, tiles - first)),
                                .backward = &pass});
                    }
                  });
}

}  // namespace ketstream::kernels::cpu

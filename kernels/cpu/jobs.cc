// The Executor on the CPU.
#include <algorithm>

#include "kernels/cpu/circuit_tiles.h"
#include "kernels/cpu/families.h"

namespace ketstream::kernels::cpu {
namespace {

// One part, which is a tile or a shorter row.
void MeasureTile(const training::Measure& job, int64_t tile) {
  const int bits = std::min(job.on.share_bits(), circuit::kThreadBits);
  double* sums = job.partial_sums.first + tile * job.partial_sums.outputs;
  std::fill_n(sums, job.partial_sums.outputs, 0);
  const uint32_t first = job.on.terms->observable;
  VisitOutput(job.on.states.type, job.on.states.data, [&](const auto* states) {
    for (int64_t i = tile << bits; i < (tile + 1) << bits; ++i) {
      job.on.ShareOf(states, i).Measure(
          job.on.terms, job.on.count,
          [&](uint32_t observable, double sum) { sums[observable - first] += sum; });
    }
  });
}

// These gain too little from wide vectors to be compiled for each.
double ScalarNanoseconds(Effort effort) { return effort.flops / 6 + effort.bytes / 20; }

template <typename Own>
Loop LoopOf(ThreadPool& pool, const Own& job, int64_t indices, Effort effort) {
  return InShares(pool, indices, ScalarNanoseconds(effort),
                  [job](int64_t begin, int64_t end, Reporter report) {
                    for (int64_t i = begin; i < end; ++i) RunIndex(job, i, report);
                  });
}

Loop LoopOf(ThreadPool& pool, const training::Measure& job, int64_t indices, Effort effort) {
  const int shares = 1 << std::min(job.on.share_bits(), circuit::kThreadBits);
  return LoopOf(pool, [job](int64_t tile) { MeasureTile(job, tile); }, indices / shares,
                {effort.bytes * shares, effort.flops * shares});
}

Loop LoopOf(ThreadPool& pool, const training::BackwardPass& job, int64_t tiles, Effort effort) {
  const Shape& shape = job.group.shape;
  const int64_t lanes = LanesOf(shape.output);
  const double nanoseconds = effort.flops / 10 + effort.bytes / 10 * static_cast<double>(lanes);
  return InShares(pool, CeilDiv(tiles, lanes), nanoseconds,
                  [=](int64_t begin, int64_t end, Reporter /*report*/) {
                    for (int64_t first = begin * lanes; first < end * lanes; first += lanes) {
                      RunTiles({.shape = job.group.shape,
                                .code = job.group.code,
                                .pass = job.pass,
                                .values = job.group.values,
                                .states = job.group.states.data,
                                .first = job.first_tile + first,
                                .count = static_cast<int>(std::min(lanes, tiles - first)),
                                .backward = &job});
                    }
                  });
}

}  // namespace

Loop Backend::Upload(std::shared_ptr<const void> owner, std::span<const std::byte> bytes,
                     std::byte* to) const {
  return InShares(pool_, std::ssize(bytes), 0.2,
                  [=, owner = std::move(owner)](int64_t begin, int64_t end, Reporter /*report*/) {
                    std::copy(bytes.begin() + begin, bytes.begin() + end, to + begin);
                  });
}

Loop Backend::Run(const Job& job, int64_t indices, Effort effort) const {
  return std::visit([&](const auto& own) { return LoopOf(pool_, own, indices, effort); }, job);
}

}  // namespace ketstream::kernels::cpu

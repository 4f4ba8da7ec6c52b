// Runs a Pauli chain on the CPU. One thread does an index, with a row in each lane of a vector.
#include "kernels/backend/chain_team.h"
#include "kernels/cpu/families.h"
#include "kernels/cpu/row_lanes.h"

namespace ketstream::kernels::cpu {
namespace {

// The Team of chain_team.h. Wider vectors would only push a long chain out of the cache.
struct OneThread {
  using Number = small::FourLanes;
  static constexpr int kRows = small::kLanes<Number>;

  static uint32_t thread() { return 0; }
  static uint32_t size() { return 1; }
  static void Sync() {}
  template <size_t kCount>
  static void AddUp(std::array<Number, kCount>& /*numbers*/) {}
  static double Lane(Number number, int lane) { return number[lane]; }
  static void SetLane(Number& number, int lane, double value) { number[lane] = value; }
  static Complex<Number> Phasor(Number angle) {
    return small::PhasorOf(small::QuarterTurns(angle));
  }
  static Number* shared() { return nullptr; }
};
static_assert(OneThread::kRows == Backend::kChainPackRows);

}  // namespace

Loop Backend::Run(const ChainStage& stage, int64_t indices, Effort effort) const {
  const auto body = [stage](int64_t begin, int64_t end, Reporter /*report*/) {
    pauli::VisitKind(stage.kind, [&](auto kind) {
      Vectorised([&] {
        for (int64_t i = begin; i < end; ++i) pauli::RunStage<OneThread, kind>(stage, i);
      });
    });
  };
  return InShares(pool_, indices, 10 + effort.flops / 6, body);
}

}  // namespace ketstream::kernels::cpu

#include "tests/support/emulated_blocks.h"

#include <ucontext.h>

#include <algorithm>
#include <functional>

#include "kernels/compiler/small.h"
#include "kernels/cuda/small_block.h"

namespace ketstream::testing {
namespace {

using kernels::cuda::SmallLaunch;

class Fibers {
 public:
  // Calls `body` once on each of `count` fibers, which all call Yield equally often.
  void Run(uint32_t count, std::function<void()> body) {
    constexpr size_t kStackBytes = size_t{128} << 10U;
    body_ = std::move(body);
    contexts_.resize(count);
    stacks_.resize(std::max(stacks_.size(), count * kStackBytes));
    for (uint32_t i = 0; i < count; ++i) {
      getcontext(&contexts_[i]);
      contexts_[i].uc_stack = {.ss_sp = &stacks_[i * kStackBytes], .ss_size = kStackBytes};
      contexts_[i].uc_link = &main_;
      makecontext(&contexts_[i], Start, 0);
    }
    has_ended_ = false;
    for (bool reverses = false; !has_ended_; reverses = !reverses) {
      for (uint32_t i = 0; i < count; ++i) {
        current_ = reverses ? count - 1 - i : i;
        swapcontext(&main_, &contexts_[current_]);
      }
    }
  }

  uint32_t current() const { return current_; }
  // Returns when every fiber has called it.
  void Yield() { swapcontext(&contexts_[current_], &main_); }

  static Fibers& OfThread() {
    thread_local Fibers fibers;
    return fibers;
  }

 private:
  static void Start() {
    OfThread().body_();
    OfThread().has_ended_ = true;
  }

  std::function<void()> body_;
  ucontext_t main_ = {};
  std::vector<ucontext_t> contexts_;
  std::vector<std::byte> stacks_;
  uint32_t current_ = 0;
  bool has_ended_ = false;
};

// The Block of kernels/cuda/small_team.h.
struct EmulatedBlock {
  static uint32_t thread() { return Fibers::OfThread().current(); }
  uint32_t number() const { return own_number; }
  uint32_t count() const { return blocks; }
  std::byte* memory() const { return shared; }
  static void Sync() { Fibers::OfThread().Yield(); }
  template <typename Number>
  Number Swap(Number value, uint32_t distance) const {
    swapped[thread()] = value;
    Sync();
    const auto other = static_cast<Number>(swapped[thread() ^ distance]);
    Sync();
    return other;
  }
  void Report(kernels::Fault fault) const { reporter(fault); }

  uint32_t own_number;
  uint32_t blocks;
  std::byte* shared;
  double* swapped;
  kernels::HostReporter reporter;
};

template <typename Real>
void RunBlock(const SmallLaunch& launch, EmulatedBlock block) {
  launch.result == kernels::SmallRun::Result::kGradients
      ? kernels::cuda::RunSmallBlock<Real, true>(launch, block)
      : kernels::cuda::RunSmallBlock<Real, false>(launch, block);
}

}  // namespace

kernels::Loops EmulatedBlocks::RunSmall(const kernels::Plan& plan,
                                        const kernels::SmallRun& run) const {
  const auto whole = [plan, run](kernels::Context& context, int64_t /*begin*/, int64_t /*end*/) {
    std::vector<std::byte> overflow;
    SmallLaunch launch = SmallLaunch::Of(plan, run, plan.program->small->tables().data(), overflow);
    if (!overflow.empty()) launch.uploaded = overflow.data();
    // With only two blocks, each takes several sets of rows.
    const auto blocks =
        std::min<uint32_t>(CeilDiv<int64_t>(plan.shape.rows, launch.layout.rows()), 2);
    for (uint32_t number = 0; number < blocks; ++number) {
      std::vector<std::byte> shared(launch.layout.bytes, std::byte{0xFF});
      std::vector<double> swapped(launch.layout.threads());
      const EmulatedBlock block = {number,
                                   blocks,
                                   shared.data(),
                                   swapped.data(),
                                   {&static_cast<kernels::cpu::Context&>(context).first_fault}};
      Fibers::OfThread().Run(launch.layout.threads(), [&] {
        plan.shape.output == kernels::ScalarType::kComplex64 ? RunBlock<float>(launch, block)
                                                             : RunBlock<double>(launch, block);
      });
    }
    return absl::OkStatus();
  };
  return kernels::Only({1, 0, whole});
}

}  // namespace ketstream::testing

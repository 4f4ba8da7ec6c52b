// Shares a small circuit's rows among the threads, and moves them in and out of the executor.
#include "kernels/compiler/compiled.h"
#include "kernels/cpu/families.h"
#include "kernels/cpu/small_executor.h"

namespace ketstream::kernels::cpu {
namespace {

using small::Amplitude;
using small::Executor;
using small::kLanes;
using small::Lanes;
using small::State;

// One core's time for the forward pass of four rows.
double ForwardNanoseconds(const circuit::SmallCircuit& circuit, const Shape& shape) {
  const size_t numbers = circuit.factors.size() + circuit.value_depends_on_row.size();
  return 20 + 8 * static_cast<double>(numbers) +
         1.5 * (circuit.work + 1) * static_cast<double>(shape.amplitudes());
}

// The same for measuring or applying some Pauli terms.
double TermNanoseconds(size_t terms, const Shape& shape) {
  return static_cast<double>(terms) * (4 + 0.7 * static_cast<double>(shape.amplitudes()));
}

void Load(const Executor& executor, AnyArray from, State to) {
  VisitOutput(from.type, from.data, [&](const auto* states) {
    for (int lane = 0; lane < kLanes; ++lane) {
      const auto* own = states + executor.RowOf(lane) * to.size;
      for (uint32_t i = 0; i < to.size; ++i) {
        to[i].re[lane] = own[i].re;
        to[i].im[lane] = own[i].im;
      }
    }
  });
}

void Store(const Executor& executor, State from, AnyArray to) {
  VisitOutput(to.type, to.data, [&]<typename Real>(Complex<Real>* states) {
    for (int lane = 0; lane < executor.used_lanes(); ++lane) {
      Complex<Real>* own = states + executor.RowOf(lane) * from.size;
      for (uint32_t i = 0; i < from.size; ++i)
        own[i] = Cast<Real, double>({from[i].re[lane], from[i].im[lane]});
    }
  });
}

// A loop that calls `body(executor)` for each four rows, once the executor has taken them.
template <typename Body>
Loop ForFourRows(ThreadPool& pool, const Plan& plan, const circuit::Code& code, const void* input,
                 double nanoseconds, Body body) {
  const auto run = [=](int64_t begin, int64_t end, Reporter report) {
    Executor executor(*plan.program->small, code, plan.shape, plan.weight_values().size());
    Vectorised([&] {
      for (int64_t i = begin; i < end; ++i) {
        executor.Take({input, plan.shape.input}, i * kLanes, report);
        body(executor);
      }
    });
  };
  return InShares(pool, CeilDiv<int64_t>(plan.shape.rows, kLanes), nanoseconds, run);
}

void MeasureRows(const Executor& executor, const Measure& measure) {
  const uint32_t first = measure.on.terms->observable;
  executor.state().Measure({measure.on.terms, static_cast<size_t>(measure.on.count)},
                           executor.spare(), [&](uint32_t observable, Lanes sum) {
                             for (int lane = 0; lane < executor.used_lanes(); ++lane)
                               measure.partial_sums.At(executor.RowOf(lane), 0,
                                                       observable - first) = sum[lane];
                           });
}

// The cotangents c_k of <psi|H_k|psi> give the state the cotangent 2 sum_k c_k H_k psi.
void ObserveRows(const Executor& executor, const SmallBackward::Observed& observed) {
  const auto weight = [&](uint32_t observable) {
    Lanes weights = {};
    for (int lane = 0; lane < kLanes; ++lane)
      weights[lane] =
          2 * observed.cotangents[executor.RowOf(lane) * observed.observables + observable];
    return weights;
  };
  executor.state().Observe(observed.terms, weight, executor.spare(), executor.cotangent());
  std::fill_n(observed.sizes + executor.RowOf(0), executor.used_lanes(), 0);
}

void StoreGradients(const Executor& executor, const SmallBackward& job) {
  const circuit::GradientOffsets& at = job.group.adjoint.gradients;
  const auto row_of = [&](uint32_t number) {
    return job.gradients + number * job.group.shape.rows + executor.RowOf(0);
  };
  const int used = executor.used_lanes();
  for (uint32_t i = at.weights; i < at.end; ++i) {
    const Lanes gradient = i < at.columns ? executor.GradientOfWeight(i - at.weights) : Lanes{};
    for (int lane = 0; lane < kLanes && lane < used; ++lane) row_of(i)[lane] = gradient[lane];
  }
  // The first level's values read the columns, and several may read the same one.
  const circuit::Code& code = job.group.code;
  for (uint32_t i = 0; i < code.levels[0]; ++i) {
    double* column = row_of(at.columns + code.instructions[i].a.index());
    for (int lane = 0; lane < kLanes && lane < used; ++lane)
      column[lane] += executor.GradientOfValue(i)[lane];
  }
}

}  // namespace

bool Backend::IsSmall(const Plan& plan) const {
  return plan.program->small != nullptr && plan.shape.qubits <= most_small_qubits_;
}

bool Backend::MeasuresOnChip(const Plan& plan) const {
  // An amplitude start is written to memory first.
  const auto* family = std::get_if<Interpreted>(&plan.family());
  return family != nullptr && family->start == nullptr && IsSmall(plan);
}

Loop Backend::SmallForward(const Plan& plan, const Arrays& arrays) const {
  const circuit::Compiled& compiled = *std::get<Interpreted>(plan.family()).compiled;
  const circuit::SmallCircuit& circuit = *plan.program->small;
  const AnyArray states = {arrays.output, plan.shape.output};
  const Measure measure = arrays.measure != nullptr ? *arrays.measure : Measure();
  return ForFourRows(
      pool_, plan, compiled.At(compiled.tables().data(), plan.weight_values().data()), arrays.input,
      ForwardNanoseconds(circuit, plan.shape) + TermNanoseconds(measure.on.count, plan.shape),
      [=, loads = circuit.start_gates == 0](const Executor& executor) {
        if (loads) Load(executor, states, executor.state());
        executor.Forward();
        if (measure.on.terms != nullptr) return MeasureRows(executor, measure);
        Store(executor, executor.state(), states);
      });
}

std::optional<Loop> Backend::RunSmall(const Plan& plan, const SmallBackward& job) const {
  if (!IsSmall(plan)) return std::nullopt;
  const double nanoseconds = 4 * ForwardNanoseconds(*plan.program->small, plan.shape) +
                             TermNanoseconds(job.observed.terms.size(), plan.shape);
  return ForFourRows(pool_, plan, job.group.code, job.rows, nanoseconds,
                     [job](const Executor& executor) {
                       if (job.observed.terms.empty()) {
                         Load(executor, job.group.states, executor.state());
                         Load(executor, job.group.cotangents, executor.cotangent());
                       } else {
                         executor.Forward();
                         ObserveRows(executor, job.observed);
                       }
                       executor.Backward(job.stores);
                       StoreGradients(executor, job);
                       if (!job.stores) return;
                       Store(executor, executor.state(), job.group.states);
                       Store(executor, executor.cotangent(), job.group.cotangents);
                     });
}

}  // namespace ketstream::kernels::cpu

#include "kernels/operations/shared/sites.h"

#include "kernels/operations/shared/site_jobs.h"

namespace ketstream::kernels::chain {
namespace {

// The scratch starts with room for the chain's own tables.
struct Layout {
  explicit Layout(const Plan& plan) {
    const circuit::Compiled& compiled = *plan.program->chain->angles();
    offsets.Add(plan.program->chain->tables().size());
    code = offsets.Add(compiled.tables().size());
    weights = offsets.Add(plan.weight_values().size_bytes());
    values = offsets.Add(sizeof(double) * compiled.size().values * plan.shape.rows);
  }

  Offsets offsets;
  uint64_t code;
  uint64_t weights;
  uint64_t values;
};

}  // namespace

uint64_t ScratchBytes(const Plan& plan) { return Layout(plan).offsets.end(); }

Loops WriteSites(const Backend& backend, const Plan& plan, const Arrays& arrays) {
  const Shape& shape = plan.shape;
  const Chain& chain = *plan.program->chain;
  const circuit::Compiled& compiled = *chain.angles();
  const Layout at(plan);
  std::byte* const scratch = arrays.scratch;
  Sequence sequence(backend);
  const std::byte* tables = sequence.Prepare(plan.program, chain.tables(), scratch);
  const std::byte* code = sequence.Prepare(plan.program, compiled.tables(), scratch + at.code);
  sequence.Add(backend.UploadWeights(plan, scratch + at.weights));
  const Values values = {compiled.At(code, reinterpret_cast<double*>(scratch + at.weights)),
                         reinterpret_cast<double*>(scratch + at.values),
                         static_cast<uint32_t>(shape.rows)};
  const uint32_t* levels = compiled.At(compiled.tables().data(), nullptr).levels;
  for (uint32_t i = 0, begin = 0; i < compiled.size().levels; begin = levels[i++]) {
    sequence.Add(Evaluate{values, {arrays.input, shape.input}, shape.columns, begin},
                 shape.rows * (levels[i] - begin), {32, 100});
  }
  const Sites sites = {reinterpret_cast<Complex<double>*>(arrays.output), shape.qubits,
                       chain.bond()};
  sequence.Add(MakeSites{values, chain.At(tables), sites},
               shape.rows * shape.qubits * sites.bond * sites.bond,
               {32, 100 + 100 * chain.mean_gates()});
  return std::move(sequence).Finish();
}

}  // namespace ketstream::kernels::chain

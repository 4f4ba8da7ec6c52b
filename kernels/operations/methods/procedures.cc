#include "kernels/operations/methods/procedures.h"

#include "kernels/operations/expectations/chain_jobs.h"
#include "kernels/operations/gradient/differentiating.h"
#include "kernels/operations/methods/jobs.h"
#include "kernels/operations/shared/row_check.h"

namespace ketstream::kernels {
namespace {

// `Base` is a Procedure. This adds the rooms and the loops that lead up to the method.
template <typename Base>
class WithMethod : public Base {
 protected:
  using Base::Base;
  using typename Base::Group;
  template <typename T>
  using Room = Base::template Room<T>;

  const MethodWithTables& chosen() const { return chosen_; }
  int64_t observables() const { return std::ssize(chosen_.method->first_pieces) - 1; }

  void LayOutFor(uint64_t group_bytes) {
    const Method& method = *chosen_.method;
    const Backend& backend = this->backend();
    const uint64_t row_bytes = method.RowBytes(backend);
    int64_t rows = this->RowsWithin(group_bytes, 0, row_bytes);
    // The CPU's groups are sized for its caches. Rows to fill its lanes and threads are worth more,
    // as long as the pool has the memory. Otherwise it asks again, with smaller `group_bytes`.
    if (group_bytes >= backend.traits().group_bytes)
      rows = std::max(rows, method.LeastRows(backend));
    const int64_t pack = std::min(method.LeastRows(backend), backend.traits().chain_pack_rows);
    rows = std::min<int64_t>(RoundUp(rows, pack), std::max<int64_t>(this->whole().rows, 1));
    run_ = method.RunOn(backend, rows, group_bytes);
    this->LayOut(rows, run_->scratch_bytes());
  }

  MethodWithTables::Tables PrepareTables(Group& group) const {
    MethodWithTables::Tables tables =
        chosen_.At(group.Prepare(this->task().method, chosen_.tables.bytes(), group[tables_]));
    tables.code.weights = group[weights_];
    return tables;
  }
  double* ValuesOf(const Group& group) const { return group[values_]; }

  void AddMethod(Group& group, const MethodWithTables::Tables& tables,
                 const ExpectationCotangents& cotangents, double* out) const {
    const Shape& shape = group.plan.shape;
    if (shape.rows == 0) return;
    if (group.part == 0) AddAngles(group, tables);
    const std::byte* own_tables =
        group.Prepare(this->task().method, chosen_.method->tables(), group[own_tables_]);
    run_->AddLoops({shape.rows, own_tables, group.arrays.scratch, group[angles_], cotangents, out},
                   group);
  }

 private:
  void AddAngles(Group& group, const MethodWithTables::Tables& tables) const {
    const Shape& shape = group.plan.shape;
    const Backend& backend = this->backend();
    if (group.first_row == 0)
      group.Add(backend.UploadWeights(group.plan, reinterpret_cast<std::byte*>(group[weights_])));
    // So that an encoding's bad value has the same error as it has for states.
    group.Add(CheckValues(backend, group.plan, {group.Input(0)}));
    const chain::Values values = {tables.code, group[values_], static_cast<uint32_t>(shape.rows)};
    for (uint32_t i = 0, begin = 0; i < chosen_.levels.size(); begin = chosen_.levels[i++]) {
      group.Add(chain::Evaluate{values, {group.Input(0), shape.input}, shape.columns, begin},
                shape.rows * (chosen_.levels[i] - begin), {32, 50});
    }
    group.Add(WriteAngles{values, tables.angles, group[angles_]},
              shape.rows * chosen_.gradients.values, {16, 20});
  }

  const MethodWithTables& chosen_ = *this->task().method->On(this->backend(), this->whole().output);
  const Room<std::byte> tables_ = this->ForTask(chosen_.tables.bytes().size());
  const Room<std::byte> own_tables_ = this->ForTask(chosen_.method->tables().size());
  const Room<double> weights_ =
      this->template ForTask<double>(this->task().plan.weight_values().size());
  const Room<double> values_ = this->template ForEachRow<double>(chosen_.levels.back());
  const Room<double> angles_ = this->template ForEachRow<double>(chosen_.gradients.values);
  std::unique_ptr<MethodRun> run_;
};

class ValuesByMethod : public WithMethod<Procedure> {
 public:
  ValuesByMethod(const Backend& backend, const Task& task, uint64_t group_bytes)
      : WithMethod(backend, task) {
    LayOutFor(group_bytes);
  }

 private:
  void AddLoops(Group& group) const override {
    const Shape& shape = group.plan.shape;
    const AnyArray output = {group.Output(0), EntryType(shape)};
    const AnyArray sums = {gives_variances_ ? group[moments_] : output.data, output.type};
    const MethodWithTables::Tables tables = PrepareTables(group);
    AddMethod(group, tables, {}, group[pieces_]);
    const double each = static_cast<double>(pieces()) / static_cast<double>(observables());
    group.Add(chain::AddUpTerms{group[pieces_], shape.rows, 1, tables.first_pieces, tables.bounds,
                                observables(), sums},
              shape.rows * observables(), {8 + 8 * each, 50 + 4 * each});
    if (gives_variances_)
      group.Add(SubtractSquares{{sums.data, sums.type}, observables() / 2, output},
                shape.rows * observables() / 2, {24, 30});
  }

  uint32_t pieces() const { return chosen().method->first_pieces.back(); }

  const bool gives_variances_ = task().outputs.arrays.front().columns < observables();
  const Room<double> pieces_ = ForEachRow<double>(pieces());
  const Room<double> moments_ = ForEachRow<double>(gives_variances_ ? observables() : 0);
};

class GradientByMethod : public WithMethod<Differentiating> {
 public:
  GradientByMethod(const Backend& backend, const Task& task, uint64_t group_bytes)
      : WithMethod(backend, task) {
    LayOutFor(group_bytes);
  }

 private:
  void AddLoops(Group& group) const override {
    const Shape& shape = group.plan.shape;
    const MethodWithTables::Tables tables = PrepareTables(group);
    const GradientGroup rows = {
        {.shape = shape, .code = tables.code, .adjoint = tables.adjoint, .values = ValuesOf(group)},
        {},
        {group[sizes_]},
        group[gradients_],  // No matrix element is read, but each row takes the address of its own.
        group[gradients_]};
    // A method works in double precision, and needs no scales. The size 0 stands for that.
    if (group.first_row == 0 && group.part == 0)
      group.Add(Fill{{group[sizes_], ScalarType::kFloat64}, 0}, shape.rows, {8, 5});
    AddMethod(group, tables,
              {{is_jacobian() ? nullptr : group.Input(1), EntryType(shape)},
               observables(),
               is_jacobian() ? group.part : -1},
              rows.gradients);
    const auto add_from_uses = [&](uint32_t begin, uint32_t end) {
      group.Add(RowArithmetic{rows, RowArithmetic::What::kGradientsFromUses, begin},
                shape.rows * (end - begin), {32, 60});
    };
    const circuit::GradientOffsets& at = chosen().gradients;
    const std::vector<uint32_t>& levels = chosen().levels;
    for (size_t i = levels.size() - 1; i > 0; --i)
      add_from_uses(at.values + levels[i - 1], at.values + levels[i]);
    add_from_uses(at.weights, has_row_gradient() ? at.end : at.columns);
    if (has_row_gradient()) {
      group.Add(
          WriteRowGradient{rows,
                           false,
                           {},
                           nullptr,
                           AnyArray{group.Output(1), shape.input}.From(group.part * shape.columns),
                           parts_in_group() * shape.columns},
          shape.rows * shape.columns, {48, 50});
    }
    AddWeightOutput(group, rows);
  }

  const Room<double> sizes_ = ForEachRow<double>(1);
  const Room<double> gradients_ = ForEachRow<double>(chosen().gradients.end);
};

}  // namespace

std::unique_ptr<Procedure> PlanValuesByMethod(const Backend& backend, const Task& task,
                                              uint64_t group_bytes) {
  return Procedure::Of<ValuesByMethod>(backend, task, group_bytes);
}

std::unique_ptr<Procedure> PlanGradientByMethod(const Backend& backend, const Task& task,
                                                uint64_t group_bytes) {
  return Procedure::Of<GradientByMethod>(backend, task, group_bytes);
}

}  // namespace ketstream::kernels

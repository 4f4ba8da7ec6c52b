#include "kernels/operations/gradient/adjoint_method.h"

#include <bit>
#include <format>

#include "common/error.h"
#include "kernels/compiler/adjoint.h"

namespace ketstream::kernels {
namespace {

using What = RowArithmetic::What;

// A longer row's pass goes in pieces, so that it has no more partial sums than this.
constexpr int64_t kPieceSums = 1 << 22;
// The weights' partial sums are about this many in all, and at most kMostWeightSums for each.
constexpr int64_t kWeightSums = 1 << 18;
constexpr int64_t kMostWeightSums = Fold::kWidth * Fold::kWidth;
// The CPU has few threads to fill, and a longer sum costs it less for each row.
constexpr int64_t kMostWeightSumsOnCpu = 4;
// With more terms, a small circuit's four rows would take over some milliseconds.
constexpr size_t kMostObservedTerms = 1024;

// The encoding that normalises the rows, if the states start from that.
const Normalise* NormaliseOf(const Plan& plan) {
  const auto* circuit = std::get_if<Interpreted>(&plan.family());
  const bool has_start = circuit != nullptr && circuit->start != nullptr;
  return std::get_if<Normalise>(has_start ? &circuit->start->family : &plan.family());
}

class Gradient : public Procedure {
 public:
  Gradient(const Backend& backend, const Task& task, uint64_t group_bytes)
      : Procedure(backend, task) {
    const bool is_in_pieces = piece_tiles_ < circuit::TilesInRow(whole().qubits);
    LayOut(is_in_pieces ? 1 : RowsWithin(group_bytes, whole().qubits));
  }

 private:
  void AddLoops(Group& group) const override {
    const Shape& shape = group.plan.shape;
    if (group.first_row == 0)
      group.Add(
          backend().UploadWeights(group.plan, reinterpret_cast<std::byte*>(group[weight_values_])));
    const std::byte* code = group.Prepare(group.plan, adjoint_.inverse().tables(), group[code_]);
    const std::byte* adjoint = group.Prepare(group.plan, adjoint_.tables(), group[adjoint_code_]);
    const GradientGroup rows = {{.shape = shape,
                                 .code = adjoint_.inverse().At(code, group[weight_values_]),
                                 .adjoint = adjoint_.At(adjoint),
                                 .states = {group[states_], shape.output},
                                 .cotangents = {group[cotangents_], shape.output},
                                 .values = group[values_]},
                                {const_cast<std::byte*>(group.Input(0)), shape.input},
                                {group[sizes_]},
                                group[elements_],
                                group[gradients_]};
    const PartialSums weight_sums = {group[weight_partial_sums_], weight_sums_, weights_};
    if (shape.rows > 0) {
      AddBackward(group, rows);
      const int64_t reached = std::min(weight_sums_, shape.rows);
      const auto each = static_cast<double>(CeilDiv(shape.rows, reached));
      group.Add(AddUpWeights{rows, group.first_row, weight_sums}, reached * weights_,
                {16 + 8 * each, 100 + 4 * each});
    }
    if (has_row_gradient()) AddRowGradient(group, rows);
    if (group.first_row + shape.rows < whole().rows) return;
    const AnyArray out = {group.arrays.output, ScalarType::kFloat64};
    AddTotals(group, {weight_sums, out, 0, 1}, 1);
    // The padding would otherwise hold whatever the memory had before.
    if (has_row_gradient() && group.further.outputs.empty() && weights_ % 2 != 0)
      AddTotals(group, {{.outputs = 1}, out.From(weights_)}, 1);
  }

  // Leaves each row's gradients of the weights and of its columns in the scratch.
  void AddBackward(Group& group, const GradientGroup& rows) const {
    const PauliTerm* terms = pullback_.terms.empty() ? nullptr : group[terms_];
    SmallBackward small = {rows, group.Input(0), rows.gradients, start_ != nullptr};
    // A built-in encoding or an amplitude start has a kernel of its own, which checks the rows.
    const auto* circuit = std::get_if<Interpreted>(&group.plan.family());
    if (circuit != nullptr && circuit->start == nullptr &&
        pullback_.terms.size() <= kMostObservedTerms) {
      small.observed = {{terms, pullback_.terms.size()},
                        {group.Input(1), EntryType(whole())},
                        GivenReals(),
                        group[sizes_]};
    }
    std::optional<Loop> at_once = backend().RunSmall(group.plan, small);
    if (!at_once || small.observed.terms.empty()) {
      group.WriteStates(group[states_]);
      AddSizes(group, terms);
      pullback_.apply(rows, group.Input(1), terms, group);
    }
    at_once ? group.Add(*std::move(at_once)) : AddGradients(group, rows);
  }

  bool has_row_gradient() const { return task().outputs.arrays.size() > 1; }

  // The most partial sums that one tile gives in any pass.
  int64_t TileSums() const {
    int64_t probes = 1;
    for (const auto [begin, end] : adjoint_.probes())
      probes = std::max<int64_t>(probes, end - begin);
    return probes * SumsInRow() / circuit::TilesInRow(whole().qubits);
  }

  int64_t ProjectionSums() const { return CeilDiv<int64_t>(whole().amplitudes(), 32); }

  // The real numbers in one row's cotangents, as the client gives them.
  int64_t GivenReals() const {
    const NamedArray& given = task().inputs.arrays[1];
    return given.columns * (IsComplex(given.type) ? 2 : 1);
  }

  // How many numbers a row's SumCotangentSizes adds up, and into how many partial sums.
  int64_t SizeSummands() const {
    return pullback_.terms.empty() ? GivenReals() : std::ssize(pullback_.terms);
  }
  int64_t SizeSums() const { return CeilDiv<int64_t>(SizeSummands(), 64); }

  void AddSizes(Group& group, const PauliTerm* terms) const {
    const int64_t rows = group.plan.shape.rows;
    const ScalarType real = EntryType(whole());
    // A row's only partial sum is its total, which saves a launch.
    const bool is_one_sum = SizeSums() == 1;
    const PartialSums partial_sums = {group[is_one_sum ? sizes_ : partial_sums_], SizeSums(), 1};
    group.Add(
        SumCotangentSizes{
            {group.Input(1), real}, GivenReals(), terms, SizeSummands(), partial_sums},
        rows * partial_sums.in_row, {64.0 * static_cast<double>(SizeOf(real)), 400});
    if (!is_one_sum)
      AddTotals(group, {partial_sums, {group[sizes_], ScalarType::kFloat64}, 1, 1}, rows);
  }

  void AddGradients(Group& group, const GradientGroup& rows) const {
    const auto add_stage = [&](What what, uint32_t begin, uint32_t end, double flops) {
      group.Add(RowArithmetic{rows, what, begin}, rows.shape.rows * (end - begin), {32, flops});
    };
    const circuit::Compiled& inverse = adjoint_.inverse();
    const uint32_t* levels = inverse.At(inverse.tables().data(), nullptr).levels;
    for (uint32_t i = 0; i < size_.levels; ++i)
      add_stage(What::kValues, i == 0 ? 0 : levels[i - 1], levels[i], 100);

    const int64_t pieces = circuit::TilesInRow(whole().qubits) / piece_tiles_;
    const BackwardPass arrays = {.group = rows,
                                 .coefficients = group[coefficients_],
                                 .partial_sums = {group[partial_sums_], SumsInRow() / pieces}};
    group.Add(Repeat(std::ssize(inverse.passes()) * pieces, [=, this](int64_t i) {
      return BackwardPiece(arrays, rows.elements, i / pieces, i % pieces);
    }));

    const circuit::GradientOffsets& gradients = adjoint_.gradients();
    const uint32_t recipes = inverse.passes().empty() ? 0 : inverse.passes().back().end_recipe;
    add_stage(What::kGradientsOfRecipes, 0, recipes, 300.0 * gradients.values / (recipes + 1));
    const double flops = 100 + 50.0 * adjoint_.uses() / (gradients.end - gradients.values + 1);
    for (uint32_t i = size_.levels - 1; i > 0; --i)
      add_stage(What::kGradientsFromUses, gradients.values + levels[i - 1],
                gradients.values + levels[i], flops);
    add_stage(What::kGradientsFromUses, gradients.weights, gradients.end, flops);
  }

  // One piece of one pass. Repeat needs as many units of each, however many probes it has.
  Loops BackwardPiece(BackwardPass backward, double* elements, int64_t pass, int64_t piece) const {
    const Shape& shape = backward.group.shape;
    const circuit::ProbeRange probes = backward.probes = adjoint_.probes()[pass];
    const int64_t outputs = backward.partial_sums.outputs = probes.end - probes.begin;
    backward.pass = adjoint_.inverse().passes()[pass];
    backward.first_tile = piece * piece_tiles_;
    backward.stores = start_ != nullptr || pass + 1 < std::ssize(adjoint_.probes());
    const auto amplitudes =
        static_cast<double>(1 << std::min(circuit::PaddedQubits(shape.qubits), circuit::kTileBits));
    Sequence sequence(backend());
    sequence.Add(backward, shape.rows * piece_tiles_,
                 {4 * amplitudes * static_cast<double>(SizeOf(shape.output)),
                  72 * amplitudes * size_.pass_gates +
                      200 * size_.pass_factors / static_cast<double>(piece_tiles_)});
    Sequence totals(backend());
    const AnyArray out = {elements + probes.begin * shape.rows, ScalarType::kFloat64};
    AddTotals(totals, {backward.partial_sums, out, 1, shape.rows, piece > 0 ? outputs : 0},
              shape.rows);
    sequence.Add(InOneUnit(std::move(totals).Finish()));
    return std::move(sequence).Finish();
  }

  void AddRowGradient(Group& group, const GradientGroup& rows) const {
    const Shape& shape = rows.shape;
    double* projections = start_ != nullptr && !start_->unit_rows ? group[projections_] : nullptr;
    if (projections != nullptr) {
      const PartialSums partial_sums = {group[partial_sums_], ProjectionSums(), 2};
      group.Add(Project{rows, start_->pad, partial_sums}, shape.rows * partial_sums.in_row,
                {1500, 600});
      AddTotals(group, {partial_sums, {projections, ScalarType::kFloat64}, 2, 1}, shape.rows);
    }
    group.Add(
        WriteRowGradient{rows, start_ != nullptr, projections, {group.Output(1), shape.input}},
        shape.rows * shape.columns, {48, 50});
  }

  const Pullback& pullback_ = std::any_cast<const Pullback&>(task().checked);
  const circuit::Adjoint& adjoint_ = *task().plan.program->adjoint;
  const circuit::Size& size_ = adjoint_.inverse().size();
  // The amplitude start, or null unless the rows' gradient has to go through one.
  const Normalise* const start_ = has_row_gradient() ? NormaliseOf(task().plan) : nullptr;
  const int64_t weights_ = static_cast<int64_t>(size_.weights);
  const int64_t weight_sums_ =
      std::min({whole().rows,
                backend().traits().space == Space::kHost ? kMostWeightSumsOnCpu : kMostWeightSums,
                kWeightSums / (weights_ + 1)});
  // The tiles of one row that a piece of a pass takes.
  const int64_t piece_tiles_ = std::min<int64_t>(circuit::TilesInRow(whole().qubits),
                                                 std::bit_floor<uint32_t>(kPieceSums / TileSums()));

  const Room<std::byte> code_ = ForTask(adjoint_.inverse().tables().size());
  const Room<std::byte> adjoint_code_ = ForTask(adjoint_.tables().size());
  const Room<double> weight_values_ = ForTask<double>(weights_);
  const Room<const PauliTerm> terms_ = CopyOf(pullback_.owner, pullback_.terms);
  const Room<double> weight_partial_sums_ = ForTask<double>(weight_sums_ * weights_);
  const Room<std::byte> states_ = ForEachRow(whole().state_bytes());
  const Room<std::byte> cotangents_ = ForEachRow(whole().state_bytes());
  const Room<double> values_ = ForEachRow<double>(size_.values);
  const Room<std::byte> coefficients_ =
      ForEachRow(SizeOf(whole().output) / 2 * size_.pass_coefficients);
  const Room<double> partial_sums_ = ForEachRow<double>(std::max(
      {piece_tiles_ * TileSums(), start_ != nullptr ? 2 * ProjectionSums() : 0, SizeSums()}));
  const Room<double> sizes_ = ForEachRow<double>(1);
  const Room<double> elements_ =
      ForEachRow<double>(adjoint_.probes().empty() ? 0 : adjoint_.probes().back().end);
  const Room<double> gradients_ = ForEachRow<double>(adjoint_.gradients().end);
  const Room<double> projections_ = ForEachRow<double>(2);
};

}  // namespace

absl::Status CheckDifferentiable(const Plan& plan, const Arguments& arguments) {
  const Program& program = *plan.program;
  if (std::holds_alternative<Basis>(program.family)) {
    return Error(Cause::kBadEncoding,
                 std::format("{} has no gradient, since its rows are integers", program.encoding));
  }
  if (program.adjoint == nullptr) {
    return Error(Cause::kTooLarge, std::format("this {} has too many gates for a gradient, or for "
                                               "compiling one within --compile_memory",
                                               program.encoding));
  }
  if (arguments.row_gradient && plan.shape.input == ScalarType::kInt64) {
    return Error(Cause::kBadShape, "rows of int64 have no gradient; send them as float64");
  }
  return absl::OkStatus();
}

Task GradientTask(Plan plan, const Arguments& arguments, ScalarType type, int64_t columns,
                  Pullback pullback) {
  const Shape shape = plan.shape;
  PackedArrays outputs = {
      {{"weight gradient", ScalarType::kFloat64, 1, std::ssize(plan.weight_values())}}};
  if (arguments.row_gradient)
    outputs.arrays.push_back({"row gradient", shape.input, shape.rows, shape.columns});
  const uint64_t bytes = pullback.terms.size_bytes();
  return {std::move(plan),
          {{RowsOf(shape), {"cotangents", type, shape.rows, columns}}},
          outputs,
          std::move(pullback),
          bytes};
}

std::unique_ptr<Procedure> PlanGradient(const Backend& backend, const Task& task,
                                        uint64_t group_bytes) {
  return std::make_unique<Gradient>(backend, task, group_bytes);
}

}  // namespace ketstream::kernels

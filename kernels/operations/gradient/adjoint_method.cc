#include "kernels/operations/gradient/adjoint_method.h"

#include <bit>
#include <format>

#include "common/error.h"
#include "kernels/compiler/adjoint.h"
#include "kernels/operations/gradient/differentiating.h"
#include "kernels/operations/methods/procedures.h"

namespace ketstream::kernels {
namespace {

using What = RowArithmetic::What;

// A longer row's pass goes in pieces, so that it has no more partial sums than this.
constexpr int64_t kPieceSums = 1 << 22;

// The encoding that normalises the rows, if the states start from that.
const Normalise* NormaliseOf(const Plan& plan) {
  const auto* circuit = std::get_if<Interpreted>(&plan.family());
  const bool has_start = circuit != nullptr && circuit->start != nullptr;
  return std::get_if<Normalise>(has_start ? &circuit->start->family : &plan.family());
}

class Gradient : public Differentiating {
 public:
  Gradient(const Backend& backend, const Task& task, uint64_t group_bytes)
      : Differentiating(backend, task) {
    const bool is_in_pieces = piece_tiles_ < circuit::TilesInRow(whole().qubits);
    // Even where they take no memory, the states' size is a measure of the group's time.
    const int64_t rows = is_in_pieces ? 1
                                      : RowsWithin(group_bytes, whole().qubits,
                                                   whole().state_bytes() - state_bytes_);
    is_small_ ? LayOutSmall(rows, observes_ ? most_small_terms_ : 0) : LayOut(rows);
  }

 private:
  void AddLoops(Group& group) const override {
    const Shape& shape = group.plan.shape;
    const GradientGroup rows = {{.shape = shape,
                                 .adjoint = {.gradients = offsets_},
                                 .states = {group[states_], shape.output},
                                 .cotangents = {group[cotangents_], shape.output},
                                 .values = group[values_]},
                                {const_cast<std::byte*>(group.Input(0)), shape.input},
                                {group[sizes_]},
                                group[elements_],
                                group[gradients_]};
    if (is_jacobian() && group.part == 0)
      group.Add(Fill{{group[ones_], EntryType(shape)}, 1}, shape.rows, {8, 5});
    if (shape.rows > 0) {
      if (!observes_) AddStatesAndCotangents(group, rows);
      is_small_ ? AddSmall(group) : AddGradients(group, WithTables(group, rows));
    }
    if (has_row_gradient() && !writes_row_gradient_) AddRowGradient(group, rows);
    AddWeightOutput(group, rows);
  }

  void AddStatesAndCotangents(Group& group, const GradientGroup& rows) const {
    const PauliTerm* terms = observables_ == nullptr ? nullptr : group[terms_];
    group.WriteStates(group[states_]);
    AddSizes(group, terms != nullptr ? terms + group.part : nullptr);
    pullback().apply(rows,
                     {Given(group),
                      is_jacobian() ? std::optional(group.part) : std::nullopt,
                      {terms, group.Matrices(), group[product_], group[applied_sums_]}},
                     group);
  }

  void AddSmall(Group& group) const {
    group.RunSmall({SmallRun::Result::kGradients,
                    {.states = group[states_],
                     .given = Given(group),
                     .cotangents = group[cotangents_],
                     .sizes = group[sizes_],
                     .gradients = group[gradients_],
                     .row_gradient = writes_row_gradient_ ? group.Output(1) : nullptr,
                     .stores_start = start_ != nullptr},
                    observes_ ? SmallTerms(group.part) : std::span<const PauliTerm>()});
  }

  // Gives the group the tables of the tiles' backward pass.
  GradientGroup WithTables(Group& group, GradientGroup rows) const {
    if (group.first_row == 0 && group.part == 0)
      group.Add(
          backend().UploadWeights(group.plan, reinterpret_cast<std::byte*>(group[weight_values_])));
    const circuit::Compiled& inverse = adjoint_.inverse();
    rows.code = inverse.At(group.Prepare(group.plan.program, inverse.tables(), group[code_]),
                           group[weight_values_]);
    rows.adjoint =
        adjoint_.At(group.Prepare(group.plan.program, adjoint_.tables(), group[adjoint_code_]));
    return rows;
  }

  // A small circuit's executor keeps the gradients of its factors and values to itself.
  circuit::GradientOffsets OffsetsInScratch() const {
    const circuit::GradientOffsets& all = adjoint_.gradients();
    if (!is_small_) return all;
    return {.columns = all.columns - all.weights, .end = all.end - all.weights};
  }

  std::span<const PauliTerm> AllTerms() const {
    return observables_ != nullptr ? observables_->terms : std::span<const PauliTerm>();
  }
  // The terms with which the small circuit's executor makes the states' cotangents in one part.
  std::span<const PauliTerm> SmallTerms(int64_t part) const {
    if (!is_jacobian()) return AllTerms();
    const std::vector<Observables::Chunk>& chunks = observables_->applied[part].chunks;
    return AllTerms().subspan(chunks.front().begin, chunks.back().end - chunks.front().begin);
  }
  // The most of those in any part, or 0 unless the result is expectations of Pauli strings alone.
  size_t MostSmallTerms() const {
    if (observables_ == nullptr) return 0;
    if (std::ranges::any_of(observables_->applied, &Observables::Applied::weight)) return 0;
    size_t most = 0;
    for (int64_t part = 0; part < parts_in_group(); ++part)
      most = std::max(most, SmallTerms(part).size());
    return most;
  }
  const std::byte* Given(const Group& group) const {
    return is_jacobian() ? group[ones_] : group.Input(1);
  }
  bool HasSquares() const {
    return observables_ != nullptr &&
           std::ranges::any_of(observables_->applied, &Observables::Applied::is_squared);
  }

  uint64_t OfTiles(uint64_t count) const { return is_small_ ? 0 : count; }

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
    if (is_jacobian()) return 1;
    const NamedArray& given = task().inputs.arrays[1];
    return given.columns * (IsComplex(given.type) ? 2 : 1);
  }

  // How many numbers a row's SumCotangentSizes adds up, and into how many partial sums.
  int64_t SizeSummands() const {
    return observables_ == nullptr || is_jacobian()
               ? GivenReals()
               : observables_->plain_terms + std::ssize(observables_->applied);
  }
  int64_t SizeSums() const { return CeilDiv<int64_t>(SizeSummands(), 64); }

  void AddSizes(Group& group, const PauliTerm* terms) const {
    const int64_t rows = group.plan.shape.rows;
    const ScalarType real = EntryType(whole());
    // A row's only partial sum is its total, which saves a launch.
    const bool is_one_sum = SizeSums() == 1;
    const PartialSums partial_sums = {group[is_one_sum ? sizes_ : partial_sums_], SizeSums(), 1};
    group.Add(
        SumCotangentSizes{{Given(group), real}, GivenReals(), terms, SizeSummands(), partial_sums},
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
      const Shape start = group.plan.Start().value_or(group.plan).shape;
      const AnyArray amplitudes = {const_cast<std::byte*>(group.StartInput()), start.input};
      group.Add(Project{rows, amplitudes, start.columns, start_->pad, partial_sums},
                shape.rows * partial_sums.in_row, {1500, 600});
      AddTotals(group, {partial_sums, {projections, ScalarType::kFloat64}, 2, 1}, shape.rows);
    }
    group.Add(
        WriteRowGradient{rows, start_ != nullptr, group.plan.start_columns(), projections,
                         AnyArray{group.Output(1), shape.input}.From(group.part * shape.columns),
                         parts_in_group() * shape.columns},
        shape.rows * shape.columns, {48, 50});
  }

  const Observables* const observables_ = pullback().observables.get();
  const circuit::Adjoint& adjoint_ = *task().plan.program->adjoint;
  const circuit::Size& size_ = adjoint_.inverse().size();
  // The amplitude start, or null unless the rows' gradient has to go through one.
  const Normalise* const start_ = has_row_gradient() ? NormaliseOf(task().plan) : nullptr;
  const bool is_small_ = backend().IsSmall(task().plan, SmallRun::Result::kGradients);
  const size_t most_small_terms_ = MostSmallTerms();
  // Whether the small circuit's executor makes the states and their cotangents itself. A built-in
  // encoding's states come from a kernel of its own, which checks the rows.
  const bool observes_ = is_small_ && std::holds_alternative<Interpreted>(task().plan.family()) &&
                         most_small_terms_ > 0 && most_small_terms_ <= SmallRun::kMostTerms;
  const bool writes_row_gradient_ =
      is_small_ && has_row_gradient() && start_ == nullptr && pullback().jacobian_outputs <= 1;
  // What a row's state, and likewise its cotangent, takes in the scratch.
  const uint64_t state_bytes_ = observes_ && !task().plan.Start() ? 0 : whole().state_bytes();
  const circuit::GradientOffsets offsets_ = OffsetsInScratch();
  // The tiles of one row that a piece of a pass takes.
  const int64_t piece_tiles_ = std::min<int64_t>(circuit::TilesInRow(whole().qubits),
                                                 std::bit_floor<uint32_t>(kPieceSums / TileSums()));

  const Room<std::byte> code_ = ForTask(OfTiles(adjoint_.inverse().tables().size()));
  const Room<std::byte> adjoint_code_ = ForTask(OfTiles(adjoint_.tables().size()));
  const Room<double> weight_values_ = ForTask<double>(OfTiles(weights()));
  const Room<const PauliTerm> terms_ =
      CopyOf(pullback().observables, observes_ ? std::span<const PauliTerm>() : AllTerms());
  const Room<std::byte> ones_ = ForEachRow(is_jacobian() ? sizeof(double) : 0);
  const Room<std::byte> states_ = ForEachRow(state_bytes_);
  const Room<std::byte> cotangents_ = ForEachRow(state_bytes_);
  const Room<std::byte> product_ = ForEachRow(HasSquares() ? state_bytes_ : 0);
  const Room<double> applied_sums_ = ForEachRow<double>(
      observables_ != nullptr ? AppliedSumsInRow(*observables_, whole().qubits) : 0);
  const Room<double> values_ = ForEachRow<double>(OfTiles(size_.values));
  const Room<std::byte> coefficients_ =
      ForEachRow(OfTiles(SizeOf(whole().output) / 2 * size_.pass_coefficients));
  const Room<double> partial_sums_ =
      ForEachRow<double>(std::max({is_small_ ? 0 : piece_tiles_ * TileSums(),
                                   start_ != nullptr ? 2 * ProjectionSums() : 0, SizeSums()}));
  const Room<double> sizes_ = ForEachRow<double>(1);
  const Room<double> elements_ =
      ForEachRow<double>(OfTiles(adjoint_.probes().empty() ? 0 : adjoint_.probes().back().end));
  const Room<double> gradients_ = ForEachRow<double>(offsets_.end);
  const Room<double> projections_ = ForEachRow<double>(2);
};

}  // namespace

uint64_t Pullback::bytes() const {
  if (observables != nullptr) return observables->bytes();
  return method != nullptr ? method->bytes() : 0;
}

absl::Status CheckDifferentiable(const Plan& plan, const Arguments& arguments) {
  const Program& program = *plan.program;
  if (std::holds_alternative<Basis>(program.family)) {
    return Error(Cause::kBadEncoding,
                 std::format("{} has no gradient, since its rows are integers", program.encoding));
  }
  if (program.adjoint == nullptr && program.qubits <= kMaxQubits) {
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
  return {std::move(plan),
          InputsFor(shape, arguments, NamedArray{"cotangents", type, shape.rows, columns}),
          outputs,
          pullback,
          pullback.bytes(),
          0,
          std::move(pullback.method)};
}

absl::StatusOr<Task> JacobianTask(Plan plan, const Arguments& arguments, int64_t outputs,
                                  Pullback pullback) {
  const Shape shape = plan.shape;
  const int64_t weights = std::ssize(plan.weight_values());
  const int64_t variables = weights + (arguments.row_gradient ? shape.columns : 0);
  if (outputs * std::max<int64_t>(variables, 1) > kMaxJacobianEntries) {
    return Error(Cause::kTooLarge,
                 std::format("a row's Jacobian has {} outputs by {} variables, and the limit is {} "
                             "entries",
                             outputs, variables, kMaxJacobianEntries));
  }
  PackedArrays arrays = {
      {{"weight jacobian", ScalarType::kFloat64, shape.rows, outputs * weights}}};
  if (arguments.row_gradient)
    arrays.arrays.push_back({"row jacobian", shape.input, shape.rows, outputs * shape.columns});
  pullback.jacobian_outputs = outputs;
  return Task{
      std::move(plan),           InputsFor(shape, arguments), arrays, pullback, pullback.bytes(), 0,
      std::move(pullback.method)};
}

std::unique_ptr<Procedure> PlanGradient(const Backend& backend, const Task& task,
                                        uint64_t group_bytes) {
  if (TakesMethod(backend, task)) return PlanGradientByMethod(backend, task, group_bytes);
  return std::make_unique<Gradient>(backend, task, group_bytes);
}

}  // namespace ketstream::kernels

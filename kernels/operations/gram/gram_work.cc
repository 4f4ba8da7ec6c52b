#include "kernels/operations/gram/gram_work.h"

#include <algorithm>
#include <format>

#include "absl/memory/memory.h"
#include "kernels/compiler/compiled.h"
#include "kernels/encodings/fault.h"
#include "kernels/operations/shared/sites.h"

namespace ketstream::kernels {
namespace {

// A tile of float64 is then 8 MiB, and its product runs at BLAS's full speed.
constexpr int kLongestEdge = 1024;
// With more, making the columns' features again costs too little to matter.
constexpr int kMostStrips = 4;
// One tile can be on its way to the client, and one waiting, while another is computed.
constexpr int kSlots = 3;
// In smaller tiles they gain too little for the memory that they take.
constexpr int kShortestEdgeOfResidues = 128;
constexpr uint64_t kMostSumBytes = uint64_t{256} << 20U;

bool HasAnglesToCheck(const Plan& plan) {
  const auto* circuit = std::get_if<Interpreted>(&plan.family());
  return circuit != nullptr && circuit->compiled->has_functions();
}

}  // namespace

GramWork::GramWork(const Backend& backend, const Plan& plan, Places places,
                   std::shared_ptr<const Operand> reference)
    : Work(plan, places.first_row),
      backend_(backend),
      space_(backend.traits().space),
      is_placed_(places.input.has_value()),
      own_{plan, std::move(places.input).value_or(Buffer())},
      reference_(std::move(reference)),
      unchecked_(is_placed_ || HasAnglesToCheck(plan) ? plan.shape.rows : 0) {
  common_.Add(Space::kHost, GramWork::inline_bytes());
  if (places.output) matrix_.emplace(MatrixBytes(), std::move(places.output), space_, common_);
}

std::unique_ptr<GramWork> GramWork::ForReference(const Backend& backend, const Plan& plan,
                                                 Places places, Ticket replaces) {
  auto work = absl::WrapUnique(new GramWork(backend, plan, std::move(places), nullptr));
  work->mutable_need().use = Use::kReference;
  work->mutable_need().replaces = replaces;
  const Features features = backend.FeaturesFor(plan);
  work->OfferReference(features, true);
  work->OfferReference(features.Plain(), false);
  return work;
}

std::unique_ptr<GramWork> GramWork::ForMatrix(const Backend& backend, const Plan& plan,
                                              Places places,
                                              std::shared_ptr<const Operand> reference) {
  auto work =
      absl::WrapUnique(new GramWork(backend, plan, std::move(places), std::move(reference)));
  const Operand& columns = work->columns();
  const auto offer = [&](const Features& features, int shortest_edge) {
    for (int edge = work->LongestEdge(features); edge >= shortest_edge; edge /= 2) {
      for (int strips = kMostStrips; strips > 0; --strips) {
        work->OfferMatrix(features, Tiling(plan.shape.rows, columns.plan.shape.rows,
                                           work->reference_ == nullptr, edge, strips));
      }
    }
  };
  if (columns.kept != nullptr) {
    offer(columns.features, 1);
    return work;
  }
  const Features features = backend.FeaturesFor(columns.plan);
  if (features.moduli > 0) offer(features, kShortestEdgeOfResidues);
  offer(features.Plain(), 1);
  return work;
}

int GramWork::LongestEdge(const Features& features) const {
  // Residues are several times as quick.
  const double flops = backend_.traits().tile_flops * (features.moduli > 0 ? 4 : 1);
  MatrixTile tile = {.features = features, .rows = kLongestEdge, .columns = kLongestEdge};
  while (tile.rows > 1 &&
         (FlopsOf(features, tile.size()) > flops || tile.sum_bytes() > kMostSumBytes))
    tile.rows = tile.columns /= 2;
  return tile.rows;
}

uint64_t GramWork::MatrixBytes() const {
  return SizeOf(EntryType(plan().shape)) * plan().shape.rows * columns().plan.shape.rows;
}

void GramWork::OfferReference(const Features& features, bool keeps) {
  const int edge = LongestEdge(features);
  const int64_t kept = keeps ? plan().shape.rows : 0;
  Layout layout = common_;
  // The first column's tiles have one strip of rows each.
  const Arrangement own = {.features = features,
                           .tiling = Tiling(kept, 1, false, edge, 1),
                           .panel = layout.Add(space_, features.BytesFor(kept))};
  Offer(own, std::min<int64_t>(std::max(kept, unchecked_), edge), layout);
}

void GramWork::OfferMatrix(const Features& features, const Tiling& tiling) {
  const Shape& shape = plan().shape;
  const int64_t passing = columns().kept != nullptr ? 0 : tiling.passing_rows();
  MatrixTile tile = {
      .features = features,
      .rows = static_cast<int>(std::min<int64_t>(tiling.edge(), shape.rows)),
      .columns = static_cast<int>(std::min<int64_t>(tiling.edge(), columns().plan.shape.rows)),
      .entry_type = EntryType(shape)};
  tile.slices = SlicesFor(features, tile.size());
  const bool single = tile.rows == shape.rows && tile.columns == columns().plan.shape.rows;
  Arrangement own = {.features = features,
                     .tiling = tiling,
                     .slots = single ? 1 : kSlots,
                     .slices = tile.slices,
                     .slot_bytes = matrix_ ? 0 : RoundUp(tile.bytes(), 256)};
  Layout layout = common_;
  own.results = layout.Add(Space::kHost, own.slots * own.slot_bytes);
  own.panel = layout.Add(space_, features.BytesFor(tiling.panel_rows()));
  own.passing = layout.Add(space_, features.BytesFor(passing));
  own.sums = layout.Add(space_, tile.sum_bytes());
  if (space_ != Space::kHost) own.entries = layout.Add(space_, own.slot_bytes);
  Offer(own, std::max<int64_t>(tile.rows, passing), layout);
}

void GramWork::Offer(Arrangement arrangement, int64_t strip_rows, Layout layout) {
  arrangement.strip_rows = strip_rows;
  const auto staged = [&](const Operand& side) {
    return side.rows.space != space_ ? side.plan.shape.row_bytes() : 0;
  };
  arrangement.staging = layout.Add(space_, strip_rows * std::max(staged(own_), staged(columns())));
  const Plan strip = plan().WithRows(strip_rows);
  const uint64_t scratch = std::max(backend_.FeatureScratchBytes(strip, arrangement.features),
                                    arrangement.features.bond > 0 ? chain::ScratchBytes(strip) : 0);
  arrangement.scratch =
      layout.Add(space_, std::max<uint64_t>(scratch, is_placed_ ? strip_rows : 0));
  AddWeights(layout);
  auto& choices = mutable_need().choices;
  if (!choices.empty() && choices.back() == layout.size()) return;
  choices.push_back(layout.size());
  arrangements_.push_back(arrangement);
}

double GramWork::EstimateSeconds() const {
  const Arrangement& preferred = arrangements_.front();
  const int64_t rows = plan().shape.rows;
  const int64_t others = reference_ != nullptr ? reference_->plan.shape.rows : (rows + 1) / 2;
  if (rows == 0 || others == 0) return 0;
  const auto edge = [&](int64_t all) { return std::min<int64_t>(all, preferred.tiling.edge()); };
  const Plan strip = plan().WithRows(edge(rows));
  Agenda features;
  features.Run(FeatureLoops(strip, preferred.features, {Nowhere(), Nowhere(), Nowhere()}));
  Agenda tile;
  if (!is_reference()) {
    tile.Run(backend_.WriteTile({.features = preferred.features,
                                 .left = Nowhere(),
                                 .right = Nowhere(),
                                 .rows = static_cast<int>(edge(rows)),
                                 .columns = static_cast<int>(edge(others)),
                                 .slices = preferred.slices,
                                 .sums = Nowhere(),
                                 .entries = Nowhere(),
                                 .stride = edge(others),
                                 .entry_type = EntryType(plan().shape)}));
  }
  const auto strips = [&](int64_t all) {
    return static_cast<double>(all) / static_cast<double>(edge(all));
  };
  return strips(rows) * (features.seconds() + strips(others) * tile.seconds());
}

Loops GramWork::FeatureLoops(const Plan& strip, const Features& features,
                             const Arrays& arrays) const {
  return features.bond > 0 ? chain::WriteSites(backend_, strip, arrays)
                           : backend_.WriteFeatures(strip, features, arrays);
}

std::string GramWork::Purpose() const {
  return std::format("{} bytes of rows{}", plan().shape.input_bytes(),
                     is_reference() ? "" : " and the smallest tile");
}

void GramWork::Attach(Grant grant) {
  chosen_ = std::exchange(arrangements_, {})[grant.choice];
  blocks_ = std::move(grant.blocks);
  if (!is_placed_) own_.rows.data = blocks_.host;
  if (matrix_) matrix_->Attach(blocks_);
  own_.features = chosen_.features;
  if (is_reference() && !chosen_.tiling.done()) own_.kept = Within(blocks_[space_], chosen_.panel);
}

std::span<std::byte> GramWork::InlineInput(uint64_t offset) {
  return std::span(own_.rows.data.get(), inline_bytes()).subspan(offset);
}

absl::Status GramWork::Inspect(uint64_t bytes) {
  const Fault fault = check_.UpTo(plan(), own_.rows.data.get(), bytes);
  if (fault == kNoFault) return absl::OkStatus();
  return Blame(fault, own_.rows.data.get() + EvidenceOf(fault, plan()).offset);
}

std::byte* GramWork::InPanel(int64_t row) const {
  const int64_t first = is_reference() ? 0 : chosen_.tiling.panel_start();
  return At(chosen_.panel + (row - first) * own_.features.row_bytes());
}

void GramWork::PlanPart(Agenda& agenda) {
  if (unchecked_ > 0) return PlanCheck(agenda);
  checking_.reset();
  if (done()) return;
  Tiling& tiling = chosen_.tiling;
  const Rectangle rectangle = tiling.tile();
  if (tiling.new_rows())
    PlanStrip(own_, rectangle.row, rectangle.rows, InPanel(rectangle.row), agenda);
  if (!is_reference()) PlanTile(rectangle, agenda);
  tiling.Advance();
  if (matrix_ && done()) matrix_->CopyOut(agenda);
}

void GramWork::PlanCheck(Agenda& agenda) {
  checking_ = {own_.rows.data.get(), own_.rows.space, plan().shape.rows - unchecked_};
  const Plan strip = plan().WithRows(std::min(unchecked_, chosen_.strip_rows));
  unchecked_ -= strip.shape.rows;
  const Arrays arrays = {Stage(own_, checking_->first, strip, agenda), nullptr,
                         At(chosen_.scratch)};
  if (is_placed_) agenda.Run(CheckValues(backend_, strip, arrays));
  if (std::holds_alternative<Interpreted>(strip.family()))
    agenda.Run(backend_.CheckAngles(strip, arrays));
}

const std::byte* GramWork::Stage(const Operand& side, int64_t first, const Plan& strip,
                                 Agenda& agenda) const {
  const std::byte* rows = side.rows.data.get() + first * strip.shape.row_bytes();
  if (side.rows.space == space_) return rows;
  agenda.CopyIn({At(chosen_.staging), rows, strip.shape.input_bytes()});
  return At(chosen_.staging);
}

void GramWork::PlanStrip(const Operand& side, int64_t first, int count, std::byte* features,
                         Agenda& agenda) const {
  const Plan strip = side.plan.WithRows(count);
  const Arrays arrays = {Stage(side, first, strip, agenda), features, At(chosen_.scratch)};
  agenda.Run(FeatureLoops(strip, own_.features, arrays));
}

void GramWork::PlanTile(const Rectangle& rectangle, Agenda& agenda) {
  std::byte* right = At(chosen_.passing);
  if (chosen_.tiling.columns_in_panel()) {
    right = InPanel(rectangle.column);
  } else if (columns().kept != nullptr) {
    right = columns().kept.get() + rectangle.column * own_.features.row_bytes();
  } else if (chosen_.tiling.new_columns()) {
    PlanStrip(columns(), rectangle.column, rectangle.columns, right, agenda);
  }
  MatrixTile tile = {.features = own_.features,
                     .left = InPanel(rectangle.row),
                     .right = right,
                     .rows = rectangle.rows,
                     .columns = rectangle.columns,
                     .diagonal = reference_ == nullptr && rectangle.row == rectangle.column,
                     .slices = chosen_.slices,
                     .sums = At(chosen_.sums),
                     .stride = matrix_ ? columns().plan.shape.rows : rectangle.columns,
                     .entry_type = EntryType(plan().shape)};
  output_ = {.tile = rectangle};
  if (matrix_) {
    const auto at = [&](int64_t row, int64_t column) {
      return matrix_->for_kernels() + SizeOf(tile.entry_type) * (row * tile.stride + column);
    };
    tile.entries = at(rectangle.row, rectangle.column);
    if (reference_ == nullptr && !tile.diagonal) tile.mirror = at(rectangle.column, rectangle.row);
    return agenda.Run(backend_.WriteTile(tile));
  }
  output_.data = Within(blocks_.host, chosen_.results + tiles_++ % slots() * chosen_.slot_bytes);
  output_.bytes = tile.bytes();
  tile.entries = space_ == Space::kHost ? output_.data.get() : At(chosen_.entries);
  agenda.Run(backend_.WriteTile(tile));
  if (space_ != Space::kHost)
    agenda.CopyOut({output_.data.get(), At(chosen_.entries), tile.bytes()});
}

Output GramWork::FinishPart() {
  if (const auto& tile = output_.tile)
    CountOutput(SizeOf(EntryType(plan().shape)) * tile->rows * tile->columns);
  return std::exchange(output_, {});
}

}  // namespace ketstream::kernels

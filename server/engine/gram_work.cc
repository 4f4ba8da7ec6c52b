#include "server/engine/gram_work.h"

#include <algorithm>
#include <format>

#include "absl/memory/memory.h"
#include "kernels/circuit/compiled.h"
#include "kernels/fault.h"

namespace ketstream::server {
namespace {

// A tile of float64 is then 8 MiB, and its product runs at BLAS's full speed.
constexpr int kLongestEdge = 1024;
// With more, making the columns' features again costs too little to matter.
constexpr int kMostStrips = 4;
// One tile can be on its way to the client, and one waiting, while another is computed.
constexpr int kSlots = 3;

bool HasAnglesToCheck(const kernels::Plan& plan) {
  const auto* circuit = std::get_if<kernels::Interpreted>(&plan.recipe());
  return circuit != nullptr && circuit->compiled->has_functions();
}

}  // namespace

GramWork::GramWork(const Device& device, const kernels::Plan& plan, uint64_t first_row,
                   std::shared_ptr<const Operand> reference)
    : Work(plan),
      device_(device),
      space_(device.info().space),
      first_row_(first_row),
      own_{plan, reference != nullptr ? reference->features : FeaturesOf(plan)},
      reference_(std::move(reference)),
      unchecked_(HasAnglesToCheck(plan) ? plan.shape.rows : 0) {}

std::unique_ptr<GramWork> GramWork::ForReference(const Device& device, const kernels::Plan& plan,
                                                 uint64_t first_row, Ticket replaces) {
  auto work = absl::WrapUnique(new GramWork(device, plan, first_row, nullptr));
  work->mutable_need().use = Use::kReference;
  work->mutable_need().replaces = replaces;
  // The first column's tiles have one strip of rows each.
  work->OfferReference(Tiling(plan.shape.rows, 1, false, work->LongestEdge(), 1));
  work->OfferReference({});
  return work;
}

std::unique_ptr<GramWork> GramWork::ForMatrix(const Device& device, const kernels::Plan& plan,
                                              uint64_t first_row,
                                              std::shared_ptr<const Operand> reference) {
  auto work = absl::WrapUnique(new GramWork(device, plan, first_row, std::move(reference)));
  for (int edge = work->LongestEdge(); edge > 0; edge /= 2) {
    for (int strips = kMostStrips; strips > 0; --strips) {
      work->OfferMatrix(Tiling(plan.shape.rows, work->columns().plan.shape.rows,
                               work->reference_ == nullptr, edge, strips));
    }
  }
  return work;
}

int GramWork::LongestEdge() const {
  int edge = kLongestEdge;
  while (edge > 1 && FlopsOf(own_.features, int64_t{edge} * edge) > device_.info().tile_flops) {
    edge /= 2;
  }
  return edge;
}

void GramWork::OfferReference(const Tiling& tiling) {
  Layout layout;
  layout.Add(Space::kHost, inline_bytes());
  const int64_t kept = tiling.done() ? 0 : plan().shape.rows;
  const Arrangement own = {.tiling = tiling,
                           .panel = layout.Add(space_, kept * own_.features.row_bytes())};
  Offer(own, std::max(tiling.panel_rows(), std::min<int64_t>(unchecked_, LongestEdge())), layout);
}

void GramWork::OfferMatrix(const Tiling& tiling) {
  const kernels::Shape& shape = plan().shape;
  const int64_t rows = std::min<int64_t>(tiling.edge(), shape.rows);
  const int64_t width = std::min<int64_t>(tiling.edge(), columns().plan.shape.rows);
  const int64_t passing = columns().kept != nullptr ? 0 : tiling.passing_rows();
  const bool single = rows == shape.rows && width == columns().plan.shape.rows;
  Arrangement own = {.tiling = tiling,
                     .slots = single ? 1 : kSlots,
                     .slices = SlicesFor(own_.features, rows * width),
                     .slot_bytes = RoundUp(SizeOf(EntryType(shape)) * rows * width, 256)};
  Layout layout;
  layout.Add(Space::kHost, inline_bytes());
  own.results = layout.Add(Space::kHost, own.slots * own.slot_bytes);
  own.panel = layout.Add(space_, tiling.panel_rows() * own_.features.row_bytes());
  own.passing = layout.Add(space_, passing * own_.features.row_bytes());
  own.sums = layout.Add(space_, SizeOf(own_.features.type) * own.slices * rows * width);
  if (space_ != Space::kHost) own.entries = layout.Add(space_, own.slot_bytes);
  Offer(own, std::max(rows, passing), layout);
}

void GramWork::Offer(Arrangement arrangement, int64_t strip_rows, Layout layout) {
  arrangement.strip_rows = strip_rows;
  if (space_ != Space::kHost) {
    const uint64_t row_bytes = std::max(plan().shape.row_bytes(), columns().plan.shape.row_bytes());
    arrangement.staging = layout.Add(space_, strip_rows * row_bytes);
  }
  arrangement.scratch =
      layout.Add(space_, device_.kernels().FeatureScratchBytes(plan().WithRows(strip_rows)));
  AddWeights(layout);
  auto& choices = mutable_need().choices;
  if (!choices.empty() && choices.back() == layout.size()) return;
  choices.push_back(layout.size());
  arrangements_.push_back(arrangement);
}

std::string GramWork::Purpose() const {
  return std::format("{} bytes of rows{}", inline_bytes(),
                     is_reference() ? "" : " and the smallest tile");
}

void GramWork::Attach(Grant grant) {
  chosen_ = std::exchange(arrangements_, {})[grant.choice];
  blocks_ = std::move(grant.blocks);
  own_.rows = blocks_.host;
  if (is_reference() && !chosen_.tiling.done()) own_.kept = Within(blocks_[space_], chosen_.panel);
}

std::span<std::byte> GramWork::InlineInput(uint64_t offset) {
  return std::span(own_.rows.get(), inline_bytes()).subspan(offset);
}

absl::Status GramWork::Inspect(uint64_t bytes) {
  const kernels::Fault fault = check_.UpTo(plan(), own_.rows.get(), bytes);
  if (fault == kernels::kNoFault) return absl::OkStatus();
  return Blame(fault);
}

absl::Status GramWork::Blame(kernels::Fault fault) const {
  // Only a check can find one, and the check of the values comes before any strip.
  fault += MakeFault(checking_, 0, kernels::FaultKind{});
  return FaultStatus(fault, plan(), own_.rows.get() + EvidenceOf(fault, plan()).offset, first_row_);
}

std::byte* GramWork::InPanel(int64_t row) const {
  const int64_t first = is_reference() ? 0 : chosen_.tiling.panel_start();
  return At(chosen_.panel + (row - first) * own_.features.row_bytes());
}

void GramWork::PlanPart(Agenda& agenda) {
  if (unchecked_ > 0) return PlanCheck(agenda);
  if (done()) return;
  Tiling& tiling = chosen_.tiling;
  const Rectangle place = tiling.tile();
  if (tiling.new_rows()) PlanStrip(own_, place.row, place.rows, InPanel(place.row), agenda);
  if (!is_reference()) PlanTile(place, agenda);
  tiling.Advance();
}

void GramWork::PlanCheck(Agenda& agenda) {
  checking_ = plan().shape.rows - unchecked_;
  const kernels::Plan strip = plan().WithRows(std::min(unchecked_, chosen_.strip_rows));
  unchecked_ -= strip.shape.rows;
  const std::byte* rows = Stage(own_, checking_, strip, agenda);
  agenda.Run(device_.kernels().CheckAngles(strip, {rows, nullptr, At(chosen_.scratch)}));
}

const std::byte* GramWork::Stage(const Operand& side, int64_t first, const kernels::Plan& strip,
                                 Agenda& agenda) const {
  const std::byte* rows = side.rows.get() + first * strip.shape.row_bytes();
  if (space_ == Space::kHost) return rows;
  agenda.CopyIn({At(chosen_.staging), rows, strip.shape.input_bytes()});
  return At(chosen_.staging);
}

void GramWork::PlanStrip(const Operand& side, int64_t first, int count, std::byte* features,
                         Agenda& agenda) const {
  const kernels::Plan strip = side.plan.WithRows(count);
  const std::byte* rows = Stage(side, first, strip, agenda);
  agenda.Run(
      device_.kernels().WriteFeatures(strip, own_.features, {rows, features, At(chosen_.scratch)}));
}

void GramWork::PlanTile(const Rectangle& place, Agenda& agenda) {
  std::byte* right = At(chosen_.passing);
  if (chosen_.tiling.columns_in_panel()) {
    right = InPanel(place.column);
  } else if (columns().kept != nullptr) {
    right = columns().kept.get() + place.column * own_.features.row_bytes();
  } else if (chosen_.tiling.new_columns()) {
    PlanStrip(columns(), place.column, place.columns, right, agenda);
  }
  Memory result = Within(blocks_.host, chosen_.results + tiles_++ % slots() * chosen_.slot_bytes);
  const kernels::Tile tile = {
      .features = own_.features,
      .left = InPanel(place.row),
      .right = right,
      .rows = place.rows,
      .columns = place.columns,
      .diagonal = reference_ == nullptr && place.row == place.column,
      .slices = chosen_.slices,
      .sums = At(chosen_.sums),
      .entries = space_ == Space::kHost ? result.get() : At(chosen_.entries),
      .entry_type = EntryType(plan().shape)};
  agenda.Run(device_.kernels().WriteTile(tile));
  if (space_ != Space::kHost) agenda.CopyOut({result.get(), At(chosen_.entries), tile.bytes()});
  output_ = {std::move(result), tile.bytes(), place};
}

Output GramWork::FinishPart() {
  CountOutput(output_.bytes);
  return std::exchange(output_, {});
}

}  // namespace ketstream::server

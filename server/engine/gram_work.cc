#include "server/engine/gram_work.h"

#include <algorithm>
#include <format>

#include "common/status_macros.h"

namespace ketstream::server {
namespace {

// A tile of float64 is then 8 MiB, and its product runs at BLAS's full speed.
constexpr int kLongestEdge = 1024;
// With more, making the columns' features again costs too little to matter.
constexpr int kMostStrips = 4;
// One tile can be on its way to the client, and one waiting, while another is computed.
constexpr int kSlots = 3;

uint64_t RowBytes(const Operand& side) {
  return SizeOf(side.plan.shape.input) * side.plan.shape.columns;
}

Strip StripOf(const Operand& side, int64_t first, int count, std::byte* features) {
  Strip strip = {side.plan, side.rows.get() + first * RowBytes(side), features};
  strip.plan.shape.rows = count;
  return strip;
}

}  // namespace

GramWork::GramWork(const kernels::Plan& plan, std::shared_ptr<const Operand> reference,
                   const Engine& engine)
    : own_{plan, reference != nullptr ? reference->features : FeaturesOf(plan)},
      reference_(std::move(reference)),
      space_(engine.info().space) {}

absl::StatusOr<GramWork> GramWork::ForReference(const kernels::Plan& plan, const Engine& engine) {
  GramWork work(plan, nullptr, engine);
  work.is_reference_ = true;
  // The first column's tiles have one strip of rows each.
  work.tiling_ = Tiling(plan.shape.rows, 1, false, work.LongestEdge(engine), 1);
  work.LayOutReference(true);
  // Features can be made again, so they never take memory that a batch may need.
  const Bytes& limit = engine.options().batch_limit;
  Bytes spare = engine.memory().room();
  for (const Space space : kSpaces) {
    spare[space] = std::min(limit[space], spare[space] - std::min(spare[space], limit[space]));
  }
  if (!work.FitsIn(spare)) {
    work.tiling_ = {};
    work.LayOutReference(false);
  }
  KETSTREAM_TRY(work.CheckLimit(engine));
  return work;
}

absl::StatusOr<GramWork> GramWork::ForMatrix(const kernels::Plan& plan,
                                             std::shared_ptr<const Operand> reference,
                                             const Engine& engine) {
  GramWork work(plan, std::move(reference), engine);
  Bytes room = engine.memory().room();
  for (const Space space : kSpaces) {
    room[space] = std::min(room[space], engine.options().batch_limit[space]);
  }
  for (int edge = work.LongestEdge(engine); edge > 0; edge /= 2) {
    for (int strips = kMostStrips; strips > 0; --strips) {
      work.tiling_ = Tiling(plan.shape.rows, work.columns().plan.shape.rows,
                            work.reference_ == nullptr, edge, strips);
      work.LayOutMatrix();
      if (work.FitsIn(room)) return work;
    }
  }
  // If it is within the limit, the memory pool says who holds the room.
  KETSTREAM_TRY(work.CheckLimit(engine));
  return work;
}

int GramWork::LongestEdge(const Engine& engine) const {
  int edge = kLongestEdge;
  while (edge > 1 && FlopsOf(own_.features, int64_t{edge} * edge) > engine.info().step_flops)
    edge /= 2;
  return edge;
}

uint64_t GramWork::Place(Space space, uint64_t bytes) {
  return std::exchange(layout_.need[space], layout_.need[space] + RoundUp(bytes, 256));
}

void GramWork::LayOutReference(bool keep) {
  layout_ = {.slots = 1};
  Place(Space::kHost, own_.plan.shape.input_bytes());
  if (!keep) return;
  layout_.panel = Place(space_, own_.plan.shape.rows * own_.features.row_bytes());
  if (space_ == Space::kDevice)
    layout_.staging = Place(space_, tiling_.panel_rows() * RowBytes(own_));
}

void GramWork::LayOutMatrix() {
  const kernels::Shape& shape = own_.plan.shape;
  const int64_t rows = std::min<int64_t>(tiling_.edge(), shape.rows);
  const int64_t width = std::min<int64_t>(tiling_.edge(), columns().plan.shape.rows);
  const int64_t passing = columns().kept != nullptr ? 0 : tiling_.passing_rows();
  const bool single = rows == shape.rows && width == columns().plan.shape.rows;
  layout_ = {.slots = single ? 1 : kSlots,
             .slices = SlicesFor(own_.features, rows * width),
             .slot_bytes = RoundUp(SizeOf(EntryType(shape)) * rows * width, 256)};
  Place(Space::kHost, shape.input_bytes());
  layout_.results = Place(Space::kHost, layout_.slots * layout_.slot_bytes);
  layout_.panel = Place(space_, tiling_.panel_rows() * own_.features.row_bytes());
  layout_.passing = Place(space_, passing * own_.features.row_bytes());
  layout_.sums = Place(space_, SizeOf(own_.features.type) * layout_.slices * rows * width);
  if (space_ == Space::kHost) return;
  layout_.staging = Place(space_, std::max(rows * RowBytes(own_), passing * RowBytes(columns())));
  layout_.entries = Place(space_, layout_.slot_bytes);
}

bool GramWork::FitsIn(const Bytes& room) const {
  return std::ranges::all_of(
      kSpaces, [&](Space space) { return MemoryPool::BlockSize(need()[space]) <= room[space]; });
}

absl::Status GramWork::CheckLimit(const Engine& engine) const {
  return engine.CheckLimit(need(), [&] {
    return std::format("{} bytes of rows{}", own_.plan.shape.input_bytes(),
                       is_reference_ ? "" : " and the smallest tile");
  });
}

void GramWork::Attach(MemoryPool::Lease lease) {
  lease_ = std::move(lease);
  own_.rows = lease_.host;
  if (is_reference_ && !done())
    own_.kept = Memory(lease_[space_], lease_[space_].get() + layout_.panel);
}

GramStep GramWork::Next() {
  if (done()) return {};
  // NOLINTNEXTLINE(misc-const-correctness): the device writes through it.
  std::byte* memory = lease_[space_].get();
  const uint64_t stride = own_.features.row_bytes();
  const auto in_panel = [&](int64_t row) {
    return memory + layout_.panel + (row - (is_reference_ ? 0 : tiling_.panel_start())) * stride;
  };
  const Rectangle place = tiling_.tile();
  GramStep step = {.tile = {.features = own_.features}, .staging = memory + layout_.staging};
  if (tiling_.new_rows())
    step.strips.push_back(StripOf(own_, place.row, place.rows, in_panel(place.row)));
  if (!is_reference_) {
    std::byte* right = memory + layout_.passing;
    if (tiling_.columns_in_panel()) {
      right = in_panel(place.column);
    } else if (columns().kept != nullptr) {
      right = columns().kept.get() + place.column * stride;
    } else if (tiling_.new_columns()) {
      step.strips.push_back(StripOf(columns(), place.column, place.columns, right));
    }
    step.row = place.row;
    step.column = place.column;
    step.result = lease_.host.get() + layout_.results + steps_++ % slots() * layout_.slot_bytes;
    step.tile = {.features = own_.features,
                 .left = in_panel(place.row),
                 .right = right,
                 .rows = place.rows,
                 .columns = place.columns,
                 .diagonal = reference_ == nullptr && place.row == place.column,
                 .slices = layout_.slices,
                 .sums = memory + layout_.sums,
                 .entries = space_ == Space::kHost ? step.result : memory + layout_.entries,
                 .entry_type = EntryType(own_.plan.shape)};
  }
  tiling_.Advance();
  return step;
}

}  // namespace ketstream::server

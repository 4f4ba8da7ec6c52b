#include "kernels/work/agenda.h"

#include <algorithm>
#include <span>

namespace ketstream::kernels {
namespace {

constexpr uint64_t kCopyUnit = uint64_t{8} << 20U;
// PCI Express, between its fourth and fifth generations.
constexpr double kCopyBytesInSecond = 35e9;

}  // namespace

void Agenda::Add(Stage stage, const Copy& copy) {
  if (copy.bytes == 0) return;
  const auto units = static_cast<int64_t>((copy.bytes - 1) / kCopyUnit + 1);
  const double seconds = static_cast<double>(copy.bytes) / kCopyBytesInSecond;
  items_.push_back({stage, {units, seconds / static_cast<double>(units)}, copy});
}

void Agenda::Run(Loops loops) {
  for (Loop& loop : loops) {
    if (loop.units > 0) items_.push_back({Stage::kKernels, std::move(loop)});
  }
}

void Agenda::Clear() {
  items_.clear();
  next_ = 0;
}

double Agenda::seconds() const {
  double total = 0;
  for (const Item& item : std::span(items_.data(), items_.size()).subspan(next_)) {
    total += static_cast<double>(item.loop.units - item.done) * item.loop.unit_seconds;
  }
  return total;
}

Step Agenda::Take(double seconds) {
  Step step;
  bool is_first = true;
  for (Stage stage = Stage::kCopyIn; !empty() && items_[next_].stage >= stage; ++next_) {
    Item& item = items_[next_];
    stage = item.stage;
    const auto left = static_cast<double>(item.loop.units - item.done);
    const double fitting = std::min(left, (seconds - step.seconds) / item.loop.unit_seconds);
    const int64_t count = std::max<int64_t>(static_cast<int64_t>(fitting), is_first ? 1 : 0);
    if (count == 0) break;
    is_first = false;
    if (stage == Stage::kKernels) {
      step.kernels.push_back({&item.loop, item.done, item.done + count});
    } else {
      const uint64_t offset = item.done * kCopyUnit;
      (stage == Stage::kCopyIn ? step.copies_in : step.copies_out)
          .push_back({item.copy.to + offset, item.copy.from + offset,
                      std::min(count * kCopyUnit, item.copy.bytes - offset)});
    }
    step.seconds += static_cast<double>(count) * item.loop.unit_seconds;
    item.done += count;
    if (item.done < item.loop.units) break;
  }
  return step;
}

}  // namespace ketstream::kernels

// A Work is one operation on one batch, as an engine sees it.
//
//   work = part, part, ...       A part leads to at most one output, such as a group or a tile.
//   part = step, step, ...       A step takes about 10 ms, after which other work gets its share.
//   step = copies in, stretches of loops, copies out
#pragma once

#include <atomic>
#include <optional>
#include <span>
#include <string>

#include "kernels/encodings/program.h"
#include "kernels/work/agenda.h"
#include "kernels/work/need.h"

namespace ketstream::kernels {

// Some rows and columns of a matrix.
struct Rectangle {
  int64_t row = 0;
  int64_t column = 0;
  int rows = 0;
  int columns = 0;
};

// Bytes in host memory that go back to the client inline.
struct Output {
  Memory data;
  uint64_t bytes = 0;
  // Set for a piece of a matrix. The work uses its memory again for a later one. If the matrix has
  // a place, there are no bytes.
  std::optional<Rectangle> tile;
};

// The bytes and the times of a work so far, for metrics.
struct Tally {
  uint64_t output_bytes = 0;
  absl::Duration queue_time;
  absl::Duration copy_time;
  absl::Duration kernel_time;
};

// A work states the memory that it needs, is attached to that, and takes its inline inputs. It then
// runs in parts.
//
// From Engine::Submit until the listener hears of the part's end, only the engine may use the work,
// apart from Cancel and the accessors that never change.
class Work {
 public:
  virtual ~Work() = default;

  const Plan& plan() const { return plan_; }
  const Need& need() const { return need_; }
  // What the memory is for, to complete "needs N bytes for".
  virtual std::string Purpose() const = 0;
  // The sizes of its inline inputs added up, in the order in which they arrive.
  virtual uint64_t inline_bytes() const = 0;
  // The kernels' time with the preferred memory, and without any copies. Only before Attach.
  virtual double EstimateSeconds() const { return 0; }
  // How many parts' outputs may be unsent when another part ends, that one's included.
  virtual int slots() const { return 1; }

  virtual void Attach(Grant grant) = 0;
  // Where the inline bytes from `offset` on belong, up to the end of their input.
  virtual std::span<std::byte> InlineInput(uint64_t offset) = 0;
  // Sees the inline inputs as they arrive.
  virtual absl::Status Inspect(uint64_t /*bytes*/) { return absl::OkStatus(); }

  // The methods from here to `part_is_over` are for the engine. StartPart returns the part's
  // number, from 0. A part may have no step at all.
  int64_t StartPart();
  double part_seconds() const { return agenda_.seconds(); }
  // About `seconds` of the part, valid until FinishStep.
  Step& NextStep(double seconds);
  // `group_seconds` is the estimate for all that the step's times cover.
  void FinishStep(double group_seconds, absl::Duration queue_time);
  void Fail(absl::Status status);
  bool part_is_over() const { return agenda_.empty(); }

  // The work stops at the end of its current step.
  void Cancel() { cancelled_ = true; }
  bool cancelled() const { return cancelled_; }

  // The methods from here on are for when a part has ended.
  const absl::Status& status() const { return status_; }
  // Whether the work has had its last part. This means nothing after an error.
  virtual bool done() const { return true; }
  // Only once for each part, and only if the status is OK.
  virtual Output FinishPart() = 0;
  const Tally& tally() const { return tally_; }

 protected:
  // The batch's rows as the running kernels read them. Those count rows from `first`.
  struct RowsInUse {
    const std::byte* all;
    Space space;
    int64_t first;
  };

  // Errors count rows from `first_row`.
  Work(Plan plan, uint64_t first_row) : plan_(std::move(plan)), first_row_(first_row) {}

  // The error for a bad value in the batch. `evidence` is a copy of what EvidenceOf names.
  absl::Status Blame(Fault fault, const std::byte* evidence) const;

  // An address for the arrays of loops that are made only for their estimates, and never run.
  static std::byte* Nowhere();

  // Makes what the work holds on the heap, such as many weights, count towards its memory.
  static void AddHeld(uint64_t bytes, Layout& layout);
  void AddWeights(Layout& layout) const { AddHeld(plan_.weight_values().size_bytes(), layout); }
  Need& mutable_need() { return need_; }
  void CountOutput(uint64_t bytes) { tally_.output_bytes += bytes; }

 private:
  virtual void PlanPart(Agenda& agenda) = 0;
  // Where to find a bad value that a kernel has met. Empty if the rows have passed a check before.
  virtual std::optional<RowsInUse> rows_in_use() const { return std::nullopt; }
  // Drops the rest of the part, and fetches the bad value for the error's message.
  void PlanForFault(Fault fault);

  const Plan plan_;
  const uint64_t first_row_;
  Need need_;
  int64_t parts_ = 0;
  Agenda agenda_;
  Step step_;
  // How many times longer than estimated the work's steps take.
  double slowness_ = 1;
  Fault fault_ = kNoFault;
  std::vector<std::byte> evidence_;
  std::atomic<bool> cancelled_ = false;
  absl::Status status_;
  Tally tally_;
};

}  // namespace ketstream::kernels

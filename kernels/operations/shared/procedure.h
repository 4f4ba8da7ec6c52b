// A Procedure is a way to do a task in groups of rows, one after another, within some scratch.
//
// A subclass declares the rooms that it needs in the scratch, and calls LayOut. It then says which
// loops one group takes. The scratch holds the rooms in the order of their declaration:
//
//   | the backend's own | a room for the whole task | a room for each row of a group ... | ...
#pragma once

#include <algorithm>

#include "kernels/backend/sequence.h"
#include "kernels/operations/operation.h"
#include "kernels/operations/shared/start_jobs.h"
#include "kernels/operations/shared/total_jobs.h"

namespace ketstream::kernels {

// The addresses of a task's arrays after its first input and its first output. Both lists are empty
// if the arrays are packed.
struct FurtherArrays {
  absl::InlinedVector<std::byte*, 1> inputs;
  absl::InlinedVector<std::byte*, 1> outputs;
};

// Which of a task's groups, and which of that group's parts.
struct GroupPosition {
  int64_t first_row = 0;
  int64_t part = 0;
  // How many rows the client's whole call has before the task's.
  uint64_t rows_before = 0;
};

class Procedure {
 public:
  // The Operation::PlanGroups of a subclass.
  template <typename Own>
  static std::unique_ptr<Procedure> Of(const Backend& backend, const Task& task,
                                       uint64_t group_bytes) {
    return std::make_unique<Own>(backend, task, group_bytes);
  }
  virtual ~Procedure() = default;

  uint64_t scratch_bytes() const { return offsets_.end(); }
  int64_t group_rows() const { return rows_; }
  // A group may take several parts, such as one for each output of a Jacobian. The scratch lasts
  // from one to the next, and only one part's loops exist at a time.
  virtual int64_t parts_in_group() const { return 1; }
  // The position that follows, which after the task's last has a row beyond the task's.
  GroupPosition After(GroupPosition at) const {
    if (at.part + 1 < parts_in_group() && whole().rows > 0)
      return {at.first_row, at.part + 1, at.rows_before};
    return {at.first_row + rows_, 0, at.rows_before};
  }
  // Whether smaller groups would need less scratch.
  bool can_shrink() const { return rows_ > 1 && row_bytes() > 0; }

  // `arrays` are the whole task's. Faults count their rows from the group's first. A task with no
  // rows has one group.
  Loops GroupAt(GroupPosition at, const Arrays& arrays, const FurtherArrays& further = {}) const {
    const int64_t first_row = at.first_row;
    Group group = {Sequence(backend_),
                   *this,
                   task_.plan.WithRows(std::min(rows_, task_.plan.shape.rows - first_row)),
                   first_row,
                   at.part,
                   at.rows_before,
                   arrays,
                   further};
    for (const Extent& room : rooms_) {
      if (first_row == 0 && at.part == 0 && !room.table.empty())
        group.Upload(room.owner, room.table, arrays.scratch + room.offset);
    }
    AddLoops(group);
    return std::move(group).Finish();
  }

 protected:
  // An array of T in the scratch.
  template <typename T>
  struct Room {
    size_t number;
  };

  // One group of rows, and the loops that it has so far.
  struct Group : Sequence {
    template <typename T>
    T* operator[](Room<T> room) const {
      return reinterpret_cast<T*>(arrays.scratch + procedure.rooms_[room.number].offset);
    }
    // The group's own rows of one of the task's arrays.
    const std::byte* Input(size_t index) const {
      return procedure.task_.inputs.RowAt(arrays.input, further.inputs, index, first_row);
    }
    // The array "matrices", which all rows share. It is null if the task has none.
    const double* Matrices() const {
      const PackedArrays& inputs = procedure.task_.inputs;
      if (inputs.arrays.back().name != "matrices") return nullptr;
      return reinterpret_cast<const double*>(
          inputs.RowAt(arrays.input, further.inputs, inputs.arrays.size() - 1, 0));
    }
    std::byte* Output(size_t index) const {
      return procedure.task_.outputs.RowAt(arrays.output, further.outputs, index, first_row);
    }
    // The rows of the plan's amplitude start, once WriteStates or RunSmall has gathered them.
    const std::byte* StartInput() const {
      if (plan.start_columns().is_whole_row()) return Input(0);
      return reinterpret_cast<const std::byte*>((*this)[procedure.gathered_]);
    }
    void GatherStart() {
      if (plan.start_columns().is_whole_row()) return;
      const Shape& shape = plan.shape;
      const auto& circuit = std::get<Interpreted>(plan.family());
      Add(GatherAmplitudes{{Input(0), shape.input},
                           shape.columns,
                           circuit.start_columns,
                           circuit.gathered_pad,
                           (*this)[procedure.gathered_]},
          shape.rows * circuit.start_columns.Gathered(shape.columns), {16, 20});
    }
    void WriteStates(std::byte* states, const Measure* on_chip = nullptr) {
      GatherStart();
      Add(procedure.backend_.WriteStates(
          plan, {Input(0), states, arrays.scratch, on_chip, StartInput()}));
    }
    // Fills in the run's rows and scratch. Unless the run starts from final states, this first
    // writes any amplitude start.
    void RunSmall(SmallRun run) {
      const std::optional<Plan> start = plan.Start();
      if (start && !run.terms.empty()) {
        GatherStart();
        Add(procedure.backend_.WriteStates(
            *start, {StartInput(), static_cast<std::byte*>(run.arrays.states), arrays.scratch}));
      }
      run.arrays.rows = Input(0);
      run.scratch = arrays.scratch;
      Add(procedure.backend_.RunSmall(plan, run));
    }

    const Procedure& procedure;
    Plan plan;
    int64_t first_row;
    int64_t part;
    uint64_t rows_before;
    Arrays arrays;
    const FurtherArrays& further;
  };

  Procedure(const Backend& backend, Task task) : backend_(backend), task_(std::move(task)) {
    if (const StartColumns start = task_.plan.start_columns(); !start.is_whole_row())
      gathered_ = ForEachRow<double>(start.Gathered(whole().columns));
  }

  template <typename T = std::byte>
  Room<T> ForTask(uint64_t count, bool is_per_row = false) {
    rooms_.push_back({sizeof(T) * count, is_per_row});
    return {rooms_.size() - 1};
  }
  template <typename T = std::byte>
  Room<T> ForEachRow(uint64_t count) {
    return ForTask<T>(count, true);
  }
  // A copy of a table that `owner` keeps alive. It is uploaded before the first group.
  template <typename Table>
  Room<const typename Table::value_type> CopyOf(std::shared_ptr<const void> owner,
                                                const Table& table) {
    const std::span<const std::byte> bytes = std::as_bytes(std::span(table));
    rooms_.push_back({bytes.size(), false, std::move(owner), bytes});
    return {rooms_.size() - 1};
  }

  // How many rows fit in `group_bytes`, if each takes `more_bytes` beside its rooms. The groups are
  // of about one size, and their amplitudes, `qubits` for each row, can be counted in 32 bits.
  int64_t RowsWithin(uint64_t group_bytes, int qubits, uint64_t more_bytes = 0) const {
    const int64_t all = task_.plan.shape.rows;
    const int64_t most =
        std::clamp<int64_t>(static_cast<int64_t>(group_bytes / (row_bytes() + more_bytes)), 1,
                            1 << (30 - circuit::PaddedQubits(qubits)));
    return all <= most ? std::max<int64_t>(all, 1) : CeilDiv(all, CeilDiv(all, most));
  }
  // Places the rooms for groups of `rows`, after the `first_bytes` that the backend uses.
  void LayOut(int64_t rows, uint64_t first_bytes) {
    rows_ = rows;
    offsets_.Add(first_bytes);
    for (Extent& room : rooms_)
      room.offset = offsets_.Add(room.bytes * (room.is_per_row ? rows : 1));
  }
  // The same for a procedure that calls Group::WriteStates.
  void LayOut(int64_t rows) { LayOut(rows, backend_.ScratchBytes(task_.plan.WithRows(rows))); }
  // The same for one that calls Group::RunSmall too.
  void LayOutSmall(int64_t rows, size_t terms) {
    const Plan plan = task_.plan.WithRows(rows);
    const std::optional<Plan> start = plan.Start();
    const uint64_t of_start = start ? backend_.ScratchBytes(*start) : 0;
    LayOut(rows, std::max(backend_.SmallScratchBytes(plan, terms),
                          terms == 0 ? backend_.ScratchBytes(plan) : of_start));
  }

  const Backend& backend() const { return backend_; }
  const Task& task() const { return task_; }
  const Shape& whole() const { return task_.plan.shape; }
  // How many partial sums Measure and BackwardPass give for a row.
  int64_t SumsInRow() const {
    return int64_t{1} << std::max(whole().qubits - backend_.traits().summed_qubits, 0);
  }

 private:
  struct Extent {
    uint64_t bytes;
    bool is_per_row;
    std::shared_ptr<const void> owner;
    std::span<const std::byte> table;
    uint64_t offset = 0;
  };

  virtual void AddLoops(Group& group) const = 0;

  uint64_t row_bytes() const {
    uint64_t total = 0;
    for (const Extent& room : rooms_) total += room.is_per_row ? room.bytes : 0;
    return total;
  }

  const Backend& backend_;
  const Task task_;
  std::vector<Extent> rooms_;
  // For an amplitude start that is only a part of each row.
  Room<double> gathered_ = {};
  int64_t rows_ = 1;
  Offsets offsets_;
};

// Folds partial sums until one thread can add up what is left of each output, and returns those.
inline PartialSums AddFolds(Sequence& sequence, PartialSums partial_sums, int64_t rows) {
  for (; partial_sums.left() > Fold::kWidth; partial_sums.stride *= Fold::kWidth) {
    sequence.Add(Fold{partial_sums},
                 rows * CeilDiv(partial_sums.left(), Fold::kWidth) * partial_sums.outputs,
                 {8 * Fold::kWidth, 200});
  }
  return partial_sums;
}

// Adds `collect`, after as many folds as its partial sums need.
inline void AddTotals(Sequence& sequence, Collect collect, int64_t rows) {
  const PartialSums& partial_sums = collect.partial_sums =
      AddFolds(sequence, collect.partial_sums, rows);
  sequence.Add(collect, rows * partial_sums.outputs,
               {8.0 * static_cast<double>(partial_sums.left() + 1), 100});
}

}  // namespace ketstream::kernels

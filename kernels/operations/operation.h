// An operation is one value: a name, what it needs compiled, a function that checks a request, and
// a function that plans the work. Each has a folder of its own here, and registry.h lists them all.
//
//   Plan + Arguments --check--> Task --plan--> Work --an engine--> outputs
//
// The check gives the task's named and typed arrays. The runtime, the protocol and the clients move
// those as bytes, and know nothing else about the operation.
#pragma once

#include <any>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "kernels/backend/backend.h"
#include "kernels/encodings/compile.h"
#include "kernels/operations/expectations/matrix_form.h"
#include "kernels/work/array.h"
#include "kernels/work/work.h"

namespace ketstream::kernels {

// A Hermitian matrix on some qubits, whose numbers are in the batch's array "matrices".
struct MatrixFactor {
  MatrixForm form = MatrixForm::kDense;
  // The first is the highest bit of the matrix's indices. With none, the matrix acts on the whole
  // state, and its indices are those of the amplitudes.
  std::vector<uint32_t> qubits;
  // Where its numbers start.
  uint64_t offset = 0;
  // For a sparse matrix: how many entries it has, in all and at most in one row.
  uint64_t entries = 0;
  uint64_t longest_row = 0;
  // A range that holds its eigenvalues.
  Bounds eigenvalues = {};
};

// One term of an observable.
struct PauliString {
  double coefficient = 1;
  // A letter for each of the qubits, which are numbered as the program's are: I, X, Y or Z, or else
  // 0 or 1 for the projector on that value.
  std::string paulis;
  std::vector<uint32_t> qubits;
  // A further factor, on other qubits.
  std::optional<MatrixFactor> matrix;
};
using Observable = std::vector<PauliString>;

// How expectations and their gradients are computed. methods/method.h has the ways. A client always
// gets the cheapest, and tests force each.
enum class MethodChoice : uint8_t {
  kCheapest,
  kStates,
  kChain,
  kConeChains,
  kConeStates,
  kGrowingState
};
struct ChosenMethod;

// What a client gives beside the rows, the encoding and the weights, not yet checked. Each
// operation reads its own.
struct Arguments {
  std::vector<Observable> observables;
  // Whether a gradient is wanted for the rows, as well as for the weights.
  bool row_gradient = false;
  // The qubits whose probabilities are wanted, or none for all qubits.
  std::vector<uint32_t> measured_qubits;
  // Whether an explanation lists the compiled program too.
  bool disassemble = false;
  // A Gram batch either keeps its rows as a reference, in place of the one with the ticket
  // `replaces`, or gives their matrix: against `reference`, or if that is null against themselves.
  bool keeps_rows = false;
  Ticket replaces = 0;
  std::shared_ptr<const Work> reference;
  // The length of the array "matrices", which is the last input unless this is 0.
  uint64_t matrix_values = 0;
  // Whether the observables stand for their first and second moments, as in Observables::From.
  bool moments = false;
  // How many outcomes are drawn for each row, and what decides them together with the row's number.
  uint64_t shots = 0;
  uint64_t seed = 0;
  MethodChoice method = MethodChoice::kCheapest;
};

// A dense, row-major array.
struct NamedArray {
  std::string_view name;
  ScalarType type;
  int64_t rows;
  int64_t columns;

  constexpr uint64_t row_bytes() const { return SizeOf(type) * columns; }
  constexpr uint64_t bytes() const { return rows * row_bytes(); }
};

constexpr NamedArray RowsOf(const Shape& shape) {
  return {"rows", shape.input, shape.rows, shape.columns};
}

// A task's inputs or its outputs, in one run of bytes. Each array starts at the next multiple
// of 16.
struct PackedArrays {
  static constexpr uint64_t kAlignment = 16;

  // For one array that may start at any multiple of an element's size, such as a slice of rows.
  static PackedArrays Unaligned(NamedArray only) { return {{only}, SizeOf(only.type)}; }

  uint64_t OffsetOf(size_t index) const {
    uint64_t offset = 0;
    for (size_t i = 0; i < index; ++i) offset = RoundUp(offset + arrays[i].bytes(), kAlignment);
    return offset;
  }
  // The address of one of an array's rows, if the first array starts at `first`. The others follow
  // it, unless `further` has their addresses.
  template <typename Byte>
  Byte* RowAt(Byte* first, std::span<std::byte* const> further, size_t index, int64_t row) const {
    Byte* start = index == 0 || further.empty() ? first + OffsetOf(index) : further[index - 1];
    return start + row * arrays[index].row_bytes();
  }
  uint64_t bytes() const {
    return arrays.empty() ? 0 : OffsetOf(arrays.size() - 1) + arrays.back().bytes();
  }

  absl::InlinedVector<NamedArray, 3> arrays;
  // What the run's offset in a region must be a multiple of.
  uint64_t alignment = kAlignment;
};

// A request that an operation has checked. The first input is always the rows.
struct Task {
  Plan plan;
  PackedArrays inputs;
  // An operation that gives text has none.
  PackedArrays outputs;
  // The operation's own checked arguments, and the heap memory that they hold.
  std::any checked;
  uint64_t checked_bytes = 0;
  // Like the weights, this may differ between batches that share one check.
  uint64_t seed = 0;
  // A way to do without the whole state vector, or null.
  std::shared_ptr<const ChosenMethod> method = nullptr;
};

class Procedure;

struct Operation {
  // Most operations treat each row by itself, and only say how a group of rows is done, as
  // shared/procedure.h explains. A group gets about `group_bytes` of scratch, and at least one row.
  using PlanGroups = std::unique_ptr<Procedure> (*)(const Backend& backend, const Task& task,
                                                    uint64_t group_bytes);
  // The others lay out their own memory and parts.
  using PlanWhole = std::shared_ptr<Work> (*)(const Backend& backend, const Task& task,
                                              Places places);

  std::string_view name;
  CompileFor use;
  absl::StatusOr<Task> (*check)(Plan plan, const Arguments& arguments);
  std::variant<PlanGroups, PlanWhole> plan;
};

}  // namespace ketstream::kernels

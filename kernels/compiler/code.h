// The compiled form of a circuit: tables that one interpreter runs on the CPU and on a GPU. Nothing
// is compiled to machine code at run time. disassembler.h prints the tables.
//
// The idea is cache blocking, as in Häner and Steiger, "0.5 Petabyte Simulation of a 45-Qubit
// Quantum Circuit" (arXiv:1704.01127), at two levels. A *pass* reads the state once, a *tile* at a
// time: 4,096 amplitudes that differ in 12 of the qubits. Within a pass, a *round* applies *ops*
// while each of the tile's 256 threads holds 16 amplitudes in registers. Those differ in four of
// the tile's qubits, the *register qubits*. Between rounds the threads trade amplitudes through
// shared memory, the *exchange*.
//
// In a round, the qubits are laid out over an amplitude's owner like this:
//
//   <-------------- position ---------------->
//   +--------------------+-------------------+-----------------+
//   | number of the tile | number of thread  | register qubits |
//   | n - 12 bits        | 8 bits            | 4 bits          |
//   +--------------------+-------------------+-----------------+
//                        <-------------- the tile ------------->
//
// An op's target must be a register qubit. Its controls and its phases may be on any qubit, since a
// thread knows its position. Rows of fewer than 12 qubits share a tile on a GPU.
//
// A row's numbers take this way:
//
//   inputs, weights --Instruction--> values --Recipe--> coefficients --Op--> amplitudes
//
// Invariants:
//   - An instruction reads only values of earlier levels.
//   - Every tile has the lowest kContiguousQubits qubits. They are not register qubits in a round
//     that reads or writes the state's memory, so neighbouring threads touch neighbouring bytes.
//   - A thread writes the exchange where it last read it, so one barrier suffices for a round.
//   - Ops, recipes and gadget groups stand in the same order, on which the adjoint relies.
#pragma once

#include <array>
#include <cstdint>

#include "kernels/circuit/functions.h"
#include "kernels/circuit/gates.h"

namespace ketstream::kernels::circuit {

inline constexpr int kTileBits = 12;
inline constexpr int kRegisterQubits = 4;
inline constexpr int kThreadBits = kTileBits - kRegisterQubits;
inline constexpr int kRegisterAmplitudes = 1 << kRegisterQubits;
// Every tile has the lowest qubits, so that memory is read and written in runs of eight amplitudes.
inline constexpr int kContiguousQubits = 3;
// Up to this many qubits, amplitudes are traded only among the threads of one warp.
inline constexpr int kWarpQubits = kRegisterQubits + 5;

// A row of fewer than four qubits gets idle ones above its own, to fill the registers.
constexpr int PaddedQubits(int qubits) {
  return qubits < kRegisterQubits ? kRegisterQubits : qubits;
}

KETSTREAM_INLINE bool IsOdd(uint32_t bits) {
#ifdef __CUDA_ARCH__
  return (__popc(bits) & 1) != 0;
#else
  return __builtin_parity(bits) != 0;
#endif
}

// Where an instruction or an angle finds a number: among the row's values, the circuit's constants
// or the batch's weights.
struct Source {
  enum class Table : uint8_t { kValues, kConstants, kWeights };

  constexpr Source() = default;
  constexpr Source(Table table, uint32_t index)
      : bits(index << 2U | static_cast<uint32_t>(table)) {}
  constexpr Table table() const { return static_cast<Table>(bits & 3U); }
  constexpr uint32_t index() const { return bits >> 2U; }

  uint32_t bits = 0;
};

// Instruction i computes values[i] = function(a, b) for one row. An instruction that reads an input
// has the column's number in `a`.
struct Instruction {
  Function function;
  Source a;
  Source b;
};

// One term of an angle: `scale` times the source's number. The scale is a power of two or its
// negative, so the product is exact.
struct Summand {
  Source source;
  float scale;
};

// With the angle a, these are exp(iaX), exp(iaY), exp(iaZ) and diag(1, exp(ia)).
enum class Axis : uint8_t { kX, kY, kZ, kPhase, kMatrix };

// A matrix on one qubit, or in a recipe of phases only an angle. The angle is `turns` plus the sum
// of its summands.
struct Factor {
  // The angle's constant part, as in kernels/math/turns.h.
  uint64_t turns;
  // The index of its first summand or, for Axis::kMatrix, of its constant matrix.
  uint32_t first;
  uint8_t summands;
  Axis axis;
  // A mask or a number of register qubits: in a layer, which of the four the factor acts on; in a
  // recipe of phases, the bits whose parity gives the angle its sign.
  uint8_t entry;
  // Whether a summand does. Only a small circuit's tables say so.
  bool depends_on_row;
};

// How to evaluate one op's coefficients for a row, from a list of factors. Each kind's comment ends
// with the number of real coefficients that it gives.
struct Recipe {
  enum class Kind : uint8_t {
    kMatrix,       // The product of the factors: 8.
    kColumn,       // That product's first column: 4.
    kLayer,        // The ratios a and b of each register qubit, and then the table: 48.
    kRealLayer,    // The same with real ratios: 40.
    kMirrorLayer,  // The same for a table that is applied first: 40.
    kTurns,        // For each k, the sum of the angles, signed by the parity of k & entry: `sums`.
    kTable,        // exp(i sum) for 16 such sums: 32.
  };
  Kind kind;
  // How many sums a kTurns or a kTable recipe has.
  uint8_t sums;
  // Where its coefficients start, among those of the pass.
  uint32_t offset;
  // The range of the recipe's factors, the earliest first.
  uint32_t begin;
  uint32_t end;
};

// A phase gadget, exp(ia Z...Z), multiplies each amplitude by exp(ia) or exp(-ia), by the parity of
// some qubits. Gadgets that have the same register qubits make a *class*. Within a class, gadgets
// make a *group* if their qubits in the position differ only within one field of up to four bits.
// The group's coefficients are its total angle for each value of the field, so a thread looks up
// one number rather than adding the gadgets up.
struct alignas(16) GadgetGroup {
  uint32_t offset;
  // The field is (position >> shift) & field. It lies wholly within the thread's number, or wholly
  // within the tile's.
  uint32_t shift;
  uint32_t field;
  // The parity of these bits of the position negates the angle.
  uint32_t signs;
};

// One instruction of a round, which acts on the 16 amplitudes in a thread's registers. It fits one
// 16-byte load, so its kinds share their storage, and each accessor says which kinds have it.
class alignas(16) Op {
 public:
  enum class Kind : uint8_t {
    // A matrix, or X, on one register qubit where some controls are met.
    kControlled = 0,
    kFlip = 4,
    // A matrix on each register qubit. Each is factored as diag(d0, d1) ((1, a), (b, 1)), and one
    // table has the product of the four diagonals. That saves half of the multiplications.
    kLayer = 8,
    // The same where every a and b is real, which saves half again.
    kRealLayer = 9,
    // Applies the phase gadgets of one class.
    kGadgets = 10,
    // Applies every phase gadget that has at most one register qubit. Those fall into five classes:
    // the gadgets with none, and one class for each of the four.
    kFiveClasses = 11,
    // Multiplies each of the 16 amplitudes by a coefficient of its own.
    kTable = 12,
    // A real layer whose table is applied first, as in the inverse of one.
    kMirrorLayer = 13,
  };
  // In an op of five classes, each class's number of groups has this many bits.
  static constexpr uint32_t kGroupCountBits = 6;

  // `kind` is kControlled or kFlip. `offset` is that of the op's first coefficient.
  static constexpr Op Controlled(Kind kind, int target, uint16_t active_amplitudes, uint32_t offset,
                                 uint32_t control_mask, uint32_t control_values) {
    return {Code(kind) + target, active_amplitudes, offset, control_mask, control_values};
  }
  static constexpr Op Layer(Kind kind, uint32_t targets, uint32_t offset) {
    return {Code(kind), targets, offset, 0, 0};
  }
  static constexpr Op Table(uint32_t offset) { return {Code(Kind::kTable), 0, offset, 0, 0}; }
  static constexpr Op Gadgets(uint16_t odd_amplitudes, uint32_t first_group, uint32_t groups) {
    return {Code(Kind::kGadgets), odd_amplitudes, 0, first_group, groups};
  }
  // `counts` has kGroupCountBits for each class, the first class in the lowest bits.
  static constexpr Op FiveClasses(uint32_t first_group, uint32_t counts) {
    return {Code(Kind::kFiveClasses), 0, 0, first_group, counts};
  }

  constexpr Kind kind() const { return static_cast<Kind>(has_controls() ? code_ & 4U : code_); }
  // The same as `kind() == wanted` for the kinds without controls, in one comparison.
  constexpr bool is(Kind wanted) const { return code_ == Code(wanted); }
  constexpr bool is_controlled_matrix() const { return code_ < Code(Kind::kFlip); }
  constexpr bool has_controls() const { return code_ < Code(Kind::kLayer); }
  constexpr bool has_gadgets() const { return is(Kind::kGadgets) || is(Kind::kFiveClasses); }

  // Where its coefficients start, among those of the pass. Gadgets have theirs in their groups.
  constexpr uint32_t offset() const { return offset_; }

  // For kControlled and kFlip: which register qubit is the target, from 0 to 3; a bit for each of
  // the 16 amplitudes that meets the controls on register qubits; and the other controls, as bits
  // of the position and the values that they want. The layers and kTable have no such controls.
  constexpr uint32_t target() const { return code_ % 4U; }
  constexpr uint32_t active_amplitudes() const { return bits_; }
  constexpr uint32_t control_mask() const { return first_; }
  constexpr uint32_t control_values() const { return second_; }

  // For the layers: a bit for each register qubit that has a matrix.
  constexpr uint32_t layer_targets() const { return bits_; }
  // The same for any op of matrices.
  constexpr uint32_t targets() const { return has_controls() ? 1U << target() : layer_targets(); }

  // For gadgets: the first GadgetGroup, and how many each class has.
  constexpr uint32_t first_group() const { return first_; }
  constexpr uint32_t classes() const { return is(Kind::kGadgets) ? 1 : kRegisterQubits + 1; }
  constexpr uint32_t GroupsInClass(uint32_t number) const {
    return is(Kind::kGadgets) ? second_
                              : (second_ >> kGroupCountBits * number) % (1U << kGroupCountBits);
  }
  // A bit for each of the 16 amplitudes whose parity on the first class's register qubits is odd.
  constexpr uint32_t odd_amplitudes() const { return bits_; }

 private:
  static constexpr uint32_t Code(Kind kind) { return static_cast<uint32_t>(kind); }
  constexpr Op(uint32_t code, uint32_t bits, uint32_t offset, uint32_t first, uint32_t second)
      : code_(code), bits_(bits), offset_(offset), first_(first), second_(second) {}

  // The kind's number, plus the target for the kinds that have one.
  uint16_t code_;
  uint16_t bits_;
  uint32_t offset_;
  uint32_t first_;
  uint32_t second_;
};

// An amplitude takes this many units of address in the exchange. For complex128 they are bytes.
inline constexpr uint32_t kAddressUnit = 16;

struct alignas(16) Columns : std::array<uint32_t, kRegisterQubits> {};

// Where a round finds its amplitudes in the exchange. An address is linear over GF(2) in the
// amplitude's index: it is AddressOf(thread), exclusive-or the `columns` of those register qubits
// that are 1. layout.h has an example.
struct alignas(16) Round {
  constexpr uint32_t AddressOf(uint32_t thread) const {
    return low[thread % 16] ^ high[thread / 16];
  }

  std::array<uint16_t, 16> low;
  std::array<uint16_t, 16> high;
  Columns columns;
  // The round's ops start where the previous round's end, and end at this index.
  uint32_t end;
};

// Which qubit each bit stands for in a round: first the eight of the thread's number, and then the
// four register qubits. In a tile of several rows, the bits of the row's number count as further
// qubits.
using Order = std::array<uint8_t, kTileBits>;

struct Pass {
  // A bit for each of the tile's qubits.
  uint32_t mask = 0;
  // If false, the pass reads no state, and starts from a product state. Its first coefficients are
  // then a 2-vector for each register qubit, followed by one for each bit of the position.
  bool loads = true;
  // The layouts of its first round, which reads the state, and of its last, which writes it.
  Order first = {};
  Order last = {};
  uint32_t first_op = 0;
  uint32_t begin_round = 0;
  uint32_t end_round = 0;
  uint32_t begin_recipe = 0;
  uint32_t end_recipe = 0;
  uint32_t begin_group = 0;
  uint32_t end_group = 0;
  // How many coefficients one row has, which is a multiple of four.
  uint32_t coefficients = 0;
};

// What backends need to know to size memory and steps. Each figure for a pass is the largest of
// any.
struct Size {
  uint64_t inputs = 0;
  uint64_t weights = 0;
  // How many values a row has, and how many levels their instructions take.
  uint32_t values = 0;
  uint32_t levels = 0;
  // Angles read no column from this one on.
  uint32_t columns_read = 0;
  uint32_t pass_coefficients = 0;
  // Estimates of the work: for each amplitude, in units of one dense gate; and for each row, the
  // factors and summands of its recipes.
  double pass_gates = 0;
  double pass_factors = 0;
};

// One unit of a circuit's loop, for a group of rows: their values, or some tiles of one pass.
struct Stage {
  int64_t first_row;
  int64_t rows;
  // Null for the stage that evaluates the values.
  const Pass* pass;
  // Counted within the group, where a row that is shorter than a tile counts as one.
  int64_t first_tile;
  int64_t tiles;
};

constexpr int64_t TilesInRow(int qubits) {
  return qubits > kTileBits ? int64_t{1} << (qubits - kTileBits) : 1;
}

// The tables, in an engine's memory.
struct Code {
  const Instruction* instructions;
  // Where each level of instructions ends. The instructions of one level can run in parallel.
  const uint32_t* levels;
  const double* constants;
  const Summand* summands;
  const Matrix* matrices;
  const Factor* factors;
  const Recipe* recipes;
  const GadgetGroup* groups;
  const Op* ops;
  const Round* rounds;
  const double* weights;
};

}  // namespace ketstream::kernels::circuit

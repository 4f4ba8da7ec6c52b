// A compiled circuit's tables, which both engines interpret.
//
// For each row, the instructions first give its values. Then come the passes, each of which takes
// the state a tile at a time: 4,096 amplitudes that differ in twelve of the qubits. Shorter rows
// share a tile. A pass's recipes turn the row's values into words, which are its ops' coefficients.
//
// A tile has 256 threads, and a pass goes in rounds. In a round each thread holds the 16 amplitudes
// that differ in four of the qubits, the window, and applies ops to them. A thread's place is the
// other qubits: eight bits for its number, and above those the tile's number. Between rounds the
// threads trade amplitudes through the exchange. Each writes where it last read, and the next
// round's addresses say who reads what. They are linear in the bits, so they do X and CX for free.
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

// A row of fewer qubits than the window gets idle ones above its own.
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

// Where a number is found.
struct Source {
  enum class Table : uint8_t { kValues, kConstants, kWeights };

  constexpr Source() = default;
  constexpr Source(Table table, uint32_t index)
      : bits(index << 2U | static_cast<uint32_t>(table)) {}
  constexpr Table table() const { return static_cast<Table>(bits & 3U); }
  constexpr uint32_t index() const { return bits >> 2U; }

  uint32_t bits = 0;
};

// It gives the row's value of its own number. One that reads an input has the column in `a`.
struct Instruction {
  Function function;
  Source a;
  Source b;
};

// A part of an angle. The scale is a power of two or its negative, so the product is exact.
struct Summand {
  Source source;
  float scale;
};

// With the angle a, these are exp(iaX), exp(iaY), exp(iaZ) and diag(1, exp(ia)).
enum class Axis : uint8_t { kX, kY, kZ, kPhase, kMatrix };

// A matrix on one qubit. In a layer, `entry` is that qubit's bit of the window. In a recipe of
// phases it is only an angle.
struct Factor {
  // The angle's constant part.
  uint64_t turns;
  // Of its summands, or its constant matrix's number.
  uint32_t first;
  uint8_t summands;
  Axis axis;
  uint8_t entry;
};

struct Recipe {
  enum class Kind : uint8_t {
    kMatrix,       // The factors' product: 8 words.
    kColumn,       // Its first column: 4.
    kLayer,        // The a and b of each of the window's qubits, and then a table: 48.
    kRealLayer,    // The same with only their real parts: 40.
    kMirrorLayer,  // As that, for a table that is applied first.
    kTurns,        // For each i, the sum of the angles, signed by the parity of i & entry: `sums`.
    kTable,        // The phasors of 16 such sums: 32.
  };
  Kind kind;
  // Only for those last two.
  uint8_t sums;
  // Where its words go, among the pass's.
  uint32_t offset;
  // Its factors, the earliest first.
  uint32_t begin;
  uint32_t end;
};

// A term multiplies by exp(ia) or exp(-ia), by the parity of some qubits. Those of a class have the
// same qubits of the window. Those of a group also have the same ones of the place, apart from a
// field of up to four bits, so a thread looks their sum up.
struct alignas(16) GadgetGroup {
  uint32_t offset;
  // The field is (place >> shift) & field. It lies within the thread's number, or within the
  // tile's.
  uint32_t shift;
  uint32_t field;
  // The parity of these bits of the place negates the sum.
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

// Addresses count in this many for an amplitude, which makes them bytes for complex128.
inline constexpr uint32_t kAddressUnit = 16;

struct alignas(16) Columns : std::array<uint32_t, kRegisterQubits> {};

// An amplitude's address in the exchange is the exclusive or of its thread's, and of the columns of
// its bits in the window.
struct alignas(16) Round {
  constexpr uint32_t AddressOf(uint32_t thread) const {
    return low[thread % 16] ^ high[thread / 16];
  }

  std::array<uint16_t, 16> low;
  std::array<uint16_t, 16> high;
  Columns columns;
  // Its ops follow the previous round's, and end here.
  uint32_t end;
};

// The qubit of each bit in a round: first those of the thread's number, then the window's.
// A tile of several rows counts their bits as further qubits.
using Order = std::array<uint8_t, kTileBits>;

struct Pass {
  // The tile's qubits.
  uint32_t mask = 0;
  // If not, it makes a product state from its first words: a column for each qubit of the window,
  // and then of the place.
  bool loads = true;
  // Those of its first and its last round.
  Order first = {};
  Order last = {};
  uint32_t first_op = 0;
  uint32_t begin_round = 0;
  uint32_t end_round = 0;
  uint32_t begin_recipe = 0;
  uint32_t end_recipe = 0;
  uint32_t begin_group = 0;
  uint32_t end_group = 0;
  // For one row, and a multiple of four.
  uint32_t coefficients = 0;
};

// For sizing memory and steps. Those of a pass are the largest of any.
struct Size {
  uint64_t inputs = 0;
  uint64_t weights = 0;
  // A row's, and the number of levels that they take.
  uint32_t values = 0;
  uint32_t levels = 0;
  // Angles read no column from this one on.
  uint32_t columns_read = 0;
  uint32_t pass_coefficients = 0;
  // As in Effort.
  double pass_gates = 0;
  double pass_factors = 0;
};

// Some of the work on a group of rows.
struct Stage {
  int64_t first_row;
  int64_t rows;
  // Null for working out the values.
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
  // Where each level of instructions ends. Those of a level need only earlier levels.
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

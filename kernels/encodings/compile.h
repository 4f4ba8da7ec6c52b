// Checks a request, and compiles it in two stages. `Compile` makes a Program from the encoding or
// the circuit, which is slow and is cached. `Bind` joins that to a batch's shape and weights, which
// is quick.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "kernels/compiler/footprint.h"
#include "kernels/encodings/catalogue.h"

namespace ketstream::kernels {

// What an operation needs compiled.
struct CompileFor {
  // What the operation reads from a state. Overlaps and Pauli strings can be had from a product
  // state, a chain or light cones, with no state vector, and so past kMaxQubits.
  enum class Reads : uint8_t { kAmplitudes, kOverlaps, kPauliStrings };
  Reads reads = Reads::kAmplitudes;
  // Whether it runs the backward pass of the adjoint method.
  bool gradient = false;

  // Whether a built-in encoding is compiled for one length of row, as its circuit is.
  constexpr bool fixes_columns() const { return gradient || reads == Reads::kPauliStrings; }
  // Whether a built-in encoding may take as long to compile as a client's circuit.
  constexpr bool IsSlow(int64_t qubits) const {
    return gradient || (reads != Reads::kAmplitudes && qubits > kMaxQubits);
  }
};

// The rows and the encoding that a client asks for, not yet checked.
struct Request {
  std::string encoding;
  int64_t qubits = 0;
  uint64_t rows = 0;
  uint64_t columns = 0;
  ScalarType input = ScalarType::kFloat64;
  ScalarType output = ScalarType::kComplex128;
  Options options;
  CompileFor use;
  // If set, the circuit takes the place of the encoding, its qubits and its options.
  std::shared_ptr<const circuit::Circuit> circuit;
  std::vector<double> weights;
  // Plan::weights_on_gpu explains this field.
  RealInput weights_on_gpu = {};
};

struct PlanLimits {
  uint64_t max_rows = uint64_t{1} << 24;  // At most kMaxRows.
  int64_t max_reps = 100;
  uint64_t max_pairs = 4096;  // At most what Layered::pair_counts can hold.
  // For compiling one circuit.
  uint64_t compile_bytes = circuit::kMostCompileBytes;
};

// Checks and compiles the request's encoding, qubits and options, or its circuit. A circuit's
// program serves every use. An encoding's serves only `request.use`.
absl::StatusOr<std::shared_ptr<const Program>> Compile(const Request& request,
                                                       const PlanLimits& limits);

// The memory that a program holds.
uint64_t BytesOf(const Program& program);

absl::Status CheckRowCount(uint64_t rows, const PlanLimits& limits);

// Checks the request's use, weights, rows, columns and types against the program. The rows' values
// are checked later, by the kernels that read them.
absl::StatusOr<Plan> Bind(std::shared_ptr<const Program> program, const Request& request,
                          const PlanLimits& limits);

// Compile and then Bind. Neither allocates anything that grows with the batch.
absl::StatusOr<Plan> MakePlan(const Request& request, const PlanLimits& limits = {});

}  // namespace ketstream::kernels

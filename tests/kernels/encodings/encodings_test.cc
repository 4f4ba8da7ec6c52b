#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <limits>

#include "common/error.h"
#include "kernels/encodings/compile.h"

namespace ketstream::kernels {
namespace {

void ExpectRefused(const Request& request, Cause cause, const std::string& text) {
  const absl::Status status = MakePlan(request).status();
  EXPECT_EQ(DetailsOf(status).cause, cause) << status;
  EXPECT_THAT(status.message(), ::testing::HasSubstr(text));
}

Request Zz(Options options) {
  return {.encoding = "qiskit-zz", .qubits = 3, .columns = 3, .options = std::move(options)};
}

TEST(EncodingsTest, UnknownNameIsEscapedAndTheKnownOnesListed) {
  ExpectRefused({.encoding = "amp\n\"litude"}, Cause::kBadEncoding,
                R"(unknown encoding "amp\n\"litude"; choose one of amplitude, basis)");
  EXPECT_LT(MakePlan({.encoding = std::string(100000, 'x')}).status().message().size(), 300);
}

TEST(EncodingsTest, QubitsOutOfRange) {
  ExpectRefused({.encoding = "angle"}, Cause::kBadEncoding, "1 to 30 qubits, not 0");
  ExpectRefused({.encoding = "angle", .qubits = 31}, Cause::kBadEncoding, "not 31");
  ExpectRefused({.encoding = "qiskit-zz", .qubits = 1}, Cause::kBadEncoding, "2 to 30 qubits");
}

TEST(EncodingsTest, RowsOfTheWrongLength) {
  ExpectRefused({.encoding = "amplitude", .qubits = 2, .columns = 5}, Cause::kBadShape,
                "takes 1 to 4 values a row, not 5");
  ExpectRefused({.encoding = "amplitude", .qubits = 2}, Cause::kBadShape, "not 0");
  ExpectRefused({.encoding = "iqp", .qubits = 4, .columns = 4}, Cause::kBadShape,
                "takes 10 values");
  ExpectRefused({.encoding = "basis", .qubits = 4, .columns = 4}, Cause::kBadShape, "1 value a");
}

TEST(EncodingsTest, WrongTypes) {
  Request request = Zz({});
  request.input = ScalarType::kComplex64;
  ExpectRefused(request, Cause::kBadShape, "takes real values, not complex64");
  request.output = ScalarType::kFloat64;
  ExpectRefused(request, Cause::kBadShape, "complex64 or complex128, not float64");
}

TEST(EncodingsTest, BadOptions) {
  constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
  ExpectRefused(Zz({.rotation = "X"}), Cause::kBadEncoding,
                "qiskit-zz has no option rotation; it takes reps, alpha, entanglement");
  ExpectRefused(Zz({.reps = 0}), Cause::kBadEncoding, "reps must be 1 or more");
  ExpectRefused(Zz({.alpha = kNan}), Cause::kBadEncoding, "alpha must be a finite");
  ExpectRefused(Zz({.entanglement = "ring"}), Cause::kBadEncoding, "unknown entanglement \"ring\"");
  ExpectRefused(Zz({.entanglement = Pairs{{1, 1}}}), Cause::kBadEncoding, "pair (1, 1)");
  ExpectRefused(Zz({.entanglement = Pairs{{0, 3}}}), Cause::kBadEncoding, "qubits from 0 to 2");
  ExpectRefused({.encoding = "amplitude", .qubits = 1, .columns = 1, .options = {.pad_with = kNan}},
                Cause::kBadEncoding, "pad_with must be a finite");
  ExpectRefused(
      {.encoding = "pennylane-angle", .qubits = 1, .columns = 1, .options = {.rotation = "W"}},
      Cause::kBadEncoding, "not \"W\"");
}

TEST(EncodingsTest, LimitsNameTheirFlags) {
  ExpectRefused(Zz({.reps = 101}), Cause::kTooLarge, "--max_reps");
  ExpectRefused(Zz({.entanglement = Pairs(4097, {0, 1})}), Cause::kTooLarge, "--max_pairs");
  Request request = Zz({});
  request.rows = std::numeric_limits<uint64_t>::max();
  ExpectRefused(request, Cause::kTooLarge, "--max_rows");
}

}  // namespace
}  // namespace ketstream::kernels

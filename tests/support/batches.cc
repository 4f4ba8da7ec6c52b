#include "tests/support/batches.h"

#include <algorithm>
#include <array>
#include <cstring>

namespace ketstream::testing {
namespace {

using kernels::Request;
using kernels::RowLength;
using kernels::ScalarType;

const kernels::Encoding& EncodingOf(const Request& request) {
  return *std::ranges::find(kernels::Encodings(), request.encoding, &kernels::Encoding::name);
}

template <typename Element>
std::vector<std::byte> Pack(const std::vector<Value>& values) {
  std::vector<std::byte> bytes(values.size() * sizeof(Element));
  for (size_t i = 0; i < values.size(); ++i) {
    Element element;
    if constexpr (std::is_arithmetic_v<Element>) {
      element = static_cast<Element>(values[i].real());
    } else {
      element = Element(values[i]);
    }
    std::memcpy(&bytes[i * sizeof(Element)], &element, sizeof(Element));
  }
  return bytes;
}

double RandomReal(ScalarType type, Random& random, double magnitude) {
  const double value = std::uniform_real_distribution(-magnitude, magnitude)(random);
  // Away from zero, so that no row is all zeros.
  if (type == ScalarType::kInt64)
    return std::copysign(std::max(1.0, std::trunc(std::abs(value))), value);
  const bool single = type == ScalarType::kFloat32 || type == ScalarType::kComplex64;
  return single ? static_cast<float>(value) : value;
}

}  // namespace

std::vector<std::byte> Batch::Bytes() const {
  constexpr std::array kPackers = {Pack<float>, Pack<double>, Pack<int64_t>,
                                   Pack<std::complex<float>>, Pack<Value>};
  return kPackers[static_cast<int>(request.input)](values);
}

Batch BatchOf(Request request, const std::vector<std::vector<Value>>& rows) {
  request.rows = rows.size();
  request.columns = rows.front().size();
  Batch batch = {.request = std::move(request)};
  for (const auto& row : rows) batch.values.insert(batch.values.end(), row.begin(), row.end());
  return batch;
}

Batch RandomBatch(Request request, Random& random, double magnitude) {
  const RowLength length = EncodingOf(request).row_length;
  if (request.columns == 0) request.columns = kernels::ColumnRange(length, request.qubits).second;
  std::vector<Value> values(request.rows * request.columns);
  for (Value& value : values) {
    if (request.encoding.ends_with("basis")) {
      const int64_t bits = length == RowLength::kOne ? request.qubits : 1;
      value = static_cast<double>(Between(random, 0, (int64_t{1} << bits) - 1));
      continue;
    }
    value.real(RandomReal(request.input, random, magnitude));
    if (IsComplex(request.input)) value.imag(RandomReal(request.input, random, magnitude));
  }
  return {.request = std::move(request), .values = std::move(values)};
}

kernels::Options RandomOptions(const Request& request, Random& random) {
  kernels::Options options = EncodingOf(request).defaults;
  const auto real = [&] { return RandomReal(ScalarType::kFloat64, random, 2); };
  if (options.pad_with) options.pad_with = Value{real(), real()};
  if (options.rotation) options.rotation = std::string(1, "XYZ"[Between(random, 0, 2)]);
  if (options.reps) options.reps = Between(random, 1, 4);
  if (options.alpha) options.alpha = real();
  if (!options.entanglement) return options;

  constexpr std::array kNames = {"full", "linear", "reverse_linear", "pairwise", "circular", "sca"};
  options.entanglement = kNames[Between(random, 0, kNames.size() - 1)];
  if (request.qubits > 1 && Between(random, 0, 1) == 0) {
    kernels::Pairs pairs(Between(random, 0, 2 * request.qubits));
    for (auto& [first, second] : pairs) {
      first = Between(random, 0, request.qubits - 1);
      second = (first + Between(random, 1, request.qubits - 1)) % request.qubits;
    }
    options.entanglement = pairs;
  }
  return options;
}

int64_t Between(Random& random, int64_t low, int64_t high) {
  return std::uniform_int_distribution(low, high)(random);
}

}  // namespace ketstream::testing

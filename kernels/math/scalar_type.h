// The element types of rows and states.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "kernels/math/complex.h"

namespace ketstream::kernels {

enum class ScalarType : uint8_t { kFloat32, kFloat64, kInt64, kComplex64, kComplex128 };

constexpr bool IsComplex(ScalarType type) {
  return type == ScalarType::kComplex64 || type == ScalarType::kComplex128;
}

constexpr uint64_t SizeOf(ScalarType type) {
  constexpr std::array<uint64_t, 5> kSizes = {4, 8, 8, 8, 16};
  return kSizes[static_cast<int>(type)];
}

constexpr std::string_view NameOf(ScalarType type) {
  constexpr std::array<std::string_view, 5> kNames = {"float32", "float64", "int64", "complex64",
                                                      "complex128"};
  return kNames[static_cast<int>(type)];
}

// Calls `visit` with `data` as a pointer to its real element type.
template <typename Visitor>
auto VisitInput(ScalarType type, const void* data, Visitor visit) {
  switch (type) {
    case ScalarType::kFloat32:
      return visit(static_cast<const float*>(data));
    case ScalarType::kFloat64:
      return visit(static_cast<const double*>(data));
    case ScalarType::kInt64:
      return visit(static_cast<const int64_t*>(data));
    case ScalarType::kComplex64:
      return visit(static_cast<const Complex<float>*>(data));
    case ScalarType::kComplex128:
      break;
  }
  return visit(static_cast<const Complex<double>*>(data));
}

// The same for states, whose `type` is complex.
template <typename Visitor>
auto VisitOutput(ScalarType type, void* data, Visitor visit) {
  if (type == ScalarType::kComplex64) return visit(static_cast<Complex<float>*>(data));
  return visit(static_cast<Complex<double>*>(data));
}

// Reads real input of any type. Kernels that read only a few values for each state use this
// instead of being compiled once for each input type.
struct RealInput {
  const void* data;
  ScalarType type;

  KETSTREAM_INLINE double operator[](int64_t index) const {
    if (type == ScalarType::kFloat64) return static_cast<const double*>(data)[index];
    if (type == ScalarType::kFloat32) return static_cast<const float*>(data)[index];
    return static_cast<double>(static_cast<const int64_t*>(data)[index]);
  }
};

// The same for reading and writing any type. Int64 is never written.
struct AnyArray {
  void* data;
  ScalarType type;

  AnyArray From(int64_t index) const {
    return {static_cast<char*>(data) + index * SizeOf(type), type};
  }

  KETSTREAM_INLINE Complex<double> operator[](int64_t index) const {
    if (type == ScalarType::kComplex128) return At<Complex<double>>(index);
    if (type == ScalarType::kComplex64) return Cast<double>(At<Complex<float>>(index));
    return {RealInput{data, type}[index], 0};
  }

  KETSTREAM_INLINE void Set(int64_t index, Complex<double> value) const {
    if (type == ScalarType::kFloat32) At<float>(index) = static_cast<float>(value.re);
    if (type == ScalarType::kFloat64) At<double>(index) = value.re;
    if (type == ScalarType::kComplex64) At<Complex<float>>(index) = Cast<float>(value);
    if (type == ScalarType::kComplex128) At<Complex<double>>(index) = value;
  }

  template <typename Element>
  KETSTREAM_INLINE Element& At(int64_t index) const {
    return static_cast<Element*>(data)[index];
  }
};

}  // namespace ketstream::kernels

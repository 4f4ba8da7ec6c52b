// The arithmetic of Gram matrices, shared by the CPU and CUDA kernels.
#pragma once

#include <array>
#include <cmath>
#include <variant>

#include "kernels/math/factors.h"
#include "kernels/math/features.h"

namespace ketstream::kernels {

using Bloch = std::array<double, 3>;

// Ignores faults, for rows that have been checked already.
struct Unreported {
  KETSTREAM_INLINE void operator()(Fault /*fault*/) const {}
};

template <typename Report>
KETSTREAM_INLINE Bloch BlochVector(const Shape& shape, Product family, RealInput input, int64_t row,
                                   int column, Report report) {
  family.qubit0_is_high = false;  // The order of the qubits doesn't change an overlap.
  const auto [zero, one] = FactorOf<double>(shape, family, input, row, column, report);
  const Complex<double> cross = Complex<double>{zero.re, -zero.im} * one;
  // Dividing by the norm keeps the rounding of many repetitions from adding up over the qubits.
  const double scale = 1 / (Square(zero) + Square(one));
  return {2 * cross.re * scale, 2 * cross.im * scale, (Square(zero) - Square(one)) * scale};
}

template <typename Report>
KETSTREAM_INLINE Bloch BlochVector(const Shape& shape, const Basis& family, RealInput input,
                                   int64_t row, int qubit, Report report) {
  uint64_t bits = 0;
  if (family.from_bits) {
    const Shape one_bit = {.columns = 1};
    bits = BasisBits(one_bit, family, input, row * shape.columns + qubit, 0,
                     [&](Fault fault) { report(MakeFault(row, qubit, KindOf(fault))); });
  } else {
    // Unlike a state's index, this one may have more bits than an int, or than a double.
    const double value = input[row];
    bits = ~uint64_t{0};
    if (input.type == ScalarType::kInt64) {
      bits = static_cast<const int64_t*>(input.data)[row];
    } else if (value >= 0 && value < 0x1p63 && value == std::rint(value)) {
      bits = static_cast<uint64_t>(value);
    }
    if (bits >> static_cast<unsigned>(shape.index_bits()) != 0) {
      report(MakeFault(row, 0, IsFinite(value) ? FaultKind::kBadIndex : FaultKind::kNotFinite));
    }
    bits >>= static_cast<unsigned>(qubit);
  }
  return {0, 0, bits % 2 == 0 ? 1.0 : -1.0};
}

// Calls `visit` with the family of a plan whose features are Bloch vectors.
template <typename Family, typename Visitor>
auto VisitFactors(const Family& family, Visitor visit) {
  if (const auto* basis = std::get_if<Basis>(&family)) return visit(*basis);
  return visit(std::get<Product>(family));
}

// The same as VisitInput, for features and sums, which are never integers.
template <typename Visitor>
auto VisitFeatures(ScalarType type, void* data, Visitor visit) {
  if (type == ScalarType::kFloat32) return visit(static_cast<float*>(data));
  if (type == ScalarType::kFloat64) return visit(static_cast<double*>(data));
  return VisitOutput(type, data, visit);
}

template <typename Real>
KETSTREAM_INLINE void Store(Complex<double> value, Real& feature) {
  feature = static_cast<Real>(value.re);
}
template <typename Real>
KETSTREAM_INLINE void Store(Complex<double> value, Complex<Real>& feature) {
  feature = Cast<Real>(value);
}

// Writes every `step`th feature of one row, from `first` up to `end`. `squares` is the sum of the
// squares of its values and its padding, each times `prescale`.
template <typename In, typename Feature>
KETSTREAM_INLINE void WriteUnitValues(const Shape& shape, const Normalise& family, const In* values,
                                      double squares, double prescale, int64_t first, int64_t step,
                                      int64_t end, Feature* features) {
  const Divisor divisor(squares, prescale);
  const int64_t stop = end < shape.columns ? end : shape.columns;
  int64_t i = first;
  for (; i < stop; i += step) Store(divisor.Apply<double>(Widen(values[i])), features[i]);
  const double padding = std::sqrt(PadSquares(shape, family, prescale) / squares);
  for (; i < end; i += step) Store({i == shape.columns ? padding : 0, 0}, features[i]);
}

// The same for a whole row, where `sum_squares(prescale)` sums its values alone.
template <typename In, typename Feature, typename Sum>
KETSTREAM_INLINE void WriteUnitRow(const Shape& shape, const Normalise& family, const In* values,
                                   Sum sum_squares, int64_t first, int64_t step, int64_t length,
                                   Feature* features) {
  double prescale = 1;
  double squares = sum_squares(1.0) + PadSquares(shape, family, 1);
  if (!IsAccurate(squares)) {
    prescale = Prescale(squares);
    squares = sum_squares(prescale) + PadSquares(shape, family, prescale);
  }
  WriteUnitValues(shape, family, values, squares, prescale, first, step, length, features);
}

KETSTREAM_INLINE double RealPart(double value) { return value; }
KETSTREAM_INLINE double RealPart(Complex<double> value) { return value.re; }

// Writes one entry, which is `square_of(row, column)`. A diagonal tile asks for those above its
// diagonal only.
template <typename SquareOf>
KETSTREAM_INLINE void WriteEntry(const MatrixTile& tile, int row, int column, SquareOf square_of) {
  double entry = 1;
  if (!tile.diagonal || row != column) {
    const bool mirrored = tile.diagonal && row > column;
    entry = square_of(mirrored ? column : row, mirrored ? row : column);
    entry = entry > 1 ? 1 : entry;
    entry = entry > 0 ? entry : 0;
  }
  const auto store = [&](void* entries, int64_t index) {
    if (tile.entry_type == ScalarType::kFloat32) {
      static_cast<float*>(entries)[index] = static_cast<float>(entry);
    } else {
      static_cast<double*>(entries)[index] = entry;
    }
  };
  store(tile.entries, row * tile.stride + column);
  if (tile.mirror != nullptr) store(tile.mirror, column * tile.stride + row);
}

// The same from the tile's sums, for features that have no moduli.
template <typename Sum>
KETSTREAM_INLINE void WriteEntry(const MatrixTile& tile, const Sum* sums, int row, int column) {
  WriteEntry(tile, row, column, [&](int i, int j) {
    const Sum* own = sums + i * tile.columns + j;
    auto sum = Widen(own[0]);
    for (int slice = 1; slice < tile.slices; ++slice) sum = sum + Widen(own[slice * tile.size()]);
    // A product of Bloch vectors' overlaps is squared already.
    return tile.features.form == Features::Form::kBlochVectors ? RealPart(sum) : Square(sum);
  });
}

}  // namespace ketstream::kernels

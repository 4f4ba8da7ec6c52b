// The jobs that take numbers to and from a Method. kernels/backend/job.h says what a job is.
#pragma once

#include "kernels/backend/method_arrays.h"
#include "kernels/operations/shared/site_jobs.h"

namespace ketstream::kernels {

// An index is an angle and a row.
struct WriteAngles {
  chain::Values values;
  const circuit::Summand* angles;
  double* out;

  KETSTREAM_INLINE void operator()(int64_t i) const {
    const int64_t number = i / values.rows;
    const circuit::Summand angle = angles[number];
    out[i] = angle.scale * Read(values.code, values.Of(i - number * values.rows), angle.source);
  }
};

// One of a cone's expectations.
struct ConeOutput {
  uint32_t observable;
  uint32_t piece;
};

// Copies between a method's arrays and the table of a cone's circuit, which has `rows` rows for
// each copy of the cone. Those beyond the group's last row repeat it. An index is an entry of the
// table.
struct CopyConeTable {
  enum class What : uint8_t { kAnglesIn, kCotangentsIn, kExpectationsOut, kGradientsOut };
  What what;
  MethodArrays arrays;
  double* table;
  int64_t rows;
  int64_t columns;
  // The first copy's. Those of the others follow.
  uint32_t first_angle;
  const ConeOutput* outputs;

  KETSTREAM_INLINE void operator()(int64_t i) const {
    const int64_t own_row = i / columns % rows;
    const int64_t row = own_row < arrays.rows ? own_row : arrays.rows - 1;
    const int64_t number = i / columns / rows * columns + i % columns;
    switch (what) {
      case What::kAnglesIn:
        table[i] = arrays.angles[(first_angle + number) * arrays.rows + row];
        break;
      case What::kCotangentsIn:
        table[i] = arrays.cotangents.At(row, outputs[number].observable);
        break;
      case What::kExpectationsOut:
        if (row == own_row) arrays.out[outputs[number].piece * arrays.rows + row] = table[i];
        break;
      case What::kGradientsOut:
        if (row == own_row) arrays.out[(first_angle + number) * arrays.rows + row] = table[i];
        break;
    }
  }
};

// Writes a segment's angles at the start of its rows. Rows beyond the group's last row repeat it.
// An index is a row and an angle.
struct WriteSegmentAngles {
  MethodArrays arrays;
  uint32_t first_angle;
  int64_t angles;
  double* rows;
  int64_t columns;

  KETSTREAM_INLINE void operator()(int64_t i) const {
    const int64_t row = i / angles;
    const int64_t angle = i - row * angles;
    const int64_t from = row < arrays.rows ? row : arrays.rows - 1;
    rows[row * columns + angle] = arrays.angles[(first_angle + angle) * arrays.rows + from];
  }
};

// Takes the gradients of a segment's angles out of those of its rows. An index is an angle and a
// row.
struct ReadSegmentGradients {
  MethodArrays arrays;
  uint32_t first_angle;
  const double* gradients;
  int64_t columns;

  KETSTREAM_INLINE void operator()(int64_t i) const {
    const int64_t angle = i / arrays.rows;
    const int64_t row = i - angle * arrays.rows;
    arrays.out[first_angle * arrays.rows + i] = gradients[row * columns + angle];
  }
};

// Copies states or their cotangents between two tables, whose rows are so many real numbers apart.
// Rows beyond the first `rows` repeat the last of them. An index is a row and an amplitude.
struct CopyAmplitudes {
  const double* from;
  int64_t from_stride;
  double* to;
  int64_t to_stride;
  int qubits;
  int64_t rows;

  KETSTREAM_INLINE void operator()(int64_t i) const {
    const int64_t row = i >> qubits;
    const int64_t column = 2 * (i - (row << qubits));
    const double* own = from + (row < rows ? row : rows - 1) * from_stride + column;
    to[row * to_stride + column] = own[0];
    to[row * to_stride + column + 1] = own[1];
  }
};

}  // namespace ketstream::kernels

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

// Copies between a method's arrays and the table of a subcircuit, which has `rows` rows for each
// copy of the subcircuit. Those beyond the group's last row repeat it. An index is a row of the
// table and one of its first `columns` numbers.
struct CopyConeTable {
  enum class What : uint8_t { kAnglesIn, kCotangentsIn, kExpectationsOut, kGradientsOut };
  What what;
  MethodArrays arrays;
  double* table;
  int64_t rows;
  int64_t columns;
  // How many numbers the table's rows are apart.
  int64_t stride;
  // The first copy's. Those of the others follow.
  uint32_t first_angle;
  const ConeOutput* outputs;

  KETSTREAM_INLINE void operator()(int64_t i) const {
    const int64_t own_row = i / columns % rows;
    const int64_t row = own_row < arrays.rows ? own_row : arrays.rows - 1;
    const int64_t number = i / columns / rows * columns + i % columns;
    double& entry = table[i / columns * stride + i % columns];
    switch (what) {
      case What::kAnglesIn:
        entry = arrays.angles[(first_angle + number) * arrays.rows + row];
        break;
      case What::kCotangentsIn:
        entry = arrays.cotangents.At(row, outputs[number].observable);
        break;
      case What::kExpectationsOut:
        if (row == own_row) arrays.out[outputs[number].piece * arrays.rows + row] = entry;
        break;
      case What::kGradientsOut:
        if (row == own_row) arrays.out[(first_angle + number) * arrays.rows + row] = entry;
        break;
    }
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

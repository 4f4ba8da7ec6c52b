// Sorts observables' terms into measurement settings. A *setting* is a basis for each qubit, X, Y
// or Z, and it serves every term that is diagonal in those. Such terms are said to commute
// qubit-wise, and they are estimated from the same shots, as on hardware.
#pragma once

#include <vector>

#include "kernels/operations/operation.h"
#include "kernels/operations/shots/estimate_jobs.h"

namespace ketstream::kernels {

struct Setting {
  // The bits of an amplitude's index that are measured in each basis.
  uint32_t in_x = 0;
  uint32_t in_y = 0;
  uint32_t in_z = 0;
  // A term with a matrix has a setting to itself, which measures in that matrix's eigenbasis.
  std::optional<PlacedMatrix> matrix;
  // The range of its terms.
  uint32_t begin = 0;
  uint32_t end = 0;
};

struct Settings {
  // For observables that have been checked.
  static Settings From(std::span<const Observable> observables, const Program& program);

  uint64_t bytes() const;

  // There is at least one.
  std::vector<Setting> each;
  // In the order of their settings. The other three are as in AddUpEstimates.
  std::vector<DiagonalTerm> terms;
  std::vector<uint32_t> positions;
  std::vector<uint32_t> first_terms;
  std::vector<Bounds> bounds;
};

}  // namespace ketstream::kernels

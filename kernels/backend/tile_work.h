// What backends estimate a circuit's time in tiles from, to compare it with that of the executor
// for small circuits.
#pragma once

#include "kernels/compiler/adjoint.h"
#include "kernels/encodings/program.h"

namespace ketstream::kernels {

struct TileWork {
  // A built-in encoding has tiles only for the way back, so its program must have an adjoint.
  static TileWork Of(const Program& program) {
    const auto* family = std::get_if<Interpreted>(&program.family);
    const circuit::Compiled& tiles =
        family != nullptr ? *family->compiled : program.adjoint->inverse();
    return {static_cast<double>(tiles.passes().size()) * tiles.size().pass_gates};
  }

  // For each amplitude, in units of one dense gate.
  double gates;
};

}  // namespace ketstream::kernels

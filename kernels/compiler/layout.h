// Gives a pass's rounds their addresses in the exchange.
#pragma once

#include "kernels/compiler/schedule.h"

namespace ketstream::kernels::circuit {

struct RoundLayout {
  Order order;
  // Without its `end`.
  Round round;
};

// One for each round. Where memory is read or written, neighbouring threads hold neighbouring
// amplitudes. As far as it can, it keeps them from sharing a bank of a GPU's shared memory.
std::vector<RoundLayout> LayOutRounds(const PassPlan& pass, int qubits);

}  // namespace ketstream::kernels::circuit

// Chooses each round's layout: which qubit each bit of a thread's number stands for, and the
// addresses in the exchange.
//
// A thread writes its amplitudes back where it read them, and the next round reads other addresses.
// With three qubits and one register qubit, for example:
//
//   address       0    1    2    3    4    5    6    7
//   amplitude    000  001  010  011  100  101  110  111    (q2 q1 q0)
//   round 1      t0   t0   t1   t1   t2   t2   t3   t3     register qubit q0
//   round 2      t0   t1   t2   t3   t0   t1   t2   t3     register qubit q2
//
// An address is the exclusive or of one *column* for each qubit that is 1. So X and CX cost nothing
// between rounds: X(t) adds t's column to every address, and CX(c, t) adds t's column to c's. The
// columns are also swizzled, so that neighbouring threads use different banks of shared memory.
#pragma once

#include "kernels/compiler/schedule.h"

namespace ketstream::kernels::circuit {

struct RoundLayout {
  Order order;
  // The round's addresses. The emitter sets its `end`.
  Round round;
};

// Returns a layout for each round. Where the state's memory is read or written, neighbouring
// threads hold neighbouring amplitudes. Bank conflicts are avoided as far as a short random search
// can.
std::vector<RoundLayout> LayOutRounds(const PassPlan& pass, int qubits);

}  // namespace ketstream::kernels::circuit

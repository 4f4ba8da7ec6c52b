// Every operation. Each is defined in the folder of its name, and its gradient beside it.
#pragma once

#include <array>

#include "kernels/operations/operation.h"

namespace ketstream::kernels::operations {

extern const Operation kStates;
extern const Operation kExpectations;
extern const Operation kGradient;
extern const Operation kGram;
extern const Operation kExplain;
extern const Operation kProbabilities;
extern const Operation kProbabilityGradient;
extern const Operation kVariances;
extern const Operation kJacobian;
extern const Operation kProbabilityJacobian;

inline constexpr std::array kAll = {
    &kStates,        &kExpectations,        &kGradient,  &kGram,     &kExplain,
    &kProbabilities, &kProbabilityGradient, &kVariances, &kJacobian, &kProbabilityJacobian};

}  // namespace ketstream::kernels::operations

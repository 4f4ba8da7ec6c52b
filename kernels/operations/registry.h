// Every operation. Those that share their kernels share a folder.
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
extern const Operation kSamples;
extern const Operation kEstimates;

inline constexpr std::array kAll = {&kStates,
                                    &kExpectations,
                                    &kGradient,
                                    &kGram,
                                    &kExplain,
                                    &kProbabilities,
                                    &kProbabilityGradient,
                                    &kVariances,
                                    &kJacobian,
                                    &kProbabilityJacobian,
                                    &kSamples,
                                    &kEstimates};

}  // namespace ketstream::kernels::operations

// EncodeValues as one batch on a stream, so that it has a stream's limits, errors and metrics.
#pragma once

#include "absl/status/statusor.h"
#include "ketstream/v1/encoder.pb.h"

namespace ketstream::server {

// The stream's one request.
absl::StatusOr<v1::EncodeRequest> RequestOf(const v1::EncodeValuesRequest& values);

// `states` holds complex128 states of 2^`qubits` amplitudes.
void AddStates(const absl::Cord& states, int rows, v1::EncodeValuesResponse& response);

}  // namespace ketstream::server

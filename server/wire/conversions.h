// Conversions between the protocol's messages and the runtime's own types.
#pragma once

#include "absl/status/statusor.h"
#include "kernels/encodings/compile.h"
#include "kernels/operations/operation.h"
#include "ketstream/v1/encoder.pb.h"
#include "server/runtime/fleet.h"
#include "server/runtime/program_cache.h"

namespace ketstream::server {

absl::StatusOr<kernels::Options> OptionsOf(const v1::Encoding& encoding);

// Null for a number that is no role.
const kernels::Operation* OperationOf(v1::Role role);

// What the batch's operation needs compiled. An unknown role needs only states.
kernels::CompileFor UseOf(const v1::Batch& batch);

// A request with only the encoding's name, qubits and options, the use, and any columns that
// compiling needs.
absl::StatusOr<kernels::Request> RequestOf(const v1::Batch& batch);

// A request with only the batch's rows, columns, types and weights.
absl::StatusOr<kernels::Request> RowsOf(const v1::Batch& batch);

// Its columns if its encoding is compiled for one length of row, and otherwise zero.
uint64_t CompiledColumns(const v1::Batch& batch);

absl::StatusOr<kernels::Arguments> ArgumentsOf(const v1::Batch& batch);

absl::StatusOr<RegionKind> KindOf(v1::RegionKind kind);

v1::Tile TileOf(const kernels::Rectangle& place);

v1::Error ErrorOf(const absl::Status& status);

// The key under which the cache keeps the program of the batch's built-in encoding.
void WriteProgramKey(const v1::Batch& batch, std::string& key);

v1::Device DescriptionOf(const DeviceInfo& info, const EngineOptions& options);

// What every host says of itself. It lacks the devices, and the limits of the service.
v1::DescribeResponse DescriptionOf(const kernels::PlanLimits& limits);

}  // namespace ketstream::server

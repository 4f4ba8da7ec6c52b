// What Encode and Gram calls have in common when they frame a batch.
#pragma once

#include "client/cpp/src/storage.h"
#include "ketstream/client.h"
#include "ketstream/v1/encoder.pb.h"

namespace ketstream::client {

// A chunk and the headers before it stay within 2 MiB, which is the least --max_message_size.
inline constexpr size_t kChunkBytes = size_t{1} << 20U;
// A header of more than this has a message to itself, so that only its own size can pass a limit.
inline constexpr size_t kMaxHeaderBytes = size_t{128} << 10U;

inline int QubitsOf(const Encoding& encoding) {
  return encoding.circuit && encoding.qubits == 0 ? encoding.circuit->qubits() : encoding.qubits;
}

// The part that all batches of a stream share.
v1::Batch HeaderOf(const Encoding& encoding, DataType output_type);
v1::Batch HeaderOf(const Encoding& encoding, const StreamOptions& options);

// The states or the expectations of `rows` rows.
Layout ResultOf(size_t rows, int qubits, const StreamOptions& options);

absl::StatusOr<size_t> CountRows(const Rows& rows);

inline absl::Status Garbled() {
  return absl::InternalError("the server's replies don't match the batches");
}

inline absl::Status StreamEnded() { return absl::UnavailableError("the stream has ended"); }

// Some consecutive rows of `rows`, which has whole ones.
Rows SliceOf(const Rows& rows, size_t first, size_t count);

}  // namespace ketstream::client

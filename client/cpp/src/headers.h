// What Encode and Gram calls have in common when they frame a batch.
#pragma once

#include "client/cpp/src/definition.h"
#include "client/cpp/src/proxy.h"
#include "client/cpp/src/storage.h"
#include "ketstream/client.h"
#include "ketstream/v1/encoder.pb.h"

namespace ketstream::client {

// A chunk and the headers before it stay within 2 MiB, which is the least --max_message_size.
inline constexpr size_t kChunkBytes = size_t{1} << 20U;
// A header of more than this has a message to itself, so that only its own size can pass a limit.
inline constexpr size_t kMaxHeaderBytes = size_t{128} << 10U;

struct BatchLimits;

// What all batches of a stream share.
struct Operation {
  // The states, the expectations or the probabilities, as the options say.
  static absl::StatusOr<Operation> Of(const Encoding& encoding, const StreamOptions& options);
  // Symmetric matrices, or those against the `reference`.
  static Operation OfGram(const Encoding& encoding, DataType output_type,
                          std::optional<Array> reference);

  // Gives the operation another role, which the server lists as `listed_as`.
  Operation& As(v1::Role role, std::string_view listed_as) {
    header.set_role(role);
    name = listed_as;
    return *this;
  }
  absl::Status SetShots(const Shots& shots);

  bool is_gram() const {
    return header.role() == v1::ROLE_QUERY || header.role() == v1::ROLE_SYMMETRIC;
  }

  Layout ResultOf(size_t rows) const {
    return {rows, header.role() == v1::ROLE_SYMMETRIC ? rows : result_columns, result_type};
  }

  // The most that a batch's requests have beside its own rows, on a call that is new.
  uint64_t FixedBytes() const {
    const uint64_t own = header.ByteSizeLong();
    return own + (circuit ? circuit->serialized.size() : 0) +
           (reference ? Proxy::Framed(own + reference->bytes()) : 0);
  }

  v1::Batch header;
  // The one that the header names, if any.
  std::shared_ptr<const Definition> circuit;
  size_t result_columns = 0;
  DataType result_type = DataType::kComplex128;
  std::optional<Array> reference;
  // Empty if every server has it.
  std::string_view name;
};

absl::StatusOr<size_t> CountRows(const Rows& rows);

// Enough that a batch's fixed costs are small, and within the server's limits. Of the `row_bytes`
// that a row takes in all of its arrays, `host_bytes` are on the host.
size_t RowsPerBatch(const BatchLimits& limits, uint64_t row_bytes, uint64_t host_bytes);

inline absl::Status Garbled() {
  return absl::InternalError("the server's replies don't match the batches");
}

inline absl::Status StreamEnded() { return absl::UnavailableError("the stream has ended"); }

// Some consecutive rows of `rows`, which has whole ones.
Rows SliceOf(const Rows& rows, size_t first, size_t count);

}  // namespace ketstream::client

// EncodeValues as a batch on a stream, so that it has a stream's limits, errors and metrics.
#pragma once

#include <deque>

#include "absl/status/statusor.h"
#include "kernels/operations/operation.h"
#include "ketstream/v1/encoder.pb.h"

namespace ketstream::server {

// The stream's requests. The last has the batch, and one before it has any reference.
absl::StatusOr<std::deque<v1::EncodeRequest>> RequestsOf(const v1::EncodeValuesRequest& values);

// Puts the batch's replies together.
class PlainResult {
 public:
  explicit PlainResult(const v1::EncodeValuesRequest& values)
      : role_(values.role()),
        cotangent_values_(values.cotangents().empty() ? 0 : values.cotangents(0).real_size()) {}

  // Takes note of the batch's arrays before it runs, and refuses them if they wouldn't fit a
  // message.
  absl::Status Expect(const kernels::Task& task);

  void Take(const v1::EncodeResponse& response);

  // The first failed batch's.
  const std::optional<v1::Error>& error() const { return error_; }

  v1::EncodeValuesResponse Response() const;

 private:
  // The arrays as a batch with an output place would have written them.
  std::string Assembled() const;

  const v1::Role role_;
  const int cotangent_values_;
  kernels::PackedArrays outputs_;
  std::optional<v1::Error> error_;
  std::string device_;
  std::vector<v1::Tile> tiles_;
  // Of all replies, one after another.
  std::string data_;
};

}  // namespace ketstream::server

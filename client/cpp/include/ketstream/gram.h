// Gram matrices: K[i][j] = |<state of x_i | state of y_j>|^2. Client::Gram and OpenGram start one.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "ketstream/array.h"

namespace ketstream {

struct GramOptions {
  // The y, which are copied and sent once. Without them each matrix is symmetric: y is x.
  std::optional<Rows> against;
  // The precision of the states. Complex64 gives a matrix of float, and complex128 one of double.
  DataType output_type = DataType::kComplex128;
  // The name or UUID of the server's device to use. Empty means the least loaded.
  std::string device;
  // Called after each tile, with the entries of this matrix that are done and their total.
  std::function<void(uint64_t done, uint64_t total)> progress;
  // For each matrix, which then fails with kDeadlineExceeded.
  absl::Duration timeout = absl::InfiniteDuration();
  // As in StreamOptions.
  std::string traceparent = {};
};

struct GramTile {
  size_t row = 0;
  size_t column = 0;
  Array entries;
  // Set above the diagonal of a symmetric matrix, where a tile also stands for its transpose.
  bool mirrored = false;
};

namespace client {
class GramCall;
}

// Rows are on the host. After a matrix's error the stream goes on. For one thread at a time.
class GramStream {
 public:
  using Sink = std::function<absl::Status(const GramTile&)>;

  GramStream(GramStream&&) noexcept;
  GramStream& operator=(GramStream&&) noexcept;
  ~GramStream();

  absl::StatusOr<Array> Matrix(const Rows& rows);

  // For a matrix too large to hold: `sink` gets each tile while the next is computed. An error from
  // it cancels the work, and is returned. If the server goes away, the unfinished batch's tiles
  // start again from another.
  absl::Status Tiles(const Rows& rows, const Sink& sink);

 private:
  friend class Client;
  explicit GramStream(std::unique_ptr<client::GramCall> call);

  std::unique_ptr<client::GramCall> call_;
};

}  // namespace ketstream

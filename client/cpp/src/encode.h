// Client::Encode's workings: it cuts rows into batches that the server takes.
#pragma once

#include "client/cpp/src/session.h"

namespace ketstream::client {

absl::StatusOr<Array> EncodeWhole(const std::shared_ptr<Session>& session, const Rows& rows,
                                  const Encoding& encoding, const StreamOptions& options);

}  // namespace ketstream::client

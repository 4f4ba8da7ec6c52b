// Messages from and to gRPC's bytes.
#pragma once

#include <grpcpp/support/byte_buffer.h>

#include "absl/status/status.h"
#include "ketstream/v1/encoder.pb.h"

namespace ketstream::server {

// An empty submessage is 2 bytes on the wire and about 100 when parsed, so these first measure what
// is not a payload. They empty `bytes`.
absl::Status Parse(grpc::ByteBuffer& bytes, v1::EncodeRequest& request);
absl::Status Parse(grpc::ByteBuffer& bytes, v1::EncodeValuesRequest& request);

// Shares the message's cords rather than copying them.
void Serialize(const google::protobuf::MessageLite& message, grpc::ByteBuffer& bytes);

}  // namespace ketstream::server

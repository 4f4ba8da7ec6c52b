#include "server/service/messages.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/wire_format_lite.h>
#include <grpcpp/impl/proto_utils.h>

#include <format>

#include "absl/log/check.h"
#include "common/error.h"
#include "server/service/limits.h"

namespace ketstream::server {
namespace {

using google::protobuf::internal::WireFormatLite;
using Traits = grpc::SerializationTraits<google::protobuf::MessageLite>;

uint64_t PayloadBytes(grpc::ByteBuffer& bytes) {
  grpc::ProtoBufferReader reader(&bytes);
  google::protobuf::io::CodedInputStream input(&reader);
  uint64_t total = 0;
  for (uint32_t tag = input.ReadTag(); tag != 0; tag = input.ReadTag()) {
    const int start = input.CurrentPosition();
    if (!WireFormatLite::SkipField(&input, tag)) break;
    if (WireFormatLite::GetTagFieldNumber(tag) == v1::EncodeRequest::kDataFieldNumber) {
      total += input.CurrentPosition() - start;
    }
  }
  return total;
}

absl::Status ParseWithin(grpc::ByteBuffer& bytes, uint64_t counted, uint64_t limit,
                         std::string_view what, google::protobuf::MessageLite& message) {
  if (counted > limit) {
    bytes.Clear();
    return Error(
        {.cause = Cause::kTooLarge, .bytes_needed = counted, .bytes_limit = limit},
        std::format("a message has {} bytes of {}, and the limit is {}", counted, what, limit));
  }
  if (Traits::Deserialize(&bytes, &message).ok()) return absl::OkStatus();
  return Error(Cause::kBadFraming, "a message is not a valid request");
}

}  // namespace

absl::Status Parse(grpc::ByteBuffer& bytes, v1::EncodeRequest& request) {
  uint64_t counted = bytes.Length();
  if (counted > kMaxHeaderBytes) counted -= PayloadBytes(bytes);
  return ParseWithin(bytes, counted, kMaxHeaderBytes, "headers", request);
}

absl::Status Parse(grpc::ByteBuffer& bytes, v1::EncodeValuesRequest& request) {
  return ParseWithin(bytes, bytes.Length(), kMaxPlainBytes, "plain values (use Encode)", request);
}

void Serialize(const google::protobuf::MessageLite& message, grpc::ByteBuffer& bytes) {
  bool owned = false;
  CHECK(Traits::Serialize(message, &bytes, &owned).ok());
}

}  // namespace ketstream::server

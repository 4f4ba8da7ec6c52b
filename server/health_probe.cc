// ketstream-health [ADDRESS]: exits with 0 if the server at a plain-text address is serving. It is
// a container's health check, so the address defaults to $KETSTREAM_HEALTH_LISTEN's port.
#include <grpcpp/create_channel.h>
#include <grpcpp/generic/generic_stub_callback.h>

#include <future>
#include <iostream>

#include "absl/log/initialize.h"

namespace {

std::string DefaultAddress() {
  const char* variable = std::getenv("KETSTREAM_HEALTH_LISTEN");  // NOLINT(concurrency-mt-unsafe)
  const std::string address = variable != nullptr && *variable != 0 ? variable : "127.0.0.1:50051";
  const bool any = address.starts_with("0.0.0.0:") || address.starts_with("[::]:");
  return any ? "127.0.0.1" + address.substr(address.rfind(':')) : address;
}

}  // namespace

int main(int argc, char** argv) {
  absl::InitializeLog();
  const std::string address = argc > 1 ? argv[1] : DefaultAddress();
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  grpc::GenericStubCallback stub(
      grpc::CreateCustomChannel(address, grpc::InsecureChannelCredentials(), arguments));
  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() + std::chrono::seconds(3));
  // gRPC doesn't install the health service's messages, and these two are trivial.
  const grpc::Slice nothing;
  const grpc::ByteBuffer request(&nothing, 1);
  constexpr std::string_view kServing = "\x08\x01";
  grpc::ByteBuffer response;
  std::promise<grpc::Status> outcome;
  stub.UnaryCall(&context, "/grpc.health.v1.Health/Check", {}, &request, &response,
                 [&](const grpc::Status& status) { outcome.set_value(status); });
  const grpc::Status status = outcome.get_future().get();
  grpc::Slice bytes;
  const bool serving =
      status.ok() && response.DumpToSingleSlice(&bytes).ok() &&
      std::string_view(reinterpret_cast<const char*>(bytes.begin()), bytes.size()) == kServing;
  std::cout << address << (serving ? " is serving" : " is not serving")
            << (status.ok() ? "" : ": " + status.error_message()) << '\n';
  return serving ? 0 : 1;
}

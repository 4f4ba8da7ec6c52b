#include "client/bench/bare_grpc.h"

#include <grpcpp/grpcpp.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <thread>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/descriptors.h"
#include "ketstream/v1/encoder.grpc.pb.h"

namespace ketstream::bench {
namespace {

using BareCall = grpc::ClientReaderWriter<v1::EncodeRequest, v1::EncodeResponse>;

constexpr size_t kUpBytes = size_t{512} << 10U;
constexpr size_t kDownBytes = size_t{1} << 20U;
constexpr absl::Duration kRunTime = absl::Milliseconds(700);

// Data is dropped, an empty request is echoed, and one with a batch starts an endless download.
class BareService : public v1::Encoder::Service {
 public:
  grpc::Status Encode(
      grpc::ServerContext* /*context*/,
      grpc::ServerReaderWriter<v1::EncodeResponse, v1::EncodeRequest>* call) override {
    v1::EncodeRequest request;
    v1::EncodeResponse response;
    while (call->Read(&request) && request.batches().empty()) {
      if (request.data().empty()) call->Write(response);
    }
    response.set_data(absl::Cord(std::string(kDownBytes, 'x')));
    while (!request.batches().empty() && call->Write(response)) {
    }
    return grpc::Status::OK;
  }
};

// Calls `use` with a call on a connection of its own, after one round trip.
template <typename Use>
void WithCall(const std::string& address, Use use) {
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  const auto stub = v1::Encoder::NewStub(
      grpc::CreateCustomChannel(address, grpc::InsecureChannelCredentials(), arguments));
  grpc::ClientContext context;
  const std::unique_ptr<BareCall> call = stub->Encode(&context);
  v1::EncodeResponse response;
  if (call->Write({}) && call->Read(&response)) use(*call);
  context.TryCancel();
  call->Finish();
}

// The sum over connections of the bytes a second that go up or down, after a time to warm up.
double Rate(const std::string& address, int connections, bool up) {
  const absl::Time start = absl::Now() + kRunTime / 2;
  std::atomic<uint64_t> bytes = 0;
  const auto transfer = [&](BareCall& call) {
    v1::EncodeRequest request;
    v1::EncodeResponse response;
    if (up) {
      request.set_data(absl::Cord(std::string(kUpBytes, 'x')));
    } else {
      request.add_batches();
      call.Write(request);
    }
    while (up ? call.Write(request) : call.Read(&response)) {
      const absl::Time now = absl::Now();
      if (now > start + kRunTime) break;
      if (now > start) bytes += up ? kUpBytes : kDownBytes;
    }
  };
  std::vector<std::jthread> threads(connections);
  for (std::jthread& thread : threads) thread = std::jthread([&] { WithCall(address, transfer); });
  threads.clear();
  return static_cast<double>(bytes) / absl::ToDoubleSeconds(kRunTime);
}

double RoundTrip(const std::string& address) {
  std::vector<double> times;
  WithCall(address, [&](BareCall& call) {
    v1::EncodeResponse response;
    while (times.size() < 1000) {
      const absl::Time start = absl::Now();
      if (!call.Write({}) || !call.Read(&response)) return;
      times.push_back(absl::ToDoubleSeconds(absl::Now() - start));
    }
  });
  std::ranges::sort(times);
  return times.empty() ? 0 : times[times.size() / 2];
}

}  // namespace

int ServeBare(const std::string& address) {
  BareService service;
  int port = 0;
  const auto server = grpc::ServerBuilder()
                          .AddListeningPort(address, grpc::InsecureServerCredentials(), &port)
                          .RegisterService(&service)
                          .BuildAndStart();
  if (server == nullptr || write(STDIN_FILENO, &port, sizeof(port)) < 0) return 1;
  while (read(STDIN_FILENO, &port, sizeof(port)) > 0) {
  }
  server->Shutdown(std::chrono::system_clock::now());
  return 0;
}

absl::StatusOr<BareRates> MeasureBare(bool unix_socket, int connections) {
  std::array<int, 2> ends = {};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    return absl::ErrnoToStatus(errno, "socketpair");
  }
  Descriptor ours(ends[0]);
  Descriptor theirs(ends[1]);
  std::string address =
      unix_socket ? absl::StrCat("unix-abstract:ketstream-bench-", getpid()) : "127.0.0.1:0";
  std::string program = "/proc/self/exe";
  std::string role(kBareServerArgument);
  const std::array<char*, 4> arguments = {program.data(), role.data(), address.data(), nullptr};
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, theirs.get(), STDIN_FILENO);
  pid_t child = 0;
  const int error =
      posix_spawn(&child, program.c_str(), &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) return absl::ErrnoToStatus(error, "starting the bare server");
  theirs = {};
  const absl::Cleanup stop = [&] {
    ours = {};
    waitpid(child, nullptr, 0);
  };

  int port = 0;
  if (read(ours.get(), &port, sizeof(port)) != sizeof(port)) {
    return absl::InternalError("the bare server didn't start");
  }
  if (!unix_socket) address = absl::StrCat("127.0.0.1:", port);
  const BareRates rates = {.up = Rate(address, connections, true),
                           .down = Rate(address, connections, false),
                           .round_trip_seconds = RoundTrip(address)};
  if (rates.round_trip_seconds == 0) return absl::InternalError("the bare server didn't answer");
  return rates;
}

}  // namespace ketstream::bench

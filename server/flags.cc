#include "server/flags.h"

#include <spdlog/spdlog.h>
#include <sys/stat.h>

#include <cstdlib>
#include <format>

#include "absl/flags/flag.h"
#include "absl/flags/parse.h"
#include "absl/flags/reflection.h"
#include "absl/flags/usage.h"
#include "absl/flags/usage_config.h"
#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "server/runtime/byte_size.h"
#include "server/telemetry/logs.h"

namespace {
using ketstream::server::ByteSize;
using ketstream::server::ServerOptions;
// NOLINTBEGIN(bugprone-throwing-static-initialization)
// The two budgets that are zero here are chosen from the machine's memory.
const ServerOptions kDefaults = {.limits = {.plan = {.compile_bytes = 0}, .circuit_bytes = 0}};
ServerOptions parsed;
// NOLINTEND(bugprone-throwing-static-initialization)
}  // namespace

// A flag that sets one member of ServerOptions, and has that member's default.
#define KETSTREAM_OPTION(Type, name, member, help)                                     \
  ABSL_FLAG(Type, name, static_cast<Type>(kDefaults.member), help).OnUpdate([] {       \
    parsed.member = static_cast<decltype(parsed.member)>(absl::GetFlag(FLAGS_##name)); \
  })

KETSTREAM_OPTION(std::vector<std::string>, listen, listen,
                 "Addresses to serve gRPC on, each host:port or unix:path.");
KETSTREAM_OPTION(std::string, metrics_listen, metrics_listen,
                 "Address to serve /metrics on, or empty for none.");
ABSL_FLAG(std::string, socket_mode, "",
          "The Unix sockets' permissions, such as 660. By default the umask decides.");
KETSTREAM_OPTION(std::string, health_listen, health_listen,
                 "An address that serves health and reflection, in plain text, for probes that "
                 "can't speak TLS.");
KETSTREAM_OPTION(std::string, tls_cert, access.tls_cert,
                 "A PEM certificate chain, which turns on TLS for TCP.");
KETSTREAM_OPTION(std::string, tls_key, access.tls_key, "Its PEM key.");
KETSTREAM_OPTION(std::string, tls_client_ca, access.tls_client_ca,
                 "Clients need a certificate from these PEM authorities.");
KETSTREAM_OPTION(std::string, token_file, access.token_file,
                 "Calls need one of this file's bearer tokens, one a line.");
KETSTREAM_OPTION(absl::Duration, credentials_refresh, access.refresh,
                 "How soon a change to those four files takes effect.");
KETSTREAM_OPTION(bool, allow_anonymous, access.allow_anonymous,
                 "Listen beyond loopback even without --token_file or --tls_client_ca.");
KETSTREAM_OPTION(absl::Duration, max_connection_age, limits.max_connection_age,
                 "How often clients connect again, and so find new replicas. No call is cut.");
KETSTREAM_OPTION(std::vector<std::string>, devices, fleet.devices,
                 "auto, or a list of cpu and GPU numbers. Each entry gets an engine.");
KETSTREAM_OPTION(uint32_t, cpu_threads, fleet.cpu_threads,
                 "Threads for each CPU engine. 0 shares out the cores.");
KETSTREAM_OPTION(
    ByteSize, host_memory, fleet.host_memory,
    "Host memory for all engines. 0 is half of the machine's, or less if that is small.");
KETSTREAM_OPTION(ByteSize, device_memory, fleet.device_memory,
                 "Memory on each GPU. 0 is 90% of what is free at the start.");
KETSTREAM_OPTION(
    double, device_share, fleet.device_share,
    "This server's part of each GPU, such as 0.5 for one of two that share it. It lowers the "
    "default of --device_memory to 90% of that part.");
KETSTREAM_OPTION(
    ByteSize, batch_memory, fleet.batch_memory,
    "The most host memory, and the most GPU memory, for one batch. 0 is half of an engine's.");
KETSTREAM_OPTION(ByteSize, workspace_memory, fleet.workspace_memory,
                 "The same for one workspace's regions.");
KETSTREAM_OPTION(absl::Duration, keep_idle_memory, fleet.keep_idle_memory,
                 "How long a batch's memory, or a client's region, is kept for reuse.");
KETSTREAM_OPTION(ByteSize, stream_memory, limits.stream_bytes,
                 "A stream isn't read while its unanswered batches hold this much.");
KETSTREAM_OPTION(uint64_t, stream_batches, limits.stream_batches,
                 "A stream isn't read while it has this many unanswered batches.");
KETSTREAM_OPTION(
    absl::Duration, stall_timeout, limits.stall_timeout,
    "A stream ends if its client reads nothing, or leaves a batch unfinished, for this long.");
KETSTREAM_OPTION(absl::Duration, reference_timeout, limits.reference_timeout,
                 "A Gram stream that holds reference rows ends if it gets no batch for this long.");
KETSTREAM_OPTION(ByteSize, max_message_size, limits.max_message_bytes,
                 "The largest request message.");
KETSTREAM_OPTION(
    ByteSize, stream_window, stream_window,
    "How much of a stream's requests gRPC reads ahead. 0 is 4MiB, or less with small buffers.");
KETSTREAM_OPTION(
    ByteSize, buffer_memory, buffer_memory,
    "Beyond this much in gRPC's buffers, calls are cut. 0 takes what the other budgets leave.");
KETSTREAM_OPTION(
    ByteSize, circuit_memory, limits.circuit_bytes,
    "Host memory for the circuits that are in use or kept. 0 is 256MiB, or less on a small "
    "machine.");
KETSTREAM_OPTION(
    ByteSize, compile_memory, limits.plan.compile_bytes,
    "Host memory for compiling one circuit. 0 is 1GiB, which is enough for any, or less on a "
    "small machine.");
KETSTREAM_OPTION(uint64_t, max_streams, limits.max_streams, "The most open streams.");
KETSTREAM_OPTION(uint64_t, max_idle_calls, limits.max_idle_calls,
                 "The most calls that clients may keep open between uses.");
KETSTREAM_OPTION(uint64_t, max_workspaces, limits.max_workspaces, "The most open workspaces.");
KETSTREAM_OPTION(uint64_t, max_regions, limits.max_regions, "The most regions in a workspace.");
KETSTREAM_OPTION(uint64_t, max_rows, limits.plan.max_rows, "The most rows in a batch.");
KETSTREAM_OPTION(uint32_t, max_reps, limits.plan.max_reps, "The largest reps option.");
KETSTREAM_OPTION(uint64_t, max_pairs, limits.plan.max_pairs, "The most entanglement pairs.");
ABSL_FLAG(std::string, share_memory_with, "local",
          "Who may open a workspace: local (a Unix socket or loopback) or any.");
KETSTREAM_OPTION(absl::Duration, shutdown_grace, shutdown_grace,
                 "How long accepted batches have to finish after SIGTERM.");
KETSTREAM_OPTION(
    int, parent, parent,
    "The process that started this one. When it ends, so does the server, which removes its "
    "sockets, and their folder if that is then empty.");
ABSL_FLAG(std::string, log_level, "info", "debug, info, warning, error or off.");
ABSL_FLAG(std::string, log_format, "text", "text, or json for one object a line.");

namespace ketstream::server {
namespace {

bool IsOurs(std::string_view file) { return file.ends_with("server/flags.cc"); }

absl::Status ReadEnvironment() {
  for (const auto& [name, flag] : absl::GetAllFlags()) {
    const std::string variable = "KETSTREAM_" + absl::AsciiStrToUpper(name);
    const char* value =
        std::getenv(variable.c_str());  // NOLINT(concurrency-mt-unsafe): no thread yet.
    std::string error;
    if (value != nullptr && IsOurs(flag->Filename()) && !flag->ParseFrom(value, &error)) {
      return absl::InvalidArgumentError(std::format("{}: {}", variable, error));
    }
  }
  return absl::OkStatus();
}

absl::Status Require(bool holds, std::string_view message) {
  return holds ? absl::OkStatus() : absl::InvalidArgumentError(message);
}

// The sockets are the only files that the server makes.
absl::Status ApplySocketMode(const std::string& mode) {
  if (mode.empty()) return absl::OkStatus();
  ABSL_RETURN_IF_ERROR(
      Require(mode.size() == 3 && mode.find_first_not_of("01234567") == std::string::npos,
              "--socket_mode must be three octal digits, such as 660"));
  umask(0777 - std::stoi(mode, nullptr, 8));
  return absl::OkStatus();
}

absl::Status Check(const ServerOptions& options) {
  const Limits& limits = options.limits;
  ABSL_RETURN_IF_ERROR(Require(!options.listen.empty(), "--listen is empty"));
  ABSL_RETURN_IF_ERROR(Require(limits.stream_batches > 0 && limits.stream_bytes > 0,
                               "--stream_batches and --stream_memory must be more than 0"));
  ABSL_RETURN_IF_ERROR(
      Require(std::min(limits.stall_timeout, limits.reference_timeout) > absl::ZeroDuration(),
              "--stall_timeout and --reference_timeout must be more than 0; inf turns one off"));
  ABSL_RETURN_IF_ERROR(Require(limits.max_connection_age >= absl::Milliseconds(100),
                               "--max_connection_age must be 100ms or more; inf turns it off"));
  ABSL_RETURN_IF_ERROR(Require(
      limits.max_message_bytes >= 2 * kChunkBytes && limits.max_message_bytes <= uint64_t{1} << 30U,
      "--max_message_size must be from 2MiB to 1GiB"));
  ABSL_RETURN_IF_ERROR(
      Require(options.stream_window == 0 || (options.stream_window >= uint64_t{64} << 10U &&
                                             options.stream_window <= uint64_t{1} << 30U),
              "--stream_window must be from 64KiB to 1GiB"));
  ABSL_RETURN_IF_ERROR(Require(
      options.buffer_memory == 0 ||
          options.buffer_memory >= 2 * (limits.max_message_bytes + options.stream_window),
      "--buffer_memory must be at least twice --max_message_size and --stream_window together"));
  return CheckOptions(options.fleet, limits.plan);
}

}  // namespace

absl::StatusOr<ServerOptions> ParseFlags(int argc, char** argv) {
  absl::SetProgramUsageMessage(
      "computes quantum states, measurements, gradients and kernel matrices for rows of "
      "data.\nEach flag can also be set from the "
      "environment: --max_rows is KETSTREAM_MAX_ROWS.");
  absl::SetFlagsUsageConfig({.contains_help_flags = IsOurs, .version_string = [] {
                               return "ketstream-server " KETSTREAM_VERSION "\n";
                             }});
  ABSL_RETURN_IF_ERROR(ReadEnvironment());
  const std::vector<char*> rest = absl::ParseCommandLine(argc, argv);
  ABSL_RETURN_IF_ERROR(
      Require(rest.size() == 1, std::format("unexpected argument {}", Quoted(rest.back()))));

  const std::string format = absl::GetFlag(FLAGS_log_format);
  ABSL_RETURN_IF_ERROR(
      Require(format == "text" || format == "json", "--log_format must be text or json"));
  if (format == "json") LogAsJson();
  const std::string level = absl::GetFlag(FLAGS_log_level);
  ABSL_RETURN_IF_ERROR(
      Require(level == "off" || spdlog::level::from_str(level) != spdlog::level::off,
              "--log_level must be debug, info, warning, error or off"));
  spdlog::set_level(spdlog::level::from_str(level));
  ABSL_RETURN_IF_ERROR(ApplySocketMode(absl::GetFlag(FLAGS_socket_mode)));
  const std::string sharing = absl::GetFlag(FLAGS_share_memory_with);
  ABSL_RETURN_IF_ERROR(
      Require(sharing == "local" || sharing == "any", "--share_memory_with must be local or any"));

  parsed.limits.share_memory_with_any = sharing == "any";
  ABSL_RETURN_IF_ERROR(Check(parsed));
  return parsed;
}

}  // namespace ketstream::server

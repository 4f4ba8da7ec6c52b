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
#include "server/byte_size.h"
#include "server/telemetry/logs.h"

namespace {
const ketstream::server::ServerOptions
    kDefaults;  // NOLINT(bugprone-throwing-static-initialization)
}

ABSL_FLAG(std::vector<std::string>, listen, kDefaults.listen,
          "Addresses to serve gRPC on, each host:port or unix:path.");
ABSL_FLAG(std::string, metrics_listen, kDefaults.metrics_listen,
          "Address to serve /metrics on, or empty for none.");
ABSL_FLAG(std::string, socket_mode, "",
          "The Unix sockets' permissions, such as 660. By default the umask decides.");
ABSL_FLAG(std::string, health_listen, "",
          "An address that serves only health, in plain text, for probes that can't speak TLS.");
ABSL_FLAG(std::string, tls_cert, "", "A PEM certificate chain, which turns on TLS for TCP.");
ABSL_FLAG(std::string, tls_key, "", "Its PEM key.");
ABSL_FLAG(std::string, tls_client_ca, "", "Clients need a certificate from these PEM authorities.");
ABSL_FLAG(std::string, token_file, "", "Calls need one of this file's bearer tokens, one a line.");
ABSL_FLAG(absl::Duration, credentials_refresh, kDefaults.access.refresh,
          "How soon a change to those four files takes effect.");
ABSL_FLAG(bool, allow_anonymous, false,
          "Listen beyond loopback even without --token_file or --tls_client_ca.");
ABSL_FLAG(absl::Duration, max_connection_age, kDefaults.limits.max_connection_age,
          "How often clients connect again, and so find new replicas. No call is cut.");
ABSL_FLAG(std::vector<std::string>, devices, kDefaults.fleet.devices,
          "auto, or a list of cpu and GPU numbers. Each entry gets an engine.");
ABSL_FLAG(uint32_t, cpu_threads, 0, "Threads for each CPU engine. 0 shares out the cores.");
ABSL_FLAG(ketstream::server::ByteSize, host_memory, {},
          "Host memory for all engines. 0 is half of the machine's, or less if that is small.");
ABSL_FLAG(ketstream::server::ByteSize, device_memory, {},
          "Memory on each GPU. 0 is 90% of what is free at the start.");
ABSL_FLAG(double, device_share, kDefaults.fleet.device_share,
          "This server's part of each GPU, such as 0.5 for one of two that share it. It lowers the "
          "default of --device_memory to 90% of that part.");
ABSL_FLAG(
    ketstream::server::ByteSize, batch_memory, {},
    "The most host memory, and the most GPU memory, for one batch. 0 is half of an engine's.");
ABSL_FLAG(ketstream::server::ByteSize, workspace_memory, {},
          "The same for one workspace's regions.");
ABSL_FLAG(absl::Duration, keep_idle_memory, kDefaults.fleet.keep_idle_memory,
          "How long a batch's memory, or a client's region, is kept for reuse.");
ABSL_FLAG(ketstream::server::ByteSize, stream_memory, {kDefaults.limits.stream_bytes},
          "A stream isn't read while its unanswered batches hold this much.");
ABSL_FLAG(uint64_t, stream_batches, kDefaults.limits.stream_batches,
          "A stream isn't read while it has this many unanswered batches.");
ABSL_FLAG(
    absl::Duration, stall_timeout, kDefaults.limits.stall_timeout,
    "A stream ends if its client reads nothing, or leaves a batch unfinished, for this long.");
ABSL_FLAG(absl::Duration, reference_timeout, kDefaults.limits.reference_timeout,
          "A Gram stream that holds reference rows ends if it gets no batch for this long.");
ABSL_FLAG(ketstream::server::ByteSize, max_message_size, {kDefaults.limits.max_message_bytes},
          "The largest request message.");
ABSL_FLAG(
    ketstream::server::ByteSize, stream_window, {},
    "How much of a stream's requests gRPC reads ahead. 0 is 4MiB, or less with small buffers.");
ABSL_FLAG(
    ketstream::server::ByteSize, buffer_memory, {},
    "Beyond this much in gRPC's buffers, calls are cut. 0 takes what the other budgets leave.");
ABSL_FLAG(ketstream::server::ByteSize, circuit_memory, {},
          "Host memory for the circuits that are in use or kept. 0 is 256MiB, or less on a small "
          "machine.");
ABSL_FLAG(ketstream::server::ByteSize, compile_memory, {},
          "Host memory for compiling one circuit. 0 is 1GiB, which is enough for any, or less on a "
          "small machine.");
ABSL_FLAG(uint64_t, max_streams, kDefaults.limits.max_streams, "The most open streams.");
ABSL_FLAG(uint64_t, max_idle_calls, kDefaults.limits.max_idle_calls,
          "The most calls that clients may keep open between uses.");
ABSL_FLAG(uint64_t, max_workspaces, kDefaults.limits.max_workspaces, "The most open workspaces.");
ABSL_FLAG(uint64_t, max_regions, kDefaults.limits.max_regions, "The most regions in a workspace.");
ABSL_FLAG(uint64_t, max_rows, kDefaults.limits.plan.max_rows, "The most rows in a batch.");
ABSL_FLAG(uint32_t, max_reps, kDefaults.limits.plan.max_reps, "The largest reps option.");
ABSL_FLAG(uint64_t, max_pairs, kDefaults.limits.plan.max_pairs, "The most entanglement pairs.");
ABSL_FLAG(std::string, share_memory_with, "local",
          "Who may open a workspace: local (a Unix socket or loopback) or any.");
ABSL_FLAG(absl::Duration, shutdown_grace, kDefaults.shutdown_grace,
          "How long accepted batches have to finish after SIGTERM.");
ABSL_FLAG(int, parent, 0,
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
  ABSL_RETURN_IF_ERROR(Require(options.fleet.device_share > 0 && options.fleet.device_share <= 1,
                               "--device_share must be more than 0, and 1 at most"));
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
  ABSL_RETURN_IF_ERROR(Require(limits.plan.max_rows <= kernels::kMaxRows,
                               std::format("--max_rows can be {} at most", kernels::kMaxRows)));
  return Require(limits.plan.max_pairs <= UINT16_MAX, "--max_pairs can be 65535 at most");
}

}  // namespace

absl::StatusOr<ServerOptions> ParseFlags(int argc, char** argv) {
  absl::SetProgramUsageMessage(
      "encodes rows of data into quantum state vectors.\nEach flag can also be set from the "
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

  ServerOptions options = {
      .listen = absl::GetFlag(FLAGS_listen),
      .metrics_listen = absl::GetFlag(FLAGS_metrics_listen),
      .health_listen = absl::GetFlag(FLAGS_health_listen),
      .access = {.tls_cert = absl::GetFlag(FLAGS_tls_cert),
                 .tls_key = absl::GetFlag(FLAGS_tls_key),
                 .tls_client_ca = absl::GetFlag(FLAGS_tls_client_ca),
                 .token_file = absl::GetFlag(FLAGS_token_file),
                 .refresh = absl::GetFlag(FLAGS_credentials_refresh),
                 .allow_anonymous = absl::GetFlag(FLAGS_allow_anonymous)},
      .shutdown_grace = absl::GetFlag(FLAGS_shutdown_grace),
      .stream_window = absl::GetFlag(FLAGS_stream_window).bytes,
      .buffer_memory = absl::GetFlag(FLAGS_buffer_memory).bytes,
      .parent = absl::GetFlag(FLAGS_parent),
      .fleet = {.devices = absl::GetFlag(FLAGS_devices),
                .cpu_threads = static_cast<int>(absl::GetFlag(FLAGS_cpu_threads)),
                .host_memory = absl::GetFlag(FLAGS_host_memory).bytes,
                .device_memory = absl::GetFlag(FLAGS_device_memory).bytes,
                .device_share = absl::GetFlag(FLAGS_device_share),
                .batch_memory = absl::GetFlag(FLAGS_batch_memory).bytes,
                .workspace_memory = absl::GetFlag(FLAGS_workspace_memory).bytes,
                .keep_idle_memory = absl::GetFlag(FLAGS_keep_idle_memory)},
      .limits = {.plan = {.max_rows = absl::GetFlag(FLAGS_max_rows),
                          .max_reps = absl::GetFlag(FLAGS_max_reps),
                          .max_pairs = absl::GetFlag(FLAGS_max_pairs),
                          .compile_bytes = absl::GetFlag(FLAGS_compile_memory).bytes},
                 .max_message_bytes = absl::GetFlag(FLAGS_max_message_size).bytes,
                 .circuit_bytes = absl::GetFlag(FLAGS_circuit_memory).bytes,
                 .max_streams = absl::GetFlag(FLAGS_max_streams),
                 .max_idle_calls = absl::GetFlag(FLAGS_max_idle_calls),
                 .stream_batches = absl::GetFlag(FLAGS_stream_batches),
                 .stream_bytes = absl::GetFlag(FLAGS_stream_memory).bytes,
                 .stall_timeout = absl::GetFlag(FLAGS_stall_timeout),
                 .reference_timeout = absl::GetFlag(FLAGS_reference_timeout),
                 .max_connection_age = absl::GetFlag(FLAGS_max_connection_age),
                 .max_workspaces = absl::GetFlag(FLAGS_max_workspaces),
                 .max_regions = absl::GetFlag(FLAGS_max_regions),
                 .share_memory_with_any = sharing == "any"}};
  ABSL_RETURN_IF_ERROR(Check(options));
  return options;
}

}  // namespace ketstream::server

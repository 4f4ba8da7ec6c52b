#include "client/bench/settings.h"

#include <format>
#include <map>

#include "absl/flags/flag.h"
#include "absl/flags/parse.h"
#include "absl/flags/usage.h"
#include "absl/flags/usage_config.h"
#include "absl/status/status_macros.h"
#include "kernels/encodings/compile.h"

ABSL_FLAG(std::string, server, "127.0.0.1:50051", "host:port or unix:path.");
ABSL_FLAG(bool, tls, false, "Use TLS, and trust the system's authorities.");
ABSL_FLAG(std::string, ca_file, "", "Use TLS, and trust the authorities in this PEM file.");
ABSL_FLAG(std::string, cert_file, "", "This client's certificate, for mutual TLS.");
ABSL_FLAG(std::string, key_file, "", "Its key.");
ABSL_FLAG(std::string, token_file, "", "A file that holds a bearer token.");
ABSL_FLAG(std::string, encoding, "amplitude", "The encoding, with its default options.");
ABSL_FLAG(int, qubits, 10, "Qubits in a state.");
ABSL_FLAG(uint32_t, rows, 64, "Rows in a batch.");
ABSL_FLAG(uint32_t, columns, 0, "Values in a row. 0 is the most that the encoding takes.");
ABSL_FLAG(std::string, dtype, "complex128", "The states' type: complex128 or complex64.");
ABSL_FLAG(uint64_t, batches, 200, "Batches for each client.");
ABSL_FLAG(absl::Duration, duration, {}, "Run for this long, such as 5s, instead of --batches.");
ABSL_FLAG(int, prefetch, 4, "Batches in flight for each client.");
ABSL_FLAG(uint64_t, warmup, 200,
          "Batches for each client before the clock starts, for at most 2 s.");
ABSL_FLAG(int, clients, 1, "Clients, each with its own thread, connections and workspace.");
ABSL_FLAG(std::string, input, "memory",
          "Where the rows are: memory (copied by each Send), borrowed (already in arrays that the "
          "stream lent) or gpu.");
ABSL_FLAG(std::string, results, "host", "Where the states arrive: host or gpu.");
ABSL_FLAG(int, gpu, 0, "This process's GPU, for --results=gpu.");
ABSL_FLAG(std::string, host_sharing, "auto", "Use shared host memory: auto, always or never.");
ABSL_FLAG(std::string, gpu_sharing, "auto", "Map GPU regions by: auto, descriptor or handle.");
ABSL_FLAG(int, connections, 4, "Connections for each client that doesn't share host memory.");
ABSL_FLAG(int, copy_threads, 0, "Threads with which each client copies rows. 0 chooses.");
ABSL_FLAG(uint64_t, check_every, 50,
          "Check a row of every so many batches against the CPU kernels.");
ABSL_FLAG(bool, ceilings, false, "Also measure bare gRPC on this host, and pinned copies.");
ABSL_FLAG(bool, json, false, "Print the result as JSON.");

namespace ketstream::bench {
namespace {

template <typename T>
absl::StatusOr<T> Choice(const absl::Flag<std::string>& flag,
                         const std::map<std::string, T>& choices) {
  const auto found = choices.find(absl::GetFlag(flag));
  if (found != choices.end()) return found->second;
  std::string names;
  for (const auto& [name, value] : choices) names += (names.empty() ? "" : ", ") + name;
  return absl::InvalidArgumentError(
      std::format("--{} must be one of {}", absl::GetFlagReflectionHandle(flag).Name(), names));
}

absl::StatusOr<size_t> Columns(const Encoding& encoding) {
  kernels::Request request = {.encoding = encoding.name,
                              .qubits = encoding.qubits,
                              .columns = absl::GetFlag(FLAGS_columns)};
  for (const kernels::Encoding& known : kernels::Encodings()) {
    if (known.name != encoding.name || request.columns > 0) continue;
    const int qubits = std::clamp(encoding.qubits, 1, kernels::kMaxQubits);
    request.columns = ColumnRange(known.row_length, qubits).second;
  }
  ABSL_RETURN_IF_ERROR(MakePlan(request).status());
  return request.columns;
}

}  // namespace

absl::StatusOr<Settings> ParseSettings(int argc, char** argv) {
  absl::SetProgramUsageMessage("loads a Ketstream server, and reports throughput and latency.");
  absl::SetFlagsUsageConfig(
      {.contains_help_flags = [](std::string_view file) { return file.ends_with("settings.cc"); }});
  if (absl::ParseCommandLine(argc, argv).size() > 1) {
    return absl::InvalidArgumentError("every argument must be a flag; see --help");
  }
  using Host = ClientOptions::HostSharing;
  using Gpu = ClientOptions::GpuSharing;
  ABSL_ASSIGN_OR_RETURN(
      auto host_sharing,
      Choice<Host>(FLAGS_host_sharing,
                   {{"auto", Host::kAuto}, {"always", Host::kAlways}, {"never", Host::kNever}}));
  ABSL_ASSIGN_OR_RETURN(auto gpu_sharing,
                        Choice<Gpu>(FLAGS_gpu_sharing, {{"auto", Gpu::kAuto},
                                                        {"descriptor", Gpu::kDescriptor},
                                                        {"handle", Gpu::kIpcHandle}}));
  ABSL_ASSIGN_OR_RETURN(auto dtype,
                        Choice<DataType>(FLAGS_dtype, {{"complex128", DataType::kComplex128},
                                                       {"complex64", DataType::kComplex64}}));
  ABSL_ASSIGN_OR_RETURN(auto source, Choice<Source>(FLAGS_input, {{"memory", Source::kMemory},
                                                                  {"borrowed", Source::kBorrowed},
                                                                  {"gpu", Source::kGpu}}));
  ABSL_ASSIGN_OR_RETURN(auto on_gpu, Choice<bool>(FLAGS_results, {{"host", false}, {"gpu", true}}));
  const Encoding encoding = {.name = absl::GetFlag(FLAGS_encoding),
                             .qubits = absl::GetFlag(FLAGS_qubits)};
  ABSL_ASSIGN_OR_RETURN(auto columns, Columns(encoding));

  Settings settings = {
      .server = absl::GetFlag(FLAGS_server),
      .client = {.host_sharing = host_sharing,
                 .gpu_sharing = gpu_sharing,
                 .connections = absl::GetFlag(FLAGS_connections),
                 .copy_threads = absl::GetFlag(FLAGS_copy_threads),
                 .credentials = {.tls = absl::GetFlag(FLAGS_tls),
                                 .ca_file = absl::GetFlag(FLAGS_ca_file),
                                 .cert_file = absl::GetFlag(FLAGS_cert_file),
                                 .key_file = absl::GetFlag(FLAGS_key_file),
                                 .token_file = absl::GetFlag(FLAGS_token_file)}},
      .stream = {.output_type = dtype,
                 .gpu = on_gpu ? std::optional(absl::GetFlag(FLAGS_gpu)) : std::nullopt,
                 .prefetch = absl::GetFlag(FLAGS_prefetch)},
      .encoding = encoding,
      .source = source,
      .rows = absl::GetFlag(FLAGS_rows),
      .columns = columns,
      .batches = absl::GetFlag(FLAGS_batches),
      .duration = absl::GetFlag(FLAGS_duration),
      .warmup = absl::GetFlag(FLAGS_warmup),
      .check_every = absl::GetFlag(FLAGS_check_every),
      .clients = absl::GetFlag(FLAGS_clients),
      .ceilings = absl::GetFlag(FLAGS_ceilings),
      .json = absl::GetFlag(FLAGS_json)};
  if (settings.rows == 0 || settings.batches == 0 || settings.check_every == 0 ||
      settings.clients < 1) {
    return absl::InvalidArgumentError(
        "--rows, --batches, --check_every and --clients must be 1 or more");
  }
  if (source == Source::kGpu && !on_gpu) {
    return absl::InvalidArgumentError("--input=gpu needs --results=gpu");
  }
  return settings;
}

}  // namespace ketstream::bench

#include <google/protobuf/struct.pb.h>
#include <google/protobuf/util/json_util.h>

#include <format>
#include <iostream>

#include "absl/log/initialize.h"
#include "absl/status/status_macros.h"
#include "client/bench/bare_grpc.h"
#include "client/bench/gpu_copy.h"
#include "client/bench/load.h"
#include "common/descriptors.h"

namespace ketstream::bench {
namespace {

// Named figures, in the order that they are printed.
using Figures = std::vector<std::pair<std::string, double>>;

struct Rates {
  double input;
  double output;
  double median_latency;
};

absl::Status AddCeilings(const Settings& settings, const LoadResult& load, Rates rates,
                         Figures& figures) {
  const int connections =
      settings.clients * (load.shared_host_memory ? 1 : settings.client.connections);
  ABSL_ASSIGN_OR_RETURN(auto bare, MeasureBare(!UnixPathOf(settings.server).empty(), connections));
  figures.insert(figures.end(),
                 {{"bare_connections", connections},
                  {"bare_up_gb_per_second", bare.up / 1e9},
                  {"bare_down_gb_per_second", bare.down / 1e9},
                  {"bare_round_trip_ms", bare.round_trip_seconds * 1e3},
                  {"latency_in_round_trips", rates.median_latency / bare.round_trip_seconds}});
  const bool host_input = settings.source != Source::kGpu;
  if (!load.shared_host_memory && host_input) {
    figures.emplace_back("input_share_of_bare", rates.input / bare.up);
  }
  if (!load.shared_host_memory && !settings.stream.gpu) {
    figures.emplace_back("results_share_of_bare", rates.output / bare.down);
  }
  // A client without a GPU has no such ceiling to show.
  const absl::StatusOr<double> pinned =
      PinnedCopyRate(settings.stream.gpu.value_or(0), settings.input_bytes());
  if (pinned.ok() && host_input) {
    figures.emplace_back("pinned_copy_gb_per_second", *pinned / 1e9);
    figures.emplace_back("input_share_of_pinned_copy", rates.input / *pinned);
  }
  return settings.stream.gpu ? pinned.status() : absl::OkStatus();
}

absl::Status Print(const Settings& settings, const LoadResult& load, const Figures& figures) {
  const char* on_host = load.shared_host_memory ? "in a host region" : "inline";
  const char* on_gpu = "in a GPU region";
  const std::string route =
      std::format("rows {}, states {}", settings.source == Source::kGpu ? on_gpu : on_host,
                  settings.stream.gpu ? on_gpu : on_host);
  if (!settings.json) {
    std::cout << std::format("{}, {} qubits, batches of {} x {}, prefetch {}\n{}: {}\n",
                             settings.encoding.name, settings.encoding.qubits, settings.rows,
                             settings.columns, settings.stream.prefetch, load.device, route);
    for (const auto& [name, value] : figures) {
      std::cout << std::format("  {:28}{:12.{}f}\n", name, value,
                               value >= 1000 || value == std::floor(value) ? 0 : 3);
    }
    return absl::OkStatus();
  }
  google::protobuf::Struct object;
  auto& fields = *object.mutable_fields();
  fields["device"].set_string_value(load.device);
  fields["route"].set_string_value(route);
  fields["encoding"].set_string_value(settings.encoding.name);
  fields["qubits"].set_number_value(settings.encoding.qubits);
  fields["prefetch"].set_number_value(settings.stream.prefetch);
  for (const auto& [name, value] : figures) fields[name].set_number_value(value);
  std::string json;
  ABSL_RETURN_IF_ERROR(google::protobuf::util::MessageToJsonString(object, &json));
  std::cout << json << '\n';
  return absl::OkStatus();
}

absl::Status Run(int argc, char** argv) {
  ABSL_ASSIGN_OR_RETURN(auto settings, ParseSettings(argc, argv));
  ABSL_ASSIGN_OR_RETURN(auto load, RunLoad(settings));
  if (load.latencies.empty()) return absl::InvalidArgumentError("--duration is too short");
  const auto batches = static_cast<double>(load.latencies.size());
  const auto rate = [&](size_t each) { return batches * static_cast<double>(each) / load.seconds; };
  const auto latency = [&](double share) {
    return load.latencies[static_cast<size_t>(share * (batches - 1))];
  };
  const Rates rates = {rate(settings.input_bytes()), rate(settings.output_bytes()), latency(0.5)};
  Figures figures = {{"clients", settings.clients},
                     {"batches", batches},
                     {"seconds", load.seconds},
                     {"vectors_per_second", rate(settings.rows)},
                     {"input_gb_per_second", rates.input / 1e9},
                     {"results_gb_per_second", rates.output / 1e9},
                     {"latency_p50_ms", latency(0.5) * 1e3},
                     {"latency_p90_ms", latency(0.9) * 1e3},
                     {"latency_p99_ms", latency(0.99) * 1e3},
                     {"latency_max_ms", latency(1) * 1e3},
                     {"checked_rows", load.checked_rows}};
  if (settings.ceilings) {
    ABSL_RETURN_IF_ERROR(AddCeilings(settings, load, rates, figures));
  }
  return Print(settings, load, figures);
}

}  // namespace
}  // namespace ketstream::bench

int main(int argc, char** argv) {
  absl::InitializeLog();
  if (argc == 3 && argv[1] == ketstream::bench::kBareServerArgument) {
    return ketstream::bench::ServeBare(argv[2]);
  }
  const absl::Status status = ketstream::bench::Run(argc, argv);
  if (!status.ok()) std::cerr << "ketstream-bench: " << status.message() << '\n';
  return status.ok() ? 0 : 1;
}

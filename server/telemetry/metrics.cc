#include "server/telemetry/metrics.h"

#include <prometheus/counter.h>
#include <prometheus/exposer.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>

#include <map>

#include "absl/strings/str_cat.h"
#include "kernels/encodings/compile.h"
#include "server/telemetry/gpu_gauges.h"
#include "server/telemetry/usage.h"

namespace ketstream::server {

using prometheus::Counter;
using prometheus::Gauge;
using prometheus::Histogram;
using prometheus::Labels;

class Metrics::Series : public prometheus::Collectable {
 public:
  struct OfEncoding {
    Counter* vectors;
    Counter* batches;
    Counter* input_bytes;
    Counter* output_bytes;
    Counter* gram_entries;
  };
  struct OfMemory {
    Gauge* batches;
    Gauge* references;
    Gauge* regions;
    Gauge* cached;
  };
  struct OfEngine {
    std::map<std::string_view, OfEncoding> encodings;
    Histogram* queue;
    Histogram* copy;
    Histogram* kernel;
    Histogram* total;
    Gauge* streams;
    Gauge* workspaces;
    Gauge* queued;
    Gauge* waiting;
    PerSpace<OfMemory> memory;
  };

  explicit Series(const Runtime& runtime) : programs_(runtime.programs()) {
    NewGauge("build_info", "Always 1.", {{"version", KETSTREAM_VERSION}})->Set(1);
    NewGauge("start_time_seconds", "When the server started, in Unix time.", {})
        ->SetToCurrentTime();
    for (int cause = 0; cause < kCauseCount; ++cause) {
      errors_[cause] = NewCounter("errors_total", "Batches and calls that failed.",
                                  {{"cause", std::string(NameOf(static_cast<Cause>(cause)))}});
    }
    for (const char* kind : {"grpc", "doorbell", "workspace"}) {
      calls_.push_back(NewCounter(
          "calls_total", "Calls for batches, and workspaces, that were opened.", {{"kind", kind}}));
    }
    compiled_ = NewCounter("compiled_circuits_total", "Circuits that were compiled.", {});
    circuit_bytes_ = NewGauge("circuit_memory_bytes",
                              "Memory of the circuits that are arriving, in use or kept.", {});
    for (const auto& engine : runtime.fleet().engines())
      engines_.emplace(engine.get(), NewEngine(*engine));
  }

  const OfEngine& of(const Engine& engine) const { return engines_.at(&engine); }
  Usage& usage() { return usage_; }
  Counter& calls(CallKind kind) const { return *calls_[static_cast<int>(kind)]; }
  Counter& errors(Cause cause) const { return *errors_[static_cast<int>(cause)]; }

  std::vector<prometheus::MetricFamily> Collect() const override {
    const absl::MutexLock lock(collecting_);
    const ProgramCache::Usage programs = programs_.usage();
    compiled_->Increment(static_cast<double>(programs.orders_compiled) - compiled_->Value());
    circuit_bytes_->Set(static_cast<double>(programs.bytes));
    for (const auto& [engine, series] : engines_) {
      const MemoryPool::Usage usage = engine->memory().usage();
      series.queued->Set(static_cast<double>(engine->queued()));
      series.waiting->Set(static_cast<double>(usage.waiting));
      for (const Space space : kSpaces) {
        series.memory[space].batches->Set(static_cast<double>(usage.batches[space]));
        series.memory[space].references->Set(static_cast<double>(usage.references[space]));
        series.memory[space].regions->Set(static_cast<double>(usage.regions[space]));
        series.memory[space].cached->Set(static_cast<double>(usage.cached[space]));
      }
    }
    return registry_.Collect();
  }

 private:
  template <typename Builder>
  auto& Family(Builder builder, const std::string& name, const std::string& help) {
    return builder.Name("ketstream_" + name).Help(help).Register(registry_);
  }
  Counter* NewCounter(const std::string& name, const std::string& help, const Labels& labels) {
    return &Family(prometheus::BuildCounter(), name, help).Add(labels);
  }
  Gauge* NewGauge(const std::string& name, const std::string& help, const Labels& labels) {
    return &Family(prometheus::BuildGauge(), name, help).Add(labels);
  }
  Histogram* NewHistogram(const std::string& name, const std::string& help, const Labels& labels) {
    const Histogram::BucketBoundaries seconds = {1e-5, 3e-5, 1e-4, 3e-4, 1e-3, 3e-3, 0.01,
                                                 0.03, 0.1,  0.3,  1,    3,    10,   30};
    return &Family(prometheus::BuildHistogram(), name, help).Add(labels, seconds);
  }

  OfEngine NewEngine(const Engine& engine) {
    const Labels device = {{"device", engine.options().name}};
    const auto with = [&](Labels labels) {
      labels.insert(device.begin(), device.end());
      return labels;
    };
    OfEngine series = {
        .queue = NewHistogram("queue_seconds", "Time that a batch waited for its engine.", device),
        .copy = NewHistogram(
            "copy_seconds",
            "GPU time outside kernels, mostly copies, of the group that a batch ran in.", device),
        .kernel = NewHistogram("kernel_seconds",
                               "Time of the kernels of the group that a batch ran in.", device),
        .total =
            NewHistogram("batch_seconds",
                         "Time from a batch's admission to the last part of its reply.", device),
        .streams = NewGauge("streams", "Open streams.", device),
        .workspaces = NewGauge("workspaces", "Open workspaces.", device),
        .queued = NewGauge("queue_depth", "Batches that wait for their engine.", device),
        .waiting = NewGauge("memory_waiters", "Batches that wait for memory.", device)};
    std::vector<std::string_view> encodings = {kernels::kCircuitName};
    for (const kernels::Encoding& each : kernels::Encodings()) encodings.push_back(each.name);
    for (const std::string_view encoding : encodings) {
      const Labels labels = with({{"encoding", std::string(encoding)}});
      series.encodings[encoding] = {
          .vectors = NewCounter("encoded_vectors_total", "Rows encoded.", labels),
          .batches = NewCounter("encoded_batches_total", "Batches encoded.", labels),
          .input_bytes = NewCounter("input_bytes_total", "Bytes of rows encoded.", labels),
          .output_bytes = NewCounter("output_bytes_total",
                                     "Bytes of states and of Gram tiles written.", labels),
          .gram_entries =
              NewCounter("gram_entries_total", "Entries of Gram tiles written.", labels)};
    }
    for (const Space space : kSpaces) {
      const std::string name(NameOf(space));
      NewGauge("memory_budget_bytes", "Memory that the engine may hold.", with({{"space", name}}))
          ->Set(static_cast<double>(engine.options().memory.total[space]));
      NewGauge("memory_share_bytes", "Regions are refused once they and references hold this much.",
               with({{"space", name}}))
          ->Set(static_cast<double>(engine.options().memory.regions[space]));
      const auto held = [&](const std::string& use) {
        return NewGauge("memory_bytes", "Memory that the engine holds.",
                        with({{"space", name}, {"use", use}}));
      };
      series.memory[space] = {held("batches"), held("references"), held("regions"), held("cached")};
    }
    return series;
  }

  const ProgramCache& programs_;
  mutable absl::Mutex collecting_;
  prometheus::Registry registry_;
  Usage usage_{registry_};
  std::array<Counter*, kCauseCount> errors_ = {};
  std::vector<Counter*> calls_;
  Counter* compiled_ = nullptr;
  Gauge* circuit_bytes_ = nullptr;
  std::map<const Engine*, OfEngine> engines_;
};

struct Metrics::Endpoint : prometheus::Exposer {
  using Exposer::Exposer;
};

Metrics::Metrics(const Runtime& runtime)
    : series_(std::make_shared<Series>(runtime)), gpus_(GpuGauges(runtime.fleet())) {}

Metrics::~Metrics() = default;

absl::StatusOr<std::string> Metrics::Serve(const std::string& address) {
  // As in gRPC, either wildcard means both IPv4 and IPv6. CivetWeb writes that as "+port", and
  // fails on a host that has no IPv6.
  const size_t colon = address.rfind(':');
  const std::string host = address.substr(0, colon);
  std::vector<std::string> forms = {address};
  if (colon != std::string::npos && (host == "0.0.0.0" || host == "[::]")) {
    const std::string port = address.substr(colon + 1);
    forms = {"+" + port, "0.0.0.0:" + port};
  }
  for (const std::string& form : forms) {
    try {
      endpoint_ = std::make_unique<Endpoint>(form);
      break;
    } catch (const std::exception&) {
      if (form != forms.back()) continue;
      return absl::FailedPreconditionError(
          absl::StrCat("can't serve metrics on ", Quoted(address),
                       ": it is in use, or not an address of this host"));
    }
  }
  endpoint_->RegisterCollectable(series_);
  if (gpus_ != nullptr) endpoint_->RegisterCollectable(gpus_);
  return absl::StrCat(address.substr(0, colon + 1), endpoint_->GetListeningPorts().front());
}

void Metrics::PartEnded(const Engine& engine, const Work& work, const Output& output) {
  if (!work.status().ok()) return;
  const kernels::Plan& plan = work.plan();
  const Series::OfEngine& series = series_->of(engine);
  const Series::OfEncoding& counters = series.encodings.at(plan.program->encoding);
  if (output.tile) counters.gram_entries->Increment(output.tile->rows * output.tile->columns);
  if (!work.done()) return;
  const kernels::Tally& tally = work.tally();
  counters.vectors->Increment(static_cast<double>(plan.shape.rows));
  counters.batches->Increment();
  counters.input_bytes->Increment(static_cast<double>(plan.shape.input_bytes()));
  counters.output_bytes->Increment(static_cast<double>(tally.output_bytes));
  series.queue->Observe(absl::ToDoubleSeconds(tally.queue_time));
  series.copy->Observe(absl::ToDoubleSeconds(tally.copy_time));
  series.kernel->Observe(absl::ToDoubleSeconds(tally.kernel_time));
}

StepMeter& Metrics::MeterOf(const Engine& engine, std::string_view operation,
                            const std::string& user) {
  return series_->usage().MeterOf(engine, operation, user);
}

void Metrics::CountCall(CallKind kind) { series_->calls(kind).Increment(); }

void Metrics::CountError(Cause cause) { series_->errors(cause).Increment(); }

void Metrics::ObserveTotal(const Engine& engine, absl::Duration time) {
  series_->of(engine).total->Observe(absl::ToDoubleSeconds(time));
}

void Metrics::AddStreams(const Engine& engine, int change) {
  series_->of(engine).streams->Increment(change);
}

void Metrics::AddWorkspaces(const Engine& engine, int change) {
  series_->of(engine).workspaces->Increment(change);
}

}  // namespace ketstream::server

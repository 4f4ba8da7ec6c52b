#include "server/telemetry/traces.h"

#include <opentelemetry/exporters/otlp/otlp_grpc_exporter_factory.h>
#include <opentelemetry/sdk/common/global_log_handler.h>
#include <opentelemetry/sdk/trace/batch_span_processor_factory.h>
#include <opentelemetry/sdk/trace/batch_span_processor_options.h>
#include <opentelemetry/sdk/trace/samplers/parent.h>
#include <opentelemetry/sdk/trace/samplers/trace_id_ratio.h>
#include <opentelemetry/sdk/trace/tracer_provider.h>
#include <opentelemetry/trace/propagation/http_trace_context.h>
#include <spdlog/spdlog.h>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "common/error.h"
#include "server/telemetry/usage.h"

namespace ketstream::server {
namespace {

namespace otel = opentelemetry;
using SharedTracer = otel::nostd::shared_ptr<otel::trace::Tracer>;
using SharedSpan = otel::nostd::shared_ptr<otel::trace::Span>;

// In lower case. The standard takes an empty variable for an unset one.
std::string Variable(const char* name, std::string_view otherwise = "") {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): nothing sets any.
  return absl::AsciiStrToLower(value != nullptr && *value != '\0' ? value : otherwise);
}

// The library reads the other variables itself. Null after an error, which is logged.
std::unique_ptr<otel::sdk::trace::Sampler> SamplerOfVariables() {
  const std::string given = Variable("OTEL_TRACES_SAMPLER", "parentbased_always_on");
  std::string_view name = given;
  const bool follows_parent = absl::ConsumePrefix(&name, "parentbased_");
  double ratio = name == "always_on" ? 1 : 0;
  const bool is_known = name == "traceidratio"
                            ? absl::SimpleAtod(Variable("OTEL_TRACES_SAMPLER_ARG", "1"), &ratio)
                            : name == "always_on" || name == "always_off";
  if (!is_known || !(ratio >= 0 && ratio <= 1)) {
    spdlog::error(
        "traces are off: OTEL_TRACES_SAMPLER is always_on, always_off or traceidratio, perhaps "
        "after parentbased_, and OTEL_TRACES_SAMPLER_ARG is from 0 to 1");
    return nullptr;
  }
  auto own = std::make_unique<otel::sdk::trace::TraceIdRatioBasedSampler>(ratio);
  if (!follows_parent) return own;
  return std::make_unique<otel::sdk::trace::ParentBasedSampler>(std::move(own));
}

otel::trace::SpanContext ParentIn(std::string_view traceparent) {
  struct Carrier : otel::context::propagation::TextMapCarrier {
    otel::nostd::string_view Get(otel::nostd::string_view key) const noexcept override {
      return key == "traceparent" ? value : "";
    }
    void Set(otel::nostd::string_view /*key*/,
             otel::nostd::string_view /*value*/) noexcept override {}
    otel::nostd::string_view value;
  } carrier;
  carrier.value = {traceparent.data(), traceparent.size()};
  otel::context::Context empty;
  const otel::context::Context found =
      otel::trace::propagation::HttpTraceContext().Extract(carrier, empty);
  return otel::trace::GetSpan(found)->GetContext();
}

// The library takes a span's length from the steady clock, so both ends are given on that too.
otel::common::SteadyTimestamp AsSteady(absl::Time time) {
  return otel::common::SteadyTimestamp(absl::ToChronoNanoseconds(time - absl::UnixEpoch()));
}

otel::trace::StartSpanOptions Starting(absl::Time start, const otel::trace::SpanContext& parent) {
  otel::trace::StartSpanOptions options;
  options.start_system_time = absl::ToChronoTime(start);
  options.start_steady_time = AsSteady(start);
  options.parent = parent;
  return options;
}

class Spans : public BatchTrace {
 public:
  Spans(SharedTracer tracer, SharedSpan whole, const TracedBatch& batch, absl::Time admitted)
      : tracer_(std::move(tracer)),
        whole_(std::move(whole)),
        meter_(batch.meter),
        compiling_(batch.compiling),
        admitted_(admitted) {}

  ~Spans() override {
    const absl::Time now = absl::Now();
    if (compiling_) AddChild("compile", *compiling_, {});
    if (meter_ != nullptr) AddChild("queue", {admitted_, steps_ > 0 ? running_.start : now}, {});
    if (steps_ > 0) {
      AddChild("device", running_,
               {{"ketstream.steps", steps_},
                {"ketstream.busy_seconds", absl::ToDoubleSeconds(busy_)},
                {"ketstream.queued_seconds", absl::ToDoubleSeconds(queued_)}});
    }
    if (!status_.ok()) {
      whole_->SetAttribute("error.type", std::string(NameOf(DetailsOf(status_).cause)));
      whole_->SetStatus(otel::trace::StatusCode::kError, LabelOf(std::string(status_.message())));
    }
    whole_->End({AsSteady(now)});
  }

  void Add(absl::Time start, absl::Duration busy, absl::Duration queued) override {
    meter_->Add(start, busy, queued);
    const absl::MutexLock lock(mutex_);
    // The wait for the first step is the span `queue`.
    if (steps_++ == 0) {
      running_.start = start;
    } else {
      queued_ += queued;
    }
    running_.end = absl::Now();
    busy_ += busy;
  }

  void Answer(const absl::Status& status) override {
    const absl::MutexLock lock(mutex_);
    status_ = status;
  }

 private:
  using Attributes =
      std::initializer_list<std::pair<otel::nostd::string_view, otel::common::AttributeValue>>;

  void AddChild(const char* name, Interval interval, Attributes attributes) {
    tracer_->StartSpan(name, attributes, Starting(interval.start, whole_->GetContext()))
        ->End({AsSteady(interval.end)});
  }

  const SharedTracer tracer_;
  const SharedSpan whole_;
  const std::shared_ptr<StepMeter> meter_;
  const std::optional<Interval> compiling_;
  const absl::Time admitted_;
  absl::Mutex mutex_;
  absl::Status status_ ABSL_GUARDED_BY(mutex_) = Error(Cause::kCancelled, "it was not answered");
  int64_t steps_ ABSL_GUARDED_BY(mutex_) = 0;
  Interval running_ ABSL_GUARDED_BY(mutex_);
  absl::Duration busy_ ABSL_GUARDED_BY(mutex_);
  absl::Duration queued_ ABSL_GUARDED_BY(mutex_);
};

// The library would write to stderr itself, and once for each span that finds its queue full.
class ToLog : public otel::sdk::common::internal_log::LogHandler {
 public:
  void Handle(otel::sdk::common::internal_log::LogLevel /*level*/, const char* /*file*/,
              int /*line*/, const char* message,
              const otel::sdk::common::AttributeMap& /*attributes*/) noexcept override {
    const int64_t minute = absl::ToUnixSeconds(absl::Now()) / 60;
    if (message != nullptr && last_minute_.exchange(minute) != minute)
      spdlog::warn("traces: {}", message);
  }

 private:
  std::atomic<int64_t> last_minute_ = 0;
};

otel::sdk::resource::Resource ServersResource() {
  using otel::sdk::resource::Resource;
  Resource given = Resource::Create({{"service.version", KETSTREAM_VERSION}});
  const auto* name = otel::nostd::get_if<std::string>(&given.GetAttributes().at("service.name"));
  if (name != nullptr && !name->starts_with("unknown_service")) return given;
  return given.Merge(Resource::Create({{"service.name", "ketstream"}}));
}

class OtlpTracer : public Tracer {
 public:
  explicit OtlpTracer(std::unique_ptr<otel::sdk::trace::Sampler> sampler)
      : provider_(otel::sdk::trace::BatchSpanProcessorFactory::Create(
                      otel::exporter::otlp::OtlpGrpcExporterFactory::Create(),
                      otel::sdk::trace::BatchSpanProcessorOptions()),
                  ServersResource(), std::move(sampler)) {}

  ~OtlpTracer() override { provider_.Shutdown(std::chrono::seconds(1)); }

  std::shared_ptr<BatchTrace> Start(const TracedBatch& batch) override {
    const absl::Time now = absl::Now();
    otel::trace::StartSpanOptions options =
        Starting(batch.compiling ? batch.compiling->start : now, ParentIn(batch.traceparent));
    options.kind = otel::trace::SpanKind::kServer;
    SharedSpan whole = tracer_->StartSpan("ketstream." + std::string(batch.operation), options);
    if (!whole->IsRecording()) return nullptr;
    whole->SetAttribute("user.name", LabelOf(batch.who.user));
    whole->SetAttribute("network.peer.address", batch.who.peer);
    whole->SetAttribute("ketstream.device", std::string(batch.device));
    whole->SetAttribute("ketstream.rows", static_cast<int64_t>(batch.rows));
    return std::make_shared<Spans>(tracer_, std::move(whole), batch, now);
  }

 private:
  otel::sdk::trace::TracerProvider provider_;
  const SharedTracer tracer_ = provider_.GetTracer("ketstream", KETSTREAM_VERSION);
};

}  // namespace

std::unique_ptr<Tracer> Tracer::FromEnvironment() {
  const std::string endpoint =
      Variable("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", Variable("OTEL_EXPORTER_OTLP_ENDPOINT"));
  const std::string exporter = Variable("OTEL_TRACES_EXPORTER", endpoint.empty() ? "none" : "otlp");
  if (exporter == "none" || Variable("OTEL_SDK_DISABLED") == "true") return nullptr;
  const std::string protocol = Variable("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL",
                                        Variable("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc"));
  // A cluster may set these for all of its programs, so they don't stop the server.
  if (exporter != "otlp" || protocol != "grpc") {
    spdlog::error(
        "traces are off: OTEL_TRACES_EXPORTER must be otlp and OTEL_EXPORTER_OTLP_PROTOCOL grpc, "
        "not {} and {}",
        Quoted(exporter), Quoted(protocol));
    return nullptr;
  }
  std::unique_ptr<otel::sdk::trace::Sampler> sampler = SamplerOfVariables();
  if (sampler == nullptr) return nullptr;
  otel::sdk::common::internal_log::GlobalLogHandler::SetLogHandler(
      otel::nostd::shared_ptr<otel::sdk::common::internal_log::LogHandler>(new ToLog));
  spdlog::info("traces go to an OTLP collector");
  return std::make_unique<OtlpTracer>(std::move(sampler));
}

}  // namespace ketstream::server

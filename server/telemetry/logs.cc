#include "server/telemetry/logs.h"

#include <google/protobuf/util/json_util.h>
#include <google/protobuf/wrappers.pb.h>
#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>

#include <format>

#include "absl/base/no_destructor.h"
#include "absl/log/globals.h"
#include "absl/log/initialize.h"
#include "absl/log/log_sink_registry.h"

namespace ketstream::server {
namespace {

class GrpcSink : public absl::LogSink {
 public:
  explicit GrpcSink(std::shared_ptr<spdlog::logger> logger) : logger_(std::move(logger)) {}

  void Send(const absl::LogEntry& entry) override {
    const bool serious = entry.log_severity() >= absl::LogSeverity::kError;
    logger_->log(serious ? spdlog::level::err : spdlog::level::debug, "gRPC: {}",
                 entry.text_message());
  }

 private:
  std::shared_ptr<spdlog::logger> logger_;
};

class JsonFormatter : public spdlog::formatter {
 public:
  void format(const spdlog::details::log_msg& entry, spdlog::memory_buf_t& line) override {
    google::protobuf::StringValue message;
    message.set_value(std::string_view(entry.payload.data(), entry.payload.size()));
    std::string quoted;
    if (!google::protobuf::util::MessageToJsonString(message, &quoted).ok()) {
      quoted = R"("a message that is not UTF-8")";
    }
    const auto level = spdlog::level::to_string_view(entry.level);
    line.append(std::format(R"({{"time":"{:%FT%TZ}","level":"{}","message":{}}})"
                            "\n",
                            std::chrono::floor<std::chrono::milliseconds>(entry.time),
                            std::string_view(level.data(), level.size()), quoted));
  }

  std::unique_ptr<formatter> clone() const override { return std::make_unique<JsonFormatter>(); }
};

}  // namespace

void StartLogging() {
  spdlog::set_default_logger(spdlog::stderr_color_mt("ketstream"));
  // gRPC's threads may log after main has returned.
  static absl::NoDestructor<GrpcSink> sink(spdlog::default_logger());
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kFatal);
  absl::AddLogSink(sink.get());
}

void LogAsJson() { spdlog::set_formatter(std::make_unique<JsonFormatter>()); }

}  // namespace ketstream::server

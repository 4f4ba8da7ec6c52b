#include "server/telemetry/logs.h"

#include <google/protobuf/util/json_util.h>
#include <google/protobuf/wrappers.pb.h>
#include <spdlog/async.h>
#include <spdlog/details/null_mutex.h>
#include <spdlog/sinks/base_sink.h>
#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>

#include <csignal>
#include <format>
#include <semaphore>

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

// Lets another thread see that the log's own has reached a flush.
class FlushSignal : public spdlog::sinks::base_sink<spdlog::details::null_mutex> {
 public:
  bool Await(std::chrono::milliseconds limit) { return flushed_.try_acquire_for(limit); }

 protected:
  void sink_it_(const spdlog::details::log_msg& /*entry*/) override {}
  void flush_() override { flushed_.release(); }

 private:
  std::counting_semaphore<> flushed_{0};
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
  std::signal(SIGPIPE, SIG_IGN);  // NOLINT(concurrency-mt-unsafe): no thread has started.
  constexpr size_t kQueuedLines = 1024;
  // Its thread is never joined, since it may be stuck on a pipe that nobody reads.
  static const absl::NoDestructor kWriter(
      std::make_shared<spdlog::details::thread_pool>(kQueuedLines, 1));
  spdlog::set_default_logger(std::make_shared<spdlog::async_logger>(
      "ketstream",
      spdlog::sinks_init_list{std::make_shared<spdlog::sinks::stderr_color_sink_mt>(),
                              std::make_shared<FlushSignal>()},
      *kWriter, spdlog::async_overflow_policy::overrun_oldest));
  // gRPC's threads may log after main has returned.
  static absl::NoDestructor<GrpcSink> sink(spdlog::default_logger());
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kFatal);
  absl::AddLogSink(sink.get());
}

bool FlushLog() {
  spdlog::default_logger()->flush();
  return static_cast<FlushSignal&>(*spdlog::default_logger()->sinks().back())
      .Await(std::chrono::milliseconds(500));
}

void LogAsJson() { spdlog::set_formatter(std::make_unique<JsonFormatter>()); }

}  // namespace ketstream::server

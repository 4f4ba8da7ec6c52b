#include "client/bench/load.h"

#include <algorithm>
#include <atomic>
#include <deque>
#include <format>
#include <future>
#include <iostream>

#include "absl/status/status_macros.h"
#include "absl/time/clock.h"
#include "client/bench/gpu_copy.h"
#include "client/bench/workload.h"

namespace ketstream::bench {
namespace {

class Loader {
 public:
  Loader(const Settings& settings, const Workload& workload)
      : settings_(settings), workload_(workload) {}

  absl::Status Prepare() {
    ABSL_ASSIGN_OR_RETURN(auto client, Client::Connect(settings_.server, settings_.client));
    ABSL_ASSIGN_OR_RETURN(auto stream, client.OpenStream(settings_.encoding, settings_.stream));
    result_.device = client.description().devices.at(0).model;
    result_.shared_host_memory = stream.shares_host_memory();
    stream_ = std::make_unique<Stream>(std::move(stream));
    for (size_t i = 0; i < workload_.size() && settings_.source != Source::kMemory; ++i) {
      ABSL_ASSIGN_OR_RETURN(auto rows,
                            stream_->Borrow(settings_.rows, settings_.columns, DataType::kFloat64,
                                            settings_.source == Source::kGpu));
      if (rows.on_gpu()) {
        ABSL_RETURN_IF_ERROR(GpuCopy(settings_.stream.gpu.value_or(0), rows.data(),
                                     workload_.batch(i).data(), rows.bytes()));
      } else {
        std::ranges::copy(workload_.batch(i), rows.values<double>().begin());
      }
      borrowed_.push_back(rows);
    }
    std::atomic<uint64_t> unseen = 0;
    return Run(settings_.warmup, absl::Now() + absl::Seconds(2), unseen);
  }

  absl::Status Run(uint64_t batches, absl::Time deadline, std::atomic<uint64_t>& progress) {
    result_.latencies.clear();
    result_.checked_rows = 0;
    std::deque<absl::Time> sent_at;
    for (uint64_t sent = 0, received = 0;;) {
      if (const absl::Time now = absl::Now();
          sent < batches && now < deadline && !stream_->full()) {
        sent_at.push_back(now);
        ABSL_RETURN_IF_ERROR(Send(sent++));
        continue;
      }
      if (received == sent) return absl::OkStatus();
      ABSL_ASSIGN_OR_RETURN(auto states, stream_->Receive());
      result_.latencies.push_back(absl::ToDoubleSeconds(absl::Now() - sent_at.front()));
      sent_at.pop_front();
      const bool last = received + 1 == sent && (sent == batches || absl::Now() >= deadline);
      if (last || (received + 1) % settings_.check_every == 0) {
        ABSL_RETURN_IF_ERROR(workload_.Check(received, states));
        ++result_.checked_rows;
      }
      ++received;
      ++progress;
    }
  }

  const LoadResult& result() const { return result_; }

 private:
  absl::Status Send(uint64_t number) {
    if (!borrowed_.empty()) return stream_->Send(borrowed_[number % borrowed_.size()]);
    return stream_->Send(Rows::Of(workload_.batch(number), settings_.columns));
  }

  const Settings& settings_;
  const Workload& workload_;
  std::unique_ptr<Stream> stream_;
  std::vector<Array> borrowed_;
  LoadResult result_;
};

// Calls `work` for each loader on a thread of its own, and `tick` each second until all are done.
template <typename Work, typename Tick>
absl::Status InParallel(std::vector<Loader>& loaders, Work work, Tick tick) {
  std::vector<std::future<absl::Status>> outcomes;
  outcomes.reserve(loaders.size());
  for (Loader& loader : loaders)
    outcomes.push_back(std::async(std::launch::async, work, std::ref(loader)));
  absl::Status status;
  auto next = std::chrono::steady_clock::now() + std::chrono::seconds(1);
  for (std::future<absl::Status>& outcome : outcomes) {
    for (; outcome.wait_until(next) == std::future_status::timeout; next += std::chrono::seconds(1))
      tick();
    status.Update(outcome.get());
  }
  return status;
}

}  // namespace

absl::StatusOr<LoadResult> RunLoad(const Settings& settings) {
  ABSL_ASSIGN_OR_RETURN(auto workload, Workload::Create(settings));
  std::vector<Loader> loaders;
  loaders.reserve(settings.clients);
  for (int i = 0; i < settings.clients; ++i) loaders.emplace_back(settings, workload);
  ABSL_RETURN_IF_ERROR(InParallel(loaders, &Loader::Prepare, [] {}));

  const bool timed = settings.duration > absl::ZeroDuration();
  std::atomic<uint64_t> progress = 0;
  uint64_t reported = 0;
  int elapsed = 0;
  const absl::Time start = absl::Now();
  ABSL_RETURN_IF_ERROR(InParallel(
      loaders,
      [&](Loader& loader) {
        return timed ? loader.Run(UINT64_MAX, start + settings.duration, progress)
                     : loader.Run(settings.batches, absl::InfiniteFuture(), progress);
      },
      [&] {
        const uint64_t done = progress;
        std::cerr << std::format("{:4} s {:10} batches {:12} vectors/s\n", ++elapsed, done,
                                 (done - std::exchange(reported, done)) * settings.rows);
      }));
  const double seconds = absl::ToDoubleSeconds(absl::Now() - start);

  LoadResult total = loaders.front().result();
  total.seconds = seconds;
  for (const Loader& loader : std::span(loaders).subspan(1)) {
    const LoadResult& own = loader.result();
    total.checked_rows += own.checked_rows;
    total.latencies.insert(total.latencies.end(), own.latencies.begin(), own.latencies.end());
  }
  std::ranges::sort(total.latencies);
  return total;
}

}  // namespace ketstream::bench

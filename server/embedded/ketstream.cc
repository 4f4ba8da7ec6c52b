#include "server/embedded/ketstream.h"

#include <algorithm>

#include "absl/status/status_macros.h"
#include "absl/strings/str_join.h"
#include "common/error.h"
#include "server/embedded/process.h"
#include "server/wire/conversions.h"

namespace ketstream::embedded {
namespace {

// ketstream_free deletes the copy.
void HandOut(std::string_view bytes, KetstreamBytes* reply) {
  if (bytes.empty()) return;
  char* const copy = new char[bytes.size()];
  std::ranges::copy(bytes, copy);
  *reply = {copy, bytes.size()};
}

// Leaves `reply` empty if there is no memory for the bytes that `make` returns, or for their copy.
template <typename Make>
void TryToHandOut(Make make, KetstreamBytes* reply) {
  CatchingFailures([&] {
    HandOut(make(), reply);
    return absl::OkStatus();
  }).IgnoreError();
}

int Answer(const absl::Status& status, KetstreamBytes* reply) {
  if (status.ok()) return KETSTREAM_DONE;
  TryToHandOut([&] { return server::ErrorOf(status).SerializeAsString(); }, reply);
  return KETSTREAM_FAILED;
}

template <typename Action>
int WithHost(KetstreamBytes* reply, Action action) {
  const Visit visit;
  Host* host = visit.host();
  return Answer(CatchingFailures([&] { return host != nullptr ? action(*host) : Visit::NoHost(); }),
                reply);
}

std::shared_ptr<Batch> FindBatch(uint64_t number) {
  const Visit visit;
  return visit.host() != nullptr ? visit.host()->batches().Find(number) : nullptr;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): this is C.
extern "C" {

const char* ketstream_version() { return KETSTREAM_VERSION; }

void ketstream_free(const KetstreamBytes* reply) { delete[] reply->data; }

int ketstream_open(KetstreamLimits* limits, KetstreamBytes* reply) {
  const absl::StatusOr<KetstreamLimits> opened = CatchingFailures(OpenHost);
  if (opened.ok()) *limits = *opened;
  return Answer(opened.status(), reply);
}

int ketstream_take_notice(KetstreamBytes* reply) {
  const Visit visit;
  Host* host = visit.host();
  if (host != nullptr) TryToHandOut([&] { return host->engines().TakeNotice(); }, reply);
  return KETSTREAM_DONE;
}

int ketstream_describe(KetstreamBytes* reply) {
  return WithHost(reply, [&](Host& host) -> absl::Status {
    ABSL_ASSIGN_OR_RETURN(const v1::DescribeResponse description, host.Describe());
    HandOut(description.SerializeAsString(), reply);
    return absl::OkStatus();
  });
}

int ketstream_check_gpu(int32_t gpu, const KetstreamBytes* engine, KetstreamBytes* reply) {
  return WithHost(reply, [&](Host& host) { return host.engines().CheckGpu(gpu, View(*engine)); });
}

int ketstream_prepare(const KetstreamCall* call, KetstreamRoute* route, KetstreamBytes* reply) {
  return WithHost(reply, [&](Host& host) -> absl::Status {
    ABSL_ASSIGN_OR_RETURN(const auto prepared, host.Prepare(*call));
    const bool is_on_gpu = prepared->route.is_on_gpu();
    *route = {.is_on_gpu = is_on_gpu ? 1 : 0, .is_short = prepared->is_short ? 1 : 0};
    HandOut(absl::StrJoin(host.engines().Names(is_on_gpu), ","), reply);
    return absl::OkStatus();
  });
}

int ketstream_run(const KetstreamCall* call, const KetstreamArrays* arrays) {
  const Visit visit;
  Host* host = visit.host();
  const auto run = [&]() -> absl::StatusOr<bool> {
    return host->RunShort(*call, *arrays) && !host->engines().has_notice();
  };
  return host != nullptr && CatchingFailures(run).value_or(false) ? 1 : 0;
}

int ketstream_start(uint64_t batch, const KetstreamCall* call, const KetstreamArrays* arrays,
                    uint64_t reference, KetstreamBytes* reply) {
  return WithHost(reply, [&](Host& host) {
    return host.batches().Add(
        batch, [&] { return host.Start(*call, *arrays, host.batches().Find(reference).get()); });
  });
}

int ketstream_wait(uint64_t batch, double seconds, uint64_t* entries, KetstreamBytes* reply) {
  bool is_running = false;
  const absl::Status status = CatchingFailures([&] {
    const std::shared_ptr<Batch> found = FindBatch(batch);
    if (found == nullptr) return Error(Cause::kCancelled, "it was cancelled");
    const Batch::Progress progress = found->Wait(absl::Seconds(seconds));
    *entries = progress.entries;
    is_running = !progress.has_ended;
    if (progress.has_ended && progress.status.ok()) {
      HandOut({reinterpret_cast<const char*>(progress.output.data.get()), progress.output.bytes},
              reply);
    }
    return progress.status;
  });
  return is_running ? KETSTREAM_RUNNING : Answer(status, reply);
}

void ketstream_cancel(uint64_t batch) {
  if (const std::shared_ptr<Batch> found = FindBatch(batch)) found->Cancel();
}

void ketstream_release(uint64_t batch) {
  const Visit visit;
  if (visit.host() != nullptr) visit.host()->batches().Release(batch);
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)

}  // namespace ketstream::embedded

#include "client/cpp/src/call.h"

#include "client/cpp/src/headers.h"
#include "common/spin.h"
#include "common/status_macros.h"

namespace ketstream::client {
namespace {

constexpr size_t kMaxHeaderBytes = size_t{128} << 10U;

size_t InlineBytes(const Pending& batch) {
  return batch.header.has_input() ? 0 : batch.input.bytes();
}

}  // namespace

Call::Call(const Session& session, size_t connection, v1::Route route, Workspace* workspace)
    : session_(session),
      workspace_(workspace),
      call_(session.endpoint().stub(connection).Encode(session.endpoint().Authorised(context_))) {
  *request_.mutable_route() = std::move(route);
  writer_ = std::jthread(&Call::WriteLoop, this);
  reader_ = std::jthread(&Call::ReadLoop, this);
}

Call::~Call() {
  absl::ReleasableMutexLock lock(mutex_);
  closing_ = true;
  const auto answered = [this]()
                            ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) { return unanswered_.empty(); };
  const bool clean = mutex_.AwaitWithTimeout(absl::Condition(&answered),
                                             absl::Seconds(workspace_ != nullptr ? 5 : 0));
  // The server then ends the call as soon as it sees the half-close.
  const auto ended = [this]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) { return !broken_.ok(); };
  if (clean && mutex_.AwaitWithTimeout(absl::Condition(&ended), absl::Seconds(1))) return;
  lock.Release();
  context_.TryCancel();
}

void Call::Send(const std::shared_ptr<Pending>& batch) {
  {
    const absl::MutexLock lock(mutex_);
    if (!broken_.ok()) {
      batch->status = broken_;
      batch->done = true;
      return;
    }
    // A small batch with none ahead of it goes sooner than the writer would wake.
    const bool direct = unanswered_.empty() && InlineBytes(*batch) <= kChunkBytes / 16;
    unanswered_.push_back(batch);
    if (!direct) return unsent_.push_back(batch);
  }
  Write({&batch, 1});
}

bool Call::ShouldBeReplaced() {
  if (workspace_ != nullptr) return false;
  const absl::MutexLock lock(mutex_);
  return IsTransient(broken_) || absl::Now() - opened_ > session_.max_call_age();
}

bool Call::Wait(const Pending& batch, absl::Duration timeout) {
  const auto done = [&] { return batch.done.load(); };
  if (SpinUntil(done, std::chrono::microseconds(400))) return true;
  const absl::MutexLock lock(mutex_);
  return mutex_.AwaitWithTimeout(absl::Condition(&done), timeout);
}

void Call::WriteLoop() {
  const auto has_work = [this]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return !unsent_.empty() || closing_;
  };
  while (true) {
    std::vector<std::shared_ptr<Pending>> batches;
    {
      const absl::MutexLock lock(mutex_, absl::Condition(&has_work));
      batches.swap(unsent_);
    }
    if (batches.empty()) break;
    Write(batches);
  }
  const absl::MutexLock lock(write_mutex_);
  if (writable_) call_->WritesDone();
}

void Call::Write(std::span<const std::shared_ptr<Pending>> batches) {
  const absl::MutexLock lock(write_mutex_);
  size_t header_bytes = 0;
  const auto flush = [&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(write_mutex_) {
    // After a failure, the reader learns why.
    writable_ = writable_ && call_->Write(request_);
    request_.Clear();
    header_bytes = 0;
  };
  for (const std::shared_ptr<Pending>& batch : batches) {
    *request_.add_batches() = batch->header;
    header_bytes += batch->header.ByteSizeLong();
    std::string_view rest(static_cast<const char*>(batch->input.data()), InlineBytes(*batch));
    // A batch that is done by now has been refused.
    while (!rest.empty() && !batch->done) {
      const std::string_view chunk = rest.substr(0, kChunkBytes);
      rest.remove_prefix(chunk.size());
      request_.set_data(absl::MakeCordFromExternal(chunk, [owner = batch->input] {}));
      flush();
    }
    if (header_bytes > kMaxHeaderBytes) flush();
  }
  if (header_bytes > 0) flush();
}

void Call::ReadLoop() {
  v1::EncodeResponse response;
  absl::Status status;
  while (call_->Read(&response)) {
    if (status.ok()) status = Take(response);
    if (!status.ok()) context_.TryCancel();
  }
  {
    const absl::MutexLock lock(write_mutex_);
    writable_ = false;
    status.Update(session_.endpoint().Outcome(call_->Finish(), context_));
  }
  const absl::MutexLock lock(mutex_);
  // A call that has done all its work may still lose its status as an aged connection closes.
  const bool complete = closing_ && unanswered_.empty();
  if (!status.ok() && !complete && workspace_ != nullptr) workspace_->Retire();
  broken_ = status.ok() ? absl::UnavailableError("the stream has ended") : status;
  for (const auto& batch : std::exchange(unanswered_, {})) {
    if (Storage* storage = Storage::Of(batch->output)) storage->abandoned = true;
    batch->status = broken_;
    batch->done = true;
  }
}

absl::Status Call::Take(const v1::EncodeResponse& response) {
  for (const v1::Reply& reply : response.replies()) {
    KETSTREAM_TRY(Start(reply));
    if (expected_ == 0) Settle();
  }
  const absl::Cord& data = response.data();
  if (data.empty()) return absl::OkStatus();
  if (arriving_ == nullptr || data.size() > expected_ - received_) return Garbled();
  if (arriving_->status.ok()) {
    std::ignore = absl::CopyCordToSpan(
        data, {static_cast<char*>(arriving_->output.data()) + received_, data.size()});
  }
  received_ += data.size();
  if (received_ == expected_) Settle();
  return absl::OkStatus();
}

absl::Status Call::Start(const v1::Reply& reply) {
  {
    const absl::MutexLock lock(mutex_);
    if (arriving_ != nullptr || unanswered_.empty()) return Garbled();
    arriving_ = unanswered_.front().get();
  }
  if (reply.batch_id() != arriving_->header.id()) return Garbled();
  expected_ = reply.inline_bytes();
  received_ = 0;
  if (reply.has_error()) {
    arriving_->status = StatusOf(reply.error());
  } else if (!arriving_->header.has_output()) {
    const absl::StatusOr<Array> output = Storage::OnHeap(session_.heap(), arriving_->output_layout);
    arriving_->status = output.status();
    if (output.ok()) arriving_->output = *output;
    if (output.ok() && output->bytes() != expected_) return Garbled();
  } else if (expected_ > 0) {
    return Garbled();
  }
  return absl::OkStatus();
}

void Call::Settle() {
  const absl::MutexLock lock(mutex_);
  std::exchange(arriving_, nullptr)->done = true;
  unanswered_.pop_front();
}

}  // namespace ketstream::client

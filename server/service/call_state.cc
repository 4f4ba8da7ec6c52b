#include "server/service/call_state.h"

#include <format>

namespace ketstream::server {

CallState::Action CallState::Next(const Replies& replies, absl::Time now) {
  if (ended_) return Action::kNone;
  if (stopped_ && writing_)
    return std::exchange(aborted_, true) ? Action::kNone : Start(Action::kAbort);
  if (input_ == Input::kThenIdle && replies.empty && running_ == 0 && !stopped_) {
    input_ = Input::kClosed;
    return Action::kGoIdle;
  }
  const bool open = input_ != Input::kClosed && input_ != Input::kThenIdle;
  const bool takes_input = !stopped_ && open && (!draining_ || mid_batch_);
  if (takes_input && (input_ == Input::kReady || (input_ == Input::kNoRoom && replies.has_room))) {
    input_ = Input::kTaking;
    return Start(Action::kTake);
  }
  if (takes_input && input_ == Input::kWanted) {
    input_ = Input::kReading;
    if (std::exchange(progressed_, false)) read_since_ = now;
    return Start(Action::kRead);
  }
  if (!writing_ && replies.has_response) {
    writing_ = true;
    write_since_ = now;
    return Start(Action::kWrite);
  }
  if (takes_input || writing_ || running_ > 0 || !replies.empty) return Action::kNone;
  if (open && !idle_ && !stopped_) status_.Update(ShuttingDown());
  ended_ = true;
  return Action::kEnd;
}

CallState::Action CallState::Start(Action action) {
  ++running_;
  return action;
}

void CallState::SetInput(Input input, bool mid_batch) {
  input_ = input;
  mid_batch_ = mid_batch;
}

void CallState::Fail(absl::Status status) {
  if (!ended_) status_.Update(std::move(status));
}

bool CallState::Stop(absl::Status reason) {
  if (stopped_ || ended_) return false;
  stopped_ = true;
  status_ = std::move(reason);
  return true;
}

std::optional<std::string> CallState::Stall(const Limits& limits, bool holds_only_a_reference,
                                            absl::Time now) const {
  if (stopped_ || ended_) return std::nullopt;
  const bool unread = writing_ && now - write_since_ > limits.stall_timeout;
  const bool unsent =
      input_ == Input::kReading && mid_batch_ && now - read_since_ > limits.stall_timeout;
  if (unread || unsent) {
    return std::format("the client {} for {} (--stall_timeout)",
                       unread ? "read nothing" : "left a batch unfinished",
                       absl::FormatDuration(limits.stall_timeout));
  }
  if (!holds_only_a_reference || now - write_since_ <= limits.reference_timeout)
    return std::nullopt;
  return std::format("the client sent no query for {} (--reference_timeout)",
                     absl::FormatDuration(limits.reference_timeout));
}

}  // namespace ketstream::server

// What a call is doing, and what it should do next. It performs nothing itself.
#pragma once

#include <optional>
#include <string>

#include "absl/status/status.h"
#include "server/service/limits.h"

namespace ketstream::server {

// Not thread-safe.
class CallState {
 public:
  enum class Input : uint8_t {
    kWanted,
    kReading,
    kReady,     // The request has more to take in.
    kTaking,    // A thread is doing so, or memory is being reserved for its batch.
    kNoRoom,    // The next batch waits for replies to go.
    kThenIdle,  // The stream has had its last request, and the call is to be kept.
    kClosed,
  };
  // Next returns each once. Those from kRead on then count as running, until Done.
  enum class Action : uint8_t { kNone, kGoIdle, kEnd, kRead, kTake, kWrite, kAbort };

  // What it needs to know of the unanswered batches.
  struct Replies {
    bool empty;
    bool has_room;
    bool has_response;
  };

  Action Next(const Replies& replies, absl::Time now);
  void Done() { --running_; }

  // `mid_batch` is whether a batch holds memory and lacks some of its rows.
  void SetInput(Input input, bool mid_batch);
  // Only a read that brings a header, rows or a part of a definition starts the stall clock again.
  void OnRead(bool is_empty) {
    input_ = Input::kReady;
    progressed_ = !is_empty;
  }
  void OnWritten() { writing_ = false; }
  void set_idle(bool idle) { idle_ = idle; }
  // The call ends with the first such status, once it has answered its batches.
  void Fail(absl::Status status);
  // It takes no further batch.
  void Drain() { draining_ = true; }
  // It answers nothing more. False if it has stopped or ended already.
  bool Stop(absl::Status reason);

  bool takes_batches() const { return !stopped_ && !draining_; }
  // Whether the server is busy with a request, as while it compiles a circuit.
  bool is_taking() const { return input_ == Input::kTaking; }
  bool is_idle() const { return idle_; }
  const absl::Status& status() const { return status_; }

  // Why the client has kept the call waiting too long with memory held, if it has.
  std::optional<std::string> Stall(const Limits& limits, bool holds_only_a_reference,
                                   absl::Time now) const;

 private:
  Action Start(Action action);

  Input input_ = Input::kWanted;
  bool mid_batch_ = false;
  bool progressed_ = true;
  bool idle_ = false;
  bool writing_ = false;
  absl::Time read_since_;
  absl::Time write_since_;
  // The call can't end under a running action.
  int running_ = 0;
  bool draining_ = false;
  bool stopped_ = false;
  bool aborted_ = false;
  bool ended_ = false;
  absl::Status status_;
};

}  // namespace ketstream::server

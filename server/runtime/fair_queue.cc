#include "server/runtime/fair_queue.h"

#include <algorithm>

#include "absl/time/clock.h"
#include "common/spin.h"

namespace ketstream::server {
namespace {

// With more users than this, those who have no work are forgotten even if they are ahead.
constexpr size_t kMostKeptUsers = 64;
// A user with one call has nothing queued while its step runs, but hasn't been away. So it may stay
// this many seconds behind the others.
constexpr double kMostCredit = 0.05;

}  // namespace

void ActiveUsers::Add(UserKey user, int change) {
  const absl::MutexLock lock(mutex_);
  Presence& own = users_[user];
  own.queues += change;
  own.counts_until = own.queues > 0 ? absl::InfiniteFuture() : absl::Now() + linger_;
}

int ActiveUsers::Count() {
  const absl::MutexLock lock(mutex_);
  if (users_.size() > 1) {
    absl::erase_if(
        users_, [now = absl::Now()](const auto& each) { return each.second.counts_until <= now; });
  }
  return static_cast<int>(users_.size());
}

void FairQueue::Push(Submission submission, bool has_started) {
  const UserKey key = submission.listener->user();
  const absl::MutexLock lock(mutex_);
  User& user = users_[key];
  const bool was_empty = user.flows.empty();
  if (was_empty) user.start = std::max(user.start, clock_ - (user.is_active() ? kMostCredit : 0));
  if (!user.is_active()) active_.Add(key, 1);
  user.flows.Push(std::move(submission), has_started);
  ++size_;
  if (was_empty && !watched_) pushed_.Signal();
}

FairQueue::Users::pointer FairQueue::Next(const Running& running) {
  const int width = std::max(workers_ / std::max(active_.Count(), 1), 1);
  const auto end_of = [](const User& user) { return user.start + user.flows.front().seconds; };
  Users::pointer next = nullptr;
  for (auto& each : users_) {
    const User& user = each.second;
    if (user.flows.empty()) continue;
    if (user.groups >= width && std::ranges::count(running, each.first, &RunningUser::key) == 0)
      continue;
    if (next == nullptr || end_of(user) < end_of(next->second)) next = &each;
  }
  return next;
}

std::vector<Submission> FairQueue::PopGroup(size_t max_count, double max_seconds,
                                            Running& running) {
  const absl::MutexLock lock(mutex_);
  for (const auto& [key, excess_seconds] : running) {
    User& user = users_.at(key);
    user.start += excess_seconds;
    --user.groups;
    if (!user.is_active()) active_.Add(key, -1);
  }
  running.clear();
  if (users_.size() > 1) {
    const bool are_many = users_.size() > kMostKeptUsers;
    absl::erase_if(users_, [are_many, clock = clock_](const auto& each) {
      return !each.second.is_active() && (are_many || each.second.start <= clock);
    });
  }
  if (size_ == 0 && !watched_) {
    // About one round trip of a Python client's over TCP, so that its next batch finds a consumer
    // awake.
    constexpr std::chrono::microseconds kSpin(1000);
    watched_ = true;
    mutex_.unlock();
    SpinUntil([&] { return size_ > 0; }, kSpin);
    mutex_.lock();
    watched_ = false;
  }
  // If steps wait only for their users' width, each of those users has a consumer that will return.
  Users::pointer next = Next(running);
  for (; next == nullptr && !closed_; next = Next(running)) pushed_.Wait(&mutex_);

  std::vector<Submission> group;
  group.reserve(std::min<size_t>(max_count, size_));
  for (double seconds = 0; next != nullptr && group.size() < max_count; next = Next(running)) {
    auto& [key, user] = *next;
    seconds += user.flows.front().seconds;
    if (!group.empty() && seconds > max_seconds) break;
    group.push_back(user.flows.Pop());
    clock_ = std::max(clock_, user.start);
    user.start += group.back().seconds;
    if (std::ranges::count(running, key, &RunningUser::key) > 0) continue;
    running.push_back({key});
    ++user.groups;
  }
  size_ -= group.size();
  if (size_ > 0 && Next({}) != nullptr) pushed_.Signal();
  return group;
}

std::deque<Submission> FairQueue::Withdraw(const WorkListener& listener) {
  const absl::MutexLock lock(mutex_);
  const auto found = users_.find(listener.user());
  if (found == users_.end()) return {};
  std::deque<Submission> withdrawn = found->second.flows.Withdraw(&listener);
  size_ -= withdrawn.size();
  if (!withdrawn.empty() && !found->second.is_active()) active_.Add(found->first, -1);
  return withdrawn;
}

void FairQueue::Close() {
  const absl::MutexLock lock(mutex_);
  closed_ = true;
  pushed_.SignalAll();
}

}  // namespace ketstream::server

// What the client does on one of the caller's GPUs.
#pragma once

#include <cstddef>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "common/descriptors.h"

namespace ketstream::client {

// A point in the process's work on a GPU.
class Fence {
 public:
  virtual ~Fence() = default;
  virtual bool Passed() = 0;
  virtual absl::Status Wait() = 0;
};

// Works in the device's primary context, which is the one that the CUDA runtime uses, and leaves
// the calling thread's current context as it was. Thread-safe.
class Gpu {
 public:
  static absl::StatusOr<std::shared_ptr<Gpu>> Open(int ordinal);
  virtual ~Gpu() = default;

  virtual const std::string& uuid() const = 0;

  // A mapping's last owner unmaps it, and waits for no work.
  using Mapping = std::shared_ptr<std::byte>;
  virtual absl::StatusOr<Mapping> Import(const Descriptor& descriptor, size_t bytes) = 0;
  virtual absl::StatusOr<Mapping> OpenIpcHandle(std::string_view handle) = 0;

  // Memory of this process's own. Its last owner frees it, which waits for the queued work.
  virtual absl::StatusOr<Mapping> Allocate(size_t bytes) = 0;

  // Keeps this thread's calls from breaking another's capture of a CUDA graph.
  virtual void AllowCaptures() = 0;

  // Covers all that is queued so far, on every stream. It breaks any capture of a CUDA graph.
  virtual absl::StatusOr<std::unique_ptr<Fence>> RecordFence() = 0;

  // Waits for the same work. After AllowCaptures on this thread, it breaks no capture.
  virtual absl::Status WaitForAll() = 0;

  // Copies `bytes`, which may be none, after the work on `stream`, and waits for both.
  virtual absl::Status Copy(void* to, const void* from, size_t bytes, void* stream) = 0;
};

}  // namespace ketstream::client

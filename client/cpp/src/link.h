// What gRPC calls and doorbells have in common.
#pragma once

#include <atomic>
#include <functional>

#include "client/cpp/src/definition.h"
#include "client/cpp/src/storage.h"
#include "ketstream/gram.h"

namespace ketstream::client {

// A batch between Send and Receive.
struct Pending {
  v1::Batch header;
  // The one that the header names, if any.
  std::shared_ptr<const Definition> circuit;
  // Set if it is known that no batch follows.
  bool last = false;
  Array input;
  // The slot that the header names, or else where inline states go. If it is empty, they get memory
  // when they start to arrive.
  Array output;
  Layout output_layout;
  // For a Gram matrix, which arrives in tiles and has no `output`. Link::Wait calls this with each
  // tile, and returns false at once if this does.
  std::function<bool(GramTile tile)> take_tile;
  absl::Status status;
  // Set if a link that had been kept was refused as a whole, which says nothing about a new one.
  bool unheard = false;
  // Once this is set, only the stream touches the rest.
  std::atomic<bool> done = false;

  // `slot_in_use` says that the server may still write the states.
  void Fail(absl::Status error, bool slot_in_use) {
    if (Storage* storage = Storage::Of(output); storage != nullptr && slot_in_use)
      storage->abandoned = true;
    status = std::move(error);
    done = true;
  }
};

// Carries one stream after another, for one thread at a time. Destroying it cancels its batches.
class Link {
 public:
  virtual ~Link() = default;

  // Never waits for the server.
  virtual void Send(const std::shared_ptr<Pending>& batch) = 0;

  // Returns whether the batch is done.
  virtual bool Wait(const Pending& batch, absl::Time deadline) = 0;

  // Whether later batches belong on this link. If not, a new one may go to another replica.
  virtual bool IsUp() = 0;

  // Whether a proxy would let so many more bytes of requests through.
  virtual bool HasRoomFor(uint64_t /*bytes*/) { return true; }

  // If every batch has been answered, readies the link for another stream and returns true.
  virtual bool GoIdle() = 0;

  // Starts to end the link, and returns whether all of its slots are free or abandoned by
  // `deadline`. Until then it must be called again, since that is what stops the server's work.
  virtual bool Close(absl::Time deadline) = 0;
};

}  // namespace ketstream::client

// A circuit on its way to a server, which each link sends only once.
#pragma once

#include <array>

#include "ketstream/client.h"
#include "ketstream/v1/encoder.pb.h"

namespace ketstream::client {

struct Definition {
  // How many a call keeps.
  static constexpr uint32_t kNumbers = 16;

  explicit Definition(const v1::Circuit& message);
  // Null for an encoding that has no circuit.
  static std::shared_ptr<const Definition> Of(const Encoding& encoding) {
    return encoding.circuit ? encoding.circuit->definition_ : nullptr;
  }

  // Circuits take the numbers in turn, so the latest ones don't share any.
  uint32_t number() const { return serial % kNumbers + 1; }

  // No other in the process has it, and none has zero.
  uint64_t serial;
  int qubits;
  uint32_t inputs;
  std::string serialized;
};

// What one link's server has of the circuits.
class SentCircuits {
 public:
  // Calls `send` with each piece that the server lacks. If that returns false so does this, and the
  // next call goes on from there.
  template <typename Send>
  bool Complete(const Definition* circuit, Send send) {
    // It fits a doorbell's packet.
    constexpr size_t kPieceBytes = size_t{60} << 10U;
    if (circuit == nullptr || serials_[circuit->number() - 1] == circuit->serial) return true;
    if (std::exchange(partial_, circuit->serial) != circuit->serial) offset_ = 0;
    uint64_t& serial = serials_[circuit->number() - 1] = 0;
    for (; offset_ < circuit->serialized.size(); offset_ += kPieceBytes) {
      v1::Definition piece;
      piece.set_number(offset_ == 0 ? circuit->number() : 0);
      piece.set_size(offset_ == 0 ? circuit->serialized.size() : 0);
      piece.set_data(circuit->serialized.substr(offset_, kPieceBytes));
      if (!send(std::move(piece))) return false;
    }
    serial = std::exchange(partial_, 0);
    return true;
  }

 private:
  std::array<uint64_t, Definition::kNumbers> serials_ = {};
  // The circuit that has partly gone, and how far.
  uint64_t partial_ = 0;
  size_t offset_ = 0;
};

}  // namespace ketstream::client

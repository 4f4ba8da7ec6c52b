#include "server/service/definitions.h"

#include <format>

#include "absl/status/status_macros.h"
#include "server/service/admission.h"
#include "server/wire/conversions.h"

namespace ketstream::server {
namespace {

constexpr uint32_t kMostDefinitions = 16;
// For a circuit that stands in a batch's own header.
constexpr uint32_t kOwnNumber = UINT32_MAX;

}  // namespace

std::optional<Definitions::Whole> Definitions::Start(uint32_t number,
                                                     absl::StatusOr<ProgramCache::Text> text) {
  if (!text.ok()) {
    Set(number, text.status());
    return std::nullopt;
  }
  Set(number,
      Error(Cause::kBadFraming, std::format("circuit {} lacks some of its pieces", number)));
  return Whole{number, *std::move(text)};
}

absl::StatusOr<bool> Definitions::Expect(const v1::Definition& piece, ProgramCache& cache,
                                         absl::AnyInvocable<void()> retry) {
  if (piece.number() > kMostDefinitions || (piece.number() == 0 && !is_partial())) {
    return Error(Cause::kBadFraming, std::format("a definition's number is from 1 to {}, not {}",
                                                 kMostDefinitions, piece.number()));
  }
  if (piece.number() == 0) return true;
  // A call never waits for the room that its own unfinished circuit holds.
  arriving_.reset();
  missing_ = 0;
  absl::StatusOr<ProgramCache::Text> text = cache.NewText(piece.size(), std::move(retry));
  if (text.ok() && *text == nullptr) return false;
  arriving_ = Start(piece.number(), std::move(text));
  missing_ = piece.size();
  return true;
}

absl::StatusOr<std::optional<Definitions::Whole>> Definitions::Take(const v1::Definition& piece) {
  if (piece.data().size() > missing_) {
    return Error(Cause::kBadFraming, "a definition's pieces have more bytes than its size");
  }
  missing_ -= piece.data().size();
  if (arriving_) arriving_->text->Append(piece.data());
  return is_partial() ? std::nullopt : std::exchange(arriving_, {});
}

std::optional<Definitions::Whole> Definitions::TakeOwn(v1::Batch& header, ProgramCache& cache) {
  v1::Encoding& encoding = *header.mutable_encoding();
  const auto start = [&](const google::protobuf::Message& message, ProgramText::Form form) {
    return Start(kOwnNumber, cache.TextOf(message.SerializeAsString(), form));
  };
  std::optional<Whole> whole;
  if (!encoding.has_circuit()) {
    if (encoding.circuit_number() != 0 || !UseOf(header).IsSlow(encoding.qubits()))
      return std::nullopt;
    v1::Batch wanted;
    wanted.mutable_encoding()->Swap(&encoding);
    wanted.set_columns(CompiledColumns(header));
    wanted.set_role(MethodOf(header.role()) == Method::kGram ? v1::ROLE_SYMMETRIC : header.role());
    whole = start(wanted, ProgramText::Form::kEncoding);
  } else if (encoding.circuit_number() != 0) {
    Set(kOwnNumber,
        Error(Cause::kBadEncoding, "the encoding has both a circuit and a circuit's number"));
  } else {
    whole = start(encoding.circuit(), ProgramText::Form::kCircuit);
  }
  encoding.clear_circuit();
  encoding.set_circuit_number(kOwnNumber);
  return whole;
}

ProgramCache::Result Definitions::Find(const v1::Encoding& encoding) const {
  const auto found = entries_.find(encoding.circuit_number());
  if (found == entries_.end()) {
    return Error(Cause::kBadFraming, std::format("the call has had no definition of circuit {}",
                                                 encoding.circuit_number()));
  }
  ABSL_ASSIGN_OR_RETURN(auto program, found->second.program);
  ABSL_ASSIGN_OR_RETURN(auto options, OptionsOf(encoding));
  if (!(encoding.name().empty() || encoding.name() == kernels::kCircuitName) ||
      !OptionNames(options).empty()) {
    return Error(Cause::kBadEncoding,
                 "a circuit goes with no other encoding's name, and no options");
  }
  if (encoding.qubits() != 0 && encoding.qubits() != program->qubits) {
    return Error(Cause::kBadEncoding, std::format("the circuit has {} qubits, not {}",
                                                  program->qubits, encoding.qubits()));
  }
  return program;
}

void Definitions::Sleep() {
  arriving_.reset();
  missing_ = 0;
  entries_.erase(kOwnNumber);
  for (auto& [number, entry] : entries_) {
    if (entry.program.ok() && *entry.program != nullptr)
      entry.asleep = std::exchange(*entry.program, nullptr);
    // One that found no room counts as dropped, so that its client sends it again.
    if (DetailsOf(entry.program.status()).cause == Cause::kOutOfMemory) entry.program = nullptr;
  }
}

bool Definitions::Wake(uint32_t number) {
  const auto found = entries_.find(number);
  if (found == entries_.end() || !found->second.program.ok()) return true;
  std::shared_ptr<const kernels::Program>& program = *found->second.program;
  if (program == nullptr) program = found->second.asleep.lock();
  return program != nullptr;
}

}  // namespace ketstream::server

#include "server/service/programs.h"

#include "absl/log/check.h"
#include "absl/status/status_macros.h"
#include "server/wire/circuit.h"
#include "server/wire/conversions.h"

namespace ketstream::server {
namespace {

v1::Batch HeaderIn(const ProgramText& text) {
  v1::Batch header;
  CHECK(header.ParseFromString(text.bytes()));
  return header;
}

bool IsShort(const ProgramText& text) {
  if (text.bytes().size() > kLongestShortText) return false;
  if (text.form() == ProgramText::Form::kCircuit) return true;
  const v1::Encoding encoding = HeaderIn(text).encoding();
  // The gates of an encoding that is too wide for states grow with its qubits and repetitions.
  return encoding.reps() <= 8 && int64_t{std::max(encoding.reps(), 2)} * encoding.qubits() <= 2048;
}

absl::StatusOr<kernels::Request> RequestIn(const ProgramText& text, uint64_t memory) {
  if (text.form() == ProgramText::Form::kEncoding) return RequestOf(HeaderIn(text));
  ABSL_ASSIGN_OR_RETURN(auto source, ParseCircuit(text.bytes(), memory));
  return kernels::Request{.circuit =
                              std::make_shared<const kernels::circuit::Circuit>(std::move(source))};
}

}  // namespace

ProgramCache::Result ProgramOf(const v1::Batch& header, const Definitions& definitions,
                               ProgramCache& cache) {
  if (header.encoding().circuit_number() != 0) return definitions.Find(header.encoding());
  thread_local std::string key;  // It saves an allocation for each batch.
  WriteProgramKey(header, key);
  if (std::shared_ptr<const kernels::Program> known = cache.Find(key)) return known;
  ABSL_ASSIGN_OR_RETURN(auto request, RequestOf(header));
  return cache.CompileNow(key, request);
}

ProgramCache::Order OrderFor(ProgramCache::Text text) {
  const bool is_short = IsShort(*text);
  return {std::move(text), is_short, RequestIn};
}

}  // namespace ketstream::server

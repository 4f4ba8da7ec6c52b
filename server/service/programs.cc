#include "server/service/programs.h"

#include "absl/log/check.h"
#include "common/status_macros.h"
#include "server/service/wire.h"

namespace ketstream::server {
namespace {

// A full cache is emptied. The programs that are in use soon come back.
constexpr uint64_t kCacheBytes = uint64_t{1} << 20U;

}  // namespace

absl::StatusOr<kernels::Plan> Programs::PlanOf(const v1::Batch& header, kernels::Purpose purpose,
                                               const Definitions& definitions) {
  KETSTREAM_LET(request, RowsOf(header));
  const v1::Encoding& encoding = header.encoding();
  KETSTREAM_LET(program, encoding.circuit_number() != 0 ? definitions.Find(encoding)
                                                        : Find(encoding, purpose));
  return kernels::Bind(std::move(program), request, limits_);
}

absl::StatusOr<std::shared_ptr<const kernels::Program>> Programs::Find(const v1::Encoding& encoding,
                                                                       kernels::Purpose purpose) {
  thread_local std::string key;  // It saves an allocation for each batch.
  CHECK(encoding.SerializeToString(&key));
  key.push_back(static_cast<char>(purpose));
  {
    const absl::MutexLock lock(mutex_);
    if (const auto found = known_.find(key); found != known_.end()) return found->second;
  }
  KETSTREAM_LET(request, RequestOf(encoding, purpose));
  KETSTREAM_LET(program, kernels::Compile(request, limits_));
  const absl::MutexLock lock(mutex_);
  if (bytes_ > kCacheBytes) {
    known_.clear();
    bytes_ = 0;
  }
  bytes_ += key.size() + sizeof(kernels::Program);
  known_.emplace(key, program);
  return program;
}

}  // namespace ketstream::server

#include "server/service/programs.h"

#include "absl/log/check.h"
#include "absl/status/status_macros.h"
#include "server/service/wire.h"

namespace ketstream::server {
namespace {

// A full cache is emptied. The programs that are in use soon come back.
constexpr uint64_t kCacheBytes = uint64_t{4} << 20U;

}  // namespace

absl::StatusOr<kernels::Plan> Programs::PlanOf(const v1::Batch& header,
                                               const Definitions& definitions) {
  ABSL_ASSIGN_OR_RETURN(auto request, RowsOf(header));
  const v1::Encoding& encoding = header.encoding();
  ABSL_ASSIGN_OR_RETURN(auto program,
                        encoding.circuit_number() != 0 ? definitions.Find(encoding) : Find(header));
  return kernels::Bind(std::move(program), request, limits_);
}

absl::StatusOr<std::shared_ptr<const kernels::Program>> Programs::Find(const v1::Batch& header) {
  thread_local std::string key;  // It saves an allocation for each batch.
  CHECK(header.encoding().SerializeToString(&key));
  key.push_back(static_cast<char>(PurposeOf(header.role())));
  const uint64_t columns = CompiledColumns(header);
  key.append(reinterpret_cast<const char*>(&columns), sizeof(columns));
  {
    const absl::MutexLock lock(mutex_);
    if (const auto found = known_.find(key); found != known_.end()) return found->second;
  }
  ABSL_ASSIGN_OR_RETURN(auto request, RequestOf(header));
  ABSL_ASSIGN_OR_RETURN(auto program, kernels::Compile(request, limits_));
  const absl::MutexLock lock(mutex_);
  if (bytes_ > kCacheBytes) {
    known_.clear();
    bytes_ = 0;
  }
  bytes_ += key.size() + BytesOf(*program);
  known_.emplace(key, program);
  return program;
}

}  // namespace ketstream::server

// A serialized circuit on its way to the compiler, and the budget for all of those.
#pragma once

#include <openssl/evp.h>

#include <memory>
#include <string>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/synchronization/mutex.h"

namespace ketstream::server {

// Counts the bytes of the texts that are arriving or wait for the compiler. Thread-safe. It must
// outlive its texts.
class TextBudget {
 public:
  explicit TextBudget(uint64_t limit) : limit_(limit) {}

  uint64_t used() const;

  // Charges `bytes` if they fit, or if no other text is there. Otherwise it returns false, and
  // calls `retry` once when some room is free. `retry` must not block: its thread may hold locks.
  bool TryCharge(uint64_t bytes, absl::AnyInvocable<void()> retry);
  // Charges `bytes` even beyond the limit.
  void Charge(uint64_t bytes);
  void Refund(uint64_t bytes);

 private:
  const uint64_t limit_;
  mutable absl::Mutex mutex_;
  uint64_t used_ ABSL_GUARDED_BY(mutex_) = 0;
  std::vector<absl::AnyInvocable<void()>> waiting_ ABSL_GUARDED_BY(mutex_);
};

class ProgramText {
 public:
  // The message is a Circuit, or a Batch with only what it takes to compile its encoding.
  enum class Form : uint8_t { kCircuit, kEncoding };

  // An empty text with room for `size` bytes. The caller has charged those, and this refunds them.
  ProgramText(TextBudget& budget, uint64_t size, Form form);
  ProgramText(const ProgramText&) = delete;
  ProgramText& operator=(const ProgramText&) = delete;
  ~ProgramText();

  // Each piece is hashed as it comes, so that no thread spends long on one text.
  void Append(std::string_view piece);

  Form form() const { return form_; }
  const std::string& bytes() const { return bytes_; }
  // The SHA-256 of the form and the bytes. Nothing may be appended afterwards.
  const std::string& Digest();

 private:
  TextBudget& budget_;
  const uint64_t size_;
  const Form form_;
  std::string bytes_;
  std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> hash_;
  std::string digest_;
};

}  // namespace ketstream::server

#include "server/runtime/program_text.h"

#include <openssl/sha.h>

#include "absl/log/check.h"

namespace ketstream::server {

uint64_t TextBudget::used() const {
  const absl::MutexLock lock(mutex_);
  return used_;
}

bool TextBudget::TryCharge(uint64_t bytes, absl::AnyInvocable<void()> retry) {
  const absl::MutexLock lock(mutex_);
  if (used_ > 0 && used_ + bytes > limit_) {
    waiting_.push_back(std::move(retry));
    return false;
  }
  used_ += bytes;
  return true;
}

void TextBudget::Charge(uint64_t bytes) {
  const absl::MutexLock lock(mutex_);
  used_ += bytes;
}

void TextBudget::Refund(uint64_t bytes) {
  absl::ReleasableMutexLock lock(mutex_);
  used_ -= bytes;
  std::vector<absl::AnyInvocable<void()>> waiting = std::exchange(waiting_, {});
  lock.Release();
  for (absl::AnyInvocable<void()>& retry : waiting) retry();
}

ProgramText::ProgramText(TextBudget& budget, uint64_t size, Form form)
    : budget_(budget), size_(size), form_(form), hash_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  bytes_.reserve(size);
  CHECK(EVP_DigestInit_ex(hash_.get(), EVP_sha256(), nullptr) == 1);
  CHECK(EVP_DigestUpdate(hash_.get(), &form_, sizeof(form_)) == 1);
}

ProgramText::~ProgramText() {
  std::string().swap(bytes_);  // The memory goes before another text is let in.
  budget_.Refund(size_);
}

void ProgramText::Append(std::string_view piece) {
  bytes_.append(piece);
  CHECK(EVP_DigestUpdate(hash_.get(), piece.data(), piece.size()) == 1);
}

const std::string& ProgramText::Digest() {
  if (digest_.empty()) {
    digest_.resize(SHA256_DIGEST_LENGTH);
    CHECK(EVP_DigestFinal_ex(hash_.get(), reinterpret_cast<uint8_t*>(digest_.data()), nullptr) ==
          1);
  }
  return digest_;
}

}  // namespace ketstream::server

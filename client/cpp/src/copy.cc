#include "client/cpp/src/copy.h"

#include <algorithm>
#include <cstring>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

namespace ketstream::client {
namespace {

constexpr size_t kMinPiece = size_t{64} << 10U;
constexpr size_t kMaxPiece = size_t{1} << 20U;

// Stores past the cache, which saves reading each line of the destination first.
void StreamingCopy(char* to, const char* from, size_t bytes) {
  size_t done = 0;
#ifdef __SSE2__
  // NOLINTBEGIN(portability-simd-intrinsics): the standard library has no such store.
  for (; done + sizeof(__m128i) <= bytes; done += sizeof(__m128i)) {
    _mm_stream_si128(reinterpret_cast<__m128i*>(to + done),
                     _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + done)));
  }
  _mm_sfence();
  // NOLINTEND(portability-simd-intrinsics)
#endif
  std::memcpy(to + done, from + done, bytes - done);
}

}  // namespace

void ParallelCopy(ThreadPool& pool, void* to, const void* from, size_t bytes) {
  const size_t piece =
      std::clamp(bytes / pool.threads() / kMinPiece * kMinPiece, kMinPiece, kMaxPiece);
  pool.ForEach(static_cast<int64_t>((bytes + piece - 1) / piece), [&](int64_t index) {
    const size_t start = index * piece;
    StreamingCopy(static_cast<char*>(to) + start, static_cast<const char*>(from) + start,
                  std::min(piece, bytes - start));
  });
}

}  // namespace ketstream::client

// Abseil comes built without ThreadSanitizer, which therefore can't see its locks. The linker's
// --wrap sends the project's calls through these, which say what each one means.
#include <sanitizer/tsan_interface.h>

#include <cstdint>

#include "absl/synchronization/mutex.h"

// NOLINTBEGIN(bugprone-reserved-identifier,bugprone-macro-parentheses,readability-identifier-naming)
extern "C" void AnnotateIgnoreReadsBegin(const char* file, int line);
extern "C" void AnnotateIgnoreReadsEnd(const char* file, int line);

namespace {

// Meanwhile Abseil may evaluate any waiter's condition, under the lock.
class InsideAbseil {
 public:
  InsideAbseil(void* mutex, bool releases, bool acquires) : mutex_(mutex), acquires_(acquires) {
    if (releases) __tsan_release(mutex);
    AnnotateIgnoreReadsBegin(__FILE__, __LINE__);
  }
  ~InsideAbseil() {
    AnnotateIgnoreReadsEnd(__FILE__, __LINE__);
    if (acquires_) __tsan_acquire(mutex_);
  }

 private:
  void* mutex_;
  bool acquires_;
};

}  // namespace

// CMake defines each SYMBOL, and wraps it. All of their arguments are passed as words.
#define KETSTREAM_WRAP(name, SYMBOL, mutex, releases, acquires)                           \
  bool Real##name(void* a, void* b, uint64_t c, uint64_t d) __asm__("__real_" SYMBOL);    \
  bool Wrapped##name(void* a, void* b, uint64_t c, uint64_t d) __asm__("__wrap_" SYMBOL); \
  bool Wrapped##name(void* a, void* b, uint64_t c, uint64_t d) {                          \
    const InsideAbseil inside(mutex, releases, acquires);                                 \
    return Real##name(a, b, c, d);                                                        \
  }

#ifdef KETSTREAM_LOCK
// Only an Abseil that was built with ThreadSanitizer has this.
void absl::Mutex::Dtor() { __tsan_mutex_destroy(this, __tsan_mutex_not_static); }

KETSTREAM_WRAP(Lock, KETSTREAM_LOCK, a, false, true)
KETSTREAM_WRAP(Unlock, KETSTREAM_UNLOCK, a, true, false)
KETSTREAM_WRAP(Release, KETSTREAM_RELEASE, *static_cast<void**>(a), true, false)
KETSTREAM_WRAP(LockWhen, KETSTREAM_LOCK_WHEN, a, false, true)
KETSTREAM_WRAP(Await, KETSTREAM_AWAIT, a, true, true)
KETSTREAM_WRAP(Wait, KETSTREAM_WAIT, b, true, true)
#endif
// NOLINTEND(bugprone-reserved-identifier,bugprone-macro-parentheses,readability-identifier-naming)

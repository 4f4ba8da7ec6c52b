# Applies KETSTREAM_SANITIZE to every target.
add_compile_options(-fsanitize=${KETSTREAM_SANITIZE} -g1 -fno-omit-frame-pointer)
add_link_options(-fsanitize=${KETSTREAM_SANITIZE})
set(CMAKE_CXX_FLAGS_RELEASE "-O1 -DNDEBUG")
# Or Abseil's hash tables would have another layout than in the prebuilt libraries.
add_compile_definitions(NDEBUG_SANITIZER)

# Shows Abseil's locks to ThreadSanitizer. tests/support/tsan_mutex.cc says why.
function(ketstream_wrap_mutexes target)
  string(REGEX MATCH "^[0-9]+" release ${absl_VERSION})
  set(absl _ZN4absl12lts_${release})
  set(timeout NS0_24synchronization_internal13KernelTimeoutE)
  set(names LOCK UNLOCK RELEASE LOCK_WHEN AWAIT WAIT)
  set(symbols 5Mutex4lockEv 5Mutex6unlockEv 19ReleasableMutexLock7ReleaseEv
    5Mutex14LockWhenCommonERKNS0_9ConditionE${timeout}b
    5Mutex11AwaitCommonERKNS0_9ConditionE${timeout} 7CondVar10WaitCommonEPNS0_5MutexE${timeout})
  target_sources(${target} PRIVATE ${PROJECT_SOURCE_DIR}/tests/support/tsan_mutex.cc)
  foreach(name symbol IN ZIP_LISTS names symbols)
    target_compile_definitions(${target} PRIVATE KETSTREAM_${name}="${absl}${symbol}")
    target_link_options(${target} PRIVATE LINKER:--wrap=${absl}${symbol})
  endforeach()
endfunction()

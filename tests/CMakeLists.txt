find_package(GTest CONFIG REQUIRED)
include(GoogleTest)

add_library(ketstream_test_support STATIC
  reference/circuit_oracle.cc reference/oracle.cc support/backend.cc support/batches.cc
  support/circuits.cc support/emulated_blocks.cc)
target_link_libraries(ketstream_test_support PUBLIC ketstream_cpu ketstream_operations absl::check)
if(KETSTREAM_CUDA)
  target_sources(ketstream_test_support PRIVATE
    support/cuda_backend.cc support/cuda_batch.cc support/squared_norm.cu)
endif()
# The oracle's values are finite, so its complex products need no NaN recovery.
set_source_files_properties(reference/circuit_oracle.cc reference/oracle.cc
  PROPERTIES COMPILE_OPTIONS -fcx-limited-range)

# Suites named Huge* get the label "long".
function(ketstream_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES")
  add_executable(${name} ${arg_SOURCES})
  target_link_libraries(${name} PRIVATE ${arg_LIBRARIES} ketstream_test_support GTest::gmock_main)
  target_compile_options(${name} PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-O1>)
  install(TARGETS ${name} COMPONENT tests EXCLUDE_FROM_ALL)
  gtest_discover_tests(${name} NO_PRETTY_VALUES TEST_FILTER "-Huge*" PROPERTIES TIMEOUT 300)
  gtest_discover_tests(${name} NO_PRETTY_VALUES TEST_FILTER "Huge*" PROPERTIES LABELS long)
endfunction()

ketstream_test(ketstream-kernel-tests SOURCES
  kernels/compiler/compiler_test.cc kernels/compiler/small_test.cc kernels/compiler/stages_test.cc
  kernels/cuda/blas_version_test.cc kernels/cuda/layered_passes_test.cc kernels/cuda/table_store_test.cc
  kernels/encodings/encodings_test.cc kernels/encodings/faults_test.cc kernels/encodings/large_test.cc
  kernels/encodings/values_test.cc
  kernels/math/residues_test.cc
  kernels/operations/circuit_test.cc kernels/operations/methods_test.cc
  kernels/operations/tiling_test.cc kernels/operations/training_test.cc)

ketstream_test(ketstream-server-tests
  SOURCES server/memory_defaults_test.cc server/service/batch_stream_test.cc
  LIBRARIES ketstream_server)

ketstream_test(ketstream-runtime-tests
  SOURCES server/runtime/fair_queue_test.cc server/runtime/memory_pool_test.cc server/runtime/runtime_test.cc
  LIBRARIES ketstream_runtime)
if(KETSTREAM_SANITIZE STREQUAL thread)
  ketstream_wrap_mutexes(ketstream-runtime-tests)
  ketstream_wrap_mutexes(ketstream-server-tests)
elseif(KETSTREAM_SANITIZE MATCHES fuzzer)
  foreach(kind circuit stream)
    add_executable(ketstream-${kind}-fuzzer server/service/${kind}_fuzzer.cc)
    target_link_libraries(ketstream-${kind}-fuzzer
      PRIVATE ketstream_service ketstream_test_support GTest::gtest)
    target_link_options(ketstream-${kind}-fuzzer PRIVATE -fsanitize=fuzzer)
  endforeach()
endif()

add_executable(ketstream-failing-server server/failing_server.cc)
target_link_libraries(ketstream-failing-server PRIVATE ketstream_server)

add_executable(ketstream-driven-client client/driven_client.cc)
target_link_libraries(ketstream-driven-client
  PRIVATE ketstream::client ketstream_options absl::log_initialize absl::status_builder OpenSSL::Crypto)

ketstream_test(ketstream-client-tests
  SOURCES client/arena_test.cc client/circuit_test.cc client/client_test.cc client/gram_test.cc
    client/soak_test.cc support/server_process.cc
  LIBRARIES ketstream::client absl::check)
if(KETSTREAM_SANITIZE STREQUAL thread)
  ketstream_wrap_mutexes(ketstream_client)
  ketstream_wrap_mutexes(ketstream-client-tests)
else()
  add_dependencies(ketstream-client-tests ketstream-server)
endif()
if(KETSTREAM_CUDA)
  target_sources(ketstream-client-tests PRIVATE client/gpu_test.cc client/slow_copy.cu)
  target_link_libraries(ketstream-driven-client PRIVATE CUDA::cudart_static)
  target_sources(ketstream-failing-server PRIVATE server/trap.cu)
endif()

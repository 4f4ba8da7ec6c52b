# The other benchmarks are Python modules, which need no building.
find_package(benchmark CONFIG REQUIRED)

add_executable(ketstream-executor-benchmark executor_benchmark.cc)
target_link_libraries(ketstream-executor-benchmark PRIVATE ketstream_test_support benchmark::benchmark)

if(KETSTREAM_CUDA)
  add_executable(ketstream-kernel-benchmark floors.cu kernel_benchmark.cc)
  target_link_libraries(ketstream-kernel-benchmark PRIVATE ketstream_test_support benchmark::benchmark)
  install(TARGETS ketstream-kernel-benchmark COMPONENT tests EXCLUDE_FROM_ALL)
endif()

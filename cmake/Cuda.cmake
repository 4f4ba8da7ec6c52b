# Enables CUDA. Unless CMAKE_CUDA_ARCHITECTURES is given, it compiles for this machine's GPU alone,
# or for sm_90 if there is none.
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)
  execute_process(COMMAND nvidia-smi --list-gpus RESULT_VARIABLE no_gpu OUTPUT_QUIET ERROR_QUIET)
  if(no_gpu STREQUAL "0")
    set(CMAKE_CUDA_ARCHITECTURES native CACHE STRING "")
  else()
    set(CMAKE_CUDA_ARCHITECTURES 90 CACHE STRING "")
  endif()
endif()
set(CMAKE_CUDA_STANDARD 20)
set(CMAKE_CUDA_STANDARD_REQUIRED ON)
enable_language(CUDA)
# The static runtime loads the driver on first use, so the same binary starts without one.
find_package(CUDAToolkit 13.0 REQUIRED)

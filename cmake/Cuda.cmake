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
# NVIDIA's notes for CUDA 13.2 Update 2 describe the fault, as issue 6111901.
if(CMAKE_CUDA_COMPILER_VERSION VERSION_LESS 13.2.86)
  message(FATAL_ERROR
    "nvcc ${CMAKE_CUDA_COMPILER_VERSION} can leave corrupt values in registers after nested "
    "divergence, which these kernels have. Use CUDA 13.2 Update 2 (nvcc 13.2.86) or later, as "
    "./dev does, or set -DKETSTREAM_CUDA=OFF.")
endif()
# NVIDIA's wheels have no plain libcudart.so, by which FindCUDAToolkit locates the libraries. It
# would take those of another toolkit on the machine.
find_library(CUDA_CUDART libcudart.so.13
  PATHS ${CMAKE_CUDA_HOST_IMPLICIT_LINK_DIRECTORIES} NO_DEFAULT_PATH)
# The static runtime loads the driver on first use, so the same binary starts without one.
find_package(CUDAToolkit REQUIRED)
# The server loads cuBLAS by name, and in the build tree it finds the toolkit's.
list(APPEND CMAKE_BUILD_RPATH ${CUDAToolkit_LIBRARY_DIR})

cmake_minimum_required(VERSION 3.25)
# The version is kept in the Python package, which has to know it even as plain source.
set(version_file ${CMAKE_CURRENT_SOURCE_DIR}/client/python/src/ketstream/__init__.py)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${version_file})
file(STRINGS ${version_file} version_line REGEX "^__version__")
string(REGEX MATCH "[0-9.]+" version "${version_line}")
project(ketstream VERSION ${version} LANGUAGES CXX)

include(CheckLanguage)
include(GNUInstallDirs)

if(NOT DEFINED KETSTREAM_CUDA)
  check_language(CUDA)
endif()
if(CMAKE_CUDA_COMPILER)
  set(cuda_found ON)
endif()
option(KETSTREAM_CUDA "Build the CUDA engine and the client's GPU support" ${cuda_found})
option(KETSTREAM_TESTS "Build the tests and benchmarks" ON)
option(KETSTREAM_WERROR "Treat warnings as errors" OFF)
set(KETSTREAM_SANITIZE "" CACHE STRING "A value for -fsanitize, such as address,undefined")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
# Most of a source's time goes to the headers of gRPC and Abseil, so a target's are compiled as one.
option(CMAKE_UNITY_BUILD "Compile each target's sources together" ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_INSTALL_RPATH "$ORIGIN;$ORIGIN/../${CMAKE_INSTALL_LIBDIR}")
# A dependency sets this part-way, so a second configure would change the flags and rebuild it all.
set(THREADS_PREFER_PTHREAD_FLAG ON)

if(KETSTREAM_CUDA)
  include(cmake/Cuda.cmake)
endif()
if(KETSTREAM_SANITIZE)
  include(cmake/Sanitize.cmake)
endif()
find_package(absl CONFIG REQUIRED)
find_package(Protobuf CONFIG REQUIRED)
find_package(gRPC CONFIG REQUIRED)
find_package(OpenBLAS CONFIG REQUIRED)
find_package(OpenSSL 3 REQUIRED)
find_package(opentelemetry-cpp CONFIG REQUIRED COMPONENTS exporters_otlp_grpc)
find_package(prometheus-cpp CONFIG REQUIRED)
find_package(spdlog CONFIG REQUIRED)

# What every target of the project is compiled with.
add_library(ketstream_options INTERFACE)
target_include_directories(ketstream_options INTERFACE ${PROJECT_SOURCE_DIR})
target_compile_definitions(ketstream_options INTERFACE KETSTREAM_CUDA=$<BOOL:${KETSTREAM_CUDA}>)
target_compile_options(ketstream_options INTERFACE
  $<$<COMPILE_LANGUAGE:CXX>:-Wall -Wextra -Wno-missing-field-initializers>
  # Later versions mangle a constructor of Abseil's Cord otherwise than the prebuilt library has it.
  $<$<COMPILE_LANG_AND_ID:CXX,Clang>:-fclang-abi-compat=17 -Wno-unknown-pragmas>
  # GCC sees uninitialised values in a StatusOr that holds an error.
  $<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-maybe-uninitialized>
  $<$<AND:$<COMPILE_LANGUAGE:CXX>,$<BOOL:${KETSTREAM_WERROR}>>:-Werror>
  $<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr>
  # Line numbers are for the profiler and the sanitizers, and are most of the kernels' size.
  $<$<AND:$<COMPILE_LANGUAGE:CUDA>,$<BOOL:${KETSTREAM_TESTS}>>:-lineinfo>)

include(cmake/Folders.cmake)
add_subdirectory(common)
add_subdirectory(kernels)
add_subdirectory(proto)
add_subdirectory(server)
add_subdirectory(client/cpp)
add_subdirectory(client/bench)
if(KETSTREAM_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(benchmarks)
endif()

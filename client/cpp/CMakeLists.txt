add_library(ketstream_client SHARED
  src/arena.cc src/background.cc src/backoff.cc src/call.cc src/circuit.cc src/client.cc
  src/copy.cc src/credentials.cc src/derivatives.cc src/doorbell.cc src/encode.cc src/endpoint.cc
  src/fork.cc src/gram_call.cc src/headers.cc src/heap.cc src/outage.cc src/overload.cc src/proxy.cc
  src/session.cc src/storage.cc src/stream_state.cc src/workspace.cc
  $<IF:$<BOOL:${KETSTREAM_CUDA}>,src/gpu.cc,src/no_cuda.cc>)
add_library(ketstream::client ALIAS ketstream_client)
set_target_properties(ketstream_client PROPERTIES EXPORT_NAME client SOVERSION 0)
target_compile_features(ketstream_client PUBLIC cxx_std_20)
target_include_directories(ketstream_client PUBLIC
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(ketstream_client
  PUBLIC absl::status absl::statusor absl::time
  PRIVATE $<BUILD_INTERFACE:ketstream_credentials> ketstream_proto)

include(CMakePackageConfigHelpers)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/ketstream)
write_basic_package_version_file(ketstream-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(TARGETS ketstream_client EXPORT ketstream-targets)
install(EXPORT ketstream-targets NAMESPACE ketstream:: DESTINATION ${package_dir})
install(FILES ketstream-config.cmake ${CMAKE_CURRENT_BINARY_DIR}/ketstream-config-version.cmake
  DESTINATION ${package_dir})
install(DIRECTORY include/ketstream TYPE INCLUDE)

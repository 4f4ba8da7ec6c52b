# Each folder is a target, and links only those above it in this file. The runtime links no gRPC.
ketstream_folder(runtime LINKS ketstream_cpu ketstream_operations
  absl::any_invocable absl::check absl::flat_hash_map absl::node_hash_map OpenSSL::Crypto spdlog::spdlog
  ${CMAKE_DL_LIBS})
if(KETSTREAM_CUDA)
  set_source_files_properties(runtime/no_cuda.cc PROPERTIES HEADER_FILE_ONLY ON)
  target_link_libraries(ketstream_runtime PRIVATE CUDA::nvtx3)
endif()

# Whatever links this brings the messages' code, so that a process has only one copy of it.
ketstream_folder(wire LINKS ketstream_runtime ketstream_message_headers)
target_compile_definitions(ketstream_wire PUBLIC KETSTREAM_VERSION="${PROJECT_VERSION}")

ketstream_folder(telemetry LINKS ketstream_runtime absl::log_initialize prometheus-cpp::pull protobuf::libprotobuf
  opentelemetry-cpp::otlp_grpc_exporter utf8_range::utf8_validity ${CMAKE_DL_LIBS})
target_compile_definitions(ketstream_telemetry PUBLIC KETSTREAM_VERSION="${PROJECT_VERSION}")

ketstream_folder(service LINKS ketstream_telemetry ketstream_wire ketstream_credentials ketstream_proto)

# The runtime for a caller's own process, as libketstream_embedded.so. It exports only its C interface.
ketstream_folder(embedded LINKS ketstream_wire absl::flags_marshalling)
cmake_path(GET OpenBLAS_LIBRARIES PARENT_PATH blas_folder)
find_library(KETSTREAM_STATIC_BLAS libopenblas.a HINTS ${blas_folder} REQUIRED)
add_library(ketstream_library SHARED $<TARGET_OBJECTS:ketstream_messages>)
set_target_properties(ketstream_library PROPERTIES OUTPUT_NAME ketstream_embedded LINKER_LANGUAGE CXX
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/embedded/exports.map)
target_link_libraries(ketstream_library PRIVATE
  $<LINK_LIBRARY:WHOLE_ARCHIVE,ketstream_embedded> ketstream_cpu_with_own_blas)
add_library(ketstream_cpu_with_own_blas INTERFACE)
target_link_libraries(ketstream_cpu_with_own_blas INTERFACE
  $<LINK_GROUP:RESCAN,ketstream_cpu,${KETSTREAM_STATIC_BLAS}>)
target_link_options(ketstream_library PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/embedded/exports.map,--as-needed,-z,nodelete
  LINKER:--wrap=openblas_num_threads_env,--wrap=blas_memory_alloc,--wrap=blas_memory_free)
if(NOT KETSTREAM_SANITIZE)
  target_link_options(ketstream_library PRIVATE LINKER:--no-undefined)
endif()

# All but main, so that a test can run the server with a device that fails.
add_library(ketstream_server OBJECT access.cc flags.cc memory_defaults.cc run.cc server.cc)
target_link_libraries(ketstream_server PUBLIC
  ketstream_service gRPC::grpc++_reflection absl::flags absl::flags_parse absl::log_initialize)

add_executable(ketstream-server main.cc)
target_link_libraries(ketstream-server PRIVATE ketstream_server)

add_executable(ketstream-health health_probe.cc)
target_link_libraries(ketstream-health PRIVATE ketstream_options gRPC::grpc++ absl::log_initialize)
install(TARGETS ketstream_library ketstream-server ketstream-health)

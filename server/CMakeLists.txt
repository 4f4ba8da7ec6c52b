# Each folder is a target, and links only those above it in this file. The runtime links no gRPC.
ketstream_folder(runtime LINKS ketstream_cpu ketstream_operations
  absl::any_invocable absl::check absl::flat_hash_map absl::node_hash_map OpenSSL::Crypto spdlog::spdlog)
if(KETSTREAM_CUDA)
  set_source_files_properties(runtime/no_cuda.cc PROPERTIES HEADER_FILE_ONLY ON)
  target_link_libraries(ketstream_runtime PRIVATE CUDA::nvtx3)
endif()

# Whatever links this brings the messages' code, so that a process has only one copy of it.
ketstream_folder(wire LINKS ketstream_runtime ketstream_message_headers)
target_compile_definitions(ketstream_wire PUBLIC KETSTREAM_VERSION="${PROJECT_VERSION}")

ketstream_folder(telemetry LINKS ketstream_runtime absl::log_initialize prometheus-cpp::pull protobuf::libprotobuf)
target_compile_definitions(ketstream_telemetry PUBLIC KETSTREAM_VERSION="${PROJECT_VERSION}")

ketstream_folder(service LINKS ketstream_telemetry ketstream_wire ketstream_credentials ketstream_proto)

# All but main, so that a test can run the server with a device that fails.
add_library(ketstream_server OBJECT access.cc flags.cc memory_defaults.cc run.cc server.cc)
target_link_libraries(ketstream_server PUBLIC
  ketstream_service gRPC::grpc++_reflection absl::flags absl::flags_parse absl::log_initialize)

add_executable(ketstream-server main.cc)
target_link_libraries(ketstream-server PRIVATE ketstream_server)

add_executable(ketstream-health health_probe.cc)
target_link_libraries(ketstream-health PRIVATE ketstream_options gRPC::grpc++ absl::log_initialize)
install(TARGETS ketstream-server ketstream-health)

add_library(ketstream_engine STATIC
  engine/agenda.cc engine/budget.cc engine/cpu_device.cc engine/engine.cc engine/fair_queue.cc
  engine/fleet.cc engine/gram_work.cc engine/memory_pool.cc engine/rows_work.cc engine/tiling.cc
  engine/training_work.cc engine/work.cc)
target_link_libraries(ketstream_engine PUBLIC ketstream_kernels absl::any_invocable absl::node_hash_map spdlog::spdlog)
if(KETSTREAM_CUDA)
  target_sources(ketstream_engine PRIVATE engine/cuda_device.cc engine/cuda_worker.cc)
  target_link_libraries(ketstream_engine PRIVATE ketstream_kernels_cuda CUDA::nvtx3)
else()
  target_sources(ketstream_engine PRIVATE engine/no_cuda.cc)
endif()

add_library(ketstream_service STATIC
  memory_defaults.cc
  service/batch.cc service/batch_stream.cc service/call_state.cc service/circuit_text.cc service/circuit_wire.cc
  service/circuits.cc service/definitions.cc service/descriptor_server.cc
  service/doorbell.cc service/doorbells.cc service/encoder_service.cc service/framing.cc
  service/gram_operation.cc service/messages.cc service/operation.cc
  service/plain_values.cc service/programs.cc
  service/reply_queue.cc service/states_operation.cc service/streams.cc service/tokens.cc
  service/wire.cc service/workspace.cc service/workspaces.cc telemetry/metrics.cc)
target_link_libraries(ketstream_service
  PUBLIC ketstream_credentials ketstream_engine ketstream_proto absl::flat_hash_map
  PRIVATE absl::check prometheus-cpp::pull)
target_compile_definitions(ketstream_service PUBLIC KETSTREAM_VERSION="${PROJECT_VERSION}")

# All but main, so that a test can run the server with a device that fails.
add_library(ketstream_server OBJECT access.cc byte_size.cc flags.cc run.cc server.cc telemetry/logs.cc)
target_link_libraries(ketstream_server PUBLIC
  ketstream_service gRPC::grpc++_reflection absl::flags absl::flags_parse absl::log_initialize)

add_executable(ketstream-server main.cc)
target_link_libraries(ketstream-server PRIVATE ketstream_server)

add_executable(ketstream-health health_probe.cc)
target_link_libraries(ketstream-health PRIVATE ketstream_options gRPC::grpc++ absl::log_initialize)
install(TARGETS ketstream-server ketstream-health)

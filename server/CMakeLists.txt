add_library(ketstream_engine STATIC
  engine/cpu_device.cc engine/engine.cc engine/fair_queue.cc engine/fleet.cc engine/memory_pool.cc)
target_link_libraries(ketstream_engine PUBLIC ketstream_kernels absl::any_invocable spdlog::spdlog)
if(KETSTREAM_CUDA)
  target_sources(ketstream_engine PRIVATE engine/cuda_device.cc engine/cuda_lane.cc)
  target_link_libraries(ketstream_engine PRIVATE ketstream_kernels_cuda CUDA::nvtx3)
else()
  target_sources(ketstream_engine PRIVATE engine/no_cuda.cc)
endif()

add_library(ketstream_service STATIC
  service/batch.cc service/descriptor_server.cc service/encode_stream.cc service/encoder_service.cc
  service/plain_values.cc service/reply_queue.cc service/streams.cc service/wire.cc
  service/workspace.cc service/workspaces.cc telemetry/metrics.cc)
target_link_libraries(ketstream_service
  PUBLIC ketstream_engine ketstream_proto absl::flat_hash_map
  PRIVATE absl::check prometheus-cpp::pull)

add_executable(ketstream-server byte_size.cc flags.cc main.cc server.cc)
target_link_libraries(ketstream-server PRIVATE
  ketstream_service gRPC::grpc++_reflection absl::flags absl::flags_parse absl::log_initialize)
install(TARGETS ketstream-server)

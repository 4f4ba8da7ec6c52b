add_executable(ketstream-bench bare_grpc.cc gpu_copy.cc load.cc main.cc settings.cc workload.cc)
target_link_libraries(ketstream-bench PRIVATE ketstream::client ketstream_cpu ketstream_proto
  absl::flags absl::flags_parse absl::log_initialize)
if(KETSTREAM_CUDA)
  target_link_libraries(ketstream-bench PRIVATE CUDA::cudart_static)
endif()
install(TARGETS ketstream-bench)

add_library(ketstream_common STATIC descriptors.cc error.cc machine.cc thread_pool.cc)
target_link_libraries(ketstream_common PUBLIC ketstream_options
  absl::cleanup absl::cord absl::function_ref absl::log absl::no_destructor absl::status absl::status_macros
  absl::statusor absl::strings absl::synchronization absl::time)
if(KETSTREAM_CUDA)
  target_sources(ketstream_common PRIVATE cuda_driver.cc)
  target_link_libraries(ketstream_common PUBLIC CUDA::toolkit PRIVATE ${CMAKE_DL_LIBS})
endif()

add_library(ketstream_credentials STATIC certificates.cc token_file.cc)
target_link_libraries(ketstream_credentials PUBLIC ketstream_common gRPC::grpc++ OpenSSL::SSL)

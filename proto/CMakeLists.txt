set(generated ${CMAKE_CURRENT_BINARY_DIR})
set(stem ${generated}/ketstream/v1/encoder)
add_custom_command(
  OUTPUT ${stem}.pb.cc ${stem}.pb.h ${stem}.grpc.pb.cc ${stem}.grpc.pb.h
  COMMAND protobuf::protoc -I ${CMAKE_CURRENT_SOURCE_DIR} --cpp_out=${generated}
          --grpc_out=${generated} --plugin=protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin>
          ketstream/v1/encoder.proto
  DEPENDS ketstream/v1/encoder.proto)

# The messages alone, which need no gRPC.
add_library(ketstream_messages OBJECT ${stem}.pb.cc)
target_include_directories(ketstream_messages SYSTEM PRIVATE ${generated})
target_link_libraries(ketstream_messages PUBLIC protobuf::libprotobuf)

add_library(ketstream_message_headers INTERFACE)
target_include_directories(ketstream_message_headers SYSTEM INTERFACE ${generated})
target_link_libraries(ketstream_message_headers INTERFACE protobuf::libprotobuf)
add_dependencies(ketstream_message_headers ketstream_messages)

# Shared, because protobuf aborts a process that holds two copies of one file's descriptors.
add_library(ketstream_proto SHARED $<TARGET_OBJECTS:ketstream_messages> ${stem}.grpc.pb.cc)
add_dependencies(ketstream_proto ketstream_messages)
target_include_directories(ketstream_proto SYSTEM PUBLIC $<BUILD_INTERFACE:${generated}>)
target_link_libraries(ketstream_proto PUBLIC
  $<BUILD_INTERFACE:gRPC::grpc++> $<BUILD_INTERFACE:protobuf::libprotobuf>)

install(TARGETS ketstream_proto EXPORT ketstream-targets)
install(DIRECTORY ketstream DESTINATION ${CMAKE_INSTALL_DATADIR}/ketstream/proto)

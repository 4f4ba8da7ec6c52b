# A project of its own, which uses an installed Ketstream.
cmake_minimum_required(VERSION 3.25)
project(ketstream_example CXX)

find_package(ketstream CONFIG REQUIRED)
add_executable(example example.cc)
target_link_libraries(example PRIVATE ketstream::client)

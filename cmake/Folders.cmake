# Makes the static library ketstream_NAME from the sources in the folder NAME and below it.
# scripts/check_includes.py reads these calls, and lets a folder include only what it links.
function(ketstream_folder name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" LINKS)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${name}/*.cc ${name}/*.cu)
  if(NOT KETSTREAM_CUDA)
    list(FILTER sources EXCLUDE REGEX "\\.cu$|/cuda_[a-z]+\\.cc$")
  endif()
  add_library(ketstream_${name} STATIC ${sources})
  target_link_libraries(ketstream_${name} PUBLIC ${arg_LINKS})
endfunction()

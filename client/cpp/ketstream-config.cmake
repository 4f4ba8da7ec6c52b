# Provides ketstream::client.
include(CMakeFindDependencyMacro)
find_dependency(absl CONFIG)
include("${CMAKE_CURRENT_LIST_DIR}/ketstream-targets.cmake")

# Each folder is a target, and links only those above it in this file.
ketstream_folder(math LINKS ketstream_common)
ketstream_folder(circuit LINKS ketstream_math)
ketstream_folder(compiler LINKS ketstream_circuit)
ketstream_folder(encodings LINKS ketstream_compiler)
ketstream_folder(backend LINKS ketstream_encodings)
ketstream_folder(work LINKS ketstream_backend)
ketstream_folder(cpu LINKS ketstream_backend)
ketstream_folder(cuda LINKS ketstream_backend)
ketstream_folder(operations LINKS ketstream_work ketstream_cuda absl::flat_hash_map)

# Without fused multiply-adds, a vectorised loop and its tail give the same bits.
foreach(folder math circuit compiler encodings backend cpu operations)
  target_compile_options(ketstream_${folder} PRIVATE
    $<$<COMPILE_LANGUAGE:CXX>:-ffp-contract=off -fno-math-errno>)
endforeach()

# A program links the shared OpenBLAS. The library for callers' processes brings a copy of its own.
target_link_libraries(ketstream_cpu INTERFACE
  $<$<STREQUAL:$<TARGET_PROPERTY:TYPE>,EXECUTABLE>:${OpenBLAS_LIBRARIES}>)
target_include_directories(ketstream_cpu SYSTEM PRIVATE ${OpenBLAS_INCLUDE_DIRS})
target_compile_options(ketstream_cpu PRIVATE -O3)
# The families use the same names for their own constants.
set_source_files_properties(
  cpu/chain.cc cpu/circuit_tiles.cc cpu/gram.cc cpu/layered.cc cpu/normalise.cc cpu/product.cc
  cpu/pauli_chain.cc cpu/paulis.cc cpu/small.cc
  PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
# Their vectors are wider than the baseline's, and never cross a call that isn't inlined. They
# are written by hand, so -O3 would only unroll them, and take four times as long. They have no
# loop tails, and gain by fused multiply-adds.
set_source_files_properties(cpu/circuit_tiles.cc cpu/pauli_chain.cc cpu/paulis.cc cpu/small.cc
  PROPERTIES COMPILE_OPTIONS "-Wno-psabi;-O2;-ffp-contract=fast")
set_source_files_properties(cpu/chain.cc PROPERTIES COMPILE_OPTIONS -Wno-psabi)

set_target_properties(ketstream_cuda PROPERTIES UNITY_BUILD OFF)
if(KETSTREAM_CUDA)
  target_link_libraries(ketstream_cuda PUBLIC CUDA::cudart_static)
else()
  # These need no toolkit, and have tests of their own.
  set_target_properties(ketstream_cuda PROPERTIES SOURCES
    "cuda/executor_costs.cc;cuda/layered_passes.cc;cuda/small_launch.cc;cuda/table_store.cc")
endif()

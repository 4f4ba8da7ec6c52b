add_library(ketstream_kernels STATIC
  catalogue.cc circuit_of.cc encodings.cc error.cc fault.cc gram.cc loop.cc row_check.cc
  chain/chain.cc chain/loops.cc math/residues.cc
  circuit/adjoint.cc circuit/check.cc circuit/compiled.cc circuit/emitter.cc circuit/layout.cc
  circuit/expressions.cc circuit/footprint.cc circuit/fuser.cc circuit/lower.cc circuit/schedule.cc circuit/unitary.cc
  cpu/chain.cc cpu/circuit.cc cpu/circuit_tiles.cc cpu/gram.cc cpu/jobs.cc cpu/kernels.cc cpu/layered.cc
  cpu/normalise.cc cpu/product.cc
  cuda/layered_passes.cc
  training/chain_expectations.cc
  training/expectations.cc training/gradient.cc training/observables.cc training/task.cc)
target_link_libraries(ketstream_kernels
  PUBLIC ketstream_common
  PRIVATE absl::cord absl::no_destructor absl::strings ${OpenBLAS_LIBRARIES})
target_include_directories(ketstream_kernels SYSTEM PRIVATE ${OpenBLAS_INCLUDE_DIRS})
# The families use the same names for their own constants.
set_source_files_properties(
  cpu/chain.cc cpu/circuit_tiles.cc cpu/gram.cc cpu/layered.cc cpu/normalise.cc cpu/product.cc
  PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
# Their vectors are wider than the baseline's, and never cross a call that isn't inlined. They
# are written by hand, so -O3 would only unroll them, and take four times as long.
set_source_files_properties(cpu/circuit_tiles.cc PROPERTIES COMPILE_OPTIONS "-Wno-psabi;-O2")
set_source_files_properties(cpu/chain.cc PROPERTIES COMPILE_OPTIONS -Wno-psabi)
# Without fused multiply-adds, every instruction set and every loop tail gives the same bits.
target_compile_options(ketstream_kernels PRIVATE -O3 -ffp-contract=off -fno-math-errno)

if(KETSTREAM_CUDA)
  add_library(ketstream_kernels_cuda STATIC
    cuda/blas.cc cuda/chain.cu cuda/circuit.cu cuda/circuit_loops.cc cuda/encode.cu cuda/gram.cu
    cuda/gram_loops.cc cuda/residues.cu
    cuda/job_loops.cc cuda/jobs.cu cuda/kernels.cc cuda/status.cc cuda/backward.cu
    cuda/layered_complex64.cu cuda/layered_complex128.cu
    cuda/normalise.cu cuda/product.cu)
  target_link_libraries(ketstream_kernels_cuda PUBLIC ketstream_kernels CUDA::cudart_static)
  set_target_properties(ketstream_kernels_cuda PROPERTIES UNITY_BUILD OFF)
endif()

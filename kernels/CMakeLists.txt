add_library(ketstream_kernels STATIC
  catalogue.cc encodings.cc error.cc fault.cc
  cpu/encode.cc cpu/layered.cc cpu/normalise.cc cpu/product.cc
  cuda/layered_passes.cc)
target_link_libraries(ketstream_kernels
  PUBLIC ketstream_common
  PRIVATE absl::cord absl::no_destructor absl::strings)
# Without fused multiply-adds, every instruction set and every loop tail gives the same bits.
target_compile_options(ketstream_kernels PRIVATE -O3 -ffp-contract=off -fno-math-errno)

if(KETSTREAM_CUDA)
  add_library(ketstream_kernels_cuda STATIC
    cuda/encode.cu cuda/layered_complex64.cu cuda/layered_complex128.cu cuda/normalise.cu
    cuda/product.cu)
  target_link_libraries(ketstream_kernels_cuda PUBLIC ketstream_kernels CUDA::cudart_static)
endif()

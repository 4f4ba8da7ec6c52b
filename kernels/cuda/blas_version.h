// Which versions of cuBLAS the server refuses. It is the host's, so the build can't choose it.
#pragma once

namespace ketstream::kernels::cuda {

// On compute capabilities 10 and 11, such as a B200's, a product could be wrong if it ran beside
// another kernel that used tensor memory, as the products of two workers do. NVIDIA's issue 5807900
// is mended in cuBLAS 13.3, and in the patches 13.1.1 and 13.2.2.
//
// `version` is 10,000 times the major number, 100 times the minor one, and the patch.
constexpr bool IsFaultyBlas(int version, int capability_major) {
  const bool is_mended = version >= 13'02'02 || (version >= 13'01'01 && version < 13'02'00);
  return !is_mended && (capability_major == 10 || capability_major == 11);
}

}  // namespace ketstream::kernels::cuda

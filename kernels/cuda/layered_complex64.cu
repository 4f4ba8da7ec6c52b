#include "kernels/cuda/layered.cuh"

namespace ketstream::kernels::cuda {

template cudaError_t PrepareLayered<float>(const DeviceLimits& limits);
template int LayeredTileBits<float>(const DeviceLimits& limits);
template void RunLayered(const Launch& launch, const Layered& family, Complex<float>* states);

}  // namespace ketstream::kernels::cuda

#include "kernels/cuda/layered.cuh"

namespace ketstream::kernels::cuda {

template cudaError_t PrepareLayered<double>(const DeviceLimits& limits);
template int LayeredTileBits<double>(const DeviceLimits& limits);
template void RunLayered(const Launch& launch, const Layered& family, Complex<double>* states);

}  // namespace ketstream::kernels::cuda

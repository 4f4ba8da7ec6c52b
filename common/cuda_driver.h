// CUDA's driver API, loaded on first use, so that programs start on machines without it.
#pragma once

#include <cuda.h>

#include <cstddef>
#include <memory>
#include <string>

#include "absl/status/statusor.h"

namespace ketstream {

// cuda.h renames some of these to versioned symbols, both where they are declared and where used.
#define KETSTREAM_CUDA_FUNCTIONS(F) \
  F(cuCtxGetCurrent)                \
  F(cuCtxSetCurrent)                \
  F(cuCtxPopCurrent)                \
  F(cuCtxPushCurrent)               \
  F(cuCtxRecordEvent)               \
  F(cuDeviceGet)                    \
  F(cuDeviceGetAttribute)           \
  F(cuDeviceGetUuid)                \
  F(cuDevicePrimaryCtxRetain)       \
  F(cuEventCreate)                  \
  F(cuEventDestroy)                 \
  F(cuEventQuery)                   \
  F(cuEventSynchronize)             \
  F(cuGetErrorString)               \
  F(cuInit)                         \
  F(cuIpcCloseMemHandle)            \
  F(cuIpcOpenMemHandle)             \
  F(cuMemAddressFree)               \
  F(cuMemAddressReserve)            \
  F(cuMemAlloc)                     \
  F(cuMemCreate)                    \
  F(cuMemExportToShareableHandle)   \
  F(cuMemFree)                      \
  F(cuMemImportFromShareableHandle) \
  F(cuMemMap)                       \
  F(cuMemRelease)                   \
  F(cuMemSetAccess)                 \
  F(cuMemUnmap)                     \
  F(cuMemcpyAsync)                  \
  F(cuStreamSynchronize)            \
  F(cuThreadExchangeStreamCaptureMode)

struct CudaDriver {
  // Loads and initialises the driver. The pointer stays valid for ever.
  static absl::StatusOr<const CudaDriver*> Get();

  // CUDA_ERROR_OUT_OF_MEMORY becomes kResourceExhausted, and any other error kInternal.
  absl::Status Check(CUresult result, std::string_view call) const;

  // For clean-up, which has no caller to tell: logs a failure.
  void Warn(CUresult result, std::string_view call) const;

  // As nvidia-smi prints it: "GPU-" and five groups of hexadecimal digits.
  absl::StatusOr<std::string> Uuid(int ordinal) const;

  // Maps an allocation for reading and writing on a device, and takes over its handle. The last
  // owner unmaps it, without waiting for work that uses it.
  absl::StatusOr<std::shared_ptr<std::byte>> Map(CUmemGenericAllocationHandle handle, size_t bytes,
                                                 int ordinal) const;

// NOLINTNEXTLINE(bugprone-macro-parentheses): a declared name can't have them.
#define KETSTREAM_DECLARE(name) decltype(&::name) name = nullptr;
  KETSTREAM_CUDA_FUNCTIONS(KETSTREAM_DECLARE)
#undef KETSTREAM_DECLARE
};

// The driver's addresses are integers.
inline CUdeviceptr DeviceAddress(const void* data) { return reinterpret_cast<CUdeviceptr>(data); }
inline std::byte* DevicePointer(CUdeviceptr address) {
  return reinterpret_cast<std::byte*>(address);  // NOLINT(performance-no-int-to-ptr)
}

}  // namespace ketstream

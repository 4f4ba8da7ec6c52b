#include <dlfcn.h>
#include <spdlog/spdlog.h>

#include <format>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "common/cuda_driver.h"
#include "common/error.h"
#include "kernels/cuda/backend.h"
#include "kernels/cuda/status.h"
#include "server/runtime/cuda_guests.h"
#include "server/runtime/cuda_scope.h"
#include "server/runtime/cuda_worker.h"

namespace ketstream::server {
namespace {

class CudaDevice : public Device {
 public:
  CudaDevice(const CudaDriver& driver, int ordinal, DeviceInfo info, kernels::cuda::Backend backend,
             int copy_threads)
      : driver_(driver),
        ordinal_(ordinal),
        info_(std::move(info)),
        backend_(std::move(backend)),
        copiers_(copy_threads),
        guests_(ordinal, &copiers_) {}

  const DeviceInfo& info() const override { return info_; }
  const kernels::Backend& backend() const override { return backend_; }

  absl::StatusOr<Memory> Allocate(Space space, uint64_t bytes) override {
    const CudaScope scope(ordinal_);
    ABSL_RETURN_IF_ERROR(scope.status());
    void* data = nullptr;
    if (space == Space::kHost) {
      ABSL_RETURN_IF_ERROR(CudaStatus(cudaMallocHost(&data, bytes), "cudaMallocHost"));
      return Own(data, [](void* block) { CudaWarn(cudaFreeHost(block), "cudaFreeHost"); });
    }
    ABSL_RETURN_IF_ERROR(CudaStatus(cudaMalloc(&data, bytes), "cudaMalloc"));
    return Own(data, [](void* block) { CudaWarn(cudaFree(block), "cudaFree"); });
  }

  absl::StatusOr<Region> AllocateRegion(RegionKind kind, uint64_t bytes) override {
    ABSL_RETURN_IF_ERROR(CudaStatus(cudaSetDevice(ordinal_), "cudaSetDevice"));
    if (kind == RegionKind::kHostDescriptor) return PinnedRegion(bytes);
    ABSL_ASSIGN_OR_RETURN(auto region, kind == RegionKind::kDeviceIpcHandle
                                           ? IpcRegion(bytes)
                                           : DescriptorRegion(bytes));
    ABSL_RETURN_IF_ERROR(
        CudaStatus(cudaMemsetAsync(region.buffer.data.get(), 0, bytes, cudaStreamPerThread),
                   "cudaMemsetAsync"));
    ABSL_RETURN_IF_ERROR(
        CudaStatus(cudaStreamSynchronize(cudaStreamPerThread), "cudaStreamSynchronize"));
    return region;
  }

  absl::StatusOr<std::unique_ptr<Worker>> OpenWorker(bool urgent) override {
    const CudaScope scope(ordinal_);
    return OpenCudaWorker(ordinal_, urgent, &copiers_);
  }

  absl::Status RunAsGuest(Step& step, const Guest& guest) override {
    return guests_.Run(step, guest);
  }

 private:
  template <typename Free>
  Memory Own(void* data, const Free& free) const {
    return {static_cast<std::byte*>(data), [ordinal = ordinal_, free](std::byte* block) {
              const CudaScope scope(ordinal);
              free(block);
            }};
  }

  bool Supports(CUdevice_attribute feature) const {
    CUdevice device = 0;
    int supported = 0;
    return driver_.cuDeviceGet(&device, ordinal_) == CUDA_SUCCESS &&
           driver_.cuDeviceGetAttribute(&supported, feature, device) == CUDA_SUCCESS &&
           supported != 0;
  }

  absl::StatusOr<Region> PinnedRegion(uint64_t bytes) const {
    ABSL_ASSIGN_OR_RETURN(auto region, AllocateHostRegion(bytes));
    const Memory mapping = region.buffer.data;
    const cudaError_t pinned = Supports(CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED)
                                   ? cudaHostRegister(mapping.get(), bytes, cudaHostRegisterDefault)
                                   : cudaErrorNotSupported;
    if (absl::Status status = CudaStatus(pinned, "cudaHostRegister"); !status.ok()) {
      if (absl::IsResourceExhausted(status)) return status;
      // Copies from memory that isn't pinned are slower, but work.
      spdlog::debug("a host region isn't pinned: {}", status.message());
      return region;
    }
    region.buffer.data = Own(mapping.get(), [mapping](void* block) {
      CudaWarn(cudaHostUnregister(block), "cudaHostUnregister");
    });
    return region;
  }

  absl::StatusOr<Region> IpcRegion(uint64_t bytes) {
    ABSL_ASSIGN_OR_RETURN(auto data, Allocate(Space::kDevice, bytes));
    cudaIpcMemHandle_t handle = {};
    ABSL_RETURN_IF_ERROR(
        CudaStatus(cudaIpcGetMemHandle(&handle, data.get()), "cudaIpcGetMemHandle"));
    return Region{.buffer = {data, Space::kDevice},
                  .bytes = bytes,
                  .ipc_handle = {handle.reserved, sizeof(handle.reserved)}};
  }

  absl::StatusOr<Region> DescriptorRegion(uint64_t bytes) const {
    if (!Supports(CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED) ||
        !Supports(CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED)) {
      return Error(Cause::kCannotShare,
                   "can't be shared by descriptor on this GPU; ask for a handle");
    }
    constexpr auto kPosix = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    const CUmemAllocationProp properties = {
        .type = CU_MEM_ALLOCATION_TYPE_PINNED,
        .requestedHandleTypes = kPosix,
        .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = ordinal_}};
    CUmemGenericAllocationHandle handle = 0;
    ABSL_RETURN_IF_ERROR(
        driver_.Check(driver_.cuMemCreate(&handle, bytes, &properties, 0), "cuMemCreate"));
    int fd = -1;
    const CUresult exported = driver_.cuMemExportToShareableHandle(&fd, handle, kPosix, 0);
    Descriptor descriptor(fd);
    ABSL_ASSIGN_OR_RETURN(auto data, driver_.Map(handle, bytes, ordinal_));
    ABSL_RETURN_IF_ERROR(driver_.Check(exported, "cuMemExportToShareableHandle"));
    return Region{
        .buffer = {data, Space::kDevice}, .bytes = bytes, .descriptor = std::move(descriptor)};
  }

  const CudaDriver& driver_;
  int ordinal_;
  DeviceInfo info_;
  kernels::cuda::Backend backend_;
  ThreadPool copiers_;
  CudaGuests guests_;
};

}  // namespace

absl::StatusOr<int> CountGpus() {
  ABSL_RETURN_IF_ERROR(CudaDriver::Get().status());
  int count = 0;
  ABSL_RETURN_IF_ERROR(CudaStatus(cudaGetDeviceCount(&count), "cudaGetDeviceCount"));
  return count;
}

std::optional<absl::Status> CheckDriver() {
  void* library = dlopen("libcuda.so.1", RTLD_NOW);
  if (library == nullptr) return std::nullopt;
  const auto get_version =
      reinterpret_cast<decltype(&cuDriverGetVersion)>(dlsym(library, "cuDriverGetVersion"));
  int version = 0;
  // A toolkit's stub of the driver fails here.
  if (get_version == nullptr || get_version(&version) != CUDA_SUCCESS) return std::nullopt;
  if (version >= 13000) return absl::OkStatus();
  return absl::FailedPreconditionError(
      std::format("the NVIDIA driver is for CUDA {}.{}, and Ketstream needs driver 580 or later, "
                  "for CUDA 13",
                  version / 1000, version % 1000 / 10));
}

absl::StatusOr<int> GpuOf(void* stream) {
  int ordinal = 0;
  ABSL_RETURN_IF_ERROR(CudaStatus(cudaStreamGetDevice(static_cast<cudaStream_t>(stream), &ordinal),
                                  "cudaStreamGetDevice"));
  return ordinal;
}

absl::StatusOr<DeviceInfo> DescribeGpu(int ordinal) {
  ABSL_ASSIGN_OR_RETURN(auto count, CountGpus());
  if (ordinal >= count) {
    return absl::NotFoundError(absl::StrCat("this machine's GPUs are numbered 0 to ", count - 1));
  }
  ABSL_ASSIGN_OR_RETURN(auto driver, CudaDriver::Get());
  cudaDeviceProp properties = {};
  ABSL_RETURN_IF_ERROR(
      CudaStatus(cudaGetDeviceProperties(&properties, ordinal), "cudaGetDeviceProperties"));
  ABSL_ASSIGN_OR_RETURN(auto uuid, driver->Uuid(ordinal));
  return DeviceInfo{.name = absl::StrCat("cuda:", ordinal),
                    .model = properties.name,
                    .uuid = uuid,
                    .free_device_bytes = properties.totalGlobalMem,
                    .total_device_bytes = properties.totalGlobalMem,
                    .short_seconds = 5e-4,
                    .group_seconds = 2.5e-4,
                    // One worker each can be copying in, computing and copying out.
                    .workers = 3};
}

absl::StatusOr<std::unique_ptr<Device>> OpenGpuWith(int ordinal, int copy_threads) {
  ABSL_ASSIGN_OR_RETURN(auto info, DescribeGpu(ordinal));
  ABSL_ASSIGN_OR_RETURN(auto driver, CudaDriver::Get());
  const CudaScope scope(ordinal);
  ABSL_RETURN_IF_ERROR(scope.status());
  const absl::StatusOr<kernels::cuda::Backend> backend = kernels::cuda::Backend::Create({});
  if (!backend.ok()) {
    cudaDeviceProp properties = {};
    CudaWarn(cudaGetDeviceProperties(&properties, ordinal), "cudaGetDeviceProperties");
    return absl::FailedPreconditionError(
        absl::StrCat(backend.status().message(), " (it is sm_", properties.major, properties.minor,
                     ", and the release build covers sm_75 and later)"));
  }
  ABSL_RETURN_IF_ERROR(CudaStatus(cudaMemGetInfo(&info.free_device_bytes, &info.total_device_bytes),
                                  "cudaMemGetInfo"));
  return std::make_unique<CudaDevice>(*driver, ordinal, std::move(info), *backend, copy_threads);
}

}  // namespace ketstream::server

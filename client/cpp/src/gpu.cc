#include "client/cpp/src/gpu.h"

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/synchronization/mutex.h"
#include "common/cuda_driver.h"

namespace ketstream::client {
namespace {

// The least that the driver gives a block of its own.
constexpr size_t kTokenBytes = size_t{2} << 20U;

// The primary context is retained for the life of the process, as the CUDA runtime does.
struct Context {
  const CudaDriver* driver;
  CUcontext handle;
};

class Current {
 public:
  explicit Current(Context context) : driver_(*context.driver) {
    driver_.Warn(driver_.cuCtxPushCurrent(context.handle), "cuCtxPushCurrent");
  }
  ~Current() { driver_.Warn(driver_.cuCtxPopCurrent(nullptr), "cuCtxPopCurrent"); }

 private:
  const CudaDriver& driver_;
};

class CudaFence : public Fence {
 public:
  CudaFence(const CudaDriver& driver, CUevent event) : driver_(driver), event_(event) {}
  ~CudaFence() override { driver_.Warn(driver_.cuEventDestroy(event_), "cuEventDestroy"); }

  bool Passed() override { return driver_.cuEventQuery(event_) == CUDA_SUCCESS; }
  absl::Status Wait() override {
    return driver_.Check(driver_.cuEventSynchronize(event_), "cuEventSynchronize");
  }

 private:
  const CudaDriver& driver_;
  CUevent event_;
};

class CudaGpu : public Gpu {
 public:
  CudaGpu(Context context, int ordinal, std::string uuid)
      : driver_(*context.driver),
        context_(context),
        ordinal_(ordinal),
        uuid_(std::move(uuid)),
        token_(CudaGpu::Allocate(kTokenBytes).value_or(nullptr)) {}

  const std::string& uuid() const override { return uuid_; }

  absl::StatusOr<Mapping> Import(const Descriptor& descriptor, size_t bytes) override {
    const Current current(context_);
    CUmemGenericAllocationHandle handle = 0;
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the driver takes the descriptor as a pointer.
    void* fd = reinterpret_cast<void*>(static_cast<intptr_t>(descriptor.get()));
    ABSL_RETURN_IF_ERROR(driver_.Check(driver_.cuMemImportFromShareableHandle(
                                           &handle, fd, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR),
                                       "cuMemImportFromShareableHandle"));
    ABSL_ASSIGN_OR_RETURN(auto mapping, driver_.Map(handle, bytes, ordinal_));
    return UnmapInContext(mapping.get(), [mapping]() mutable { mapping.reset(); });
  }

  absl::StatusOr<Mapping> OpenIpcHandle(std::string_view bytes) override {
    CUipcMemHandle handle = {};
    bytes.copy(handle.reserved, sizeof(handle.reserved));
    const Current current(context_);
    CUdeviceptr address = 0;
    ABSL_RETURN_IF_ERROR(driver_.Check(
        driver_.cuIpcOpenMemHandle(&address, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS),
        "cuIpcOpenMemHandle"));
    return UnmapInContext(DevicePointer(address), [&driver = driver_, address] {
      driver.Warn(driver.cuIpcCloseMemHandle(address), "cuIpcCloseMemHandle");
    });
  }

  absl::StatusOr<Mapping> Allocate(size_t bytes) override {
    const Current current(context_);
    CUdeviceptr address = 0;
    ABSL_RETURN_IF_ERROR(driver_.Check(driver_.cuMemAlloc(&address, bytes), "cuMemAlloc"));
    return UnmapInContext(DevicePointer(address), [&driver = driver_, address] {
      driver.Warn(driver.cuMemFree(address), "cuMemFree");
    });
  }

  // cuCtxSynchronize and cuCtxRecordEvent break a capture from any thread. Freeing memory also
  // waits for all queued work, and a thread in the relaxed mode may do that during a capture.
  absl::Status WaitForAll() override {
    const absl::MutexLock lock(mutex_);
    if (token_ == nullptr) {
      ABSL_RETURN_IF_ERROR(Allocate(kTokenBytes).status());
    }
    token_.reset();
    token_ = Allocate(kTokenBytes).value_or(nullptr);
    return absl::OkStatus();
  }

  void AllowCaptures() override {
    const Current current(context_);
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    driver_.Warn(driver_.cuThreadExchangeStreamCaptureMode(&mode),
                 "cuThreadExchangeStreamCaptureMode");
  }

  absl::StatusOr<std::unique_ptr<Fence>> RecordFence() override {
    const Current current(context_);
    CUevent event = nullptr;
    ABSL_RETURN_IF_ERROR(
        driver_.Check(driver_.cuEventCreate(&event, CU_EVENT_DISABLE_TIMING), "cuEventCreate"));
    auto fence = std::make_unique<CudaFence>(driver_, event);
    ABSL_RETURN_IF_ERROR(
        driver_.Check(driver_.cuCtxRecordEvent(context_.handle, event), "cuCtxRecordEvent"));
    return fence;
  }

  absl::Status Copy(void* to, const void* from, size_t bytes, void* stream) override {
    const Current current(context_);
    auto* queue = static_cast<CUstream>(stream);
    if (bytes > 0) {
      ABSL_RETURN_IF_ERROR(
          driver_.Check(driver_.cuMemcpyAsync(DeviceAddress(to), DeviceAddress(from), bytes, queue),
                        "cuMemcpyAsync"));
    }
    return driver_.Check(driver_.cuStreamSynchronize(queue), "cuStreamSynchronize");
  }

 private:
  template <typename Unmap>
  Mapping UnmapInContext(std::byte* data, Unmap unmap) const {
    return {data, [context = context_, unmap](std::byte* /*data*/) mutable {
              const Current current(context);
              unmap();
            }};
  }

  const CudaDriver& driver_;
  Context context_;
  int ordinal_;
  std::string uuid_;
  absl::Mutex mutex_;
  // What WaitForAll frees. It is allocated ahead, since the GPU may be full by then.
  Mapping token_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

absl::StatusOr<std::shared_ptr<Gpu>> Gpu::Open(int ordinal) {
  ABSL_ASSIGN_OR_RETURN(auto driver, CudaDriver::Get());
  CUdevice device = 0;
  if (driver->cuDeviceGet(&device, ordinal) != CUDA_SUCCESS) {
    return absl::NotFoundError(absl::StrCat("this process has no GPU ", ordinal));
  }
  ABSL_ASSIGN_OR_RETURN(auto uuid, driver->Uuid(ordinal));
  Context context = {.driver = driver};
  ABSL_RETURN_IF_ERROR(driver->Check(driver->cuDevicePrimaryCtxRetain(&context.handle, device),
                                     "cuDevicePrimaryCtxRetain"));
  return std::make_shared<CudaGpu>(context, ordinal, uuid);
}

}  // namespace ketstream::client

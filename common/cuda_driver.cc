#include "common/cuda_driver.h"

#include <dlfcn.h>

#include "absl/base/no_destructor.h"
#include "absl/cleanup/cleanup.h"
#include "absl/log/log.h"
#include "absl/status/status_macros.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"

namespace ketstream {
namespace {

absl::StatusOr<CudaDriver> Load() {
  void* library = dlopen("libcuda.so.1", RTLD_NOW);
  if (library == nullptr) return absl::FailedPreconditionError("no NVIDIA driver is installed");
  CudaDriver driver;
  bool complete = true;
  const auto find = [&]<typename Function>(Function*& function, const char* symbol) {
    function = reinterpret_cast<Function*>(dlsym(library, symbol));
    complete = complete && function != nullptr;
  };
#define KETSTREAM_QUOTE(symbol) #symbol
#define KETSTREAM_FIND(name) find(driver.name, KETSTREAM_QUOTE(name));
  KETSTREAM_CUDA_FUNCTIONS(KETSTREAM_FIND)
  if (!complete) return absl::FailedPreconditionError("the NVIDIA driver is older than CUDA 13");
  const absl::Status status = driver.Check(driver.cuInit(0), "cuInit");
  if (!status.ok()) return absl::FailedPreconditionError(status.message());
  return driver;
}

}  // namespace

absl::StatusOr<const CudaDriver*> CudaDriver::Get() {
  static const absl::NoDestructor<absl::StatusOr<CudaDriver>> kDriver(Load());
  if (!kDriver->ok()) return kDriver->status();
  return &**kDriver;
}

absl::Status CudaDriver::Check(CUresult result, std::string_view call) const {
  if (result == CUDA_SUCCESS) return absl::OkStatus();
  const char* text = nullptr;
  cuGetErrorString(result, &text);
  return {result == CUDA_ERROR_OUT_OF_MEMORY ? absl::StatusCode::kResourceExhausted
                                             : absl::StatusCode::kInternal,
          absl::StrCat(call, ": ", absl::NullSafeStringView(text), " (error ", result, ")")};
}

void CudaDriver::Warn(CUresult result, std::string_view call) const {
  // A process that is exiting has already given everything back.
  if (result == CUDA_SUCCESS || result == CUDA_ERROR_DEINITIALIZED) return;
  LOG(WARNING) << Check(result, call).message();
}

absl::StatusOr<std::string> CudaDriver::Uuid(int ordinal) const {
  CUdevice device = 0;
  ABSL_RETURN_IF_ERROR(Check(cuDeviceGet(&device, ordinal), "cuDeviceGet"));
  CUuuid uuid = {};
  ABSL_RETURN_IF_ERROR(Check(cuDeviceGetUuid(&uuid, device), "cuDeviceGetUuid"));
  std::string text = absl::BytesToHexString({uuid.bytes, sizeof(uuid.bytes)});
  for (const int place : {20, 16, 12, 8}) text.insert(place, "-");
  return "GPU-" + text;
}

absl::StatusOr<std::shared_ptr<std::byte>> CudaDriver::Map(CUmemGenericAllocationHandle handle,
                                                           size_t bytes, int ordinal) const {
  // The mapping keeps the allocation alive.
  const absl::Cleanup release = [&] { Warn(cuMemRelease(handle), "cuMemRelease"); };
  CUdeviceptr address = 0;
  ABSL_RETURN_IF_ERROR(Check(cuMemAddressReserve(&address, bytes, 0, 0, 0), "cuMemAddressReserve"));
  const absl::Status mapped = Check(cuMemMap(address, bytes, 0, handle, 0), "cuMemMap");
  std::shared_ptr<std::byte> data(DevicePointer(address),
                                  [this, address, bytes, unmap = mapped.ok()](std::byte* /*data*/) {
                                    if (unmap) Warn(cuMemUnmap(address, bytes), "cuMemUnmap");
                                    Warn(cuMemAddressFree(address, bytes), "cuMemAddressFree");
                                  });
  ABSL_RETURN_IF_ERROR(mapped);
  const CUmemAccessDesc access = {.location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = ordinal},
                                  .flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  ABSL_RETURN_IF_ERROR(Check(cuMemSetAccess(address, bytes, &access, 1), "cuMemSetAccess"));
  return data;
}

}  // namespace ketstream

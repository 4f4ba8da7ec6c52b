#include "kernels/cuda/blas.h"

#include <cublas_v2.h>
#include <dlfcn.h>

#include "absl/base/no_destructor.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "common/error.h"
#include "kernels/cuda/blas_version.h"
#include "kernels/cuda/status.h"

namespace ketstream::kernels::cuda {
namespace {

#define KETSTREAM_BLAS_FUNCTIONS(F) \
  F(cublasCreate_v2)                \
  F(cublasDestroy_v2)               \
  F(cublasGetStatusString)          \
  F(cublasGetProperty)              \
  F(cublasSetStream_v2)             \
  F(cublasSsyrk_v2)                 \
  F(cublasDsyrk_v2)                 \
  F(cublasCherk_v2)                 \
  F(cublasZherk_v2)                 \
  F(cublasSgemmStridedBatched)      \
  F(cublasDgemmStridedBatched)      \
  F(cublasCgemmStridedBatched)      \
  F(cublasZgemmStridedBatched)

struct Library {
// NOLINTNEXTLINE(bugprone-macro-parentheses): a declared name can't have them.
#define KETSTREAM_DECLARE(name) decltype(&::name) name = nullptr;
  KETSTREAM_BLAS_FUNCTIONS(KETSTREAM_DECLARE)
#undef KETSTREAM_DECLARE
  // The header overloads this name, so its type has to be spelt out.
  cublasStatus_t (*cublasGemmStridedBatchedEx)(  // NOLINT(readability-identifier-naming)
      cublasHandle_t, cublasOperation_t, cublasOperation_t, int, int, int, const void*, const void*,
      cudaDataType, int, int64_t, const void*, cudaDataType, int, int64_t, const void*, void*,
      cudaDataType, int, int64_t, int, cublasComputeType_t, cublasGemmAlgo_t) = nullptr;

  absl::Status Check(cublasStatus_t status) const {
    if (status == CUBLAS_STATUS_SUCCESS) return absl::OkStatus();
    cudaGetLastError();  // Or this thread's next launch would report it.
    return Error(status == CUBLAS_STATUS_ALLOC_FAILED ? Cause::kOutOfMemory : Cause::kInternal,
                 absl::StrCat("cuBLAS: ", cublasGetStatusString(status)));
  }
};

absl::StatusOr<Library> Load() {
  const auto failure = [] {
    // NOLINTNEXTLINE(concurrency-mt-unsafe): glibc keeps one message for each thread.
    const char* reason = dlerror();
    return Error(Cause::kInternal,
                 absl::StrCat("Gram matrices on a GPU need cuBLAS 13 on the server, which pip "
                              "install 'ketstream[cublas]' brings: ",
                              reason));
  };
  void* file = dlopen("libcublas.so.13", RTLD_NOW);
  if (file == nullptr) return failure();
  Library library;
#define KETSTREAM_LOAD(name)                                                   \
  library.name = reinterpret_cast<decltype(library.name)>(dlsym(file, #name)); \
  if (library.name == nullptr) return failure();
  KETSTREAM_BLAS_FUNCTIONS(KETSTREAM_LOAD)
  KETSTREAM_LOAD(cublasGemmStridedBatchedEx)
#undef KETSTREAM_LOAD
  return library;
}

const absl::StatusOr<Library>& Loaded() {
  static const absl::NoDestructor<absl::StatusOr<Library>> kLibrary(Load());
  return *kLibrary;
}

// For the current device.
absl::Status CheckVersion(const Library& blas) {
  int major = 0;
  int minor = 0;
  int patch = 0;
  ABSL_RETURN_IF_ERROR(blas.Check(blas.cublasGetProperty(MAJOR_VERSION, &major)));
  ABSL_RETURN_IF_ERROR(blas.Check(blas.cublasGetProperty(MINOR_VERSION, &minor)));
  ABSL_RETURN_IF_ERROR(blas.Check(blas.cublasGetProperty(PATCH_LEVEL, &patch)));
  int device = 0;
  int capability = 0;
  ABSL_RETURN_IF_ERROR(CudaStatus(cudaGetDevice(&device), "cudaGetDevice"));
  ABSL_RETURN_IF_ERROR(
      CudaStatus(cudaDeviceGetAttribute(&capability, cudaDevAttrComputeCapabilityMajor, device),
                 "cudaDeviceGetAttribute"));
  if (!IsFaultyBlas((major * 100 + minor) * 100 + patch, capability)) return absl::OkStatus();
  return Error(Cause::kInternal, absl::StrCat("the server's cuBLAS ", major, ".", minor, ".", patch,
                                              " can give wrong products on this GPU; pip install "
                                              "'ketstream[cublas]' brings a mended one"));
}

// In BLAS's column-major terms the sums are right^H left, and their upper half is the lower one.
template <typename Feature, typename Real, typename Herk, typename Gemm>
cublasStatus_t Multiply(cublasHandle_t handle, const MatrixTile& tile, int first, int count,
                        Herk herk, Gemm gemm) {
  constexpr cublasOperation_t kAdjoint = std::is_same_v<Feature, Real> ? CUBLAS_OP_T : CUBLAS_OP_C;
  const auto length = static_cast<int>(tile.features.length);
  const int depth = length / tile.slices;
  auto* sums = static_cast<Feature*>(tile.sums);
  const Feature* left = static_cast<const Feature*>(tile.left) + first;
  const Feature* right = static_cast<const Feature*>(tile.right) + first;
  const Real one = 1;
  const Real kept = first > 0 ? 1 : 0;
  // There is no batched herk, so a diagonal tile that is small enough for slices is done whole.
  if (tile.diagonal && tile.slices == 1) {
    return herk(handle, CUBLAS_FILL_MODE_LOWER, kAdjoint, tile.rows, count, &one, left, length,
                &kept, sums, tile.columns);
  }
  const Feature alpha = {one};
  const Feature beta = {kept};
  return gemm(handle, kAdjoint, CUBLAS_OP_N, tile.columns, tile.rows, count, &alpha, right, length,
              depth, left, length, depth, &beta, sums, tile.columns, tile.size(), tile.slices);
}

// One side of the left rows meets the other side of the right ones, plane by plane and slice by
// slice.
cublasStatus_t MultiplyResidues(const Library& blas, cublasHandle_t handle, const MatrixTile& tile,
                                int side, int first, int count) {
  const Features& features = tile.features;
  const auto start = [&](const void* rows, int own) {
    return static_cast<const int8_t*>(rows) + own * features.moduli * features.length + first;
  };
  const auto row_bytes = static_cast<int>(features.row_bytes());
  const int64_t depth = features.length / tile.slices;
  const int64_t plane = int64_t{tile.rows} * tile.pitch();
  const int products = features.moduli * tile.slices;
  const int32_t one = 1;
  const int32_t kept = first > 0 ? 1 : 0;
  // With another number, cuBLAS takes three times as long.
  const int columns = (tile.columns + 3) / 4 * 4;
  return blas.cublasGemmStridedBatchedEx(
      handle, CUBLAS_OP_T, CUBLAS_OP_N, columns, tile.rows, count, &one,
      start(tile.right, features.sides() - 1 - side), CUDA_R_8I, row_bytes, depth,
      start(tile.left, side), CUDA_R_8I, row_bytes, depth, &kept,
      static_cast<int32_t*>(tile.sums) + side * products * plane, CUDA_R_32I, tile.pitch(), plane,
      products, CUBLAS_COMPUTE_32I, CUBLAS_GEMM_DEFAULT);
}

}  // namespace

Blas::~Blas() {
  if (handle_ != nullptr) Loaded()->cublasDestroy_v2(handle_);
}

absl::Status Blas::AddProducts(const MatrixTile& tile, int first, int count, cudaStream_t stream) {
  ABSL_RETURN_IF_ERROR(Loaded().status());
  const Library& blas = *Loaded();
  if (handle_ == nullptr) {
    ABSL_RETURN_IF_ERROR(CheckVersion(blas));
    cublasHandle_t created = nullptr;
    ABSL_RETURN_IF_ERROR(blas.Check(blas.cublasCreate_v2(&created)));
    handle_ = created;
  }
  ABSL_RETURN_IF_ERROR(blas.Check(blas.cublasSetStream_v2(handle_, stream)));
  if (tile.features.moduli > 0) {
    for (int side = 0; side < (tile.diagonal ? 1 : tile.features.sides()); ++side)
      ABSL_RETURN_IF_ERROR(blas.Check(MultiplyResidues(blas, handle_, tile, side, first, count)));
    return absl::OkStatus();
  }
  switch (tile.features.type) {
    case ScalarType::kFloat32:
      return blas.Check(Multiply<float, float>(handle_, tile, first, count, blas.cublasSsyrk_v2,
                                               blas.cublasSgemmStridedBatched));
    case ScalarType::kFloat64:
      return blas.Check(Multiply<double, double>(handle_, tile, first, count, blas.cublasDsyrk_v2,
                                                 blas.cublasDgemmStridedBatched));
    case ScalarType::kComplex64:
      return blas.Check(Multiply<cuComplex, float>(handle_, tile, first, count, blas.cublasCherk_v2,
                                                   blas.cublasCgemmStridedBatched));
    case ScalarType::kComplex128:
      return blas.Check(Multiply<cuDoubleComplex, double>(
          handle_, tile, first, count, blas.cublasZherk_v2, blas.cublasZgemmStridedBatched));
    case ScalarType::kInt64:
      break;
  }
  return Error(Cause::kInternal, "a tile's features are never int64");
}

}  // namespace ketstream::kernels::cuda

#include "kernels/cuda/blas.h"

#include <cublas_v2.h>
#include <dlfcn.h>

#include "absl/base/no_destructor.h"
#include "absl/strings/str_cat.h"
#include "common/status_macros.h"
#include "kernels/error.h"

namespace ketstream::kernels::cuda {
namespace {

#define KETSTREAM_BLAS_FUNCTIONS(F) \
  F(cublasCreate_v2)                \
  F(cublasDestroy_v2)               \
  F(cublasGetStatusString)          \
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

  absl::Status Check(cublasStatus_t status) const {
    if (status == CUBLAS_STATUS_SUCCESS) return absl::OkStatus();
    cudaGetLastError();  // Or this thread's next launch would report it.
    return Error(status == CUBLAS_STATUS_ALLOC_FAILED ? Cause::kOutOfMemory : Cause::kInternal,
                 absl::StrCat("cuBLAS: ", cublasGetStatusString(status)));
  }
};

absl::StatusOr<Library> Load() {
  const auto failure = [] {
    return Error(Cause::kInternal,
                 // NOLINTNEXTLINE(concurrency-mt-unsafe): glibc keeps one message for each thread.
                 absl::StrCat("Gram matrices on a GPU need cuBLAS 13 on the server: ", dlerror()));
  };
  void* file = dlopen("libcublas.so.13", RTLD_NOW);
  if (file == nullptr) return failure();
  Library library;
#define KETSTREAM_LOAD(name)                                                   \
  library.name = reinterpret_cast<decltype(library.name)>(dlsym(file, #name)); \
  if (library.name == nullptr) return failure();
  KETSTREAM_BLAS_FUNCTIONS(KETSTREAM_LOAD)
#undef KETSTREAM_LOAD
  return library;
}

const absl::StatusOr<Library>& Loaded() {
  static const absl::NoDestructor<absl::StatusOr<Library>> kLibrary(Load());
  return *kLibrary;
}

// In BLAS's column-major terms the sums are right^H left, and their upper half is the lower one.
template <typename Feature, typename Real, typename Herk, typename Gemm>
cublasStatus_t Multiply(cublasHandle_t handle, const Tile& tile, int first, int count, Herk herk,
                        Gemm gemm) {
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

}  // namespace

Blas::~Blas() {
  if (handle_ != nullptr) Loaded()->cublasDestroy_v2(handle_);
}

absl::Status Blas::AddProducts(const Tile& tile, int first, int count, cudaStream_t stream) {
  KETSTREAM_TRY(Loaded().status());
  const Library& blas = *Loaded();
  if (handle_ == nullptr) {
    cublasHandle_t created = nullptr;
    KETSTREAM_TRY(blas.Check(blas.cublasCreate_v2(&created)));
    handle_ = created;
  }
  KETSTREAM_TRY(blas.Check(blas.cublasSetStream_v2(handle_, stream)));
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
    default:
      return blas.Check(Multiply<cuDoubleComplex, double>(
          handle_, tile, first, count, blas.cublasZherk_v2, blas.cublasZgemmStridedBatched));
  }
}

}  // namespace ketstream::kernels::cuda

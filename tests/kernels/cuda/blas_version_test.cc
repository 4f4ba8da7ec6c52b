#include "kernels/cuda/blas_version.h"

#include <gtest/gtest.h>

namespace ketstream::kernels::cuda {
namespace {

TEST(BlasVersionTest, UnmendedVersionsAreRefusedOnlyWhereTheyAreWrong) {
  for (const int version : {130000, 130100, 130200, 130201}) {
    EXPECT_TRUE(IsFaultyBlas(version, 10) && IsFaultyBlas(version, 11)) << version;
    EXPECT_FALSE(IsFaultyBlas(version, 9) || IsFaultyBlas(version, 12)) << version;
  }
  for (const int version : {130101, 130102, 130202, 130300, 130401, 131100})
    EXPECT_FALSE(IsFaultyBlas(version, 10)) << version;
}

}  // namespace
}  // namespace ketstream::kernels::cuda

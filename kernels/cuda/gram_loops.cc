// Chooses a matrix's features on a GPU, and cuts its tiles into launches.
#include <algorithm>
#include <bit>

#include "absl/status/status_macros.h"
#include "kernels/backend/sequence.h"
#include "kernels/cuda/backend.h"
#include "kernels/cuda/gram.h"
#include "kernels/math/residues.h"

namespace ketstream::kernels::cuda {
namespace {

using Form = Features::Form;

// Cards from Turing to Hopper reach 8 to 16 times their float32 peak.
constexpr double kInt8Speedup = 14;
// A row of planes is counted in 31 bits, and has at most 128 slices.
constexpr int64_t kLongestForResidues = 128 * kMostResiduesInSum;

// A loop over `depth` features in rounds, for `run(context, first, count)`.
template <typename Run>
Loop InRounds(int64_t depth, int64_t round, double feature_seconds, Run run) {
  round = std::min(round, depth);
  return {(depth - 1) / round + 1, kLaunchSeconds + feature_seconds * static_cast<double>(round),
          [=](kernels::Context& context, int64_t begin, int64_t end) -> absl::Status {
            for (int64_t done = begin * round; done < end * round; done += round) {
              ABSL_RETURN_IF_ERROR(run(Own(context), static_cast<int>(done),
                                       static_cast<int>(std::min(round, depth - done))));
            }
            return absl::OkStatus();
          }};
}

// The plain features of so many rows at a time are made in the scratch, and become residues.
int64_t RowsForResidues(const Plan& plan, const Features& features) {
  constexpr uint64_t kBytes = uint64_t{256} << 20U;
  return std::min(
      plan.shape.rows,
      std::max<int64_t>(static_cast<int64_t>(kBytes / features.Plain().row_bytes()), 1));
}

}  // namespace

double Backend::EntrySeconds(const Features& features) const {
  if (features.moduli == 0) return Seconds(0, FlopsOf(features, 1), features.type);
  const double operations = 2 * static_cast<double>(features.row_bytes());
  return Seconds(0, operations / kInt8Speedup, ScalarType::kFloat32) +
         Seconds(2 * sizeof(int32_t) * features.planes(), 0, ScalarType::kFloat32);
}

Features Backend::FeaturesFor(const Plan& plan) const {
  const Features plain = FeaturesOf(plan, 8);
  const bool has_products = plain.form == Form::kStates || plain.form == Form::kUnitRows;
  if (!has_products || plain.length % 16 != 0 || plain.length > kLongestForResidues) return plain;
  // Half of the stated accuracy, or in single precision what the states' own errors leave of it.
  const bool single = plan.shape.output == ScalarType::kComplex64;
  Features residues = plain;
  residues.moduli = ModuliFor(plain.sides() * plain.length, single ? 1.5e-6 : 5e-11);
  // For one row of a symmetric matrix. cuBLAS has tensor cores for float64 where that is fast.
  const double entries = static_cast<double>(plan.shape.rows) / 2;
  const bool has_cores = !single && 2 * speeds_.float64_flops >= speeds_.float32_flops;
  const double converting = 2 * Seconds(plain.row_bytes() + residues.row_bytes(), 0, plain.type);
  const bool is_quicker = entries * EntrySeconds(residues) + converting <
                          entries * EntrySeconds(plain) * (has_cores ? 0.6 : 1.2);
  return residues.moduli > 0 && is_quicker ? residues : plain;
}

// NOLINTNEXTLINE(misc-no-recursion): residues are made from plain features, and those from none.
uint64_t Backend::FeatureScratchBytes(const Plan& plan, const Features& features) const {
  uint64_t bytes = 0;
  if (features.moduli > 0) {
    const Plan group = plan.WithRows(RowsForResidues(plan, features));
    bytes = RoundUp(group.shape.rows * features.Plain().row_bytes(), 256) +
            FeatureScratchBytes(group, features.Plain());
  } else if (features.form == Form::kStates ||
             (features.form == Form::kUnitRows && plan.shape.columns > kMaxBlockColumns)) {
    bytes = ScratchBytes(plan);
  }
  return std::max(bytes, AngleScratchBytes(plan));
}

Loops Backend::WriteResidues(const Plan& plan, const Features& features,
                             const Arrays& arrays) const {
  const Features plain = features.Plain();
  const int64_t group = RowsForResidues(plan, features);
  std::byte* const rest = arrays.scratch + RoundUp(group * plain.row_bytes(), 256);
  Sequence sequence(*this);
  for (int64_t row = 0; row < plan.shape.rows; row += group) {
    const int64_t rows = std::min(group, plan.shape.rows - row);
    sequence.Add(
        WriteFeatures(plan.WithRows(rows), plain,
                      {arrays.input + row * plan.shape.row_bytes(), arrays.scratch, rest}));
    const double seconds =
        1.5 * Seconds(rows * (plain.row_bytes() + features.row_bytes()), 0, plain.type);
    sequence.Add(InRounds(1, 1, seconds, [=](Context& own, int /*first*/, int /*count*/) {
      return Launched(MakeResidues(features, rows, arrays.scratch,
                                   arrays.output + row * features.row_bytes(), own.stream));
    }));
  }
  return std::move(sequence).Finish();
}

Loops Backend::WriteTile(const MatrixTile& tile) const {
  const Features& features = tile.features;
  const int64_t depth = features.length / tile.slices;
  // For one feature of every slice.
  const double seconds =
      std::max(Seconds(features.row_bytes() * (tile.rows + tile.columns), 0, features.type),
               EntrySeconds(features) * static_cast<double>(tile.size())) /
      static_cast<double>(depth);
  Loops loops;
  if (features.form == Form::kBlochVectors) {
    // This kernel is bound by its loads, at about a thirtieth of the peak.
    loops.push_back(InRounds(depth, 3 * 64, 30 * seconds, [=](Context& own, int first, int count) {
      return Launched(WriteOverlaps(tile, first, count, own.stream));
    }));
  } else if (features.form == Form::kChain) {
    const int site = 2 * features.bond * features.bond;
    // However small the tile is, a thread takes one site after another.
    const double each = 2 * seconds * site + 0.1e-6 * site;
    loops.push_back(InRounds(depth / site, static_cast<int64_t>(launch_seconds_ / each) + 1, each,
                             [=](Context& own, int first, int count) {
                               return Launched(ContractChains(tile, first, count, own.stream));
                             }));
  } else {
    // In single precision, short sums lose less. And a round takes about a millisecond at most,
    // after which a small batch's kernel can have the GPU.
    const bool single =
        features.type == ScalarType::kFloat32 || features.type == ScalarType::kComplex64;
    const uint64_t of_floats = single ? 1024 : 4096;
    const uint64_t longest = features.moduli > 0 ? 32768 : of_floats;
    const uint64_t round = std::clamp<uint64_t>(
        std::bit_floor(static_cast<uint64_t>(launch_seconds_ / 2 / seconds)), 64, longest);
    loops.push_back(InRounds(depth, static_cast<int64_t>(round), seconds,
                             [=](Context& own, int first, int count) {
                               return own.blas.AddProducts(tile, first, count, own.stream);
                             }));
  }
  loops.push_back(InRounds(1, 1, Seconds(tile.sum_bytes(), 0, features.type),
                           [=](Context& own, int /*first*/, int /*count*/) {
                             return Launched(features.moduli > 0
                                                 ? WriteEntriesOfResidues(tile, own.stream)
                                                 : WriteEntries(tile, own.stream));
                           }));
  return loops;
}

}  // namespace ketstream::kernels::cuda

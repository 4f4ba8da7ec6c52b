// Runs a call from a program that XLA has compiled, with no Python in it. ketstream/jax/_custom.py
// emits these calls.
//
// The operands are the weights and then the operation's inputs, and the results are its outputs. A
// Gram matrix against other rows has those as a last operand. All have the same number of leading
// axes, which come from vmap and broadcast, and each index into them is one batch.
//
// The attributes are all text, and say everything about the call. So a program from JAX's
// persistent cache runs in any process that has opened the runtime.
//
//   circuit, digest, engine, header   as in KetstreamCall
//   reference                         the header for that last operand, or empty
//   timeout                           seconds, or "inf"
#include <format>
#include <functional>
#include <numeric>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status_macros.h"
#include "absl/strings/numbers.h"
#include "absl/time/clock.h"
#include "common/error.h"
#include "server/embedded/process.h"
#include "server/embedded/xla_abi.h"

namespace ketstream::embedded {
namespace {

// In the order of their names.
enum Attribute : uint8_t { kCircuit, kDigest, kEngine, kHeader, kReference, kTimeout, kAttributes };

// The bytes in one element, by XLA's number for its type. Zero for a type that no operation has.
uint64_t ElementBytes(int type) {
  constexpr int kInt64 = 5;
  constexpr int kFloat64 = 12;
  constexpr int kComplex64 = 15;
  constexpr int kComplex128 = 18;
  if (type == xla::Buffer::kFloat32) return 4;
  if (type == kComplex128) return 16;
  return type == kInt64 || type == kFloat64 || type == kComplex64 ? 8 : 0;
}

class CustomCall {
 public:
  CustomCall(Host& host, const xla::CallFrame& frame, int gpu, void* stream)
      : host_(host), frame_(frame), gpu_(gpu), stream_(stream) {}

  absl::Status Run() {
    ABSL_RETURN_IF_ERROR(ReadFrame());
    const std::span examples(frame_.results.each[0]->dimensions, depth_);
    const int64_t count =
        std::accumulate(examples.begin(), examples.end(), int64_t{1}, std::multiplies());
    for (int64_t example = 0; example < count; ++example) ABSL_RETURN_IF_ERROR(RunExample(example));
    return absl::OkStatus();
  }

 private:
  absl::Status ReadFrame() {
    const xla::Attributes& attributes = frame_.attributes;
    bool is_known = attributes.count == kAttributes && frame_.operands.count >= 2 &&
                    frame_.results.count >= 1 && frame_.operands.count + frame_.results.count <= 6;
    for (int i = 0; is_known && i < kAttributes; ++i)
      is_known = attributes.kinds[i] == xla::Attributes::kText;
    double timeout = 0;
    if (!is_known || !absl::SimpleAtod(View(Text(kTimeout)), &timeout))
      return Error(Cause::kBadFraming,
                   "the program was compiled with another version of Ketstream");
    deadline_ = absl::Now() + absl::Seconds(timeout);
    depth_ = weights().rank - 1;
    return absl::OkStatus();
  }

  absl::Status RunExample(int64_t example) {
    const bool has_reference = Text(kReference).size > 0;
    KetstreamCall call = CallWith(kHeader);
    KetstreamArrays arrays = {PartOf(weights(), example), stream_};
    void** next = arrays.arrays;
    const auto add = [&](const xla::Buffers& buffers, int64_t begin, int64_t end) {
      for (const xla::Buffer* each : std::span(buffers.each + begin, buffers.each + end)) {
        *next++ = PartOf(*each, example);
        call.array_bytes += PartBytes(*each);
      }
    };
    add(frame_.operands, 1, frame_.operands.count - (has_reference ? 1 : 0));
    add(frame_.results, 0, frame_.results.count);
    if (!has_reference && absl::Now() < deadline_ && host_.RunShort(call, arrays))
      return absl::OkStatus();
    Batches& batches = host_.batches();
    const uint64_t own = batches.NewNumber();
    const uint64_t reference = batches.NewNumber();
    const absl::Cleanup release = [&] {
      batches.Release(own);
      batches.Release(reference);
    };
    if (has_reference) {
      const xla::Buffer& against = *frame_.operands.each[frame_.operands.count - 1];
      KetstreamCall keep = CallWith(kReference);
      keep.array_bytes = PartBytes(against);
      ABSL_RETURN_IF_ERROR(
          RunLong(reference, keep, {arrays.weights, stream_, {PartOf(against, example)}}, nullptr));
    }
    return RunLong(own, call, arrays, batches.Find(reference).get());
  }

  absl::Status RunLong(uint64_t number, const KetstreamCall& call, const KetstreamArrays& arrays,
                       const Batch* reference) {
    Batches& batches = host_.batches();
    ABSL_RETURN_IF_ERROR(batches.Add(number, [&] { return host_.Start(call, arrays, reference); }));
    const Batch::Progress progress = batches.Find(number)->Wait(deadline_ - absl::Now());
    if (progress.has_ended) return progress.status;
    return absl::DeadlineExceededError(
        std::format("local: timed out after {} s", View(Text(kTimeout))));
  }

  KetstreamCall CallWith(Attribute header) const {
    const int32_t on_gpu = gpu_ >= 0 ? 1 : 0;
    return {.header = Text(header),
            .circuit = Text(kCircuit),
            .digest = Text(kDigest),
            .engine = Text(kEngine),
            .weights = static_cast<uint64_t>(weights().dimensions[depth_]),
            .gpu = gpu_,
            .inputs_on_gpu = on_gpu,
            .weights_on_gpu = on_gpu,
            .weights_are_single = weights().type == xla::Buffer::kFloat32 ? 1 : 0,
            .is_whole = 1};
  }

  KetstreamBytes Text(Attribute which) const {
    const auto* text = static_cast<const xla::Text*>(frame_.attributes.values[which]);
    return {text->data, text->size};
  }

  const xla::Buffer& weights() const { return *frame_.operands.each[0]; }

  // The size of one example's part of a buffer.
  uint64_t PartBytes(const xla::Buffer& buffer) const {
    return std::accumulate(buffer.dimensions + depth_, buffer.dimensions + buffer.rank,
                           ElementBytes(buffer.type), std::multiplies());
  }

  // Examples are numbered as the results' are. An axis of the size 1 has one part for them all.
  void* PartOf(const xla::Buffer& buffer, int64_t example) const {
    const int64_t* all = frame_.results.each[0]->dimensions;
    uint64_t offset = 0;
    uint64_t stride = PartBytes(buffer);
    for (int64_t axis = depth_ - 1; axis >= 0; --axis) {
      offset += stride * (example % all[axis] % buffer.dimensions[axis]);
      stride *= buffer.dimensions[axis];
      example /= all[axis];
    }
    return static_cast<std::byte*>(buffer.data) + offset;
  }

  Host& host_;
  const xla::CallFrame& frame_;
  const int gpu_;
  void* const stream_;
  absl::Time deadline_;
  // The number of leading axes.
  int64_t depth_ = 0;
};

// Returns XLA's error, or null.
void* Handle(const xla::CallFrame& frame, bool is_on_gpu) {
  if (xla::Extension* extension = frame.base.extensions;
      extension != nullptr && extension->type == xla::Extension::kMetadata) {
    xla::Metadata& metadata = *reinterpret_cast<xla::MetadataExtension*>(extension)->metadata;
    // Every minor version has these structs. The XLA of JAX 0.6 gives no `api` here, and has 1.
    const int minor = frame.api != nullptr ? frame.api->version.minor : 1;
    metadata.version = {{sizeof(xla::Version)}, 0, minor};
    // With no traits, XLA keeps the call out of CUDA graphs.
    metadata.traits = 0;
    return nullptr;
  }
  xla::StreamArguments stream = {{sizeof(stream)}, frame.context};
  if (void* error = is_on_gpu ? frame.api->get_stream(&stream) : nullptr) return error;
  const Visit visit;
  const absl::Status status = CatchingFailures([&]() -> absl::Status {
    if (visit.host() == nullptr) return Visit::NoHost();
    ABSL_ASSIGN_OR_RETURN(const int gpu, is_on_gpu ? server::GpuOf(stream.stream) : -1);
    return CustomCall(*visit.host(), frame, gpu, stream.stream).Run();
  });
  if (status.ok()) return nullptr;
  const std::string message(status.message());
  xla::ErrorArguments error = {{sizeof(error)}, message.c_str(), status.raw_code()};
  return frame.api->create_error(&error);
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): this is C.
extern "C" void* ketstream_xla_host(void* call_frame) {
  return Handle(*static_cast<const xla::CallFrame*>(call_frame), false);
}

extern "C" void* ketstream_xla_cuda(void* call_frame) {
  return Handle(*static_cast<const xla::CallFrame*>(call_frame), true);
}
// NOLINTEND(readability-identifier-naming)

}  // namespace ketstream::embedded

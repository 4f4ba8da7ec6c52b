#include "server/embedded/host.h"

#include <algorithm>
#include <format>
#include <limits>

#include "absl/status/status_macros.h"
#include "common/error.h"
#include "kernels/operations/registry.h"
#include "server/wire/circuit.h"
#include "server/wire/conversions.h"

namespace ketstream::embedded {
namespace {

using kernels::ScalarType;
using server::Space;

// A batch that is estimated to take no longer runs on its caller's thread, where nothing stops it.
constexpr double kShortSeconds = 0.01;
constexpr uint64_t kMostLeftRunningBytes = uint64_t{32} << 20U;
// The prepared calls are all forgotten when they pass this, and each is quickly made again.
constexpr uint64_t kMostPreparedBytes = uint64_t{16} << 20U;

server::Buffer BufferAt(void* address, bool is_on_gpu) {
  // The caller owns the array, so this pointer owns nothing.
  return {server::Memory(server::Memory(), static_cast<std::byte*>(address)),
          is_on_gpu ? Space::kDevice : Space::kHost};
}

absl::StatusOr<server::Places> PlacesOf(const KetstreamCall& call, const KetstreamArrays& arrays,
                                        const kernels::Task& task) {
  server::Places places = {arrays.first_row};
  uint64_t bytes = 0;
  std::span<void* const> addresses = arrays.arrays;
  const auto place = [&](const kernels::PackedArrays& packed, bool is_on_gpu, kernels::Place& first,
                         auto& further) {
    for (const kernels::NamedArray& each : packed.arrays) {
      server::Buffer buffer = BufferAt(addresses.front(), is_on_gpu);
      first ? further.push_back(std::move(buffer)) : static_cast<void>(first = std::move(buffer));
      addresses = addresses.subspan(1);
      bytes += each.bytes();
    }
  };
  if (task.inputs.arrays.size() + task.outputs.arrays.size() <= addresses.size()) {
    place(task.inputs, call.inputs_on_gpu != 0, places.input, places.further_inputs);
    place(task.outputs, call.gpu >= 0, places.output, places.further_outputs);
    if (bytes == call.array_bytes) return places;
  }
  return Error(Cause::kBadPlace,
               std::format("its arrays have {} bytes, and the operation's have {}",
                           call.array_bytes, bytes));
}

server::Guest GuestOf(const KetstreamCall& call, const KetstreamArrays& arrays) {
  return {call.inputs_on_gpu != 0 ? std::optional(arrays.stream) : std::nullopt};
}

kernels::RealInput WeightsAt(const KetstreamCall& call, const void* address) {
  return {address, call.weights_are_single != 0 ? ScalarType::kFloat32 : ScalarType::kFloat64};
}

void Read(kernels::RealInput from, std::vector<double>& to) {
  for (int64_t i = 0; i < std::ssize(to); ++i) to[i] = from[i];
}

// What tells two calls apart. `is_checked` and where the weights are make no difference.
void WriteKey(const KetstreamCall& call, std::string& key) {
  const std::array<uint64_t, 7> numbers = {call.digest.size,
                                           call.engine.size,
                                           call.array_bytes,
                                           call.weights,
                                           static_cast<uint64_t>(call.gpu),
                                           call.inputs_on_gpu != 0 ? 1U : 0U,
                                           call.is_whole != 0 ? 1U : 0U};
  key.assign(reinterpret_cast<const char*>(numbers.data()), sizeof(numbers));
  key.append(View(call.digest)).append(View(call.engine)).append(View(call.header));
}

server::ProgramCache::Limits WithAnyRows(server::ProgramCache::Limits limits) {
  limits.plan.max_rows = kernels::kMaxRows;
  return limits;
}

}  // namespace

Host::Host(std::unique_ptr<Engines> engines, const Options& options)
    : engines_(std::move(engines)),
      limits_(options.programs.plan),
      runtime_(nullptr, WithAnyRows(options.programs)) {}

absl::StatusOr<v1::DescribeResponse> Host::Describe() const {
  v1::DescribeResponse response = server::DescriptionOf(limits_);
  ABSL_RETURN_IF_ERROR(engines_->Describe(response));
  return response;
}

absl::StatusOr<std::shared_ptr<const Prepared>> Host::Prepare(const KetstreamCall& call) {
  thread_local std::string key;  // It saves an allocation for each batch.
  WriteKey(call, key);
  absl::ReleasableMutexLock lock(mutex_);
  if (const auto known = prepared_.find(key); known != prepared_.end()) return known->second;
  lock.Release();

  ABSL_ASSIGN_OR_RETURN(Prepared made, PrepareAfresh(call));
  auto prepared = std::make_shared<const Prepared>(std::move(made));
  // A parsed header and its checked observables take several times the header's own bytes.
  const uint64_t bytes = 4096 + 16 * key.size() + sizeof(double) * call.weights;
  const absl::MutexLock again(mutex_);
  if (prepared_bytes_ + bytes > kMostPreparedBytes) {
    prepared_.clear();
    prepared_bytes_ = 0;
  }
  prepared_bytes_ += bytes;
  return prepared_[key] = std::move(prepared);
}

absl::StatusOr<Prepared> Host::PrepareAfresh(const KetstreamCall& call) {
  Prepared prepared;
  v1::Batch& header = prepared.header;
  if (header.ParseFromString(View(call.header)))
    prepared.operation = server::OperationOf(header.role());
  if (prepared.operation == nullptr)
    return Error(Cause::kBadFraming, "its header is not a batch with a known role");
  ABSL_ASSIGN_OR_RETURN(prepared.batch, server::RowsOf(header));
  if (call.is_whole == 0) {
    ABSL_RETURN_IF_ERROR(kernels::CheckRowCount(header.rows(), limits_));
  }
  prepared.batch.weights.resize(
      std::min<uint64_t>(call.weights, kernels::circuit::kMaxWeights + 1));
  if (call.digest.size > 0) {
    prepared.program_key = std::string(View(call.digest)) + " circuit";
  } else {
    server::WriteProgramKey(header, prepared.program_key);
  }

  ABSL_ASSIGN_OR_RETURN(server::Request request, RequestOf(call, prepared));
  ABSL_ASSIGN_OR_RETURN(request.arguments, server::ArgumentsOf(header));
  if (header.role() != v1::ROLE_QUERY) {
    ABSL_ASSIGN_OR_RETURN(prepared.task, runtime_.Check(request));
    prepared.task->plan = {};
    request.checked = &*prepared.task;
  }
  ABSL_RETURN_IF_ERROR(ChooseEngine(call, request, prepared));
  return prepared;
}

absl::Status Host::ChooseEngine(const KetstreamCall& call, const server::Request& request,
                                Prepared& prepared) {
  absl::Status status;
  server::Bytes memory;
  const auto estimate = [&](const Route& route) {
    constexpr double kNever = std::numeric_limits<double>::infinity();
    if (!prepared.task) return kNever;
    server::Request trial = request;
    trial.engine = route.Choose();
    const auto work = runtime_.Prepare(
        trial, [&](const kernels::Task& task) { return PlacesOf(call, {}, task); });
    status = work.status();
    if (!work.ok() || !trial.engine->memory().CouldFit((*work)->need())) return kNever;
    memory = (*work)->need().choices.front();
    return (*work)->EstimateSeconds();
  };
  const std::string_view name = View(call.engine);
  ABSL_ASSIGN_OR_RETURN(prepared.route,
                        call.gpu >= 0 ? engines_->OnGpu(call.gpu, name)
                                      : engines_->ForHostArrays(name, call.array_bytes, estimate));
  // Copying between the host and a GPU takes up to about a nanosecond for every four bytes.
  uint64_t copied = 0;
  if (prepared.route.is_on_gpu() && call.inputs_on_gpu == 0)
    copied = call.gpu < 0 || !prepared.task ? call.array_bytes : prepared.task->inputs.bytes();
  const double seconds = estimate(prepared.route) + static_cast<double>(copied) / 4e9;
  // A reference outlasts its batch, and text comes back only through ketstream_wait.
  prepared.is_short = seconds <= kShortSeconds && prepared.header.role() != v1::ROLE_REFERENCE &&
                      prepared.task && !prepared.task->outputs.arrays.empty();
  prepared.may_be_left_running = call.inputs_on_gpu != 0 && memory.device <= kMostLeftRunningBytes;
  return status;
}

server::ProgramCache::Result Host::ProgramOf(const KetstreamCall& call, const Prepared& prepared) {
  server::ProgramCache& cache = runtime_.programs();
  if (auto known = cache.Find(prepared.program_key)) return known;
  if (call.digest.size == 0) {
    ABSL_ASSIGN_OR_RETURN(const kernels::Request source, server::RequestOf(prepared.header));
    return cache.CompileNow(prepared.program_key, source);
  }
  ABSL_RETURN_IF_ERROR(cache.CheckSize(call.circuit.size));
  ABSL_ASSIGN_OR_RETURN(auto circuit,
                        server::ParseCircuit(View(call.circuit), limits_.compile_bytes));
  return cache.CompileNow(
      prepared.program_key,
      {.circuit = std::make_shared<const kernels::circuit::Circuit>(std::move(circuit))});
}

absl::StatusOr<server::Request> Host::RequestOf(const KetstreamCall& call,
                                                const Prepared& prepared) {
  ABSL_ASSIGN_OR_RETURN(auto program, ProgramOf(call, prepared));
  return server::Request{.operation = prepared.operation,
                         .program = std::move(program),
                         .batch = prepared.batch,
                         .checked = prepared.task ? &*prepared.task : nullptr};
}

bool Host::RunShort(const KetstreamCall& call, const KetstreamArrays& arrays) {
  const absl::StatusOr<std::shared_ptr<const Prepared>> prepared = Prepare(call);
  if (!prepared.ok() || !(*prepared)->is_short) return false;
  absl::StatusOr<server::Request> request = RequestOf(call, **prepared);
  if (!request.ok()) return false;
  if (call.weights_on_gpu == 0) {
    Read(WeightsAt(call, arrays.weights), request->batch.weights);
  } else if (request->batch.rows == 0) {
    return false;  // No kernel would look at the weights.
  } else if (call.weights > 0) {
    request->batch.weights_on_gpu = WeightsAt(call, arrays.weights);
  }
  request->arguments.seed = arrays.seed;
  const server::Fleet::Hold engine = request->engine = (*prepared)->route.Choose();
  const absl::StatusOr<std::shared_ptr<server::Work>> work = runtime_.Prepare(
      *std::move(request), [&](const kernels::Task& task) { return PlacesOf(call, arrays, task); });
  if (!work.ok()) return false;
  std::optional<server::Grant> grant = engine->memory().ReserveNow((*work)->need());
  if (!grant) return false;
  (*work)->Attach(*std::move(grant));
  server::Guest guest = GuestOf(call, arrays);
  if (call.is_checked != 0 && (*prepared)->may_be_left_running) guest.left_running = *work;
  return engine->RunAsGuest(**work, guest);
}

absl::StatusOr<std::shared_ptr<Batch>> Host::Start(const KetstreamCall& call,
                                                   const KetstreamArrays& arrays,
                                                   const Batch* reference) {
  ABSL_ASSIGN_OR_RETURN(const auto prepared, Prepare(call));
  ABSL_ASSIGN_OR_RETURN(server::Request request, RequestOf(call, *prepared));
  if ((reference != nullptr) != (prepared->header.role() == v1::ROLE_QUERY))
    return Error(Cause::kBadFraming, "a query has a reference, and no other batch has one");
  request.engine = reference != nullptr ? reference->submitted().engine : prepared->route.Choose();
  if (reference != nullptr) request.arguments.reference = reference->submitted().work;

  // The engine's own streams follow the caller's, which this fetch waits for even with no bytes.
  kernels::RealInput weights = WeightsAt(call, arrays.weights);
  std::vector<std::byte> fetched(
      call.weights_on_gpu != 0 ? SizeOf(weights.type) * request.batch.weights.size() : 0);
  if (call.gpu >= 0) {
    ABSL_RETURN_IF_ERROR(request.engine->Fetch(
        {fetched.data(), static_cast<const std::byte*>(weights.data), fetched.size()},
        GuestOf(call, arrays)));
  }
  if (!fetched.empty()) weights.data = fetched.data();
  Read(weights, request.batch.weights);
  request.arguments.seed = arrays.seed;

  const auto places = [&](const kernels::Task& task) -> absl::StatusOr<server::Places> {
    ABSL_ASSIGN_OR_RETURN(server::Places found, PlacesOf(call, arrays, task));
    if (prepared->header.role() == v1::ROLE_REFERENCE) found.output.reset();
    return found;
  };
  return Batch::Start(runtime_, std::move(request), places,
                      prepared->header.role() == v1::ROLE_SYMMETRIC);
}

}  // namespace ketstream::embedded

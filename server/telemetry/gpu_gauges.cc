#include "server/telemetry/gpu_gauges.h"

#include <dlfcn.h>
#include <prometheus/metric_family.h>
#include <spdlog/spdlog.h>

#include <map>

namespace ketstream::server {
namespace {

// NVML comes with the driver, so it is loaded at run time. These are its documented types, and each
// of its functions returns 0 for success.
using NvmlDevice = struct NvmlDeviceRecord*;
struct NvmlUtilization {
  unsigned gpu_percent;
  unsigned memory_percent;
};
struct NvmlMemory {
  uint64_t total;
  uint64_t free;
  uint64_t used;
};

// Returns whether the function exists, and has succeeded.
template <typename... Arguments>
bool CallNvml(void* library, const char* name, Arguments... arguments) {
  const auto function = reinterpret_cast<int (*)(Arguments...)>(dlsym(library, name));
  return function != nullptr && function(arguments...) == 0;
}

class NvmlGauges : public prometheus::Collectable {
 public:
  // `devices` has each GPU by the name of its first engine.
  NvmlGauges(void* library, std::map<std::string, NvmlDevice> devices)
      : library_(library), devices_(std::move(devices)) {}

  std::vector<prometheus::MetricFamily> Collect() const override {
    constexpr auto kGauge = prometheus::MetricType::Gauge;
    std::vector<prometheus::MetricFamily> families = {
        {"ketstream_gpu_utilization_ratio",
         "The part of the time in which the GPU ran any process's kernel.", kGauge},
        {"ketstream_gpu_memory_used_bytes", "The GPU's memory that all processes hold.", kGauge},
        {"ketstream_gpu_memory_total_bytes", "The GPU's memory.", kGauge}};
    for (const auto& [name, device] : devices_) {
      const auto add = [&, &name = name](prometheus::MetricFamily& family, double value) {
        family.metric.push_back({.label = {{"device", name}}, .gauge = {value}});
      };
      if (NvmlUtilization use; CallNvml(library_, "nvmlDeviceGetUtilizationRates", device, &use))
        add(families[0], use.gpu_percent / 100.0);
      if (NvmlMemory memory; CallNvml(library_, "nvmlDeviceGetMemoryInfo", device, &memory)) {
        add(families[1], static_cast<double>(memory.used));
        add(families[2], static_cast<double>(memory.total));
      }
    }
    return families;
  }

 private:
  void* library_;
  std::map<std::string, NvmlDevice> devices_;
};

}  // namespace

std::shared_ptr<prometheus::Collectable> GpuGauges(const Fleet& fleet) {
  std::map<std::string, std::string> names_by_uuid;
  for (const auto& engine : fleet.engines()) {
    if (!engine->info().uuid.empty())
      names_by_uuid.emplace(engine->info().uuid, engine->options().name);
  }
  if (names_by_uuid.empty()) return nullptr;
  void* const library = dlopen("libnvidia-ml.so.1", RTLD_NOW);
  if (library == nullptr || !CallNvml(library, "nvmlInit_v2")) {
    spdlog::warn("NVML can't be loaded, so the metrics lack the GPUs' utilisation and memory");
    return nullptr;
  }
  std::map<std::string, NvmlDevice> devices;
  for (const auto& [uuid, name] : names_by_uuid) {
    if (NvmlDevice own = nullptr;
        CallNvml(library, "nvmlDeviceGetHandleByUUID", uuid.c_str(), &own)) {
      devices[name] = own;
    } else {
      spdlog::warn("NVML doesn't know {}, so the metrics lack its utilisation and memory", name);
    }
  }
  return std::make_shared<NvmlGauges>(library, std::move(devices));
}

}  // namespace ketstream::server

// The metrics of whole GPUs, whoever uses them, from the driver's library NVML.
#pragma once

#include <prometheus/collectable.h>

#include <memory>

#include "server/runtime/fleet.h"

namespace ketstream::server {

// Null if the fleet has no GPU, or the host no NVML. A figure that a GPU doesn't give, such as the
// utilisation of a MIG instance, is left out of the scrape.
std::shared_ptr<prometheus::Collectable> GpuGauges(const Fleet& fleet);

}  // namespace ketstream::server

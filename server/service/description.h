// What the service says of itself.
#pragma once

#include "ketstream/v1/encoder.pb.h"
#include "server/runtime/fleet.h"
#include "server/service/limits.h"

namespace ketstream::server {

v1::DescribeResponse DescriptionOf(const Fleet& fleet, const Limits& limits);

}  // namespace ketstream::server

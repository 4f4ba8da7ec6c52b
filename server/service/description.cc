#include "server/service/description.h"

#include "server/wire/conversions.h"

namespace ketstream::server {

v1::DescribeResponse DescriptionOf(const Fleet& fleet, const Limits& limits) {
  v1::DescribeResponse response = DescriptionOf(limits.plan);
  for (const auto& engine : fleet.engines())
    *response.add_devices() = DescriptionOf(engine->info(), engine->options());
  v1::Limits& stated = *response.mutable_limits();
  stated.set_max_message_bytes(limits.max_message_bytes);
  stated.set_max_streams(limits.max_streams);
  stated.set_max_idle_calls(limits.max_idle_calls);
  stated.set_stream_batches(limits.stream_batches);
  stated.set_stream_bytes(limits.stream_bytes);
  stated.set_stall_timeout_seconds(absl::ToDoubleSeconds(limits.stall_timeout));
  stated.set_max_plain_amplitudes(kMaxPlainAmplitudes);
  stated.set_max_workspaces(limits.max_workspaces);
  stated.set_max_regions(limits.max_regions);
  if (limits.max_connection_age < absl::InfiniteDuration()) {
    stated.set_max_connection_age_seconds(absl::ToDoubleSeconds(limits.max_connection_age));
  }
  return response;
}

}  // namespace ketstream::server

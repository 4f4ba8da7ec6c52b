#include "server/service/operation.h"

#include "absl/status/status_macros.h"
#include "kernels/error.h"

namespace ketstream::server {

absl::StatusOr<Places> PlacesOf(const Route& route, const v1::Batch& header, Extent input,
                                Extent output) {
  Places places = {header.first_row()};
  if (route.workspace == nullptr && (header.has_input() || header.has_output()))
    return Error(Cause::kBadPlace, "it names a region, but the stream's route has no workspace");
  if (header.has_input()) {
    ABSL_ASSIGN_OR_RETURN(auto found, route.workspace->Resolve(header.input(), input.bytes,
                                                               {input.alignment, kPlaceAlignment}));
    places.input = std::move(found);
  }
  if (header.has_output()) {
    ABSL_ASSIGN_OR_RETURN(auto found,
                          route.workspace->Resolve(header.output(), output.bytes,
                                                   {output.alignment, output.alignment}));
    places.output = std::move(found);
  }
  return places;
}

}  // namespace ketstream::server

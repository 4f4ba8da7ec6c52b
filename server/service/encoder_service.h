// Binds the Encoder service's calls to streams and workspaces, through gRPC's callback API.
#pragma once

#include <grpcpp/impl/service_type.h>

#include <memory>

#include "server/service/doorbells.h"
#include "server/service/tokens.h"

namespace ketstream::server {

// All that the arguments refer to must outlive the service.
std::unique_ptr<grpc::Service> MakeEncoderService(const StreamContext& context, Streams& streams,
                                                  Doorbells& doorbells, Tokens& tokens);

}  // namespace ketstream::server

// What a client's Credentials come to.
#pragma once

#include <grpcpp/security/credentials.h>

#include "ketstream/client.h"

namespace ketstream::client {

absl::StatusOr<std::shared_ptr<grpc::ChannelCredentials>> ChannelCredentialsOf(
    std::string_view address, const Credentials& credentials);

// As of now. Empty if there is none.
absl::StatusOr<std::string> TokenOf(const Credentials& credentials);

}  // namespace ketstream::client

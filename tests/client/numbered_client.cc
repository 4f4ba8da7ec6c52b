// ketstream-numbered-client ADDRESS [CA CERT KEY TOKENS]: for each count on its input, it streams
// so many more numbered batches, and prints the number that each result holds, and then "." for a
// Gram matrix that was right. Batches stay in flight between counts.
#include <algorithm>
#include <iostream>

#include "absl/log/initialize.h"
#include "common/status_macros.h"
#include "ketstream/client.h"

namespace ketstream {
namespace {

constexpr int kQubits = 12;

absl::Status Run(std::span<char*> arguments) {
  ClientOptions options;
  if (arguments.size() == 6) {
    options.credentials = {.ca_file = arguments[2],
                           .cert_file = arguments[3],
                           .key_file = arguments[4],
                           .token_file = arguments[5]};
  }
  KETSTREAM_LET(client, Client::Connect(arguments[1], options));
  KETSTREAM_LET(stream, client.OpenStream({"basis", kQubits}));
  const std::array<int64_t, 2> two = {0, 1};
  KETSTREAM_LET(gram, client.OpenGram({"basis", 1}, {.against = Rows::Of(two, 1)}));
  int64_t sent = 0;
  for (int count = 0; std::cin >> count;) {
    for (; count > 0; --count) {
      while (!stream.full())
        KETSTREAM_TRY(stream.Send(Rows::Of(std::array{sent++ % (1 << kQubits)}, 1)));
      KETSTREAM_LET(states, stream.Receive());
      const auto state = states.values<std::complex<double>>();
      std::cout << std::ranges::find(state, 1.0) - state.begin() << ' ';
    }
    KETSTREAM_LET(matrix, gram.Matrix(Rows::Of(two, 1)));
    const bool right = std::ranges::equal(matrix.values<double>(), std::array{1, 0, 0, 1});
    std::cout << (right ? "." : "!") << '\n' << std::flush;
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace ketstream

int main(int argc, char** argv) {
  absl::InitializeLog();
  const absl::Status status = ketstream::Run({argv, static_cast<size_t>(argc)});
  if (!status.ok()) std::cout << status.message() << '\n';
  return status.ok() ? 0 : 1;
}

// Encodes two rows, and prints their states. The one argument is the server's address.
#include <ketstream/client.h>

#include <iostream>

int main(int argc, char** argv) {
  const auto client = ketstream::Client::Connect(argc > 1 ? argv[1] : "127.0.0.1:50051");
  if (!client.ok()) {
    std::cerr << client.status() << '\n';
    return 1;
  }
  const std::vector<double> rows = {3, 4, 4, 3};
  const auto states =
      client->Encode(ketstream::Rows::Of(rows, 2), {.name = "amplitude", .qubits = 1});
  if (!states.ok()) {
    std::cerr << states.status() << '\n';
    return 1;
  }
  for (const auto amplitude : states->values<std::complex<double>>())
    std::cout << amplitude << '\n';
}

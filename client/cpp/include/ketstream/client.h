// Ketstream's C++ client. docs/cpp-client.md has examples.
#pragma once

#include <complex>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "ketstream/array.h"
#include "ketstream/circuit.h"
#include "ketstream/gram.h"

namespace ketstream {

// How a row becomes a state. An option left unset takes the encoding's default.
struct Encoding {
  using Pairs = std::vector<std::pair<int, int>>;

  std::string name;
  int qubits = 0;
  std::optional<std::complex<double>> pad_with;
  std::optional<std::string> rotation;
  std::optional<int> reps;
  std::optional<double> alpha;
  std::optional<std::variant<std::string, Pairs>> entanglement;
  // In place of all of those.
  std::optional<Circuit> circuit = {};
  // The circuit's, in row-major order.
  std::vector<double> weights = {};
};

// Such as {"XZ", {0, 3}, 0.5}, for 0.5 X0 Z3. The letters 0 and 1 are the projectors on those
// values.
struct PauliTerm {
  std::string paulis;
  std::vector<uint32_t> qubits;
  double coefficient = 1;
};

// The sum of its terms.
using Observable = std::vector<PauliTerm>;

struct Shots {
  // For each row.
  uint64_t count = 0;
  // A row's outcomes depend only on its state, its number and this. By default it is new each time.
  std::optional<uint64_t> seed = {};
};

// Derivatives by the rows' values, in the rows' type, and by the weights, in double precision.
struct Derivatives {
  Array rows;
  Array weights;
};

// Files may be renewed while the client runs. A Unix socket never has TLS.
struct Credentials {
  // TLS that trusts the system's authorities. Any of the PEM files below turns TLS on too.
  bool tls = false;
  std::string ca_file;
  // For mutual TLS.
  std::string cert_file;
  std::string key_file;
  // A bearer token, or a file whose first token is used.
  std::string token;
  std::string token_file;
};

struct ClientOptions {
  enum class HostSharing : uint8_t {
    kAuto,    // On a Unix socket, if the server agrees.
    kAlways,  // Also on loopback, and it is an error if the server doesn't agree.
    kNever,
  };
  enum class GpuSharing : uint8_t {
    kAuto,        // By descriptor if that works, or else by handle, or else through the host.
    kDescriptor,  // Results stay readable even if the server dies.
    kIpcHandle,
  };

  // Whether rows and host results pass through shared memory instead of the socket.
  HostSharing host_sharing = HostSharing::kAuto;
  GpuSharing gpu_sharing = GpuSharing::kAuto;
  // The most shared host memory, which the server pins. Batches beyond it use the socket.
  uint64_t shared_host_bytes = uint64_t{4} << 30U;
  // A stream that doesn't share host memory spreads its batches over this many connections.
  int connections = 4;
  // Threads that copy rows, the caller's included. Zero is half the cores, up to 8.
  int copy_threads = 0;
  // For connecting, and for each call that isn't a stream.
  absl::Duration timeout = absl::Seconds(30);
  // How often a batch is sent again if its server goes away. For a server whose buffers are
  // full, each retry is worth four tries.
  int retries = 3;
  Credentials credentials;
};

struct StreamOptions {
  DataType output_type = DataType::kComplex128;
  // If set, states arrive on this GPU of the caller's, which the server must be using too.
  std::optional<int> gpu;
  // Otherwise, the name or UUID of the server's device to use. Empty means the least loaded.
  std::string device;
  // How many batches Stream::full lets be in flight.
  int prefetch = 32;
  // For the whole of Client::Encode, which then fails with kDeadlineExceeded.
  absl::Duration timeout = absl::InfiniteDuration();
  // If there are any, a row's result is their expectations, of float or double, and not its state.
  std::vector<Observable> observables = {};
  // If set, a row's result is instead the probabilities of measuring these qubits, or all if it is
  // empty. The first is an outcome's highest bit if qubit 0 is a state's, and else its lowest.
  std::optional<std::vector<uint32_t>> probabilities_of = {};
  // W3C's header of this name. A server that exports traces puts its spans under that one.
  std::string traceparent = {};
};

struct DeviceDescription {
  std::string name;
  std::string model;
  std::string uuid;  // Empty for a CPU.
};

struct ServerDescription {
  std::string version;
  std::vector<DeviceDescription> devices;
  std::vector<std::string> encodings;
  // Empty for a server of version 0.1.0.
  std::vector<std::string> operations = {};
};

// What the server said about an error besides its message. `cause` is empty if it said nothing.
struct ErrorInfo {
  std::string cause;
  std::optional<uint64_t> row;
  std::optional<uint64_t> column;
  std::optional<uint64_t> bytes_needed;
  std::optional<uint64_t> bytes_limit;
};
ErrorInfo ErrorInfoOf(const absl::Status& status);

namespace client {
class Session;
class StreamState;
}  // namespace client

// Batches go in with Send and come out of Receive, in the same order. For one thread at a time.
class Stream {
 public:
  Stream(Stream&&) noexcept;
  Stream& operator=(Stream&&) noexcept;
  // Discards the batches in flight.
  ~Stream();

  // Copies the rows, so they may change once this returns. It never waits for a batch, but with
  // shared memory it may ask the server for more, which ClientOptions::timeout bounds. If it fails,
  // the batch was not sent and Receive has nothing for it.
  absl::Status Send(const Rows& rows);

  // Lends an array to fill in place, in memory that the server shares if there is any. One on the
  // GPU needs StreamOptions::gpu.
  absl::StatusOr<Array> Borrow(size_t rows, size_t columns, DataType type, bool on_gpu = false);

  // Sends a borrowed array with no copy. Don't change it until its batch has been received: Receive
  // compares a sample of a host array's bytes, and fails if they differ. It may be sent again. One
  // on the GPU is sent once the work queued on `cuda_stream` has finished.
  absl::Status Send(const Array& rows, void* cuda_stream = nullptr);

  // The oldest batch's states, or its error, after which the stream goes on. After
  // kDeadlineExceeded for `timeout`, the batch is still in flight.
  absl::StatusOr<Array> Receive(absl::Duration timeout = absl::InfiniteDuration());

  // The batches that were sent and not yet received.
  size_t in_flight() const;

  // Whether to receive before sending more: `prefetch` batches, or 4 GiB, are in flight. After
  // an overloaded server has cut a batch, it is fewer for a while.
  bool full() const;

  bool shares_host_memory() const;

 private:
  friend class Client;
  explicit Stream(std::unique_ptr<client::StreamState> state);

  std::unique_ptr<client::StreamState> state_;
};

// It keeps its calls to the server open between uses. Thread-safe. Copies share their connections
// and their shared memory.
class Client {
 public:
  // `address` is "host:port" or "unix:path". Fails if no server answers there.
  static absl::StatusOr<Client> Connect(const std::string& address,
                                        const ClientOptions& options = {});

  // As of connecting, or of the latest restart that the client has noticed.
  ServerDescription description() const;

  absl::StatusOr<Stream> OpenStream(const Encoding& encoding,
                                    const StreamOptions& options = {}) const;

  // Returns one array. It splits a large input into batches by itself.
  absl::StatusOr<Array> Encode(const Rows& rows, const Encoding& encoding,
                               const StreamOptions& options = {}) const;

  // As Encode with StreamOptions::observables, of which there must be at least one.
  absl::StatusOr<Array> Expect(const Rows& rows, const Encoding& encoding,
                               std::vector<Observable> observables,
                               StreamOptions options = {}) const;

  // As Encode with StreamOptions::probabilities_of.
  absl::StatusOr<Array> Probabilities(const Rows& rows, const Encoding& encoding,
                                      std::vector<uint32_t> of = {},
                                      StreamOptions options = {}) const;

  // As Expect, for the observables' variances.
  absl::StatusOr<Array> Variance(const Rows& rows, const Encoding& encoding,
                                 std::vector<Observable> observables,
                                 StreamOptions options = {}) const;

  // As Expect, but estimated from shots in each basis that the terms need.
  absl::StatusOr<Array> Estimate(const Rows& rows, const Encoding& encoding,
                                 std::vector<Observable> observables, const Shots& shots,
                                 StreamOptions options = {}) const;

  // Each row's outcomes of measuring some qubits, as int64_t indices into its Probabilities.
  absl::StatusOr<Array> Sample(const Rows& rows, const Encoding& encoding, const Shots& shots,
                               std::vector<uint32_t> of = {}, StreamOptions options = {}) const;

  // A loss's gradient, from `cotangents`: its gradient for the result of Encode with these options,
  // in that result's shape and type. `weights` has one row. All arrays are on the host.
  absl::StatusOr<Derivatives> Gradient(const Rows& rows, const Encoding& encoding,
                                       const Rows& cotangents, const StreamOptions& options) const;

  // Each row's derivatives of the expectations or probabilities that the options ask for. A row of
  // either array has the first output's derivatives, then the second's, and so on.
  absl::StatusOr<Derivatives> Jacobian(const Rows& rows, const Encoding& encoding,
                                       const StreamOptions& options) const;

  absl::StatusOr<GramStream> OpenGram(const Encoding& encoding,
                                      const GramOptions& options = {}) const;

  // One matrix. With `against`, it splits many rows into batches by itself.
  absl::StatusOr<Array> Gram(const Rows& rows, const Encoding& encoding,
                             const GramOptions& options = {}) const;

 private:
  explicit Client(std::shared_ptr<client::Session> session) : session_(std::move(session)) {}

  std::shared_ptr<client::Session> session_;
};

}  // namespace ketstream

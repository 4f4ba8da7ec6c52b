// What ketstream-bench is asked to do.
#pragma once

#include <string>

#include "ketstream/client.h"

namespace ketstream::bench {

enum class Source : uint8_t {
  kMemory,    // Ordinary memory, which Send copies.
  kBorrowed,  // Host arrays that the stream has lent.
  kGpu,       // GPU arrays that the stream has lent.
};

struct Settings {
  std::string server;
  ClientOptions client;
  StreamOptions stream;
  Encoding encoding;
  Source source = Source::kMemory;
  size_t rows = 0;
  size_t columns = 0;
  // For each client. If `duration` isn't zero, it ends the run instead.
  uint64_t batches = 0;
  absl::Duration duration;
  uint64_t warmup = 0;
  uint64_t check_every = 0;
  int clients = 1;
  bool ceilings = false;
  bool json = false;

  size_t input_bytes() const { return rows * columns * sizeof(double); }
  size_t output_bytes() const { return rows * SizeOf(stream.output_type) << encoding.qubits; }
};

// Exits after --help, or if a flag can't be parsed.
absl::StatusOr<Settings> ParseSettings(int argc, char** argv);

}  // namespace ketstream::bench

// The part of XLA's foreign function interface that a handler without state needs, as its stable C
// ABI lays it out. jaxlib has the whole of it in xla/ffi/api/c_api.h, and a test holds these
// structs to that header. They are declared here so that building needs no JAX.
#pragma once

#include <cstddef>
#include <cstdint>

namespace ketstream::embedded::xla {

struct Extension;

// Every struct of the interface but Text starts with its own size and a list of extensions.
struct Versioned {
  size_t size;
  Extension* extensions;
};

struct Extension {
  // XLA sends this one, and nothing to run, when a handler is registered.
  static constexpr int kMetadata = 1;

  size_t size;
  int type;
  Extension* next;
};

struct Version {
  Versioned base;
  int major;
  int minor;
};

struct Metadata {
  size_t size;
  Version version;
  uint32_t traits;
};

struct MetadataExtension {
  Extension base;
  Metadata* metadata;
};

struct Text {
  const char* data;
  size_t size;
};

struct Buffer {
  static constexpr int kFloat32 = 11;

  Versioned base;
  int type;
  void* data;
  int64_t rank;
  const int64_t* dimensions;
};

// The operands, or the results.
struct Buffers {
  Versioned base;
  int64_t count;
  const int* kinds;
  const Buffer* const* each;
};

// Sorted by name.
struct Attributes {
  static constexpr int kText = 4;

  Versioned base;
  int64_t count;
  const int* kinds;
  const Text* const* names;
  const void* const* values;
};

struct ErrorArguments {
  Versioned base;
  const char* message;
  // As Abseil's and gRPC's codes.
  int code;
};

struct StreamArguments {
  Versioned base;
  void* context;
  void* stream;
};

// The functions return an error, or null.
struct Api {
  Versioned base;
  Version version;
  const void* internal;
  void* (*create_error)(ErrorArguments* arguments);
  void (*get_message)();
  void (*destroy_error)();
  void (*register_handler)();
  void* (*get_stream)(StreamArguments* arguments);
};

struct CallFrame {
  Versioned base;
  const Api* api;
  void* context;
  int stage;
  Buffers operands;
  Buffers results;
  Attributes attributes;
};

}  // namespace ketstream::embedded::xla

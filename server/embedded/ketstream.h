// The C interface of libketstream_embedded.so: the runtime inside its caller's process.
//
// The Python client of the same version is its only caller, and nothing here is promised to stay.
// Headers, circuits, descriptions and errors are the protocol's messages, serialized.
//
//   ketstream_open      once in each process
//   ketstream_prepare   checks a call, compiles it, and chooses its engine
//   ketstream_run       a short batch, on the caller's thread
//   ketstream_start     any batch, on an engine's threads
//   ketstream_wait      for that batch, as often as need be
//   ketstream_release   ends it
//
// Every function is thread-safe, and none ends the process.
//
// A `reply` is passed in empty. The caller owns any bytes that it then has, until ketstream_free.
// The library can't keep them until a thread's next call, since a finalizer or a signal handler of
// Python's may make that call before the reply has been read.
#pragma once

// NOLINTBEGIN(modernize-*,performance-enum-size,readability-identifier-naming): this is C.
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
  const char* data;
  uint64_t size;
} KetstreamBytes;

// All that a batch has beside the addresses of its arrays.
typedef struct {
  // A Batch, without weights, places, a seed or a first row.
  KetstreamBytes header;
  // A Circuit and its SHA-256, or both empty for a built-in encoding.
  KetstreamBytes circuit;
  KetstreamBytes digest;
  // An engine's name or UUID. If it is empty, the library chooses.
  KetstreamBytes engine;
  // The sizes of all input and output arrays added up. The library refuses the call if its own sum
  // is another, and so never reads or writes past an array.
  uint64_t array_bytes;
  // How many weights there are.
  uint64_t weights;
  // The GPU that has the outputs, or -1 for the host.
  int32_t gpu;
  // The rest are truth values. Inputs and weights that aren't on that GPU are on the host.
  int32_t inputs_on_gpu;
  int32_t weights_on_gpu;
  int32_t weights_are_single;
  // The caller knows that the values are good, so a GPU needn't be waited for.
  int32_t is_checked;
  // The caller can't cut its rows into batches, so --max_rows doesn't apply.
  int32_t is_whole;
} KetstreamCall;

typedef struct {
  const void* weights;
  // A cudaStream_t, which is read only if the inputs are on a GPU.
  void* stream;
  // The operation's inputs and then its outputs, each dense and aligned to its elements.
  void* arrays[5];
  // As in a Batch.
  uint64_t seed;
  uint64_t first_row;
} KetstreamArrays;

typedef struct {
  int32_t is_on_gpu;
  // Whether ketstream_run takes the call.
  int32_t is_short;
} KetstreamRoute;

typedef struct {
  // --keep_idle_memory, in seconds.
  double keep_idle;
  // --max_rows, and the least memory that an engine is known to give one batch.
  uint64_t max_rows;
  uint64_t batch_bytes;
} KetstreamLimits;

// After KETSTREAM_FAILED, `reply` is an Error. It is empty if there was no memory even for that.
enum { KETSTREAM_DONE, KETSTREAM_FAILED, KETSTREAM_RUNNING };

const char* ketstream_version(void);

void ketstream_free(const KetstreamBytes* reply);

// Makes this process's runtime, with flags from the environment. It starts no CUDA. A forked child
// calls it again.
int ketstream_open(KetstreamLimits* limits, KetstreamBytes* reply);

// `reply` says why a GPU that is present can't be used. It is given once, and is otherwise empty.
int ketstream_take_notice(KetstreamBytes* reply);

// `reply` is a DescribeResponse.
int ketstream_describe(KetstreamBytes* reply);

// Whether arrays on this GPU can be computed there by `engine`. It makes no CUDA context.
int ketstream_check_gpu(int32_t gpu, const KetstreamBytes* engine, KetstreamBytes* reply);

// `reply` has the names of the engines of the kind that was chosen, with commas between them.
int ketstream_prepare(const KetstreamCall* call, KetstreamRoute* route, KetstreamBytes* reply);

// Returns 1 if the batch is done. After 0 its outputs are unspecified, and ketstream_start will
// either do it or say why not. It also gives 0 while a notice is waiting to be taken.
int ketstream_run(const KetstreamCall* call, const KetstreamArrays* arrays);

// The caller gives each `batch` a number above 0, so that an interrupted caller still knows what it
// may have started. The functions below take any number: one that isn't in use is a cancelled
// batch.
//
// A Gram query has its finished `reference`, and any other
// batch 0. The arrays must last until the batch is released.
int ketstream_start(uint64_t batch, const KetstreamCall* call, const KetstreamArrays* arrays,
                    uint64_t reference, KetstreamBytes* reply);

// Waits for up to `seconds`. `entries` counts those of a Gram matrix that are done. After
// KETSTREAM_DONE, `reply` is the output of an operation that gives text.
int ketstream_wait(uint64_t batch, double seconds, uint64_t* entries, KetstreamBytes* reply);

// Stops a batch at the end of its step, and doesn't wait for that.
void ketstream_cancel(uint64_t batch);

// Cancels a batch, and returns when its arrays are no longer used.
void ketstream_release(uint64_t batch);

// Handlers for XLA's foreign function interface. xla.cc has their operands and attributes.
void* ketstream_xla_host(void* call_frame);
void* ketstream_xla_cuda(void* call_frame);

#ifdef __cplusplus
}
#endif
// NOLINTEND(modernize-*,performance-enum-size,readability-identifier-naming)

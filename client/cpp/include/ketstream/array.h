// Rows and states in memory.
#pragma once

#include <complex>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <ranges>
#include <span>
#include <type_traits>

namespace ketstream {

enum class DataType : uint8_t { kFloat32 = 1, kFloat64, kInt64, kComplex64, kComplex128 };

constexpr size_t SizeOf(DataType type) {
  if (type == DataType::kFloat32) return 4;
  return type == DataType::kComplex128 ? 16 : 8;
}

template <typename T>
constexpr DataType DataTypeOf() {
  if constexpr (std::is_same_v<T, float>) {
    return DataType::kFloat32;
  } else if constexpr (std::is_same_v<T, double>) {
    return DataType::kFloat64;
  } else if constexpr (std::is_same_v<T, int64_t>) {
    return DataType::kInt64;
  } else if constexpr (std::is_same_v<T, std::complex<float>>) {
    return DataType::kComplex64;
  } else {
    static_assert(std::is_same_v<T, std::complex<double>>,
                  "values are float, double, int64_t, complex<float> or complex<double>");
    return DataType::kComplex128;
  }
}

// A view of the caller's rows, dense and row-major.
struct Rows {
  const void* data = nullptr;
  size_t values = 0;  // A multiple of `columns`.
  size_t columns = 0;
  DataType type = DataType::kFloat64;
  // Set if `data` is GPU memory. It is read after the work queued on `cuda_stream`, a cudaStream_t.
  bool on_gpu = false;
  void* cuda_stream = nullptr;

  // Such as Rows::Of(vector_of_doubles, 784).
  template <std::ranges::contiguous_range Values>
  static Rows Of(const Values& values, size_t columns) {
    return {std::ranges::data(values), std::ranges::size(values), columns,
            DataTypeOf<std::ranges::range_value_t<Values>>()};
  }
};

namespace client {
struct Storage;
}

// A dense, row-major array that shares the ownership of its memory, on the host or on a GPU. The
// memory stays valid and unchanged while any copy of the Array lives, also after its Stream and its
// Client are gone. GPU memory also stays so until all work that the process had queued on that GPU
// by then has finished. A forked child has its own copy of an array on the host.
class Array {
 public:
  Array() = default;

  size_t rows() const { return rows_; }
  size_t columns() const { return columns_; }
  DataType type() const { return type_; }
  size_t bytes() const { return rows_ * columns_ * SizeOf(type_); }
  bool on_gpu() const { return on_gpu_; }

  // Aligned to at least 16 bytes. A device pointer if on_gpu().
  void* data() const { return data_; }

  // Empty unless the array is on the host and T is its element type.
  template <typename T>
  std::span<T> values() const {
    if (on_gpu_ || DataTypeOf<std::remove_const_t<T>>() != type_) return {};
    return {static_cast<T*>(data_), rows_ * columns_};
  }

 private:
  friend struct client::Storage;

  std::shared_ptr<client::Storage> storage_;
  void* data_ = nullptr;
  size_t rows_ = 0;
  size_t columns_ = 0;
  DataType type_ = DataType::kComplex128;
  bool on_gpu_ = false;
};

}  // namespace ketstream

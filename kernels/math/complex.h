// A complex number that host and device code share.
#pragma once

#ifdef __CUDACC__
#define KETSTREAM_INLINE __host__ __device__ __forceinline__
#define KETSTREAM_ALWAYS_INLINE KETSTREAM_INLINE
#else
#define KETSTREAM_INLINE inline
#define KETSTREAM_ALWAYS_INLINE [[gnu::always_inline]] inline
#endif

// A GPU keeps an array in registers only if every index is a constant.
#ifdef __CUDA_ARCH__
#define KETSTREAM_UNROLL_ON_GPU _Pragma("unroll")
#define KETSTREAM_NO_UNROLL _Pragma("unroll 1")
#else
#define KETSTREAM_NO_UNROLL
#define KETSTREAM_UNROLL_ON_GPU
#endif

namespace ketstream::kernels {

// Laid out as std::complex, but aligned for one-instruction loads and stores, and without the
// NaN recovery that keeps std::complex's product from being vectorised.
template <typename Real>
struct alignas(2 * sizeof(Real)) Complex {
  Real re;
  Real im;

  bool operator==(const Complex& other) const = default;
};

template <typename Real>
KETSTREAM_INLINE Complex<Real> operator+(Complex<Real> a, Complex<Real> b) {
  return {a.re + b.re, a.im + b.im};
}

template <typename Real>
KETSTREAM_INLINE Complex<Real> operator-(Complex<Real> a, Complex<Real> b) {
  return {a.re - b.re, a.im - b.im};
}

template <typename Real>
KETSTREAM_INLINE Complex<Real> operator*(Complex<Real> a, Complex<Real> b) {
  return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}

template <typename Real>
KETSTREAM_INLINE Complex<Real> operator*(Complex<Real> a, Real b) {
  return {a.re * b, a.im * b};
}

template <typename To, typename From>
KETSTREAM_INLINE Complex<To> Cast(Complex<From> a) {
  return {static_cast<To>(a.re), static_cast<To>(a.im)};
}

}  // namespace ketstream::kernels

// The arithmetic of one step of a Pauli chain on one group of numbers, for host and device code.
// kernels/compiler/pauli_chain_code.h explains it, and names the maps D0 to D3.
#pragma once

#include "kernels/compiler/pauli_chain_code.h"

namespace ketstream::kernels::pauli {

// One qubit's operator, by its multiples of the four Paulis.
template <typename Number>
struct Paulis {
  Number i, x, y, z;

  KETSTREAM_INLINE Paulis operator+(const Paulis& b) const {
    return {i + b.i, x + b.x, y + b.y, z + b.z};
  }
};

// A value for each of a bond index's four values, or just one if there is no such index.
template <bool kHasIndex, typename Number>
using ForBond = std::array<Paulis<Number>, kHasIndex ? 4 : 1>;

template <bool kOpens, bool kCloses, typename Number>
struct StepMaps {
  using In = ForBond<kCloses, Number>;
  using Out = ForBond<kOpens, Number>;
  using Torques = std::array<Number, 4>;

  Rotation<Number> m;
  Number cosine;
  Number sine;

  KETSTREAM_INLINE Out Forward(const In& in) const {
    Out out;
    out[0] = ForwardBy<0>(in);
    if constexpr (kOpens) {
      out[1] = ForwardBy<1>(in);
      out[2] = ForwardBy<2>(in);
      out[3] = ForwardBy<3>(in);
    }
    return out;
  }

  // The transpose of Forward. With kAddsTorques, it also adds the derivatives of the inner product
  // of `out` and Forward(in), as kStepTorques lists them.
  template <bool kAddsTorques>
  KETSTREAM_INLINE In Backward(const Out& out, const In& in, bool has_angle,
                               Torques& torques) const {
    In back = {};
    BackwardBy<0, kAddsTorques>(out[0], in, has_angle, back, torques);
    if constexpr (kOpens) {
      BackwardBy<1, kAddsTorques>(out[1], in, has_angle, back, torques);
      BackwardBy<2, kAddsTorques>(out[2], in, has_angle, back, torques);
      BackwardBy<3, kAddsTorques>(out[3], in, has_angle, back, torques);
    }
    return back;
  }

 private:
  using Own = Paulis<Number>;

  // The rotation after the map D<kD>. The maps' zeros are written out, since a compiler may not
  // drop a product with a floating-point zero.
  template <int kD>
  KETSTREAM_INLINE Own Rotated(const Own& u) const {
    if constexpr (!kOpens) {
      return {u.i, m[0] * u.x + m[1] * u.y + m[2] * u.z, m[3] * u.x + m[4] * u.y + m[5] * u.z,
              m[6] * u.x + m[7] * u.y + m[8] * u.z};
    } else if constexpr (kD < 2) {
      const Number z = kD == 0 ? u.z : u.i;
      return {kD == 0 ? u.i : u.z, m[2] * z, m[5] * z, m[8] * z};
    } else {
      const Number x = kD == 2 ? u.x : -u.y;
      const Number y = kD == 2 ? u.y : u.x;
      return {Number{}, m[0] * x + m[1] * y, m[3] * x + m[4] * y, m[6] * x + m[7] * y};
    }
  }

  template <int kD>
  KETSTREAM_INLINE Own ForwardBy(const In& in) const {
    const Own v0 = Rotated<kD>(in[0]);
    if constexpr (kCloses) {
      const Own v1 = Rotated<kD>(in[1]);
      const Own v2 = Rotated<kD>(in[2]);
      const Own v3 = Rotated<kD>(in[3]);
      return {v0.i + cosine * v2.i + sine * v3.z, v2.x + cosine * v0.x - sine * v1.y,
              v2.y + cosine * v0.y + sine * v1.x, v0.z + cosine * v2.z + sine * v3.i};
    } else {
      return v0;
    }
  }

  template <int kD, bool kAddsTorques>
  KETSTREAM_INLINE void BackwardBy(const Own& out, const In& in, bool has_angle, In& back,
                                   Torques& torques) const {
    const auto through = [&](int j, Number i, Number x, Number y, Number z) {
      AddTransposed<kD, kAddsTorques>({i, x, y, z}, in[j], back[j], torques);
    };
    // The rotation's transpose, of the parts of `out` in the plane and along Z.
    const Own plane = {Number{}, m[0] * out.x + m[3] * out.y, m[1] * out.x + m[4] * out.y,
                       m[2] * out.x + m[5] * out.y};
    const Own axis = {out.i, m[6] * out.z, m[7] * out.z, m[8] * out.z};
    if constexpr (kCloses) {
      const Number x = sine * out.y;
      const Number y = -sine * out.x;
      const Number z = sine * out.i;
      through(0, axis.i, axis.x + cosine * plane.x, axis.y + cosine * plane.y,
              axis.z + cosine * plane.z);
      through(1, Number{}, m[0] * x + m[3] * y, m[1] * x + m[4] * y, m[2] * x + m[5] * y);
      through(2, cosine * axis.i, plane.x + cosine * axis.x, plane.y + cosine * axis.y,
              plane.z + cosine * axis.z);
      through(3, sine * out.z, m[6] * z, m[7] * z, m[8] * z);
      if (kAddsTorques && has_angle) torques[3] += ByClosedAngle<kD>(out, in);
    } else {
      through(0, axis.i, axis.x + plane.x, axis.y + plane.y, axis.z + plane.z);
    }
  }

  // Takes `t`, which stands just before the rotation, back through D<kD>. A small turn about an
  // axis changes the inner product by that axis's part of the cross product of (D u) and t.
  template <int kD, bool kAddsTorques>
  KETSTREAM_INLINE static void AddTransposed(const Own& t, const Own& u, Own& back,
                                             Torques& torques) {
    constexpr bool kHasPlane = !kOpens || kD >= 2;
    constexpr bool kHasAxis = !kOpens || kD < 2;
    if constexpr (kHasAxis) {
      back.i += kD == 0 ? t.i : t.z;
      back.z += kD == 0 ? t.z : t.i;
    }
    if constexpr (kHasPlane) {
      back.x += kD == 3 ? t.y : t.x;
      back.y += kD == 3 ? -t.x : t.y;
    }
    if constexpr (kAddsTorques && kHasAxis) {
      const Number z = kD == 0 ? u.z : u.i;
      torques[0] -= z * t.y;
      torques[1] += z * t.x;
    }
    if constexpr (kAddsTorques && kHasPlane) {
      const Number x = kD == 3 ? -u.y : u.x;
      const Number y = kD == 3 ? u.x : u.y;
      torques[0] += y * t.z;
      torques[1] -= x * t.z;
      torques[2] += x * t.y - y * t.x;
    }
  }

  template <int kD>
  KETSTREAM_INLINE Number ByClosedAngle(const Own& out, const In& in) const {
    const Own v0 = Rotated<kD>(in[0]);
    const Own v1 = Rotated<kD>(in[1]);
    const Own v2 = Rotated<kD>(in[2]);
    const Own v3 = Rotated<kD>(in[3]);
    return cosine * (out.i * v3.z + out.z * v3.i - out.x * v1.y + out.y * v1.x) -
           sine * (out.i * v2.i + out.z * v2.z + out.x * v0.x + out.y * v0.y);
  }
};

}  // namespace ketstream::kernels::pauli

// A screen-space Gaussian in the form that compositors evaluate.
//
// Between stages a conic (a, b, c) travels as its LDL^T factors (a, b / a, c - b^2 / a). The last
// holds a needle's length, which float32 would lose in c, and each has one moment as its gradient.
//
// With the conic's Cholesky factor, log2(alpha) = log2(opacity) - u^2 - v^2, where
//   u = ux dx + uy dy,   v = vy dy,   (dx, dy) = pixel - centre.
// That is five multiply-adds a pixel, and no rounding can make the falloff negative.
#pragma once

#include "math/matrix.h"

namespace splatwise {

template <class T>
struct ConicFactor {
  T ux, uy, vy;

  static SW_INLINE ConicFactor of(const Vec<T, 3>& factors) {
    constexpr float kToLog2 = 0.5f / kLn2;
    T ux = sqrt(kToLog2 * factors[0]);
    return {ux, ux * factors[1], sqrt(kToLog2 * factors[2])};
  }

  SW_INLINE MaskOf<T> is_sound() const {
    return (ux > 0.0f) & (vy > 0.0f) & all_finite(Vec<T, 3>{ux, uy, vy});
  }

  // Both from sums over pixels of g = dL / d ln(alpha), times u, v and their products.
  SW_INLINE Vec<T, 2> centre_gradient(const T& gu, const T& gv) const {
    return T(2 * kLn2) * Vec<T, 2>{ux * gu, uy * gu + vy * gv};
  }

  SW_INLINE Vec<T, 3> factors_gradient(const T& guu, const T& guv, const T& gvv) const {
    T per_u = 1.0f / ux, per_v = 1.0f / vy;
    return {-0.5f * per_u * (per_u * guu), -2 * kLn2 * ux * (per_v * guv),
            -0.5f * per_v * (per_v * gvv)};
  }
};

}  // namespace splatwise

// From a Gaussian's 2D covariance to what the compositor draws, and the rules for culling it.
#pragma once

#include "math/camera.h"
#include "math/rules.h"

namespace splatwise {

// N offsets from a Gaussian's centre on the screen, whose covariance is offsets weighted^T.
template <class T, int N>
struct Spread {
  Mat<T, 2, N> offsets;
  Mat<T, 2, N> weighted;  // the offsets times some symmetric matrix
};

// For a tilted needle, xx yy - xy^2 is all rounding. A shear that stands the needle upright keeps
// the determinant, and leaves nothing to cancel.
template <class T, int N>
struct ScreenGaussian {
  T determinant, per_determinant;  // of the blurred covariance
  Vec<T, 2> variances;
  Vec<T, 3> factors;  // of its inverse, as in math/conic.h
  T compensation;     // the factor on opacity that would undo the blur's gain in area
  Mat<T, 2, N> weighted;
  Vec<T, N> across;  // their x after the shear

  struct Gradient {
    Mat<T, 2, N> offsets;     // with what reaches them through `weighted`
    Mat<T, 2, 2> covariance;  // symmetric
  };

  SW_INLINE ScreenGaussian(const Spread<T, N>& spread, float blur) : weighted(spread.weighted) {
    const Vec<T, N> x = row(spread.offsets, 0), y = row(spread.offsets, 1);
    const Vec<T, N> wx = row(weighted, 0), wy = row(weighted, 1);
    T xx = dot(x, wx), yy = dot(y, wy);
    variances = {xx + blur, yy + blur};
    T per_y = 1.0f / variances[1], shear = -dot(x, wy) * per_y;
    across = wx + shear * wy;
    T tilt = dot(across, y), sharp = dot(x + shear * y, across) * yy - tilt * tilt;
    // A needle that came as a covariance may have been rounded to one that is not quite positive.
    sharp = select((sharp < 0.0f) & (sharp > -1e-6f * square(xx + yy)), T(0.0f), sharp);
    determinant = sharp + blur * (xx + variances[1]);
    per_determinant = 1.0f / determinant;
    factors = {variances[1] * per_determinant, shear, per_y};
    compensation = sqrt(max(sharp * per_determinant, T(0.0f)));
    across = across - (tilt + blur * shear) * per_y * wy;  // takes out the shear's own rounding
  }

  SW_INLINE MaskOf<T> is_sound() const {
    return (determinant > 0.0f) & is_finite(determinant) & all_finite(factors);
  }

  SW_INLINE Gradient backward(const Vec<T, 3>& d_factors, const T& d_compensation,
                              float blur) const {
    const T &per_x = factors[0], &shear = factors[1], &per_y = factors[2];
    // With r = compensation^2: dr / d covariance = (1 - r) conic - (blur / determinant) I.
    T d_r = select(compensation > 0.0f, 0.5f * d_compensation / compensation, T(0.0f));
    T d_diagonal = -d_r * (blur * per_determinant);
    T d_conic = -d_diagonal * (variances[0] + variances[1] - blur);  // 1 - r, without cancellation

    // Of the covariance after the shear.
    T d_xx = per_x * (d_conic - per_x * d_factors[0]), d_xy = -0.5f * per_y * d_factors[1];
    T d_yy = per_y * (d_conic - per_y * d_factors[2]);
    const Vec<T, N> wy = row(weighted, 1), d_x = d_xx * across + d_xy * wy;
    const Vec<T, N> d_y = shear * d_x + (d_xy * across + d_yy * wy);
    T d_skew = shear * d_xx + d_xy;
    return {T(2.0f) * (part<0, 2, N>(join(d_x, d_y)) + d_diagonal * weighted),
            {d_xx + d_diagonal, d_skew, d_skew, shear * (d_skew + d_xy) + d_yy + d_diagonal}};
  }
};

// How many standard deviations a splat of this opacity stays visible for.
template <class T>
SW_INLINE T visible_sigmas(const T& opacity) {
  return min(sqrt(2.0f * log(opacity * (1 / kMinAlpha))), T(kMaxSigmas));
}

template <class T>
SW_INLINE Vec<T, 2> box_radii(const Vec<T, 2>& variances, const T& sigmas) {
  return {ceil(min(sigmas * sqrt(variances[0]), T(kMaxRadius))),
          ceil(min(sigmas * sqrt(variances[1]), T(kMaxRadius)))};
}

struct Culling {
  float near_plane, far_plane, radius_clip, width, height;

  template <class T>
  SW_INLINE MaskOf<T> keeps(const Vec<T, 2>& centre, const T& depth, const Vec<T, 2>& radii) const {
    return (depth >= near_plane) & (depth <= far_plane) & is_finite(depth) &
           ((radii[0] > radius_clip) | (radii[1] > radius_clip)) &
           (min(radii[0], radii[1]) > 0.0f) & (centre[0] + radii[0] > 0.0f) &
           (centre[0] - radii[0] < width) & (centre[1] + radii[1] > 0.0f) &
           (centre[1] - radii[1] < height);
  }
};

}  // namespace splatwise

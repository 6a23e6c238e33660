// The unscented projection (Wu et al., 2025): seven points of a Gaussian go through the true lens
// and shutter, and their weighted mean and covariance describe it on the screen.
#pragma once

#include "math/camera.h"
#include "math/screen.h"
#include "math/shutter.h"

namespace splatwise {

struct SigmaPoints {
  float spread;         // standard deviations from the mean to each of the six outer points
  float centre_weight;  // of the mean's own point in the covariance
  float margin;         // of the image's size: how far outside it a point may land
  bool all_inside;      // or else one is enough
};

template <class T>
struct Unscented {
  static constexpr int kPoints = 7;

  Vec<T, 3> mean, turned[kPoints];  // in the world, and rotated into the camera
  Mat3<T> axes;
  T times[kPoints], depth;
  Vec<T, 2> pixel;  // the points' weighted mean
  Spread<T, kPoints> spread;
  MaskOf<T> valid;

  struct Gradient {
    Vec<T, 3> mean;
    Mat3<T> axes;
    Pose<T> pose;
    Vec<T, 3> spin, drift;
    Vec<T, 4> intrinsics;  // fx, fy, cx, cy
  };

  static SW_INLINE float outer_weight(const SigmaPoints& s) { return 0.5f / square(s.spread); }
  static SW_INLINE float step(const SigmaPoints& s, int i) { return i % 2 ? s.spread : -s.spread; }

  SW_INLINE Unscented(const Vec<T, 3>& mean, const Mat3<T>& axes, const Mat3<T>& rotation,
                      const Shutter<T>& shutter, const Lens& lens, const SigmaPoints& sigma)
      : mean(mean), axes(axes) {
    Mat3<T> turned_axes = rotation * axes;
    turned[0] = rotation * mean;
    depth = shutter.place(turned[0], 0.5f)[2];
    MaskOf<T> inside = {};
    Vec<T, 2> seen[kPoints];
    for (int i = 0; i < kPoints; ++i) {
      if (i) turned[i] = turned[0] + T(step(sigma, i)) * column(turned_axes, (i - 1) / 2);
      times[i] = shutter.time_seen(lens, turned[i]);
      Vec<T, 3> point = shutter.place(turned[i], times[i]);
      Vec<T, 2> p = seen[i] = lens.project(point);
      float dx = sigma.margin * lens.width, dy = sigma.margin * lens.height;
      MaskOf<T> here =
          (p[0] >= -dx) & (p[0] < lens.width + dx) & (p[1] >= -dy) & (p[1] < lens.height + dy);
      inside = i && sigma.all_inside ? inside & here : inside | here;
      valid = i ? valid & lens.sees(point) : lens.sees(point);
    }
    valid = valid & inside;

    // The weights are large and of both signs, so they act on offsets from the first point.
    const T weight = outer_weight(sigma);
    auto shift = Vec<T, 2>::zero();
    for (int i = 1; i < kPoints; ++i) shift = shift + weight * (seen[i] - seen[0]);
    pixel = seen[0] + shift;
    for (int i = 0; i < kPoints; ++i) {
      for (int k = 0; k < 2; ++k) {
        spread.offsets(k, i) = (seen[i][k] - seen[0][k]) - shift[k];
        spread.weighted(k, i) = (i ? weight : T(sigma.centre_weight)) * spread.offsets(k, i);
      }
    }
  }

  SW_INLINE Gradient backward(const Mat3<T>& rotation, const Shutter<T>& shutter, const Lens& lens,
                              const SigmaPoints& sigma, const Vec<T, 2>& d_pixel, const T& d_depth,
                              const Mat<T, 2, kPoints>& d_offsets) const {
    const T weight = outer_weight(sigma);
    Vec<T, 2> d_centre = d_pixel;
    for (int i = 0; i < kPoints; ++i) d_centre = d_centre - column(d_offsets, i);

    auto total = shutter.backward(turned[0], 0.5f, {0.0f, 0.0f, d_depth});
    auto d_turned_axes = Mat3<T>::zero();
    auto d_intrinsics = Vec<T, 4>::zero();
    for (int i = 0; i < kPoints; ++i) {
      Vec<T, 2> d_image = column(d_offsets, i) + (i ? weight : 1.0f - 6.0f * weight) * d_centre;
      auto d_seen = shutter.pixel_backward(lens, turned[i], times[i], d_image);
      auto d = shutter.backward(turned[i], times[i], d_seen.point);
      Vec<T, 2> seen = pixel + column(spread.offsets, i);
      d_intrinsics = d_intrinsics + lens.intrinsics_backward(seen, d_seen.image);
      total = {total.turned + d.turned, total.translation + d.translation, total.spin + d.spin,
               total.drift + d.drift};
      for (int k = 0; i && k < 3; ++k) {
        T& entry = d_turned_axes(k, (i - 1) / 2);
        entry = entry + step(sigma, i) * d.turned[k];
      }
    }
    return {transpose(rotation) * total.turned,
            transpose(rotation) * d_turned_axes,
            {total.turned * transpose(mean) + d_turned_axes * transpose(axes), total.translation},
            total.spin,
            total.drift,
            d_intrinsics};
  }
};

}  // namespace splatwise

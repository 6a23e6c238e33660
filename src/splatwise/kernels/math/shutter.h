// A rolling shutter: each row or column of pixels is read at its own time, 0 to 1, while the
// camera moves. A point that the first pose turns to `turned` is then at
//   exp(time spin) turned + translation + time drift.
#pragma once

#include "math/lens.h"

namespace splatwise {

template <class T>
SW_INLINE Vec<T, 3> rotate(const Vec<T, 3>& axis_angle, const Vec<T, 3>& v) {
  Vec<T, 2> wave = sinc_and_versine(dot(axis_angle, axis_angle));
  Vec<T, 3> across = cross(axis_angle, v);
  return v + wave[0] * across + wave[1] * cross(axis_angle, across);
}

template <class T>
struct Shutter {
  bool rolls;
  Vec<T, 3> translation, spin, drift;
  Vec<T, 2> time_per_pixel;
  T time_at_origin;

  struct Gradient {
    Vec<T, 3> turned, translation, spin, drift;
  };

  struct PixelGradient {
    Vec<T, 3> point;  // of place()
    Vec<T, 2> image;  // of the lens's image of that point
  };

  SW_INLINE Vec<T, 3> place(const Vec<T, 3>& turned, const T& time) const {
    if (!rolls) return turned + translation;
    return rotate(time * spin, turned) + translation + time * drift;
  }

  // When the shutter passes over the point's image, which itself moves.
  SW_OUTLINE T time_seen(const Lens& lens, const Vec<T, 3>& turned) const {
    T time = 0.5f;
    for (int i = 0; rolls && i < kShutterIterations; ++i) {
      T read = dot(time_per_pixel, lens.project(place(turned, time))) + time_at_origin;
      time = min(max(read, T(-kShutterOverrun)), T(1 + kShutterOverrun));
    }
    return time;
  }

  // Takes the gradient of place() back, at a fixed time.
  SW_OUTLINE Gradient backward(const Vec<T, 3>& turned, const T& time, const Vec<T, 3>& d) const {
    if (!rolls) return {d, d, Vec<T, 3>::zero(), Vec<T, 3>::zero()};
    Vec<Dual<T, 3>, 3> fixed;
    SW_UNROLL for (int i = 0; i < 3; ++i) fixed[i] = {turned[i], Vec<T, 3>::zero()};
    Vec<T, 3> d_angle = pull_back(rotate(variables(time * spin), fixed), d);
    return {rotate(-time * spin, d), d, time * d_angle, time * d};
  }

  // Takes the gradient of a point's pixel back, allowing for the shift in its time.
  SW_OUTLINE PixelGradient pixel_backward(const Lens& lens, const Vec<T, 3>& turned, const T& time,
                                          Vec<T, 2> d_pixel) const {
    Vec<T, 3> point = place(turned, time);
    Mat<T, 2, 3> slopes = jacobian(lens.project(variables(point)));
    if (rolls) {
      Vec<T, 2> speed = slopes * (cross(spin, point - translation - time * drift) + drift);
      T d_time = dot(speed, d_pixel) / (1.0f - dot(speed, time_per_pixel));
      MaskOf<T> free = (time > -kShutterOverrun) & (time < 1 + kShutterOverrun);
      d_pixel = d_pixel + select(free, d_time, T(0.0f)) * time_per_pixel;
    }
    return {transpose(slopes) * d_pixel, d_pixel};
  }
};

}  // namespace splatwise

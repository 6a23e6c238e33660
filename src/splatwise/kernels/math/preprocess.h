// A Gaussian of the training state (backends/state.py) on the screen, and the way back.
#pragma once

#include "math/ewa.h"
#include "math/gaussian.h"
#include "math/harmonics.h"
#include "math/screen.h"

namespace splatwise {

constexpr int kRow = 16;
enum Column { kMean = 0, kLogit = 3, kQuat = 4, kLogScale = 8, kSh0 = 12 };
enum Statistic { kGrad2d, kAbsgrad2d, kDrawn, kBlended, kStatistics };
enum class Skipped { kDeferred, kStepped, kForgotten };

template <class T>
struct Preprocessed {
  Shape<T> shape;
  Ewa<T> ewa;
  Mat<T, 2, 3> axes;  // on the screen
  ScreenGaussian<T> screen;
  T own_opacity, opacity;  // before and after antialiasing
  MaskOf<T> unspoiled;     // by a NaN that a vector's exp() would turn into a number
  float blur;
  bool antialiased;

  SW_INLINE Preprocessed(const Vec<T, kSh0>& v, const Pose<T>& pose, const Lens& lens, float blur,
                         bool antialiased)
      : shape(part<kQuat, 4>(v), {exp(v[kLogScale]), exp(v[kLogScale + 1]), exp(v[kLogScale + 2])}),
        ewa(part<kMean, 3>(v), pose, lens),
        axes(ewa.to_screen * shape.axes),
        screen(axes * transpose(axes), blur),
        own_opacity(1.0f / (1.0f + exp(-v[kLogit]))),
        opacity(antialiased ? own_opacity * screen.compensation : own_opacity),
        unspoiled(square(v[kLogit]) + dot(part<kLogScale, 3>(v), part<kLogScale, 3>(v)) >= 0.0f),
        blur(blur),
        antialiased(antialiased) {}

  SW_INLINE MaskOf<T> is_sound() const {
    return unspoiled & screen.is_sound() & (opacity >= kMinAlpha);
  }
  SW_INLINE Vec<T, 2> radii() const { return box_radii(screen.variances, visible_sigmas(opacity)); }

  // The gradient of its row, but for what reaches the mean through the view direction.
  SW_INLINE Vec<T, kRow> backward(const Lens& lens, const Vec<T, 2>& d_pixel,
                                  const Vec<T, 3>& d_conic, const T& d_opacity,
                                  const Vec<T, 3>& d_color) const {
    auto d_covariance =
        screen.backward(d_conic, antialiased ? d_opacity * own_opacity : T(0.0f), blur);
    Mat<T, 2, 3> d_axes = T(2.0f) * d_covariance * axes;
    auto d_shape = shape.backward(transpose(ewa.to_screen) * d_axes);
    Vec<T, 3> d_mean = ewa.backward(lens, d_pixel, 0.0f, d_axes * transpose(shape.axes)).mean;

    auto d = Vec<T, kRow>::zero();
    SW_UNROLL for (int i = 0; i < 3; ++i) {
      d[kMean + i] = d_mean[i];
      d[kLogScale + i] = d_shape.scales[i] * shape.scales[i];
      d[kSh0 + i] = kShConstant * d_color[i];
    }
    SW_UNROLL for (int i = 0; i < 4; ++i) d[kQuat + i] = d_shape.quat[i];
    d[kLogit] = d_opacity * opacity * (1.0f - own_opacity);
    return d;
  }
};

// Of a gradient by pixels, per half image.
template <class T>
SW_INLINE T length_on_screen(const Lens& lens, const Vec<T, 2>& gradient) {
  return 0.5f * sqrt(square(lens.width * gradient[0]) + square(lens.height * gradient[1]));
}

}  // namespace splatwise

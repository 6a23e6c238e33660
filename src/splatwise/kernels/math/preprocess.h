// A row of the training state (backends/state.py) as the compositor wants it, and the way back.
// The two primitives have the same members, so each training kernel is written once for both.
#pragma once

#include "math/ewa.h"
#include "math/harmonics.h"
#include "math/screen.h"
#include "math/views.h"

namespace splatwise {

constexpr int kRow = 16;
enum Column { kMean = 0, kLogit = 3, kQuat = 4, kLogScale = 8, kSh0 = 12 };
enum Statistic { kGrad2d, kAbsgrad2d, kDrawn, kBlended, kStatistics };
enum class Skipped { kDeferred, kStepped, kForgotten };

// A splat's channels: colour, then optionally a normal, any features, and last of all its depth.
constexpr int kNormalChannel = 3;
// A camera's gradient: rotation (9), translation (3), fx, fy, cx, cy, and its position (3).
constexpr int kCameraFloats = 19;

struct ViewSettings {
  const float* viewmat;
  Lens lens;
  float blur;
  bool antialiased, has_normals;
};

// What the compositor gives back for one splat.
template <class T, int kShapeFloats>
struct RasterGradient {
  Vec<T, 2> pixel;
  Vec<T, kShapeFloats> shape;
  Vec<T, 3> color, normal;
  T opacity, depth;
};

// Without what reaches the mean and the camera's position through the view direction.
template <class T>
struct PreprocessGradient {
  Vec<T, kRow> row;
  Vec<T, kCameraFloats - 3> camera;
};

// A row after its activations.
template <class T>
struct Activated {
  Vec<T, 3> mean, scales;
  T opacity;
  MaskOf<T> is_number;  // a vector's exp() would turn a NaN into one

  SW_INLINE explicit Activated(const Vec<T, kSh0>& v)
      : mean(part<kMean, 3>(v)),
        scales{exp(v[kLogScale]), exp(v[kLogScale + 1]), exp(v[kLogScale + 2])},
        opacity(1.0f / (1.0f + exp(-v[kLogit]))),
        is_number(square(v[kLogit]) + dot(part<kLogScale, 3>(v), part<kLogScale, 3>(v)) >= 0.0f) {}

  // `d_view` has the gradients of the mean, the pose and the intrinsics.
  template <class ViewGradient>
  SW_INLINE PreprocessGradient<T> backward(const ViewGradient& d_view,
                                           const typename Shape<T>::Gradient& d_shape,
                                           const T& d_log_opacity, const Vec<T, 3>& d_color) const {
    auto d = Vec<T, kRow>::zero();
    SW_UNROLL for (int i = 0; i < 3; ++i) {
      d[kMean + i] = d_view.mean[i];
      d[kLogScale + i] = d_shape.scales[i] * scales[i];
      d[kSh0 + i] = kShConstant * d_color[i];
    }
    SW_UNROLL for (int i = 0; i < 4; ++i) d[kQuat + i] = d_shape.quat[i];
    d[kLogit] = d_log_opacity * (1.0f - opacity);
    return {d, join(join(d_view.pose.rotation, d_view.pose.translation), d_view.intrinsics)};
  }
};

// 3DGS, through any lens.
template <class T>
struct PreprocessedGaussian {
  static constexpr int kShapeFloats = 3;
  using Gradient = RasterGradient<T, kShapeFloats>;

  Activated<T> own;
  Shape<T> shape;
  Ewa<T> ewa;
  Mat<T, 2, 3> axes;  // on the screen
  ScreenGaussian<T, 3> screen;
  T opacity;  // after antialiasing

  SW_INLINE PreprocessedGaussian(const Vec<T, kSh0>& v, const ViewSettings& view)
      : own(v),
        shape(part<kQuat, 4>(v), own.scales),
        ewa(own.mean, Pose<T>::of(view.viewmat), view.lens),
        axes(ewa.to_screen * shape.axes),
        screen({axes, axes}, view.blur),
        opacity(view.antialiased ? own.opacity * screen.compensation : own.opacity) {}

  SW_INLINE MaskOf<T> is_sound(const Lens& lens) const {
    return own.is_number & screen.is_sound() & (opacity >= kMinAlpha) & lens.sees(ewa.point);
  }
  SW_INLINE Vec<T, 2> pixel() const { return ewa.local.pixel; }
  SW_INLINE T depth() const { return ewa.point[2]; }
  SW_INLINE Vec<T, 2> radii() const { return box_radii(screen.variances, visible_sigmas(opacity)); }
  SW_INLINE Vec<T, 3> footprint() const { return screen.factors; }
  SW_INLINE Vec<T, 3> normal(const Lens& lens) const { return shape.rotation * local_normal(lens); }

  // The gradient of a shift on the screen.
  SW_INLINE Vec<T, 2> shift_gradient(const Gradient& d) const { return d.pixel; }

  SW_INLINE PreprocessGradient<T> backward(const ViewSettings& view, const Gradient& d) const {
    T d_compensation = view.antialiased ? d.opacity * own.opacity : T(0.0f);
    Mat<T, 2, 3> d_axes = screen.backward(d.shape, d_compensation, view.blur).offsets;
    auto d_shape = shape.backward(transpose(ewa.to_screen) * d_axes);
    if (view.has_normals) {
      d_shape.quat =
          d_shape.quat + shape.rotation_backward(d.normal * transpose(local_normal(view.lens)));
    }
    auto d_view = ewa.backward(view.lens, d.pixel, d.depth, d_axes * transpose(shape.axes));
    return own.backward(d_view, d_shape, d.opacity * opacity, d.color);
  }

 private:
  // In its own frame: the shortest axis, or the first of equals, signed to face the camera.
  SW_INLINE Vec<T, 3> local_normal(const Lens& lens) const {
    const Vec<T, 3>& s = own.scales;
    MaskOf<T> is_x = (s[0] <= s[1]) & (s[0] <= s[2]), is_y = (!is_x) & (s[1] <= s[2]);
    const T one = 1.0f, zero = 0.0f;
    Vec<T, 3> axis = {select(is_x, one, zero), select(is_y, one, zero),
                      select(is_x | is_y, zero, one)};
    Vec<T, 3> turned = ewa.rotation * (shape.rotation * axis);
    T away = lens.kind == LensKind::kOrtho ? turned[2] : dot(turned, ewa.point);
    return select(away > 0.0f, -one, one) * axis;
  }
};

// 2DGS, through a pinhole.
template <class T>
struct PreprocessedSurfel {
  static constexpr int kShapeFloats = 9;
  using Gradient = RasterGradient<T, kShapeFloats>;

  Activated<T> own;
  SurfelView<T> disc;
  SurfelBox<T> box;
  T opacity;

  SW_INLINE PreprocessedSurfel(const Vec<T, kSh0>& v, const ViewSettings& view)
      : own(v),
        disc(own.mean, part<kQuat, 4>(v), own.scales, Pose<T>::of(view.viewmat), view.lens),
        box(disc.transform),
        opacity(own.opacity) {}

  SW_INLINE MaskOf<T> is_sound(const Lens&) const {
    return own.is_number & all_finite(disc.transform) & all_finite(box.centre) &
           all_finite(box.variances);
  }
  SW_INLINE Vec<T, 2> pixel() const { return box.centre; }
  SW_INLINE T depth() const { return disc.transform(2, 2); }
  SW_INLINE Vec<T, 2> radii() const { return box_radii(box.variances, T(kMaxSigmas)); }
  SW_INLINE Mat3<T> footprint() const { return disc.transform; }
  SW_INLINE Vec<T, 3> normal(const Lens&) const {
    return disc.facing * column(disc.shape.rotation, 2);
  }

  // A shift moves the filter's centre, and adds the transform's last row to each of the others.
  SW_INLINE Vec<T, 2> shift_gradient(const Gradient& d) const {
    return d.pixel + part<0, 2, 3>(d.shape) * row(disc.transform, 2);
  }

  SW_INLINE PreprocessGradient<T> backward(const ViewSettings& view, const Gradient& d) const {
    auto d_view = disc.backward(d.pixel, d.depth, part<0, 3, 3>(d.shape), Vec<T, 3>::zero());
    if (view.has_normals) {  // in the world, so they give the pose no gradient
      const Mat<T, 1, 3> local_normal = {T(0.0f), T(0.0f), disc.facing};
      d_view.shape.quat = d_view.shape.quat + disc.shape.rotation_backward(d.normal * local_normal);
    }
    return own.backward(d_view, d_view.shape, d.opacity * opacity, d.color);
  }
};

// One view's share of a Gaussian's statistics. Screen gradients are per half image, and `batch`
// undoes the mean over a step's views.
template <class T>
SW_INLINE Vec<T, kStatistics> statistics_of(const Lens& lens, float batch, const Vec<T, 2>& grad2d,
                                            const Vec<T, 2>& absgrad2d) {
  auto length = [&](const Vec<T, 2>& d) {
    return 0.5f * batch * sqrt(square(lens.width * d[0]) + square(lens.height * d[1]));
  };
  return {length(grad2d), length(absgrad2d), T(0.0f), T(1.0f)};
}

}  // namespace splatwise

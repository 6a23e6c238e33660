// From camera space to pixels and back, for every camera model. The model is the same for all the
// Gaussians of a launch, so branching on it costs nothing.
#pragma once

#include "math/lenses/angular.h"
#include "math/lenses/opencv.h"

namespace splatwise {

enum class LensKind { kPinhole, kOrtho, kOpenCv, kAngular };  // as in backends/intrinsics.py

// A lens near one camera-space point.
template <class T>
struct Linearized {
  Vec<T, 2> pixel;
  Mat<T, 2, 3> jacobian;
};

struct Lens {
  static constexpr int kParameters = sizeof(AngularLens) / sizeof(float);

  LensKind kind;
  float fx, fy, cx, cy, width, height;  // pixels
  const float* parameters;              // an OpenCvLens or an AngularLens

  template <class T>
  SW_INLINE Vec<T, 2> project(const Vec<T, 3>& p) const {
    if (kind == LensKind::kOrtho) return to_pixel(part<0, 2>(p));
    return to_pixel(kind == LensKind::kPinhole ? slope_of(p) : distort(slope_of(p)));
  }

  // Whether `project` means anything at this point.
  template <class T>
  SW_INLINE MaskOf<T> sees(const Vec<T, 3>& p) const {
    if (kind == LensKind::kOrtho) return is_finite(p[2]);
    if (kind == LensKind::kPinhole) return p[2] > 0.0f;
    Vec<T, 2> slope = slope_of(p);
    return (p[2] > 0.0f) &
           (kind == LensKind::kOpenCv ? opencv().sees(slope) : angular().sees(slope));
  }

  // Well outside a perspective image the Jacobian is held at its value there, so that distant
  // splats do not smear into the picture.
  template <class T>
  SW_INLINE Linearized<T> linearize(const Vec<T, 3>& p) const {
    if (kind != LensKind::kPinhole) return linearize_other(p);
    Vec<T, 2> slope = slope_of(p);
    return {to_pixel(slope), perspective(held(slope), p[2], fx, fy)};
  }

  // The unit direction through a pixel of any but an orthographic camera; zero if there is none.
  template <class T>
  SW_INLINE Vec<T, 3> ray(const Vec<T, 2>& pixel) const {
    Vec<T, 2> target = {(pixel[0] - cx) / fx, (pixel[1] - cy) / fy};
    if (kind == LensKind::kPinhole) return Normalized(join(target, Vec<T, 1>{1.0f})).unit;
    return kind == LensKind::kOpenCv ? opencv().ray(target) : angular().ray(target);
  }

 private:
  SW_INLINE const OpenCvLens& opencv() const {
    return *reinterpret_cast<const OpenCvLens*>(parameters);
  }
  SW_INLINE const AngularLens& angular() const {
    return *reinterpret_cast<const AngularLens*>(parameters);
  }

  template <class T>
  static SW_INLINE Vec<T, 2> slope_of(const Vec<T, 3>& p) {
    return 1.0f / p[2] * part<0, 2>(p);
  }

  // The Jacobian of (sx x / z, sy y / z).
  template <class T>
  static SW_INLINE Mat<T, 2, 3> perspective(const Vec<T, 2>& slope, const T& z, float sx,
                                            float sy) {
    T inverse_z = 1.0f / z, x = sx * inverse_z, y = sy * inverse_z;
    return {x, T(0.0f), -x * slope[0], T(0.0f), y, -y * slope[1]};
  }

  template <class T>
  SW_INLINE Vec<T, 2> to_pixel(const Vec<T, 2>& point) const {
    return {fx * point[0] + cx, fy * point[1] + cy};
  }

  template <class T>
  SW_INLINE Vec<T, 2> held(const Vec<T, 2>& point) const {
    float dx = kFrustumMargin * width, dy = kFrustumMargin * height;
    return {clamp(point[0], T((-dx - cx) / fx), T((width + dx - cx) / fx)),
            clamp(point[1], T((-dy - cy) / fy), T((height + dy - cy) / fy))};
  }

  template <class T>
  SW_OUTLINE Vec<T, 2> distort(const Vec<T, 2>& slope) const {
    return kind == LensKind::kOpenCv ? opencv().distort(slope) : angular().distort(slope);
  }

  template <class T>
  SW_OUTLINE Linearized<T> linearize_other(const Vec<T, 3>& p) const {
    if (kind == LensKind::kOrtho) {
      return {project(p), Mat<T, 2, 3>::of(Mat<float, 2, 3>{fx, 0, 0, 0, fy, 0})};
    }
    Vec<T, 2> slope = slope_of(p), point = distort(slope);
    if (kind == LensKind::kOpenCv) {
      Vec<T, 2> edge = held(point);
      T gain = opencv().gain(dot(slope, slope));
      SW_UNROLL for (int i = 0; i < 2; ++i) {
        slope[i] = select((point[i] < edge[i]) | (point[i] > edge[i]), edge[i] / gain, slope[i]);
      }
    }
    Mat<T, 2, 2> bend = jacobian(distort(variables(slope)));
    bend = {fx * bend[0], fx * bend[1], fy * bend[2], fy * bend[3]};
    return {to_pixel(point), bend * perspective(slope, p[2], 1, 1)};
  }
};

}  // namespace splatwise

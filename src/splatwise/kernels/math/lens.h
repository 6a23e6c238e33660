// From camera space to pixels and back, for every camera model. The model is the same for all the
// Gaussians of a launch, so branching on it costs nothing.
#pragma once

#include "math/lenses/angular.h"
#include "math/lenses/opencv.h"

namespace splatwise {

enum class LensKind { kPinhole, kOrtho, kOpenCv, kAngular };  // as in core/lens_tables.py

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

  // From the gradient of a pixel that `project` gave to that of (fx, fy, cx, cy).
  template <class T>
  SW_INLINE Vec<T, 4> intrinsics_backward(const Vec<T, 2>& pixel, const Vec<T, 2>& d_pixel) const {
    Vec<T, 2> point = from_pixel(pixel);
    return {d_pixel[0] * point[0], d_pixel[1] * point[1], d_pixel[0], d_pixel[1]};
  }

  // The same for `local`, which is linearize(p). Each row of the Jacobian is proportional to its
  // focal length, and the edge at which it is held is fixed in pixels, so it moves with all four.
  template <class T>
  SW_INLINE Vec<T, 4> intrinsics_backward(const Vec<T, 3>& p, const Linearized<T>& local,
                                          const Linearized<T>& d) const {
    Vec<T, 4> d_intrinsics = intrinsics_backward(local.pixel, d.pixel);
    Vec<T, 2> edge = held(from_pixel(local.pixel)), d_edge = edge_backward(p, d.jacobian);
    SW_UNROLL for (int i = 0; i < 2; ++i) {
      float inverse_focal = 1.0f / (i ? fy : fx);
      T d_stretch = dot(row(d.jacobian, i), row(local.jacobian, i)) - d_edge[i] * edge[i];
      d_intrinsics[i] = d_intrinsics[i] + inverse_focal * d_stretch;
      d_intrinsics[2 + i] = d_intrinsics[2 + i] - inverse_focal * d_edge[i];
    }
    return d_intrinsics;
  }

  // The unit direction through a pixel of any but an orthographic camera; zero if there is none.
  template <class T>
  SW_INLINE Vec<T, 3> ray(const Vec<T, 2>& pixel) const {
    Vec<T, 2> target = from_pixel(pixel);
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
  SW_INLINE Vec<T, 2> from_pixel(const Vec<T, 2>& pixel) const {
    return {(pixel[0] - cx) / fx, (pixel[1] - cy) / fy};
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
    return {to_pixel(point), through(jacobian(distort(variables(slope))), slope, p[2])};
  }

  // The Jacobian of the whole lens, given that of its distortion.
  template <class T>
  SW_INLINE Mat<T, 2, 3> through(const Mat<T, 2, 2>& bend, const Vec<T, 2>& slope,
                                 const T& z) const {
    return Mat<T, 2, 2>{fx * bend[0], fx * bend[1], fy * bend[2], fy * bend[3]} *
           perspective(slope, z, 1, 1);
  }

  // From the Jacobian's gradient to that of the edge at which it is held; zero where it is free.
  // All of it is inline, so that it vanishes from a kernel that does not read it.
  template <class T>
  SW_INLINE Vec<T, 2> edge_backward(const Vec<T, 3>& p, const Mat<T, 2, 3>& d_jacobian) const {
    if (kind == LensKind::kOrtho || kind == LensKind::kAngular) return Vec<T, 2>::zero();
    const bool bends = kind == LensKind::kOpenCv;
    Vec<T, 2> slope = slope_of(p), point = bends ? opencv().distort(slope) : slope;
    Vec<T, 2> edge = held(point);
    MaskOf<T> is_held[2];
    SW_UNROLL for (int i = 0; i < 2; ++i) is_held[i] = (point[i] < edge[i]) | (point[i] > edge[i]);

    Vec<T, 2> d_edge = -1.0f / p[2] * Vec<T, 2>{fx * d_jacobian(0, 2), fy * d_jacobian(1, 2)};
    if (bends) {
      T gain = opencv().gain(dot(slope, slope));
      SW_UNROLL for (int i = 0; i < 2; ++i) slope[i] = select(is_held[i], edge[i] / gain, slope[i]);
      auto varied = variables(slope);
      auto whole = through(jacobian(opencv().distort(variables(varied))), varied,
                           Dual<T, 2>(p[2], Vec<T, 2>::zero()));
      d_edge = 1.0f / gain * pull_back(whole, d_jacobian);
    }
    return {select(is_held[0], d_edge[0], T(0.0f)), select(is_held[1], d_edge[1], T(0.0f))};
  }
};

}  // namespace splatwise

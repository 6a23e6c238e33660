// Gaussians as a camera sees them, where that is not a Gaussian on the screen: a surfel through a
// pinhole, and the frame that evaluation along rays starts from.
#pragma once

#include "math/camera.h"
#include "math/gaussian.h"
#include "math/lens.h"
#include "math/surfel.h"

namespace splatwise {

template <class T>
struct ViewGradient {
  Vec<T, 3> mean;
  typename Shape<T>::Gradient shape;
  Pose<T> pose;
  Vec<T, 4> intrinsics;  // fx, fy, cx, cy
};

template <class T>
struct SurfelView {
  Vec<T, 3> mean;
  Shape<T> shape;                         // the third axis is the unit normal
  Mat3<T> rotation, K, frame, transform;  // frame: the disc's two axes and centre, in the camera
  Vec<T, 3> normal;
  T facing;  // 1 or -1, to turn the normal to the camera

  SW_INLINE SurfelView(const Vec<T, 3>& mean, const Vec<T, 4>& quat, const Vec<T, 3>& scales,
                       const Pose<T>& pose, const Lens& lens)
      : mean(mean),
        shape(quat, {scales[0], scales[1], 1.0f}),
        rotation(pose.rotation),
        K{lens.fx, 0.0f, lens.cx, 0.0f, lens.fy, lens.cy, 0.0f, 0.0f, 1.0f} {
    Mat3<T> axes = rotation * shape.axes;
    Vec<T, 3> point = pose(mean);
    frame = from_columns(column(axes, 0), column(axes, 1), point);
    transform = K * frame;
    facing = select(dot(column(axes, 2), point) < 0.0f, T(1.0f), T(-1.0f));
    normal = facing * column(axes, 2);
  }

  SW_INLINE ViewGradient<T> backward(const Vec<T, 2>& d_centre, const T& d_depth,
                                     Mat3<T> d_transform, const Vec<T, 3>& d_normal) const {
    d_transform = d_transform + SurfelBox<T>(transform).backward(transform, d_centre);
    d_transform(2, 2) += d_depth;
    Mat3<T> d_camera = transpose(K) * d_transform, back = transpose(rotation);
    Vec<T, 3> d_point = column(d_camera, 2);
    Mat3<T> d_axes = from_columns(column(d_camera, 0), column(d_camera, 1), facing * d_normal);
    auto d_shape = shape.backward(back * d_axes);
    d_shape.scales[2] = 0.0f;
    Mat3<T> d_K = d_transform * transpose(frame);
    return {back * d_point,
            d_shape,
            {d_axes * transpose(shape.axes) + d_point * transpose(mean), d_point},
            {d_K(0, 0), d_K(1, 1), d_K(0, 2), d_K(1, 2)}};
  }
};

// In camera space: the mean, then whiten = diag(1 / scales) (camera rotation times its own)^T.
template <class T>
struct LocalView {
  Vec<T, 3> mean, inverse;  // of the scales
  Shape<T> shape;
  Pose<T> pose;
  Mat3<T> whiten;

  SW_INLINE LocalView(const Vec<T, 3>& mean, const Shape<T>& shape, const Pose<T>& pose)
      : mean(mean),
        inverse{1.0f / shape.scales[0], 1.0f / shape.scales[1], 1.0f / shape.scales[2]},
        shape(shape),
        pose(pose),
        whiten(transpose(scale_columns(pose.rotation * shape.rotation, inverse))) {}

  SW_INLINE Vec<T, 12> frame() const { return join(pose(mean), whiten); }

  SW_INLINE ViewGradient<T> backward(const Vec<T, 12>& d_frame) const {
    Vec<T, 3> d_point = part<0, 3>(d_frame), d_scales;
    Mat3<T> d_whiten = part<3, 3, 3>(d_frame), back = transpose(pose.rotation);
    SW_UNROLL for (int i = 0; i < 3; ++i) {
      d_scales[i] = -inverse[i] * dot(row(d_whiten, i), row(whiten, i));
    }
    Mat3<T> d_turned = scale_columns(transpose(d_whiten), inverse);
    return {back * d_point,
            {shape.rotation_backward(back * d_turned), d_scales},
            {d_turned * transpose(shape.rotation) + d_point * transpose(mean), d_point},
            Vec<T, 4>::zero()};
  }
};

}  // namespace splatwise

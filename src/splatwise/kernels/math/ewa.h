// EWA projection: a Gaussian through the lens as linearised at its mean (Zwicker et al., 2001).
// Its covariance on the screen is to_screen covariance to_screen^T.
#pragma once

#include "math/camera.h"
#include "math/lens.h"

namespace splatwise {

template <class T>
struct Ewa {
  Vec<T, 3> mean, point;  // in the world, and in the camera's space
  Mat3<T> rotation;
  Linearized<T> local;
  Mat<T, 2, 3> to_screen;

  struct Gradient {
    Vec<T, 3> mean;
    Pose<T> pose;
    Vec<T, 4> intrinsics;  // fx, fy, cx, cy
  };

  SW_INLINE Ewa(const Vec<T, 3>& mean, const Pose<T>& pose, const Lens& lens)
      : mean(mean),
        point(pose(mean)),
        rotation(pose.rotation),
        local(lens.linearize(point)),
        to_screen(local.jacobian * rotation) {}

  SW_INLINE Gradient backward(const Lens& lens, const Vec<T, 2>& d_pixel, const T& d_depth,
                              const Mat<T, 2, 3>& d_to_screen) const {
    auto varied = lens.linearize(variables(point));
    Mat<T, 2, 3> d_jacobian = d_to_screen * transpose(rotation);
    Vec<T, 3> d_point = pull_back(varied.pixel, d_pixel) + pull_back(varied.jacobian, d_jacobian);
    d_point[2] = d_point[2] + d_depth;
    return {transpose(rotation) * d_point,
            {transpose(local.jacobian) * d_to_screen + d_point * transpose(mean), d_point},
            lens.intrinsics_backward(point, local, {d_pixel, d_jacobian})};
  }
};

}  // namespace splatwise

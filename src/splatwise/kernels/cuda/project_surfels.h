// Projection of 2D Gaussians through a pinhole, forward and backward.
#pragma once

#include "cuda/scene.h"

namespace splatwise {

struct Surfels : Scene, Lenses<true> {
  SW_INLINE SurfelView<float> view(const Row& r) const {
    return {mean(r), load<4>(quats, r.gaussian), load<3>(scales, r.gaussian), pose(r),
            lens_of(r.image)};
  }
};

struct ProjectSurfels : Surfels, Placement {
  float *ray_transforms, *normals;

  SW_INLINE void run() const {
    own_row([&](const Row& r) {
      const SurfelView<float> v = view(r);
      const SurfelBox<float> box(v.transform);
      bool keep = all_finite(v.transform) && all_finite(box.centre) && all_finite(box.variances);
      keep = place(r.index, lens_of(r.image), keep, box.centre, v.transform(2, 2),
                   box_radii(box.variances, float(kMaxSigmas)));
      store(ray_transforms, r.index, zero_unless(keep, v.transform));
      store(normals, r.index, zero_unless(keep, v.normal));
    });
  }
};

template <bool kIntrinsics>
struct ProjectSurfelsBackward : Surfels {
  const int* radii;
  const float *d_means2d, *d_depths, *d_ray_transforms, *d_normals;

  SW_INLINE void run() const {
    backward<kIntrinsics>([&](const Row& r) -> RowGradient {
      if (radii[2 * r.index] <= 0) return {};
      return {view(r).backward(load<2>(d_means2d, r.index), load(d_depths, r.index),
                               part<0, 3, 3>(load<9>(d_ray_transforms, r.index)),
                               load<3>(d_normals, r.index))};
    });
  }
};

}  // namespace splatwise

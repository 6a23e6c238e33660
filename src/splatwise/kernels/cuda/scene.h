// What the projection kernels share: Gaussians and cameras in, and their gradients out.
#pragma once

#include "cuda/rows.h"
#include "math/ellipse.h"
#include "math/screen.h"
#include "math/views.h"

namespace splatwise {

// Knowing a pinhole at compile time keeps the other lenses' calls and stack out of its kernels.
template <bool kPinhole>
struct Lenses {
  int lens, width, height;
  const float *Ks, *lens_parameters;

  SW_INLINE Lens lens_of(int image) const {
    const float* K = Ks + 9 * int64(image);
    const float* own =
        lens_parameters ? lens_parameters + image * int64(Lens::kParameters) : nullptr;
    return {kPinhole ? LensKind::kPinhole : LensKind(lens),
            K[0],
            K[4],
            K[2],
            K[5],
            float(width),
            float(height),
            own};
  }
};

// Writes `tiles`, or the other results. It is one compiled kernel, so the two always agree.
struct Placement {
  float near_plane, far_plane, radius_clip;
  int* tiles;  // under each row's box, or 0 if it is culled
  int* radii;
  float *means2d, *depths;

  // Returns whether the row is kept.
  SW_INLINE bool place(int64 row, const Lens& lens, bool sound, const Floats<2>& centre,
                       float depth, const Floats<2>& box) const {
    const Culling culling = {near_plane, far_plane, radius_clip, lens.width, lens.height};
    const bool keep = sound && culling.keeps(centre, depth, box);
    if (tiles) tiles[row] = keep ? tiles_under(lens, centre, box) : 0;
    for (int i = 0; radii && i < 2; ++i) radii[2 * row + i] = keep ? int(box[i]) : 0;
    store(means2d, row, zero_unless(keep, centre));
    store(depths, row, zero_unless(keep, depth));
    return keep;
  }

  // At least as many as Bin will list, since Pack clips a splat by the same edges.
  static SW_INLINE int tiles_under(const Lens& lens, const Floats<2>& centre,
                                   const Floats<2>& box) {
    auto along = [&](int axis, float pixels) {
      const float first = max(allowed_edge(centre[axis], box[axis], true, kTile, -1), 0.0f);
      const float last = min(allowed_edge(centre[axis], box[axis], true, kTile, 1), pixels - 1);
      return max(int(last) / kTile - int(first) / kTile + 1, 1);
    };
    return along(0, lens.width) * along(1, lens.height);
  }
};

// What one row gives back.
struct RowGradient {
  ViewGradient<float> view;
  Floats<6> covar, motion;
};

struct Scene : RowKernel {
  const float *means, *quats, *scales, *covars, *viewmats, *motions;
  float *d_means, *d_quats, *d_scales, *d_covars;

  SW_INLINE Pose<float> pose(const Row& r) const {
    return Pose<float>::of(viewmats + 16 * int64(r.image));
  }
  SW_INLINE Floats<3> mean(const Row& r) const { return load<3>(means, r.gaussian); }
  SW_INLINE Shape<float> shape(const Row& r) const {
    return {load<4>(quats, r.gaussian), load<3>(scales, r.gaussian)};
  }

  // Sums visit(row), a RowGradient. A camera's share is its rotation, translation and motion,
  // and then if they are asked for its intrinsics.
  template <bool kIntrinsics, class Visit>
  SW_INLINE void backward(Visit&& visit) const {
    auto sum = Floats<16>::zero();
    constexpr int kShare = kIntrinsics ? 22 : 18;
    own_gaussians_rows<kShare>([&](const Row& r) {
      const RowGradient d = visit(r);
      sum = sum + join(join(d.view.mean, d.view.shape.quat), join(d.view.shape.scales, d.covar));
      const Floats<12> d_pose = join(d.view.pose.rotation, d.view.pose.translation);
      return part<0, kShare>(join(d_pose, join(d.motion, d.view.intrinsics)));
    });
    if (!has_gaussian()) return;
    store(d_means, own_gaussian(), part<0, 3>(sum));
    store(d_quats, own_gaussian(), part<3, 4>(sum));
    store(d_scales, own_gaussian(), part<7, 3>(sum));
    store(d_covars, own_gaussian(), part<10, 6>(sum));
  }
};

}  // namespace splatwise

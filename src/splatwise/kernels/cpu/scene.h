// What the projection kernels share: Gaussians and cameras in, and their gradients out.
#pragma once

#include "cpu/elementary.h"
#include "cpu/rows.h"
#include "math/screen.h"
#include "math/views.h"

namespace splatwise {

struct Lenses {
  LensKind kind;
  float width, height;
  const float *Ks, *parameters;

  Lenses(const Arguments& a, int64_t images)
      : kind(LensKind(a.integer("lens"))),
        width(a.real("width")),
        height(a.real("height")),
        Ks(a.array<const float>("Ks", images * 9)),
        parameters(kind >= LensKind::kOpenCv
                       ? a.array<const float>("lens_parameters", images * Lens::kParameters)
                       : nullptr) {}

  Lens operator[](int64_t image) const {
    const float *K = Ks + 9 * image,
                *own = parameters ? parameters + image * Lens::kParameters : nullptr;
    return {kind, K[0], K[4], K[2], K[5], width, height, own};
  }
};

struct Scene {
  Rows rows;
  const float *means, *quats, *scales, *covars, *viewmats;

  explicit Scene(const Arguments& a)
      : rows(a),
        means(a.array<const float>("means", rows.all_gaussians() * 3)),
        quats(a.optional<const float>("quats", rows.all_gaussians() * 4)),
        scales(a.optional<const float>("scales", rows.all_gaussians() * 3)),
        covars(a.optional<const float>("covars", rows.all_gaussians() * 6)),
        viewmats(a.array<const float>("viewmats", rows.images * 16)) {}

  SW_INLINE Pose<Float> pose(int64_t image) const { return Pose<Float>::of(viewmats + 16 * image); }

  SW_INLINE Shape<Float> shape(const Picks& gaussians) const {
    return {gaussians.load<4>(quats), gaussians.load<3>(scales)};
  }

  // Calls visit(group, image) for all rows.
  template <class Visit>
  void forward(Visit&& visit) const {
    rows.for_each_span([&](const Span& span) {
      for (int64_t camera = 0; camera < rows.cameras; ++camera) {
        int64_t image = span.batch * rows.cameras + camera;
        rows.for_each_group(span, image, kEveryRow,
                            [&](const Group& group) { visit(group, image); });
      }
    });
  }
};

// Writes `drawn`, or the other results, or both. It is one compiled loop, so the two always agree.
struct Placement {
  Culling culling;
  bool* drawn;
  int32_t* radii;
  float *means2d, *depths;

  Placement(const Arguments& a, int64_t count)
      : culling{a.real("near_plane"), a.real("far_plane"), a.real("radius_clip"), a.real("width"),
                a.real("height")},
        drawn(a.optional<bool>("drawn", count)),
        radii(a.optional<int32_t>("radii", count * 2)),
        means2d(a.optional<float>("means2d", count * 2)),
        depths(a.optional<float>("depths", count)) {}

  // Returns which of the `sound` rows are kept.
  SW_INLINE Mask write(const Picks& rows, Mask sound, const Vec<Float, 2>& centre, Float depth,
                       const Vec<Float, 2>& box) const {
    Mask keep = sound & culling.keeps(centre, depth, box);
    for (int lane = 0; drawn && lane < rows.count; ++lane) {
      drawn[rows.at[lane]] = keep.bits() >> lane & 1;
    }
    Vec<Float, 2> whole_box = {from_bits(truncate(box[0])), from_bits(truncate(box[1]))};
    rows.store(reinterpret_cast<float*>(radii), zero_unless(keep, whole_box));
    rows.store(means2d, zero_unless(keep, centre));
    rows.store(depths, Vec<Float, 1>{zero_unless(keep, depth)});
    return keep;
  }
};

struct SceneGradients {
  static constexpr int kIntrinsicsInK[] = {0, 4, 2, 5};  // fx, fy, cx, cy

  float *means, *quats, *scales, *covars, *viewmats, *motions, *Ks;

  // A group's share of a camera's gradients.
  struct OfCamera {
    Pose<Float> pose;
    Vec<Float, 4> intrinsics;
    Vec<Float, 6> motion = Vec<Float, 6>::zero();
  };

  SceneGradients(const Arguments& a, const Rows& rows)
      : means(a.optional<float>("d_means", rows.all_gaussians() * 3)),
        quats(a.optional<float>("d_quats", rows.all_gaussians() * 4)),
        scales(a.optional<float>("d_scales", rows.all_gaussians() * 3)),
        covars(a.optional<float>("d_covars", rows.all_gaussians() * 6)),
        viewmats(a.optional<float>("d_viewmats", rows.images * 16)),
        motions(a.optional<float>("d_motions", rows.images * 6)),
        Ks(a.optional<float>("d_Ks", rows.images * 9)) {}

  SW_INLINE void add(const Picks& gaussians, const Shape<Float>::Gradient& d) const {
    gaussians.add(quats, d.quat);
    gaussians.add(scales, d.scales);
  }

  SW_INLINE OfCamera add(const Picks& gaussians, const ViewGradient<Float>& d) const {
    add(gaussians, d.shape);
    gaussians.add(means, d.mean);
    return {d.pose, d.intrinsics};
  }

  // Calls visit(group, image) for the wanted rows. It adds to the Gaussians' gradients, and
  // returns an OfCamera. If it is inline, the intrinsics cost nothing unless they are asked for.
  template <class Wanted, class Visit>
  void backward(const Rows& rows, Wanted&& wanted, Visit&& visit) const {
    Ks ? sum<22>(rows, wanted, visit) : sum<18>(rows, wanted, visit);
  }

 private:
  // Of each camera's rotation (9), translation (3), motion (6) and intrinsics (4), the first K.
  template <int K, class Wanted, class Visit>
  void sum(const Rows& rows, Wanted& wanted, Visit& visit) const {
    const bool of_cameras = viewmats || motions || Ks;
    CameraSums<K> d_cameras(rows, of_cameras);
    rows.for_each_span([&](const Span& span) {
      rows.clear(span, means, 3);
      rows.clear(span, quats, 4);
      rows.clear(span, scales, 3);
      rows.clear(span, covars, 6);
      for (int64_t camera = 0; camera < rows.cameras; ++camera) {
        int64_t image = span.batch * rows.cameras + camera;
        auto sums = Vec<Float, K>::zero();
        rows.for_each_group(span, image, wanted, [&](const Group& group) {
          OfCamera d = visit(group, image);
          if (!of_cameras) return;
          auto all = join(join(d.pose.rotation, d.pose.translation), join(d.motion, d.intrinsics));
          sums = sums + zero_unless(group.rows.used(), part<0, K>(all));
        });
        d_cameras.keep(span, camera, sums.at);
      }
    });
    for (int64_t i = 0; viewmats && i < rows.images * 16; ++i) {
      int row = i / 4 % 4, column = i % 4;
      viewmats[i] =
          row == 3 ? 0 : d_cameras.total(i / 16, column == 3 ? 9 + row : 3 * row + column);
    }
    for (int64_t i = 0; motions && i < rows.images * 6; ++i) {
      motions[i] = d_cameras.total(i / 6, 12 + i % 6);
    }
    for (int64_t image = 0; Ks && image < rows.images; ++image) {
      float* d_K = Ks + 9 * image;
      std::fill_n(d_K, 9, 0.0f);
      for (int i = 0; i < 4; ++i) d_K[kIntrinsicsInK[i]] = d_cameras.total(image, 18 + i);
    }
  }
};

}  // namespace splatwise

// Projection of 2D Gaussians through a pinhole, forward and backward: one in each lane.
#include "cpu/scene.h"

namespace splatwise {
namespace {

struct Surfels : Scene {
  Lenses lenses;

  explicit Surfels(const Arguments& a) : Scene(a), lenses(a, rows.images) {}

  SW_INLINE SurfelView<Float> project(const Picks& gaussians, int64_t image) const {
    return {gaussians.load<3>(means), gaussians.load<4>(quats), gaussians.load<3>(scales),
            pose(image), lenses[image]};
  }
};

struct Project : Surfels {
  Placement placement;
  float *ray_transforms, *normals;

  explicit Project(const Arguments& a)
      : Surfels(a),
        placement(a, rows.count),
        ray_transforms(a.optional<float>("ray_transforms", rows.count * 9)),
        normals(a.optional<float>("normals", rows.count * 3)) {}

  void run() const {
    forward([&](const Group& group, int64_t image) {
      SurfelView<Float> p = project(group.gaussians, image);
      SurfelBox<Float> box(p.transform);
      Mask keep = all_finite(p.transform) & all_finite(box.centre) & all_finite(box.variances);
      keep = placement.write(group.rows, keep, box.centre, p.transform(2, 2),
                             box_radii(box.variances, Float(kMaxSigmas)));
      group.rows.store(ray_transforms, zero_unless(keep, p.transform));
      group.rows.store(normals, zero_unless(keep, p.normal));
    });
  }
};

struct ProjectBackward : Surfels {
  SceneGradients out;
  const int32_t* radii;
  const float *d_means2d, *d_depths, *d_ray_transforms, *d_normals;

  explicit ProjectBackward(const Arguments& a)
      : Surfels(a),
        out(a, rows),
        radii(a.array<const int32_t>("radii", rows.count * 2)),
        d_means2d(a.optional<const float>("d_means2d", rows.count * 2)),
        d_depths(a.optional<const float>("d_depths", rows.count)),
        d_ray_transforms(a.optional<const float>("d_ray_transforms", rows.count * 9)),
        d_normals(a.optional<const float>("d_normals", rows.count * 3)) {}

  void run() const {
    auto is_drawn = [&](int64_t row) { return radii[2 * row] > 0; };
    out.backward(rows, is_drawn, [&](const Group& group, int64_t image) SW_INLINE_LAMBDA {
      const auto& [in, gaussians] = group;
      auto d = project(gaussians, image)
                   .backward(in.load<2>(d_means2d), in.load<1>(d_depths)[0],
                             part<0, 3, 3>(in.load<9>(d_ray_transforms)), in.load<3>(d_normals));
      return out.add(gaussians, d);
    });
  }
};

const Export kExports[] = {{"project_surfels", launch<Project>},
                           {"project_surfels_backward", launch<ProjectBackward>}};

}  // namespace
}  // namespace splatwise

// Projection of 3D Gaussians, linearised or unscented, forward and backward: one in each lane.
#include "cpu/scene.h"
#include "math/ewa.h"
#include "math/unscented.h"

namespace splatwise {
namespace {

// The gradients of what a method gives.
template <int N>
struct ScreenGradient {
  Vec<Float, 2> pixel;
  Float depth;
  typename ScreenGaussian<Float, N>::Gradient spread;
};

// A method projects a group. The result has pixel, depth, spread and valid, and can go backward.
struct Linearizing : Scene {
  Lenses lenses;

  explicit Linearizing(const Arguments& a) : Scene(a), lenses(a, rows.images) {}

  struct Result {
    Ewa<Float> ewa;
    Vec<Float, 2> pixel;
    Float depth;
    Spread<Float, 3> spread;
    Mask valid;
  };

  SW_INLINE Result project(const Picks& gaussians, int64_t image) const {
    Lens lens = lenses[image];
    Ewa<Float> ewa(gaussians.load<3>(means), pose(image), lens);
    Spread<Float, 3> spread;
    if (covars) {
      spread = {ewa.to_screen, ewa.to_screen * symmetric(gaussians.load<6>(covars))};
    } else {
      spread.offsets = spread.weighted = ewa.to_screen * shape(gaussians).axes;
    }
    return {ewa, ewa.local.pixel, ewa.point[2], spread, lens.sees(ewa.point)};
  }

  SW_INLINE SceneGradients::OfCamera backward(const Result& result, const Picks& gaussians,
                                              int64_t image, const ScreenGradient<3>& d,
                                              const SceneGradients& out) const {
    const Mat<Float, 2, 3>& to_screen = result.ewa.to_screen;
    Mat<Float, 2, 3> d_to_screen = d.spread.offsets;
    if (covars) {
      Mat3<Float> d_covar = transpose(to_screen) * (d.spread.covariance * to_screen);
      gaussians.add(out.covars, symmetric_backward(d_covar));
    } else {
      Shape<Float> form = shape(gaussians);
      out.add(gaussians, form.backward(transpose(to_screen) * d.spread.offsets));
      d_to_screen = d.spread.offsets * transpose(form.axes);
    }
    auto d_ewa = result.ewa.backward(lenses[image], d.pixel, d.depth, d_to_screen);
    gaussians.add(out.means, d_ewa.mean);
    return {d_ewa.pose, d_ewa.intrinsics};
  }
};

struct Sampling : Scene {
  Lenses lenses;
  SigmaPoints sigma;
  const float* motions;  // spin and drift
  float timing[3];       // time = timing . (x, y, 1)

  explicit Sampling(const Arguments& a)
      : Scene(a),
        lenses(a, rows.images),
        sigma{a.real("spread"), a.real("centre_weight"), a.real("margin"), a.flag("all_inside")},
        motions(a.optional<const float>("motions", rows.images * 6)),
        timing{a.real("time_x"), a.real("time_y"), a.real("time_0")} {}

  SW_INLINE Shutter<Float> shutter(int64_t image) const {
    static constexpr float kStill[6] = {};
    const float* m = motions ? motions + 6 * image : kStill;
    return {motions != nullptr, pose(image).translation, {m[0], m[1], m[2]},
            {m[3], m[4], m[5]}, {timing[0], timing[1]},  timing[2]};
  }

  SW_OUTLINE Unscented<Float> project(const Picks& gaussians, int64_t image) const {
    return {gaussians.load<3>(means), shape(gaussians).axes, pose(image).rotation,
            shutter(image),           lenses[image],         sigma};
  }

  SW_INLINE SceneGradients::OfCamera backward(const Unscented<Float>& result,
                                              const Picks& gaussians, int64_t image,
                                              const ScreenGradient<Unscented<Float>::kPoints>& d,
                                              const SceneGradients& out) const {
    auto d_in = result.backward(pose(image).rotation, shutter(image), lenses[image], sigma, d.pixel,
                                d.depth, d.spread.offsets);
    gaussians.add(out.means, d_in.mean);
    out.add(gaussians, shape(gaussians).backward(d_in.axes));
    return {d_in.pose, d_in.intrinsics, join(d_in.spin, d_in.drift)};
  }
};

template <class Method>
struct Project {
  Method method;
  Placement placement;
  float blur;
  bool antialiased;
  const float* opacities;
  float *factors, *compensations;

  explicit Project(const Arguments& a)
      : method(a),
        placement(a, method.rows.count),
        blur(a.real("eps2d")),
        antialiased(a.flag("antialiased")),
        opacities(a.optional<const float>("opacities", method.rows.all_gaussians())),
        factors(a.optional<float>("factors", method.rows.count * 3)),
        compensations(a.optional<float>("compensations", method.rows.count)) {}

  void run() const {
    method.forward([&](const Group& group, int64_t image) {
      auto result = method.project(group.gaussians, image);
      ScreenGaussian screen(result.spread, blur);
      Mask keep = result.valid & screen.is_sound();
      Float sigmas = kMaxSigmas;
      if (opacities) {
        Float opacity = group.gaussians.load<1>(opacities)[0];
        if (antialiased) opacity = opacity * screen.compensation;
        keep = keep & (opacity >= kMinAlpha) & is_finite(opacity);
        sigmas = visible_sigmas(opacity);
      }
      keep = placement.write(group.rows, keep, result.pixel, result.depth,
                             box_radii(screen.variances, sigmas));
      group.rows.store(factors, zero_unless(keep, screen.factors));
      group.rows.store(compensations, Vec<Float, 1>{zero_unless(keep, screen.compensation)});
    });
  }
};

template <class Method>
struct ProjectBackward {
  Method method;
  SceneGradients out;
  float blur;
  const int32_t* radii;
  const float *d_means2d, *d_depths, *d_factors, *d_compensations;

  explicit ProjectBackward(const Arguments& a)
      : method(a),
        out(a, method.rows),
        blur(a.real("eps2d")),
        radii(a.array<const int32_t>("radii", method.rows.count * 2)),
        d_means2d(a.optional<const float>("d_means2d", method.rows.count * 2)),
        d_depths(a.optional<const float>("d_depths", method.rows.count)),
        d_factors(a.optional<const float>("d_factors", method.rows.count * 3)),
        d_compensations(a.optional<const float>("d_compensations", method.rows.count)) {}

  void run() const {
    auto is_drawn = [&](int64_t row) { return radii[2 * row] > 0; };
    out.backward(method.rows, is_drawn, [&](const Group& group, int64_t image) SW_INLINE_LAMBDA {
      const Picks& in = group.rows;
      auto result = method.project(group.gaussians, image);
      ScreenGaussian screen(result.spread, blur);
      auto d_spread = screen.backward(in.load<3>(d_factors), in.load<1>(d_compensations)[0], blur);
      return method.backward(result, group.gaussians, image,
                             {in.load<2>(d_means2d), in.load<1>(d_depths)[0], d_spread}, out);
    });
  }
};

const Export kExports[] = {{"project_linearized", launch<Project<Linearizing>>},
                           {"project_linearized_backward", launch<ProjectBackward<Linearizing>>},
                           {"project_unscented", launch<Project<Sampling>>},
                           {"project_unscented_backward", launch<ProjectBackward<Sampling>>}};

}  // namespace
}  // namespace splatwise

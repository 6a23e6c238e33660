// Projection of 3D Gaussians, linearised or unscented, forward and backward.
#pragma once

#include "cuda/scene.h"
#include "math/ewa.h"
#include "math/unscented.h"

namespace splatwise {

// A method projects a row. The result has pixel, depth, spread and valid, and can go backward.
template <bool kPinhole>
struct Linearizing : Scene, Lenses<kPinhole> {
  struct Result {
    Ewa<float> ewa;
    Floats<2> pixel;
    float depth;
    Spread<float, 3> spread;
    bool valid;
  };

  SW_INLINE Result project(const Row& r, const Lens& lens) const {
    Ewa<float> ewa(mean(r), pose(r), lens);
    Spread<float, 3> spread;
    if (covars) {
      spread = {ewa.to_screen, ewa.to_screen * symmetric(load<6>(covars, r.gaussian))};
    } else {
      spread.offsets = spread.weighted = ewa.to_screen * shape(r).axes;
    }
    return {ewa, ewa.local.pixel, ewa.point[2], spread, lens.sees(ewa.point)};
  }

  SW_INLINE RowGradient pull_back(const Result& result, const Row& r, const Lens& lens,
                                  const Floats<2>& d_pixel, float d_depth,
                                  const ScreenGaussian<float, 3>::Gradient& d_spread) const {
    const Mat<float, 2, 3>& to_screen = result.ewa.to_screen;
    Mat<float, 2, 3> d_to_screen = d_spread.offsets;
    RowGradient d = {};
    if (covars) {
      d.covar = symmetric_backward(transpose(to_screen) * (d_spread.covariance * to_screen));
    } else {
      Shape<float> form = shape(r);
      d.view.shape = form.backward(transpose(to_screen) * d_spread.offsets);
      d_to_screen = d_spread.offsets * transpose(form.axes);
    }
    auto d_ewa = result.ewa.backward(lens, d_pixel, d_depth, d_to_screen);
    d.view.mean = d_ewa.mean, d.view.pose = d_ewa.pose, d.view.intrinsics = d_ewa.intrinsics;
    return d;
  }
};

struct Sampling : Scene, Lenses<false> {
  using SpreadGradient = ScreenGaussian<float, Unscented<float>::kPoints>::Gradient;

  float spread, centre_weight, margin;
  bool all_inside;
  float time_x, time_y, time_0;

  SW_INLINE SigmaPoints sigma() const { return {spread, centre_weight, margin, all_inside}; }

  SW_INLINE Shutter<float> shutter(const Row& r) const {
    Floats<6> m = load<6>(motions, r.image);
    return {motions != nullptr, pose(r).translation, part<0, 3>(m),
            part<3, 3>(m),      {time_x, time_y},    time_0};
  }

  SW_INLINE Unscented<float> project(const Row& r, const Lens& lens) const {
    return {mean(r), shape(r).axes, pose(r).rotation, shutter(r), lens, sigma()};
  }

  SW_INLINE RowGradient pull_back(const Unscented<float>& result, const Row& r, const Lens& lens,
                                  const Floats<2>& d_pixel, float d_depth,
                                  const SpreadGradient& d_spread) const {
    auto d = result.backward(pose(r).rotation, shutter(r), lens, sigma(), d_pixel, d_depth,
                             d_spread.offsets);
    return {{d.mean, shape(r).backward(d.axes), d.pose, d.intrinsics}, {}, join(d.spin, d.drift)};
  }
};

template <class Method>
struct Project : Method, Placement {
  float eps2d;
  bool antialiased;
  const float* opacities;
  float *factors, *compensations;

  SW_INLINE void run() const {
    this->own_row([&](const Row& r) {
      const Lens lens = this->lens_of(r.image);
      const auto result = this->project(r, lens);
      const ScreenGaussian screen(result.spread, eps2d);
      bool keep = result.valid && screen.is_sound();
      float sigmas = kMaxSigmas;
      if (opacities) {
        float opacity = opacities[r.gaussian] * (antialiased ? screen.compensation : 1.0f);
        keep = keep && opacity >= kMinAlpha && is_finite(opacity);
        sigmas = visible_sigmas(opacity);
      }
      keep = place(r.index, lens, keep, result.pixel, result.depth,
                   box_radii(screen.variances, sigmas));
      store(factors, r.index, zero_unless(keep, screen.factors));
      store(compensations, r.index, zero_unless(keep, screen.compensation));
    });
  }
};

template <class Method, bool kIntrinsics>
struct ProjectBackward : Method {
  float eps2d;
  const int* radii;
  const float *d_means2d, *d_depths, *d_factors, *d_compensations;

  SW_INLINE void run() const {
    this->template backward<kIntrinsics>([&](const Row& r) -> RowGradient {
      if (radii[2 * r.index] <= 0) return {};
      const Floats<2> d_pixel = load<2>(d_means2d, r.index);
      const Floats<3> d_shape = load<3>(d_factors, r.index);
      const float d_depth = load(d_depths, r.index), d_fade = load(d_compensations, r.index);
      if (!any_nonzero(join(d_pixel, d_shape)) && d_depth == 0 && d_fade == 0) return {};

      const Lens lens = this->lens_of(r.image);
      const auto result = this->project(r, lens);
      const ScreenGaussian screen(result.spread, eps2d);
      return this->pull_back(result, r, lens, d_pixel, d_depth,
                             screen.backward(d_shape, d_fade, eps2d));
    });
  }
};

}  // namespace splatwise

// The footprint of 3DGS: a Gaussian on the screen. See math/conic.h.
#pragma once

#include "cpu/footprints/footprint.h"
#include "math/conic.h"

namespace splatwise {

template <bool kAbsgrad>
struct ConicFootprint {
  static constexpr int kFloats = 5;  // the centre and the conic's factor
  static constexpr int kSums = kAbsgrad ? 8 : 6;
  using Packed = Vec<Float, kFloats>;
  using Sums = Vec<Float, kSums>;  // g times 1, u, v, uu, uv and vv; then the magnitudes
  using Pixels = ScreenPixels;

  const float* factors;
  float *d_means2d, *d_factors, *absgrads;

  ConicFootprint(const Arguments& a, const Frame& frame)
      : factors(a.array<const float>("shapes", frame.count * 3)),
        d_means2d(a.optional<float>("d_means2d", frame.count * 2)),
        d_factors(a.optional<float>("d_shapes", frame.count * 3)),
        absgrads(a.optional<float>("absgrads", frame.count * 2)) {}

  SW_INLINE Packed pack(const Picks& rows, const Vec<Float, 2>& centre, Mask& sound) const {
    auto factor = ConicFactor<Float>::of(rows.load<3>(factors));
    sound = sound & factor.is_sound();
    return {centre[0], centre[1], factor.ux, factor.uy, factor.vy};
  }

  // Where u^2 + v^2 <= headroom, in pixels from (x, y).
  static SW_INLINE Ellipse reach(const Packed& p, Float headroom, float x, float y) {
    Float radius = sqrt(headroom + 1e-4f), height = radius / p[4], per_u = 1.0f / p[2];
    return {p[0] - x, p[1] - y, height, -p[3] * height * per_u, radius * per_u};
  }

  static SW_INLINE PixelBox box(const Packed& p, Float headroom, const PixelBox& allowed) {
    return reach(p, headroom, 0.5f, 0.5f).box(allowed);
  }

  static SW_INLINE BlockSets blocks(const Packed& p, Float headroom, const PixelBox& box,
                                    const Pixels& pixels) {
    return reached_blocks(reach(p, headroom, pixels.tile.x(), pixels.tile.y()), box);
  }

  struct Sample {
    Float log2_alpha, u, v;
  };

  struct Splat {
    const BlockGrid& grid;
    Float ux, uy, vy, u0, v0, log2_opacity;

    SW_INLINE Splat(const float* p, float log2_opacity, const Pixels& pixels)
        : grid(pixels.grid), ux(p[2]), uy(p[3]), vy(p[4]), log2_opacity(log2_opacity) {
      Float dx = pixels.tile.x() - Float(p[0]), dy = pixels.tile.y() - Float(p[1]);
      u0 = fma(ux, dx, uy * dy);
      v0 = vy * dy;
    }

    SW_INLINE Sample at(size_t block) const {
      Float x = grid.x(block), y = grid.y(block);
      Float u = fma(ux, x, fma(uy, y, u0)), v = fma(vy, y, v0);
      return {fma(-u, u, fma(-v, v, log2_opacity)), u, v};
    }

    SW_INLINE Float depth(const Sample&, Float given) const { return given; }

    SW_INLINE Float accumulate(const Sample& s, size_t, Float g, Float d_depth, Sums& sums) const {
      Float gu = g * s.u, gv = g * s.v;
      sums[0] += g;
      sums[1] += gu;
      sums[2] += gv;
      sums[3] += gu * s.u;
      sums[4] += gu * s.v;
      sums[5] += gv * s.v;
      if constexpr (kAbsgrad) {
        sums[6] += abs(gu);
        sums[7] += abs(uy * gu + vy * gv);
      }
      return d_depth;
    }
  };

  SW_INLINE void write_gradients(const Picks& rows, const Packed& p, const Sums& s,
                                 Mask drawn) const {
    ConicFactor<Float> factor{p[2], p[3], p[4]};
    rows.store(d_means2d, zero_unless(drawn, factor.centre_gradient(s[1], s[2])));
    rows.store(d_factors, zero_unless(drawn, factor.factors_gradient(s[3], s[4], s[5])));
    if constexpr (kAbsgrad) {
      Vec<Float, 2> sum = Float(2 * kLn2) * Vec<Float, 2>{factor.ux * s[6], s[7]};
      rows.store(absgrads, zero_unless(drawn, sum));
    }
  }
};

}  // namespace splatwise

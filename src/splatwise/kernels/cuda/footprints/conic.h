// The footprint of 3DGS: a Gaussian on the screen. It is that of math/conic.h with x and y swapped,
//   u = ux dy + uy dx,   v = vy dx,
// so that the lanes in a column of a warp's pixels share v.
#pragma once

#include "cuda/footprints/footprint.h"
#include "math/conic.h"

namespace splatwise {

template <bool kAbsgrad>
struct Conic {
  static constexpr bool kFolds = true;
  static constexpr int kShapeFloats = 3, kSums = kAbsgrad ? 8 : 6;
  enum Sum { kGv, kGuv, kGvv, kWeight, kGu, kGuu, kMagnitudes };
  using Packed = Floats<5>;  // the centre and the conic's factor
  using Sums = Floats<kSums>;
  using Pixel = ScreenPixel;

  // The reflection that takes (u, v) of math/conic.h to those here, and back.
  static SW_INLINE Mat<float, 2, 2> swap(const ConicFactor<float>& f) {
    return 1.0f / sqrt(f.uy * f.uy + f.vy * f.vy) * Mat<float, 2, 2>{f.uy, f.vy, f.vy, -f.uy};
  }

  static SW_INLINE Packed pack(const Floats<2>& centre, const Floats<3>& factors, bool& sound) {
    const auto plain = ConicFactor<float>::of(factors);
    const Mat<float, 2, 2> m = swap(plain) * Mat<float, 2, 2>{plain.ux, plain.uy, 0.0f, plain.vy};
    const ConicFactor<float> factor = {m(0, 1), m(0, 0), m(1, 0)};
    sound &= factor.is_sound();
    return {centre[0], centre[1], factor.ux, factor.uy, factor.vy};
  }

  // Where u^2 + v^2 <= headroom.
  struct Reach : Bands<float> {
    SW_INLINE Reach(const Packed& p, float headroom) : Bands(ellipse(p, sqrt(headroom + 1e-4f))) {}
    SW_INLINE Box box(const Box& allowed) const { return e.box(allowed); }

    static SW_INLINE EllipseOf<float> ellipse(const Packed& p, float radius) {
      float x_v = radius / p[4], y_u = radius / p[2], y_v = -p[3] / p[2] * x_v;  // dx and dy
      float height = sqrt(y_u * y_u + y_v * y_v), scale = x_v / height;
      return {p[0] - 0.5f, p[1] - 0.5f, height, scale * y_v, scale * y_u};
    }
  };

  struct Sample {
    float log2_alpha, u, v;

    SW_INLINE float depth(float given) const { return given; }
  };

  static SW_INLINE Sample sample(const Packed& p, float log2_opacity, const Pixel& pixel) {
    float dx = pixel.x - p[0], dy = pixel.y - p[1], u = fma(p[2], dy, p[3] * dx), v = p[4] * dx;
    return {fma(-u, u, fma(-v, v, log2_opacity)), u, v};
  }

  static SW_INLINE float accumulate(const Packed& p, const Sample& s, Pixel&, float g,
                                    float d_depth, Sums& sums) {
    float gu = g * s.u, gv = g * s.v;
    sums[kWeight] = g, sums[kGu] = gu, sums[kGuu] = gu * s.u;
    sums[kGv] = gv, sums[kGuv] = gu * s.v, sums[kGvv] = gv * s.v;
    if constexpr (kAbsgrad) {
      sums[kMagnitudes] = abs(p[3] * gu + p[4] * gv);
      sums[kMagnitudes + 1] = abs(gu);
    }
    return d_depth;
  }

  // Two-splat folding: reduces the N values of two splats at once, a's into the lower half-warp
  // and b's into the upper. Those with a factor v need not cross the rows; they are formed after
  // the two steps that do. For RGB that is 6 + 3, then 3 + 2 + 1 shuffles for the pair.
  template <int N>
  static SW_INLINE auto fold(const Sample& a, const Floats<N>& of_a, const Sample& b,
                             const Floats<N>& of_b) {
    constexpr int kCross = N - kWeight, kHalf = (kCross + 1) / 2;
    static_assert(kHalf >= 3, "g, gu and guu have to stay in one lane");
    const auto both = join(part<kWeight, kCross>(of_a), part<kWeight, kCross>(of_b));
    const auto column = halve<8>(Share<kCross>{halve<16>(Share<2 * kCross>{both}).values, kWeight});

    const Floats<kHalf>& s = column.values;
    const float v = lane_id() & 16 ? b.v : a.v;
    const auto moments = join(Floats<3>{s[0] * v, s[1] * v, s[0] * v * v}, s);
    Share<kHalf + 3> wider = {moments};
    if (lane_id() & 8) wider = {join(s, Floats<3>::zero()), column.first, column.count};
    return reduce_scatter<8>(wider);
  }

  static SW_INLINE SplatGradient<3> gradients(const Packed& p, const Floats<3>& factors,
                                              const Sums& s) {
    const ConicFactor<float> factor = {p[2], p[3], p[4]};
    const Floats<2> centre = factor.centre_gradient(s[kGu], s[kGv]);
    const auto plain = ConicFactor<float>::of(factors);
    const auto back = swap(plain);
    const auto m = back * Mat<float, 2, 2>{s[kGuu], s[kGuv], s[kGuv], s[kGvv]} * back;
    SplatGradient<3> d = {plain.factors_gradient(m(0, 0), m(0, 1), m(1, 1)),
                          {centre[1], centre[0]}};
    if constexpr (kAbsgrad) {
      d.absgrads = 2 * kLn2 * Floats<2>{s[kMagnitudes], factor.ux * s[kMagnitudes + 1]};
    }
    return d;
  }
};

}  // namespace splatwise

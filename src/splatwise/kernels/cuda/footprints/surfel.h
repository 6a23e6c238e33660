// The footprint of 2DGS. See math/surfel_sample.h.
#pragma once

#include "cuda/footprints/footprint.h"
#include "math/surfel_sample.h"

namespace splatwise {

template <bool kHitDepth, bool kAbsgrad = false, bool kWholeAbsgrad = false>
struct Surfel {
  using Sample = SurfelSample<float, kHitDepth, kAbsgrad>;
  static constexpr bool kFolds = false;
  static constexpr int kShapeFloats = 9, kSums = Sample::kSums, kWeight = 0;
  using Packed = PackedSurfel<float>;
  using Sums = Floats<kSums>;
  using Pixel = ScreenPixel;

  static SW_INLINE Packed pack(const Floats<2>& centre, const Floats<9>& transform, bool& sound) {
    const SurfelInverse<float> inverse(part<0, 3, 3>(transform), centre);
    sound &= all_finite(inverse.to_disc);
    return packed(inverse);
  }

  struct Reach : SurfelReach<float> {
    const Packed& p;
    float headroom;

    SW_INLINE Reach(const Packed& p, float headroom)
        : SurfelReach(of(p, headroom, 0.5f, 0.5f)), p(p), headroom(headroom) {}

    SW_INLINE BoxOf<float> box(const BoxOf<float>& allowed) const {
      return SurfelReach::box(p, headroom, allowed);
    }

    SW_INLINE Span between(float top, float bottom) const {
      const Span a = Bands<float>(disc).between(top, bottom);
      const Span b = Bands<float>(filter).between(top, bottom);
      if (a.met && b.met) return {min(a.left, b.left), max(a.right, b.right), true};
      return a.met ? a : b;
    }
  };

  static SW_INLINE Sample sample(const Packed& p, float log2_opacity, const Pixel& pixel) {
    return Sample::of(p.at, log2_opacity, pixel.x - p[0], pixel.y - p[1]);
  }

  static SW_INLINE float accumulate(const Packed& p, const Sample& s, Pixel&, float g,
                                    float d_depth, Sums& sums) {
    return s.accumulate(p.at, g, d_depth, kWholeAbsgrad, sums);
  }

  static SW_INLINE SplatGradient<9> gradients(const Packed& p, const Floats<9>& transform,
                                              const Sums& s) {
    const auto d = Sample::gradient({part<0, 3, 3>(transform), part<0, 2>(p)}, s);
    return {join(row(d.transform, 0), join(row(d.transform, 1), row(d.transform, 2))), d.centre,
            d.absgrads};
  }
};

}  // namespace splatwise

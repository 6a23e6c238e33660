// The footprint of 2DGS. See math/surfel_sample.h.
#pragma once

#include "cpu/footprints/footprint.h"
#include "math/surfel_sample.h"

namespace splatwise {

template <bool kHitDepth, bool kAbsgrad>
struct SurfelFootprint {
  using Sample = SurfelSample<Float, kHitDepth, kAbsgrad>;
  static constexpr int kFloats = 12, kSums = Sample::kSums;
  using Packed = PackedSurfel<Float>;
  using Sums = Vec<Float, kSums>;

  struct Pixels : ScreenPixels {
    bool whole_absgrad;

    SW_INLINE Pixels(const SurfelFootprint& footprint, const Frame& frame, const Tile& tile)
        : ScreenPixels(footprint, frame, tile), whole_absgrad(footprint.whole_absgrad) {}
  };

  const float* transforms;
  float *d_means2d, *d_transforms, *absgrads;
  bool whole_absgrad;

  SurfelFootprint(const Arguments& a, const Frame& frame)
      : transforms(a.array<const float>("shapes", frame.count * 9)),
        d_means2d(a.optional<float>("d_means2d", frame.count * 2)),
        d_transforms(a.optional<float>("d_shapes", frame.count * 9)),
        absgrads(a.optional<float>("absgrads", frame.count * 2)),
        whole_absgrad(a.flag("whole_absgrad")) {}

  SW_INLINE SurfelInverse<Float> invert(const Picks& rows, const Vec<Float, 2>& centre) const {
    return {part<0, 3, 3>(rows.load<9>(transforms)), centre};
  }

  SW_INLINE Packed pack(const Picks& rows, const Vec<Float, 2>& centre, Mask& sound) const {
    auto inverse = invert(rows, centre);
    sound = sound & all_finite(inverse.to_disc);
    return packed(inverse);
  }

  static SW_INLINE PixelBox box(const Packed& p, Float headroom, const PixelBox& allowed) {
    return SurfelReach<Float>::of(p, headroom, 0.5f, 0.5f).box(p, headroom, allowed);
  }

  static SW_INLINE BlockSets blocks(const Packed& p, Float headroom, const PixelBox& box,
                                    const Pixels& pixels) {
    auto both = SurfelReach<Float>::of(p, headroom, pixels.tile.x(), pixels.tile.y());
    return reached_blocks(both.disc, box) | reached_blocks(both.filter, box);
  }

  struct Splat {
    const BlockGrid& grid;
    const float *p, log2_opacity;
    Float dx0, dy0;
    bool whole_absgrad;

    SW_INLINE Splat(const float* p, float log2_opacity, const Pixels& pixels)
        : grid(pixels.grid),
          p(p),
          log2_opacity(log2_opacity),
          dx0(pixels.tile.x() - p[0]),
          dy0(pixels.tile.y() - p[1]),
          whole_absgrad(pixels.whole_absgrad) {}

    SW_INLINE Sample at(size_t block) const {
      return Sample::of(p, log2_opacity, grid.x(block) + dx0, grid.y(block) + dy0);
    }

    SW_INLINE Float depth(const Sample& s, Float given) const { return s.depth(given); }

    SW_INLINE Float accumulate(const Sample& s, size_t, Float g, Float d_depth, Sums& sums) const {
      return s.accumulate(p, g, d_depth, whole_absgrad, sums);
    }
  };

  SW_INLINE void write_gradients(const Picks& rows, const Packed& p, const Sums& s,
                                 Mask drawn) const {
    auto d = Sample::gradient(invert(rows, part<0, 2>(p)), s);
    rows.store(d_transforms, zero_unless(drawn, d.transform));
    rows.store(d_means2d, zero_unless(drawn, d.centre));
    if constexpr (kAbsgrad) rows.store(absgrads, zero_unless(drawn, d.absgrads));
  }
};

}  // namespace splatwise

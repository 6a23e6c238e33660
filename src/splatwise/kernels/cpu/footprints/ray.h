// The footprints of world-space evaluation. See math/ray_sample.h.
#pragma once

#include "cpu/footprints/ray_bundle.h"
#include "math/ray_sample.h"

namespace splatwise {

struct RayFootprint {
  static constexpr int kSums = 10;
  using Sums = RaySums<Float>;

  RayImages rays;
  const float* frames;  // the mean, then the whitening matrix
  float* d_frames;

  RayFootprint(const Arguments& a, const Frame& frame)
      : rays(a, frame),
        frames(a.array<const float>("shapes", frame.count * 12)),
        d_frames(a.optional<float>("d_shapes", frame.count * 12)) {}

  template <class Packed>
  static SW_INLINE PixelBox box(const Packed&, Float, const PixelBox& allowed) {
    return allowed;
  }
};

// All rays leave the camera's centre.
template <bool kHitDepth>
struct FanFootprint : RayFootprint {
  static constexpr int kFloats = 10;
  using Packed = Vec<Float, kFloats>;
  using Sample = FanSample<Float, kHitDepth>;
  using Pixels = RayFan;
  using RayFootprint::RayFootprint;

  SW_INLINE Packed pack(const Picks& rows, const Vec<Float, 2>&, Mask& sound) const {
    Packed packed = Sample::packed(rows.load<12>(frames));
    sound = sound & all_finite(packed);
    return packed;
  }

  static SW_INLINE BlockSets blocks(const Packed& p, Float headroom, const PixelBox& box,
                                    const Pixels& pixels) {
    Float reach2 =
        2 * kLn2 * (headroom + 1e-3f);  // the largest |q|^2; NaN below if the eye is nearer
    Ellipse ellipse = cone_section(part<0, 3, 3>(p) * Mat3<Float>::of(pixels.from_pixel),
                                   sqrt(reach2 / (p[9] - reach2)));
    ellipse.doubt += pixels.doubt + 0.02f;
    return reached_blocks(ellipse, box);
  }

  struct Splat {
    const float *p, log2_opacity;
    const Pixels& pixels;

    SW_INLINE Splat(const float* p, float log2_opacity, const Pixels& pixels)
        : p(p), log2_opacity(log2_opacity), pixels(pixels) {}

    SW_INLINE Sample at(size_t block) const {
      return Sample::of(p, log2_opacity, pixels.directions[block]);
    }

    SW_INLINE Float depth(const Sample& s, Float given) const { return s.depth(given); }

    SW_INLINE Float accumulate(const Sample& s, size_t, Float g, Float d_depth, Sums& sums) const {
      return s.accumulate(g, d_depth, sums);
    }
  };

  SW_INLINE void write_gradients(const Picks& rows, const Packed&, const Sums& s,
                                 Mask drawn) const {
    rows.store(d_frames, zero_unless(drawn, Sample::frame_gradient(rows.load<12>(frames), s)));
  }
};

// Each ray has its own origin. Every block in a splat's box is tried.
template <bool kHitDepth>
struct FieldFootprint : RayFootprint {
  static constexpr int kFloats = 12;
  using Packed = Vec<Float, kFloats>;
  using Sample = FieldSample<Float, kHitDepth>;
  using Pixels = RayField;
  using RayFootprint::RayFootprint;

  SW_INLINE Packed pack(const Picks& rows, const Vec<Float, 2>&, Mask& sound) const {
    Packed frame = rows.load<12>(frames);
    sound = sound & is_finite(dot(frame, frame));
    return frame;
  }

  static SW_INLINE BlockSets blocks(const Packed&, Float, const PixelBox& box, const Pixels&) {
    return reached_blocks({0.0f, 0.0f, 1e3f, 0.0f, 1e3f}, box);
  }

  struct Splat {
    const float *p, log2_opacity;
    const Pixels& pixels;

    SW_INLINE Splat(const float* p, float log2_opacity, const Pixels& pixels)
        : p(p), log2_opacity(log2_opacity), pixels(pixels) {}

    SW_INLINE Sample at(size_t block) const {
      return Sample::of(p, log2_opacity, pixels.origins[block], pixels.directions[block]);
    }

    SW_INLINE Float depth(const Sample& s, Float given) const { return s.depth(given); }

    SW_INLINE Float accumulate(const Sample& s, size_t block, Float g, Float d_depth,
                               Sums& sums) const {
      return s.accumulate(p, g, d_depth, sums, pixels.wants_gradients(), pixels.d_origins[block],
                          pixels.d_directions[block]);
    }
  };

  SW_INLINE void write_gradients(const Picks& rows, const Packed& p, const Sums& s,
                                 Mask drawn) const {
    rows.store(d_frames, zero_unless(drawn, Sample::frame_gradient(p, s)));
  }
};

}  // namespace splatwise

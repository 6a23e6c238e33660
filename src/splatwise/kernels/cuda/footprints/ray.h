// The footprints of world-space evaluation. See math/ray_sample.h. Every pixel in a splat's box is
// tried.
#pragma once

#include "cuda/footprints/footprint.h"
#include "math/ray_sample.h"

namespace splatwise {

template <class RaySample>
struct RayFootprint {
  static constexpr bool kFolds = false;
  static constexpr int kShapeFloats = 12, kSums = 10, kWeight = 0;
  using Sample = RaySample;
  using Sums = RaySums<float>;

  struct Reach {
    template <class Packed>
    SW_INLINE Reach(const Packed&, float) {}
    SW_INLINE Box box(const Box& allowed) const { return allowed; }
    SW_INLINE Span between(float, float) const { return {0.0f, kLargestFloat, true}; }
  };

  struct Pixel {
    Floats<3> origin, direction, d_origin = {}, d_direction = {};
    bool wants_gradients;

    SW_INLINE Pixel(const Rays& rays, int, int, int64 index)
        : origin(load<3>(rays.origins, index)),
          direction(load<3>(rays.directions, index)),
          wants_gradients(rays.d_origins || rays.d_directions) {}

    SW_INLINE bool is_usable() const { return dot(direction, direction) > 0; }

    SW_INLINE void write_gradients(const Rays& rays, int64 index) const {
      store(rays.d_origins, index, d_origin);
      store(rays.d_directions, index, d_direction);
    }
  };

  template <class Packed>
  static SW_INLINE SplatGradient<12> gradients(const Packed&, const Floats<12>& frame,
                                               const Sums& s) {
    return {Sample::frame_gradient(frame, s)};
  }
};

// All rays leave the camera's centre.
template <bool kHitDepth, class Base = RayFootprint<FanSample<float, kHitDepth>>>
struct Fan : Base {
  using Packed = Floats<10>;
  using typename Base::Pixel, typename Base::Sample;

  static SW_INLINE Packed pack(const Floats<2>&, const Floats<12>& frame, bool& sound) {
    const Packed p = Sample::packed(frame);
    sound &= all_finite(p);
    return p;
  }

  static SW_INLINE Sample sample(const Packed& p, float log2_opacity, const Pixel& pixel) {
    return Sample::of(p.at, log2_opacity, pixel.direction);
  }

  static SW_INLINE float accumulate(const Packed&, const Sample& s, Pixel&, float g, float d_depth,
                                    RaySums<float>& sums) {
    return s.accumulate(g, d_depth, sums);
  }
};

// Each ray has its own origin.
template <bool kHitDepth, class Base = RayFootprint<FieldSample<float, kHitDepth>>>
struct Field : Base {
  using Packed = Floats<12>;
  using typename Base::Pixel, typename Base::Sample;

  static SW_INLINE Packed pack(const Floats<2>&, const Floats<12>& frame, bool& sound) {
    sound &= is_finite(dot(frame, frame));
    return frame;
  }

  static SW_INLINE Sample sample(const Packed& p, float log2_opacity, const Pixel& pixel) {
    return Sample::of(p.at, log2_opacity, pixel.origin, pixel.direction);
  }

  static SW_INLINE float accumulate(const Packed& p, const Sample& s, Pixel& pixel, float g,
                                    float d_depth, RaySums<float>& sums) {
    return s.accumulate(p.at, g, d_depth, sums, pixel.wants_gradients, pixel.d_origin,
                        pixel.d_direction);
  }
};

}  // namespace splatwise

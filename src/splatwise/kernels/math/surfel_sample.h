// The footprint of 2DGS at a pixel: a disc where the pixel's ray meets it, or a small screen-space
// Gaussian where that is stronger, so that a disc seen edge-on does not fall between the pixels.
#pragma once

#include "math/ellipse.h"
#include "math/surfel.h"

namespace splatwise {

// As records hold it: the centre, then SurfelInverse's to_disc and determinant.
template <class T>
using PackedSurfel = Vec<T, 12>;

template <class T>
SW_INLINE PackedSurfel<T> packed(const SurfelInverse<T>& inverse) {
  return join(join(inverse.origin, inverse.to_disc), Vec<T, 1>{inverse.determinant});
}

// Where log2(alpha) has fallen by no more than `headroom`, in pixels from (x, y).
template <class T>
struct SurfelReach {
  EllipseOf<T> disc, filter;

  static SW_INLINE T radius_of(const T& headroom) { return sqrt(2 * kLn2 * (headroom + 1e-3f)); }

  static SW_INLINE SurfelReach of(const PackedSurfel<T>& p, const T& headroom, float x, float y) {
    T radius = radius_of(headroom), small = radius / sqrt(T(kSurfelFilter));
    EllipseOf<T> disc = cone_section(part<2, 3, 3>(p), radius);
    disc.x += p[0] - x;
    disc.y += p[1] - y;
    return {disc, {p[0] - x, p[1] - y, small, 0.0f, small}};
  }

  // A disc beside the eye is no ellipse on the screen, and most such discs are out of sight.
  SW_INLINE BoxOf<T> box(const PackedSurfel<T>& p, const T& headroom,
                         const BoxOf<T>& allowed) const {
    const BoxOf<T> small = filter.box(allowed), both = disc.box(allowed).around(small);
    if (!any(disc.height >= kEverywhere)) return both;
    const MaskOf<T> unseen = (disc.height >= kEverywhere) &
                             cone_misses(part<2, 3, 3>(p), radius_of(headroom),
                                         {allowed.left - filter.x, allowed.top - filter.y,
                                          allowed.right - filter.x, allowed.bottom - filter.y});
    return {select(unseen, small.left, both.left), select(unseen, small.top, both.top),
            select(unseen, small.right, both.right), select(unseen, small.bottom, both.bottom)};
  }
};

// With kHitDepth the last channel is the depth of the intersection, wherever the disc is what
// shows. With kAbsgrad the sums include the magnitudes of the gradient of a shift on the screen.
template <class T, bool kHitDepth, bool kAbsgrad>
struct SurfelSample {
  static constexpr int kSums = 12 + kHitDepth + 2 * kAbsgrad;
  enum Sum { kToDisc = 1, kCentre = 10, kDeterminant = 12, kMagnitudes = 12 + kHitDepth };
  using Sums = Vec<T, kSums>;

  T log2_alpha, dx, dy;
  MaskOf<T> on_disc;
  T u, v, per_z, hit_depth;  // zero elsewhere

  // (dx, dy) = pixel - centre
  static SW_INLINE SurfelSample of(const float* p, float log2_opacity, const T& dx, const T& dy) {
    auto along = [&](const float* r) { return fma(r[0], dx, fma(r[1], dy, r[2])); };
    T z = along(p + 8), per_z = 1.0f / z, u = along(p + 2) * per_z, v = along(p + 5) * per_z;
    T disc = fma(u, u, v * v), filter = kSurfelFilter * fma(dx, dx, dy * dy);
    MaskOf<T> on_disc = disc <= filter;
    T log2_alpha = fma(-0.5f / kLn2, min(disc, filter), log2_opacity);
    per_z = zero_unless(on_disc, per_z);
    return {select(abs(z) > 0.0f, log2_alpha, T(-kLargestFloat)),  // the ray may miss the plane
            dx,
            dy,
            on_disc,
            zero_unless(on_disc, u),
            zero_unless(on_disc, v),
            per_z,
            p[11] * per_z};
  }

  SW_INLINE T depth(const T& given) const {
    return kHitDepth ? select(on_disc, hit_depth, given) : given;
  }

  // g is the gradient of ln(alpha). Returns what is left of d_depth for the last channel.
  // The magnitudes are for a shift of the filter alone, as in gsplat, or of the `whole` splat.
  SW_INLINE T accumulate(const float* p, const T& g, const T& d_depth, bool whole,
                         Sums& sums) const {
    // The gradient of to_disc (dx, dy, 1), with its first two signs left for later.
    T scaled = g * per_z, d_u = scaled * u, d_v = scaled * v;
    T d[3] = {d_u, d_v, d_u * u + d_v * v};
    if constexpr (kHitDepth) {
      T d_determinant = d_depth * per_z;
      sums[kDeterminant] += d_determinant;
      d[2] = d[2] - d_determinant * hit_depth;
    }
    sums[0] += g;
    SW_UNROLL for (int i = 0; i < 3; ++i) {
      sums[kToDisc + 3 * i] += d[i] * dx;
      sums[kToDisc + 3 * i + 1] += d[i] * dy;
      sums[kToDisc + 3 * i + 2] += d[i];
    }
    T filtered = zero_unless(!on_disc, g), pull[2] = {filtered * dx, filtered * dy};
    SW_UNROLL for (int i = 0; i < 2; ++i) {
      sums[kCentre + i] += pull[i];
      if constexpr (kAbsgrad) {
        T shift = kSurfelFilter * pull[i];
        if (whole) shift = shift + d[0] * p[2 + i] + d[1] * p[5 + i] - d[2] * p[8 + i];
        sums[kMagnitudes + i] += abs(shift);
      }
    }
    return kHitDepth ? zero_unless(!on_disc, d_depth) : d_depth;
  }

  struct Gradient {
    Mat3<T> transform;
    Vec<T, 2> centre, absgrads;
  };

  static SW_INLINE Gradient gradient(const SurfelInverse<T>& inverse, const Sums& s) {
    Mat3<T> d_to_disc = part<kToDisc, 3, 3>(s);
    SW_UNROLL for (int i = 0; i < 6; ++i) d_to_disc[i] = -d_to_disc[i];
    T d_determinant = 0.0f;
    auto absgrads = Vec<T, 2>::zero();
    if constexpr (kHitDepth) d_determinant = s[kDeterminant];
    if constexpr (kAbsgrad) absgrads = part<kMagnitudes, 2>(s);
    return {inverse.backward(d_to_disc, d_determinant), T(kSurfelFilter) * part<kCentre, 2>(s),
            absgrads};
  }
};

}  // namespace splatwise

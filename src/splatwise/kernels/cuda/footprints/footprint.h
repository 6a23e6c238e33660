// A footprint tells the one compositing loop how a splat's alpha varies over the image. It has:
//
//   Packed, pack()       a splat's shape, as its record holds it
//   Reach                from that shape and its headroom: box(), and the span between() two rows
//   Pixel                what a thread knows of its pixel
//   sample()             one splat at one pixel, with its log2_alpha and the depth() there
//   Sums, accumulate()   sums over pixels for the backward pass, of which kWeight is that of g, the
//                        gradient of ln(alpha). Returns the gradient left for the last channel.
//   gradients()          from a splat's sums to the gradients of its inputs
//
// `headroom` is log2(opacity / kMinAlpha): how far the falloff may go before a blend is skipped.
#pragma once

#include "cuda/reduce.h"
#include "math/ellipse.h"

namespace splatwise {

using Box = BoxOf<float>;
using Span = Bands<float>::Span;

struct Rays {
  const float *origins, *directions;  // [I, H, W, 3]
  float *d_origins, *d_directions;
};

// For footprints that depend on a pixel's position alone.
struct ScreenPixel {
  float x, y;  // its centre

  SW_INLINE ScreenPixel(const Rays&, int column, int row, int64)
      : x(column + 0.5f), y(row + 0.5f) {}
  SW_INLINE bool is_usable() const { return true; }
  SW_INLINE void write_gradients(const Rays&, int64) const {}
};

template <int kShapeFloats>
struct SplatGradient {
  Floats<kShapeFloats> shape;
  Floats<2> centre, absgrads;
};

}  // namespace splatwise

// What the compositor's kernels share: the images' tiles, and the splats' records.
//
//   Pack           makes each splat's record
//   Bin            counts, and then lists, the tiles that each splat reaches, nearest splat first.
//                  A stable sort by tile follows. A pair's place before that sort is its `slot`.
//   Delimit        finds where each tile's list starts
//   Blend          draws a tile with a block, as eight warps of 8x4 pixels
//   BlendBackward  walks each warp's contributors from the back, and sums over its pixels
//   AddSlots       in the fixed-order mode, adds each splat's slots in order
//   Collect        turns each splat's sums into its gradients
#pragma once

#include "cuda/footprints/conic.h"
#include "cuda/footprints/ray.h"
#include "cuda/footprints/surfel.h"

namespace splatwise {

constexpr int kWarpWidth = 8, kWarpHeight = 4;  // pixels
constexpr int kMostHeldChannels = 8;            // in a record; more are read where they lie

// With a conic and up to four channels, three 16-byte loads.
template <class Footprint, int kHeld>
struct alignas(16) Record {
  typename Footprint::Packed shape;
  float log2_opacity, colors[kHeld ? kHeld : 1];
  unsigned first, last;  // the corners of its box, as x | y << 16

  SW_INLINE bool is_drawn() const { return first <= last; }

  SW_INLINE Box box() const {
    return {float(first & 0xFFFF), float(first >> 16), float(last & 0xFFFF), float(last >> 16)};
  }

  SW_INLINE typename Footprint::Reach reach() const {
    return {shape, log2_opacity - kLog2MinAlpha};
  }

  // Calls visit(band, first, last) with the cells that it reaches in each row of a grid of
  // kWidth x kHeight pixels, within `window`.
  template <int kWidth, int kHeight, class Visit>
  SW_INLINE void for_each_span(const Box& window, Visit&& visit) const {
    const Box b = box().within(window);
    const auto solved = reach();
    for (int band = int(b.top) / kHeight; band <= int(b.bottom) / kHeight; ++band) {
      const Span span = solved.between(max(float(band * kHeight), b.top),
                                       min(float((band + 1) * kHeight - 1), b.bottom));
      const float left = ceil(max(span.left, b.left)), right = min(span.right, b.right);
      if (span.met && left <= right) visit(band, int(left) / kWidth, int(right) / kWidth);
    }
  }
};

static_assert(sizeof(Record<Conic<false>, 3>) == 48 && sizeof(Record<Conic<false>, 4>) == 48);

// The pixel of one thread of the block that draws a tile.
struct Place {
  int image, left, top;  // the tile's
  int x, y;
  bool inside;
  int64 index;  // among all the images' pixels; if it is outside, that of the tile's corner
};

// kRagged is for a caller's tiles that can end inside a warp, and so can the splats' boxes.
template <class Footprint, int kChannels, bool kRagged>
struct Frame : Kernel, Rays {
  static constexpr int kHeld = kChannels <= kMostHeldChannels ? kChannels : 0;
  static constexpr int kBatch = kChannels <= 512 ? kThreads : kThreads / 2;  // staged at a time
  using Splat = Record<Footprint, kHeld>;
  using Pixel = typename Footprint::Pixel;

  int width, height, across, down;
  const Splat* records;
  const float *colors, *backgrounds;
  const int* first_pair;  // of each tile, then the total
  const int64* slots;     // of the sorted pairs
  const int* slot_rows;

  // What the forward pass leaves for the others.
  unsigned* contributors;       // for each warp, a bit for each pair that it blended; see word()
  int* warp_ends;               // [tiles, kWarps]: one past its last contributor
  int* ends;                    // likewise for each pixel
  float* final_transmittances;  // each pixel's final transmittance
  int* median_ends;             // these two with kSurface
  float* depth_sums;

  SW_INLINE Place place() const {
    const int line = block_id() / across, image = line / down;
    const int left = block_id() % across * kTile, top = line % down * kTile;
    const int x = left + warp_id() % 2 * kWarpWidth + lane_id() % kWarpWidth;
    const int y = top + warp_id() / 2 * kWarpHeight + lane_id() / kWarpWidth;
    const bool inside = x < width && y < height;
    const int64 index = (int64(image) * height + (inside ? y : top)) * width + (inside ? x : left);
    return {image, left, top, x, y, inside, index};
  }

  // This warp's bits for the 32 pairs around `position` in the tile's list. A spare word between
  // tiles lets each list start a word of its own.
  SW_INLINE unsigned& word(int position) const {
    int64 index =
        int64(block_id()) + unsigned(first_pair[block_id()]) / 32 + unsigned(position) / 32;
    return contributors[index * kWarps + warp_id()];
  }

  SW_INLINE int& warp_end(int warp) const { return warp_ends[int64(block_id()) * kWarps + warp]; }
  SW_INLINE int slot_at(int position) const { return slots[first_pair[block_id()] + position]; }

  SW_INLINE float color(const Splat& splat, int row, int channel) const {
    return kHeld ? splat.colors[channel] : colors[int64(row) * kChannels + channel];
  }

  // Every pass decides here and gets alpha from here, so they agree on every blend.
  static SW_INLINE bool hits(const Splat& splat, const Place& at, float log2_alpha) {
    if (kRagged &&
        !splat.box().within({float(at.x), float(at.y), float(at.x), float(at.y)}).has_pixels()) {
      return false;
    }
    return log2_alpha >= kLog2MinAlpha;
  }

  static SW_INLINE float alpha_of(float log2_alpha) {
    return quick_exp2(min(log2_alpha, kLog2MaxAlpha));
  }
};

}  // namespace splatwise

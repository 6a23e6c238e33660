// Compositing, forward: front to back, with a thread for each pixel.
//
// The block stages its splats through shared memory, each with a bit for every warp that it can
// reach. A warp picks its own by ballot, and notes those that it really blended.
#pragma once

#include "cuda/frame.h"
#include "math/surface.h"

namespace splatwise {

using SurfaceState = SurfaceStateOf<float, int>;

// With kSurface, the distortion and the median of the last channel are drawn too.
template <class Footprint, int kChannels, bool kRagged, bool kSurface>
struct Blend : Frame<Footprint, kChannels, kRagged> {
  using Base = Frame<Footprint, kChannels, kRagged>;
  using Base::kBatch;
  using typename Base::Pixel, typename Base::Splat;

  static constexpr int kBlocksPerSm = kChannels <= 8 ? 4 : kChannels <= 64 ? 2 : 1;

  const float* transmittances;  // where the pixels start from, if not 1
  float *image, *alpha, *distortion, *median;

  struct Staged {
    Splat splats[kBatch];
    int rows[kBatch];
    unsigned warps[kBatch];
  };

  struct State {
    float transmittance;
    bool stopped;
    int end = 0;
    Floats<kChannels> color = {};
    SurfaceState surface = {};
  };

  SW_INLINE void run() const {
    Staged& staged = shared<Staged>();
    const Place at = this->place();
    const Pixel pixel(*this, at.x, at.y, at.index);
    const int count = this->first_pair[block_id() + 1] - this->first_pair[block_id()];
    State state = {transmittances ? transmittances[at.index] : 1.0f,
                   !at.inside || !pixel.is_usable()};
    int warp_end = 0;

    for (int base = 0; base < count && !sync_block_and(state.stopped); base += kBatch) {
      if (thread_id() < kBatch) stage(staged, at, base + thread_id(), count);
      sync_block();
      for (int first = 0; first < min(kBatch, count - base); first += kLanes) {
        if (!any_lane(!state.stopped)) break;
        unsigned blended = 0;
        unsigned todo = ballot(staged.warps[first + lane_id()] >> warp_id() & 1);
        for (; todo; todo &= todo - 1) {
          const int bit = lowest_bit(todo), i = first + bit;
          if (any_lane(blend(staged.splats[i], staged.rows[i], base + i, at, pixel, state))) {
            blended |= 1u << bit;
          }
        }
        if (lane_id() == 0) this->word(base + first) = blended;
        if (blended) warp_end = base + first + highest_bit(blended) + 1;
      }
    }
    if (lane_id() == 0) this->warp_end(warp_id()) = warp_end;
    if (at.inside) write(at, state);
  }

  SW_INLINE void stage(Staged& staged, const Place& at, int position, int count) const {
    unsigned warps = 0;
    if (position < count) {
      const int row = staged.rows[thread_id()] = this->slot_rows[this->slot_at(position)];
      const Splat splat = this->records[row];
      staged.splats[thread_id()] = splat;
      const Box tile = {float(at.left), float(at.top), at.left + kTile - 1.0f,
                        at.top + kTile - 1.0f};
      splat.template for_each_span<kWarpWidth, kWarpHeight>(
          tile, [&](int band, int first, int last) {
            warps |= (1u << (first & 1) | 1u << (last & 1)) << 2 * (band & 3);
          });
    }
    staged.warps[thread_id()] = warps;
  }

  // Returns whether it was blended.
  SW_INLINE bool blend(const Splat splat, int row, int position, const Place& at,
                       const Pixel& pixel, State& state) const {
    const auto sample = Footprint::sample(splat.shape, splat.log2_opacity, pixel);
    const bool hit = Base::hits(splat, at, sample.log2_alpha) && !state.stopped;
    const float alpha = Base::alpha_of(sample.log2_alpha), transmittance = state.transmittance;
    const float left = fma(-alpha, transmittance, transmittance), weight = alpha * transmittance;
    state.stopped |= hit && !(left > kMinTransmittance);
    if (!hit || state.stopped) return false;

    const float z = sample.depth(this->color(splat, row, kChannels - 1));
    SW_UNROLL for (int c = 0; c < kChannels - 1; ++c) {
      state.color[c] += weight * this->color(splat, row, c);
    }
    state.color[kChannels - 1] += weight * z;
    state.transmittance = left, state.end = position + 1;
    if constexpr (kSurface) state.surface.blend(state.end, transmittance, weight, z);
    return true;
  }

  SW_INLINE void write(const Place& at, const State& state) const {
    store(image, at.index,
          state.color + state.transmittance * load<kChannels>(this->backgrounds, at.image));
    alpha[at.index] = 1.0f - state.transmittance;
    this->final_transmittances[at.index] = state.transmittance;
    this->ends[at.index] = state.end;
    if constexpr (kSurface) {
      distortion[at.index] = state.surface.distortion;
      median[at.index] = state.surface.median;
      this->depth_sums[at.index] = state.surface.depth_sum;
      this->median_ends[at.index] = state.surface.median_end;
    }
  }
};

// Retraces a forward pass, advancing each pixel's cursor once for each of its blends, nearest
// first. Run once without `blends` to count them, and again to fill in their rows.
template <class Footprint, int kChannels, bool kRagged>
struct Trace : Frame<Footprint, kChannels, kRagged> {
  int64 *cursors, *blends;

  SW_INLINE void run() const {
    const Place at = this->place();
    if (!at.inside) return;
    const typename Footprint::Pixel pixel(*this, at.x, at.y, at.index);
    for (int position = 0; position < this->ends[at.index]; ++position) {
      if (!(this->word(position) >> position % 32 & 1)) continue;
      const int row = this->slot_rows[this->slot_at(position)];
      const auto splat = this->records[row];
      const auto sample = Footprint::sample(splat.shape, splat.log2_opacity, pixel);
      if (!this->hits(splat, at, sample.log2_alpha)) continue;
      const int64 place = cursors[at.index]++;
      if (blends) blends[place] = row;
    }
  }
};

}  // namespace splatwise

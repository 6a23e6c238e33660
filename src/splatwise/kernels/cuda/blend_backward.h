// Compositing, backward: each warp walks back over the very splats that it blended.
//
// A pixel carries one number for all that lies behind the current splat: `behind`, that colour
// dotted with the pixel's gradient. With T the transmittance in front of the splat,
//   dL / d alpha = T (colour . gradient - behind),
// and stepping in front of the splat blends its own dot product into `behind`.
//
// A warp's totals for a splat are added to that splat's sums atomically. With kOrdered they go to
// shared memory; after a round of splats, the block adds its warps in order into each pair's slot.
#pragma once

#include "cuda/blend.h"

namespace splatwise {

enum class Reduction { kButterfly, kHalving, kFolding };

// The most splats, up to a word of them, whose totals for every warp fit in 20 KiB.
constexpr int splats_in_round(int values) {
  int splats = kLanes;
  while (splats > 1 && kWarps * splats * values * 4 > 20 * 1024) splats /= 2;
  return splats;
}

template <class Footprint, int kChannels, bool kRagged, bool kSurface, Reduction kReduction,
          bool kOrdered>
struct BlendBackward : Frame<Footprint, kChannels, kRagged> {
  using Base = Frame<Footprint, kChannels, kRagged>;
  using Base::kBatch;
  using typename Base::Pixel, typename Base::Splat;

  static constexpr int kValues = Footprint::kSums + kChannels;
  static constexpr int kRound = kOrdered ? splats_in_round(kValues) : kLanes;
  static constexpr bool kFolds =
      kReduction == Reduction::kFolding && Footprint::kFolds && kValues >= 8 && kValues <= 16;
  // Without the rows, RGB with absgrad takes 24 KiB in the fixed order: a quarter of an sm_86's.
  static constexpr bool kNeedsRows = !kOrdered || !Base::kHeld;
  static constexpr int kBlocksPerSm = kValues <= 12 && !kSurface ? 4 : kValues <= 48 ? 2 : 1;

  const float *d_image, *d_alpha, *d_distortion, *d_median;
  float* sums;  // zeroed: kValues for each row, or with kOrdered for each slot

  struct Staged {
    Splat splats[kBatch];
    int ids[kNeedsRows + kOrdered][kBatch];
    float totals[kOrdered ? kWarps : 1][kOrdered ? kRound * kValues : 1];

    SW_INLINE int& row(int i) { return ids[0][i]; }
    SW_INLINE int& slot(int i) { return ids[kNeedsRows][i]; }
  };

  struct State {
    Place at;
    Pixel pixel;
    Floats<kChannels> gradient;
    float transmittance, behind;
    int end;
    SurfaceState surface;
    SurfaceGradientOf<float, int> d_surface;
  };

  // What one splat gets from one pixel.
  struct Step {
    typename Footprint::Sample sample;
    bool blended;
    Floats<kValues> values;
  };

  SW_INLINE void run() const {
    Staged& staged = shared<Staged>();
    State state = start();
    const int warp_end = this->warp_end(warp_id());
    int end = 0;
    SW_UNROLL for (int warp = 0; warp < kWarps; ++warp) end = max(end, this->warp_end(warp));
    if constexpr (kOrdered) {
      for (int i = lane_id(); i < kRound * kValues; i += kLanes) staged.totals[warp_id()][i] = 0;
    }

    while (end) {
      const int base = (end - 1) / kBatch * kBatch;
      sync_block();
      if (base + thread_id() < end) stage(staged, base + thread_id());
      sync_block();
      for (int first = (end - base - 1) / kRound * kRound; first >= 0; first -= kRound) {
        if (base + first < warp_end) {
          const unsigned round = this->word(base + first) >> first % kLanes;
          walk(round & ~0u >> (kLanes - kRound), staged, base, first, state);
        }
        if constexpr (kOrdered) add_warps(staged, first);
      }
      end = base;
    }
    if (state.at.inside) state.pixel.write_gradients(*this, state.at.index);
  }

  SW_INLINE State start() const {
    const Place at = this->place();
    State s = {at, Pixel(*this, at.x, at.y, at.index), load<kChannels>(d_image, at.index),
               this->final_transmittances[at.index]};
    const float d_coverage = load(d_alpha, at.index);
    s.behind = dot(load<kChannels>(this->backgrounds, at.image), s.gradient) - d_coverage;
    bool matters = any_nonzero(s.gradient) || d_coverage != 0;
    if constexpr (kSurface) {
      s.surface.median_end = this->median_ends[at.index];
      s.d_surface = {load(d_distortion, at.index), load(d_median, at.index), 1.0f - s.transmittance,
                     this->depth_sums[at.index]};
      matters |= s.d_surface.d_distortion != 0 || s.d_surface.d_median != 0;
    }
    s.end = at.inside && matters ? this->ends[at.index] : 0;
    return s;
  }

  SW_INLINE void stage(Staged& staged, int position) const {
    const int slot = this->slot_at(position), row = this->slot_rows[slot];
    staged.splats[thread_id()] = this->records[row];
    if constexpr (kNeedsRows) staged.row(thread_id()) = row;
    if constexpr (kOrdered) staged.slot(thread_id()) = slot;
  }

  // Over the staged splats `first` + each bit of `todo`.
  SW_INLINE void walk(unsigned todo, Staged& staged, int base, int first, State& state) const {
    auto next = [&] {
      const int bit = highest_bit(todo);
      todo ^= 1u << bit;
      return first + bit;
    };
    auto emit = [&](int splat, const auto& share) {
      share.write([&](int value, float total) {
        if constexpr (kOrdered) {
          staged.totals[warp_id()][(splat - first) * kValues + value] = total;
        } else {
          atomic_add(sums + int64(staged.row(splat)) * kValues + value, total);
        }
      });
    };

    if constexpr (kFolds) {
      while (todo & (todo - 1)) {
        const int i = next(), j = next();
        const Step a = unblend(staged, base, i, state), b = unblend(staged, base, j, state);
        if (!any_lane(a.blended || b.blended)) continue;
        emit(lane_id() & 16 ? j : i, Footprint::fold(a.sample, a.values, b.sample, b.values));
      }
    }
    while (todo) {
      const int i = next();
      const Step step = unblend(staged, base, i, state);
      if (!any_lane(step.blended)) continue;
      if constexpr (kReduction == Reduction::kButterfly) {
        emit(i, butterfly(step.values));
      } else {
        emit(i, reduce_scatter(step.values));
      }
    }
  }

  SW_INLINE Step unblend(Staged& staged, int base, int i, State& s) const {
    constexpr int kLast = kChannels - 1;
    const Splat splat = staged.splats[i];
    const auto sample = Footprint::sample(splat.shape, splat.log2_opacity, s.pixel);
    const bool blended = Base::hits(splat, s.at, sample.log2_alpha) && base + i < s.end;
    auto sums = Footprint::Sums::zero();
    auto d_color = Floats<kChannels>::zero();
    if (blended) {
      const int row = kNeedsRows ? staged.row(i) : 0;
      const float alpha = Base::alpha_of(sample.log2_alpha);
      const float transmittance = s.transmittance / (1.0f - alpha), weight = alpha * transmittance;
      const float z = sample.depth(this->color(splat, row, kLast));
      float gain = z * s.gradient[kLast] - s.behind, d_z = weight * s.gradient[kLast];
      SW_UNROLL for (int c = 0; c < kLast; ++c) {
        gain += this->color(splat, row, c) * s.gradient[c];
        d_color[c] = weight * s.gradient[c];
      }
      if constexpr (kSurface) {
        s.d_surface.unblend(s.surface, base + i, weight, z, gain, d_z);
      }
      s.transmittance = transmittance, s.behind += alpha * gain;
      // A clamped alpha passes no gradient.
      const float g = zero_unless(sample.log2_alpha <= kLog2MaxAlpha, weight * gain);
      d_color[kLast] = Footprint::accumulate(splat.shape, sample, s.pixel, g, d_z, sums);
    }
    return {sample, blended, join(sums, d_color)};
  }

  // Leaves the totals at zero for the next round.
  SW_INLINE void add_warps(Staged& staged, int first) const {
    sync_block();
    for (int i = thread_id(); i < kRound * kValues; i += kThreads) {
      float sum = 0;
      SW_UNROLL for (int warp = 0; warp < kWarps; ++warp) {
        sum += staged.totals[warp][i];
        staged.totals[warp][i] = 0;
      }
      if (sum != 0) sums[int64(staged.slot(first + i / kValues)) * kValues + i % kValues] = sum;
    }
    sync_block();
  }
};

}  // namespace splatwise

// Compositing, backward: back to front over the very blocks that the forward pass blended.
//
// A pixel carries one number for all that lies behind the current splat: `behind`, that colour
// dotted with the pixel's gradient. With T the transmittance in front of the splat,
//   dL / d alpha = T (colour . gradient - behind),
// and stepping in front of the splat blends its own dot product into `behind`.
#pragma once

#include "cpu/blend.h"

namespace splatwise {

template <class Footprint, int kChannels, bool kSurface>
struct BlendBackward : BlendedFrame<Footprint, kSurface> {
  using Base = BlendedFrame<Footprint, kSurface>;
  using Base::kColorsAt, Base::record, Base::background, Base::channels, Base::count;
  using typename Base::Pixels;

  static constexpr int kSums = Footprint::kSums;
  static constexpr int kLookahead = 8;  // pairs
  static constexpr int kRowsPerTask = 1024;

  // A block's vectors in scratch memory.
  enum Plane { kTransmittance, kBehind, kGradient };

  const float *opacities, *d_image, *d_alpha, *d_distortion, *d_median;
  float* slots;
  bool* filled;  // whether each slot was written
  float *d_opacities, *d_colors, *d_background;

  explicit BlendBackward(const Arguments& a)
      : Base(a),
        opacities(a.array<const float>("opacities", count)),
        d_image(a.optional<const float>("d_image", this->pixels() * channels)),
        d_alpha(a.optional<const float>("d_alpha", this->pixels())),
        d_distortion(a.optional<const float>("d_distortion", this->pixels())),
        d_median(a.optional<const float>("d_median", this->pixels())),
        slots(a.array<float>("slots", this->total * slot_size())),
        filled(a.array<bool>("filled", this->total)),
        d_opacities(a.array<float>("d_opacities", count)),
        d_colors(a.array<float>("d_colors", count * channels)),
        d_background(a.optional<float>("d_backgrounds", channels)) {}

  SW_INLINE int depth() const { return kChannels ? kChannels : channels; }
  SW_INLINE int planes() const { return kGradient + depth(); }
  // A slot holds a pair's sums: the footprint's, then one for each channel.
  SW_INLINE int64_t slot_size() const { return whole_quads(kSums + depth()); }

  // One tile, while it is walked.
  struct Workspace {
    Tile tile;
    const BlockState* states;
    const SurfaceState* surfaces;
    Float* blocks;                // [kBlocks, planes]
    SurfaceGradient* d_surfaces;  // with kSurface
  };

  void run() const {
    const int64_t tiles = this->tiles();
    std::fill_n(filled, this->total, false);
    std::vector<double> uncovered(d_background ? tiles * channels : 0);
    parallel_for(this->threads, tiles, [&](int64_t index) {
      walk(index, d_background ? &uncovered[index * channels] : nullptr);
    });
    parallel_for(this->threads, ceil_div(count, kRowsPerTask), [&](int64_t task) {
      int64_t first = task * kRowsPerTask, end = std::min(first + kRowsPerTask, count);
      float* memory = scratch<float>((kLanes + 1) * slot_size());
      for_each_vector(first, end, [&](const Picks& rows) { collect(rows, memory); });
    });
    for (int c = 0; d_background && c < channels; ++c) {
      double sum = 0;
      for (int64_t tile = 0; tile < tiles; ++tile) sum += uncovered[tile * channels + c];
      d_background[c] = float(sum);
    }
  }

  void walk(int64_t index, double* d_tile_background) const {
    if (!this->blended[index] && !d_tile_background) return;
    const Workspace work = {this->tile(index), this->states + index * kBlocks,
                            kSurface ? this->surfaces + index * kBlocks : nullptr,
                            scratch<Float>(kBlocks * planes() + depth()),
                            kSurface ? scratch<SurfaceGradient>(kBlocks) : nullptr};
    const Pixels pixels(this->footprint, *this, work.tile);
    read(work, d_tile_background);

    const Pair* list = this->pairs + this->first_pair[index];
    for (int i = this->blended[index] - 1; i >= 0; --i) {
      const Pair& later = list[std::max(i - kLookahead, 0)];
      this->prefetch_record(later.row, kColorsAt + depth());
      const float* slot = slots + later.slot * slot_size();
      for (int offset = 0; offset < slot_size(); offset += 16) __builtin_prefetch(slot + offset, 1);
      __builtin_prefetch(slot + slot_size() - 1, 1);
      unblend(list[i], i, work, pixels);
    }
    pixels.write_gradients();
  }

  SW_INLINE void read(const Workspace& work, double* d_tile_background) const {
    Float* uncovered = work.blocks + kBlocks * planes();
    std::fill_n(uncovered, depth(), 0.0f);
    read_tile(d_image, depth(), work.tile, work.blocks + kGradient, planes());
    read_tile(d_alpha, 1, work.tile, work.blocks + kBehind, planes());
    for (int block = 0; block < kBlocks; ++block) {
      Float *pixel = work.blocks + block * planes(), *gradient = pixel + kGradient;
      pixel[kTransmittance] = abs(work.states[block].transmittance);
      pixel[kBehind] = -pixel[kBehind];
      for (int c = 0; background && c < depth(); ++c) {
        pixel[kBehind] += background[c] * gradient[c];
        uncovered[c] += pixel[kTransmittance] * gradient[c];
      }
    }
    if constexpr (kSurface) {
      SurfaceGradient* d = work.d_surfaces;
      read_tile(d_distortion, 1, work.tile, &d->d_distortion, kStrideOf<SurfaceGradient>);
      read_tile(d_median, 1, work.tile, &d->d_median, kStrideOf<SurfaceGradient>);
      for (int block = 0; block < kBlocks; ++block) {
        d[block].weight_balance = 1.0f - abs(work.states[block].transmittance);
        d[block].depth_balance = work.surfaces[block].depth_sum;
      }
    }
    for (int c = 0; d_tile_background && c < depth(); ++c) {
      d_tile_background[c] = sum_of_lanes(uncovered[c]);
    }
  }

  SW_INLINE void unblend(const Pair& pair, int index, const Workspace& work,
                         const Pixels& pixels) const {
    const float* fields = record(pair.row);
    const typename Base::Splat splat(fields + kHeaderFloats, fields[2], pixels);
    const Colors<kChannels> color(fields + kColorsAt);
    const int last = depth() - 1, planes = this->planes();
    const Int position = index;

    Float alphas[kBlocks];
    typename Footprint::Sample samples[kBlocks];
    for_each_block(pair.blocks, [&](size_t block) {
      samples[block] = splat.at(block);
      Mask going = position < work.states[block].end;
      alphas[block] = zero_unless(going, alpha_of(samples[block].log2_alpha));
    });
    this->clip(pair, work.tile, alphas);

    auto color_sums = Vec<Float, std::max(kChannels, 1)>::zero();  // for 0, just the last channel
    Float weights[kChannels ? 1 : kBlocks], d_log_alphas[kBlocks], d_depths[kBlocks];
    for_each_block(pair.blocks, [&](size_t block) {
      Float *pixel = work.blocks + block * planes, *gradient = pixel + kGradient;
      Float alpha = alphas[block], z = splat.depth(samples[block], color[last]);
      Float transmittance = pixel[kTransmittance] / (1.0f - alpha), weight = alpha * transmittance;
      Float behind = pixel[kBehind], d_z = weight * gradient[last];
      Float gain = shade(color, gradient, last, z * gradient[last] - behind);
      if constexpr (kSurface) {
        work.d_surfaces[block].unblend(work.surfaces[block], position, weight, z, gain, d_z);
      }
      if constexpr (kChannels == 0) weights[block] = weight;
      SW_UNROLL for (int c = 0; c < kChannels - 1; ++c) color_sums[c] += weight * gradient[c];
      pixel[kTransmittance] = transmittance;
      pixel[kBehind] = behind + alpha * gain;
      Mask free = samples[block].log2_alpha <= kLog2MaxAlpha;  // a clamped alpha passes no gradient
      d_log_alphas[block] = weight * zero_unless(free, gain);
      d_depths[block] = d_z;
    });

    auto shape_sums = Footprint::Sums::zero();
    for_each_block(pair.blocks, [&](size_t block) {
      color_sums[std::max(kChannels - 1, 0)] +=
          splat.accumulate(samples[block], block, d_log_alphas[block], d_depths[block], shape_sums);
    });

    float* slot = slots + pair.slot * slot_size();
    store_sums<kSums + std::max(kChannels, 1)>(slot, join(shape_sums, color_sums).at);
    if constexpr (kChannels == 0) {
      slot[kSums + last] = slot[kSums];
      sum_channels(pair.blocks, weights, work.blocks, last, slot + kSums);
    }
    filled[pair.slot] = true;
  }

  // start + colour . gradient, over the first `count` channels
  static SW_INLINE Float shade(const Colors<kChannels>& color, const Float* gradient, int count,
                               Float start) {
    int c = 0;
    if constexpr (kChannels == 0) {  // a long chain of additions would wait on itself
      Float parts[4] = {start, 0.0f, 0.0f, 0.0f};
      for (; c + 4 <= count; c += 4) {
        SW_UNROLL for (int i = 0; i < 4; ++i) parts[i] += color[c + i] * gradient[c + i];
      }
      start = (parts[0] + parts[1]) + (parts[2] + parts[3]);
    }
    for (; c < count; ++c) start += color[c] * gradient[c];
    return start;
  }

  // The colours' gradients when there are too many for the registers: a few channels at a time.
  SW_INLINE void sum_channels(BlockSet reached, const Float* weights, const Float* blocks,
                              int count, float* to) const {
    auto some = [&]<int K>(int first) {
      auto sums = Vec<Float, K>::zero();
      for_each_block(reached, [&](size_t block) {
        const Float* gradient = blocks + block * planes() + kGradient + first;
        SW_UNROLL for (int c = 0; c < K; ++c) sums[c] += weights[block] * gradient[c];
      });
      float totals[whole_quads(K)];
      store_sums<K>(totals, sums.at);
      std::copy_n(totals, K, to + first);
    };
    // The last piece overlaps the one before it, which is quicker than several small ones.
    constexpr int kMany = kLanes == 16 ? 16 : 8;
    if (count < kMany) return in_quads(count, some);
    for (int first = 0; first < count; first += kMany) {
      some.template operator()<kMany>(std::min(first, count - kMany));
    }
  }

  // Adds up each splat's slots, and turns the totals into its gradients.
  SW_INLINE void collect(const Picks& rows, float* memory) const {
    const int64_t size = slot_size();
    float* zeros = memory + kLanes * size;
    std::fill_n(zeros, size, 0.0f);
    for (int lane = 0; lane < kLanes; ++lane) {
      constexpr int kQuads = kChannels ? whole_quads(kSums + kChannels) / 4 : 1;  // at a time
      const int64_t row = rows.at[lane], first = this->first_slot[row],
                    end = this->first_slot[row + 1];
      float* total = memory + lane * size;
      for (int offset = 0; offset < size; offset += 4 * kQuads) {
        Quad sums[kQuads] = {};
        for (int64_t slot = first; slot < end; ++slot) {
          const float* sources[2] = {zeros, slots + slot * size};  // a branch would mispredict
          const float* from = sources[filled[slot]] + offset;
          SW_UNROLL for (int q = 0; q < kQuads; ++q) sums[q] += load_quad(from + 4 * q);
        }
        SW_UNROLL for (int q = 0; q < kQuads; ++q) store_quad(total + offset + 4 * q, sums[q]);
      }
      std::copy_n(total + kSums, depth(), d_colors + row * depth());
    }

    auto sums = gather<kSums>([&](int lane) { return memory + lane * size; });
    auto shape = gather<Footprint::kFloats>(rows.in(this->records + kHeaderFloats, this->stride));
    Mask drawn = per_lane([&](int lane) { return this->is_drawn(rows.at[lane]); }) > 0.0f;
    rows.store(d_opacities,
               Vec<Float, 1>{zero_unless(drawn, sums[0] / rows.load<1>(opacities)[0])});
    this->footprint.write_gradients(rows, shape, sums, drawn);
  }
};

}  // namespace splatwise

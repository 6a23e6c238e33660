// Compositing, forward: front to back, splats outside and blocks inside.
//
// From a pixel's position to its blend is a chain of some sixty cycles, longer than a processor can
// overlap well. So in both passes a splat goes over its blocks in a few short loops.
#pragma once

#include "cpu/elementary.h"
#include "cpu/frame.h"
#include "cpu/sort.h"
#include "math/surface.h"

namespace splatwise {

using SurfaceState = SurfaceStateOf<Float, Int>;  // of a block
using SurfaceGradient = SurfaceGradientOf<Float, Int>;

// What the forward pass leaves of a block for the backward pass.
struct BlockState {
  Float transmittance;  // transmittance, negated once the pixel has stopped
  Int end;              // how many of the tile's blended pairs it met before stopping
};

// Both passes get alpha from here, so they agree on every blend.
SW_INLINE Float alpha_of(Float log2_alpha) {
  return zero_unless(log2_alpha >= kLog2MinAlpha, quick_exp2(min(log2_alpha, kLog2MaxAlpha)));
}

// A splat's colours: in registers if there are kChannels of them, or any number in memory for 0.
template <int kChannels>
struct Colors {
  Float values[kChannels];

  SW_INLINE explicit Colors(const float* from) {
    SW_UNROLL for (int c = 0; c < kChannels; ++c) values[c] = from[c];
  }
  SW_INLINE Float operator[](int c) const { return values[c]; }
};

template <>
struct Colors<0> {
  const float* values;

  SW_INLINE explicit Colors(const float* from) : values(from) {}
  SW_INLINE Float operator[](int c) const { return values[c]; }
};

// Blends whose colours a block has yet to add. The sums of many channels outgrow the L1 cache, so
// they are fetched once for several blends, a few channels at a time.
struct Backlog {
  static constexpr int kRoom = 16;

  Float weights[kRoom];
  const float* colors[kRoom];
  int size;

  SW_INLINE void add(Float weight, const float* color, Float* sums, int channels) {
    weights[size] = weight;
    colors[size] = color;
    if (++size == kRoom) settle(sums, channels);
  }

  void settle(Float* sums, int channels) {
    int first = 0;
    auto some = [&]<int K>() {
      for (; first + K <= channels; first += K) {
        Float held[K];
        SW_UNROLL for (int c = 0; c < K; ++c) held[c] = sums[first + c];
        for (int i = 0; i < size; ++i) {
          SW_UNROLL for (int c = 0; c < K; ++c) held[c] += weights[i] * colors[i][first + c];
        }
        SW_UNROLL for (int c = 0; c < K; ++c) sums[first + c] = held[c];
      }
    };
    some.template operator()<8>();
    some.template operator()<4>();
    some.template operator()<3>();
    some.template operator()<1>();
    size = 0;
  }
};

// With kSurface, the distortion and the median of the last channel are drawn too.
template <class Footprint, bool kSurface = false>
struct BlendedFrame : BinnedFrame {
  static constexpr int kColorsAt = kHeaderFloats + Footprint::kFloats;
  using Pixels = typename Footprint::Pixels;
  using Splat = typename Footprint::Splat;

  Footprint footprint;
  int32_t* blended;        // how many of each tile's pairs were; they are moved to the list's front
  BlockState* states;      // [tiles, kBlocks]
  SurfaceState* surfaces;  // likewise, with kSurface
  const float* background;
  bool ragged;  // whether the caller's tiles, and so the splats' boxes, can end inside a block

  explicit BlendedFrame(const Arguments& a)
      : BinnedFrame(a),
        footprint(a, *this),
        blended(a.array<int32_t>("blended", tiles())),
        states(a.array<BlockState>("tile_states", tiles() * kBlocks)),
        surfaces(kSurface ? a.array<SurfaceState>("surfaces", tiles() * kBlocks) : nullptr),
        background(a.optional<const float>("backgrounds", channels)),
        ragged(a.integer("tile_size") % kBlockWidth) {}

  // Zeroes a pair's alphas, [kBlocks], outside its splat's box.
  SW_INLINE void clip(const Pair& pair, const Tile& tile, Float* alphas) const {
    if (!ragged) [[likely]]
      return;
    const PixelBox box = unpack_box(record(pair.row)[0], record(pair.row)[1], tile);
    for_each_block(pair.blocks, [&](size_t block) {
      Float x = grid.x(block), y = grid.y(block);
      Mask inside = (x >= box.left) & (x <= box.right) & (y >= box.top) & (y <= box.bottom);
      alphas[block] = zero_unless(inside, alphas[block]);
    });
  }
};

template <class Footprint, int kChannels, bool kSurface>
struct Blend : BlendedFrame<Footprint, kSurface> {
  using Base = BlendedFrame<Footprint, kSurface>;
  using Base::kColorsAt, Base::record, Base::background;
  using typename Base::Pixels;

  static constexpr int kFewChannels = 8;

  const float* transmittances;  // where the pixels start from, if not 1
  float *image, *alpha, *distortion, *median;

  explicit Blend(const Arguments& a)
      : Base(a),
        transmittances(a.optional<const float>("transmittances", this->pixels())),
        image(a.array<float>("image", this->pixels() * this->channels)),
        alpha(a.array<float>("alpha", this->pixels())),
        distortion(kSurface ? a.array<float>("distortion", this->pixels()) : nullptr),
        median(kSurface ? a.array<float>("median", this->pixels()) : nullptr) {}

  SW_INLINE int depth() const { return kChannels ? kChannels : this->channels; }

  // One tile, while it is drawn.
  struct Workspace {
    Tile tile;
    BlockState* states;
    SurfaceState* surfaces;
    Float* sums;        // [kBlocks, depth]
    Backlog* backlogs;  // [kBlocks], of all but the last channel; null unless there are many
  };

  void run() const {
    parallel_for(this->threads, this->tiles(), [&](int64_t index) { draw(index); });
  }

  void draw(int64_t index) const {
    const Workspace work = {this->tile(index), this->states + index * kBlocks,
                            kSurface ? this->surfaces + index * kBlocks : nullptr,
                            scratch<Float>(kBlocks * depth()),
                            depth() > kFewChannels ? scratch<Backlog>(kBlocks) : nullptr};
    const Pixels pixels(this->footprint, *this, work.tile);
    BlockSet open = start(work, pixels);  // blocks with a pixel that has not stopped

    Pair* kept = this->pairs + this->first_pair[index];
    const int count = this->first_pair[index + 1] - this->first_pair[index];
    const Pair* sorted = sort_by_depth(kept, count);
    int used = 0;
    for (int first = 0; first < count && open; first += kLanes) {
      for (int i = first + kLanes; i < std::min(first + 2 * kLanes, count); ++i) {
        this->prefetch_record(sorted[i].row, kColorsAt + depth());
      }
      int lanes = std::min(kLanes, count - first), begin = used;
      BlockSets reached = reach(sorted + first, lanes, work.tile, pixels);
      for (int lane = 0; lane < lanes; ++lane) {
        kept[used] = sorted[first + lane];
        kept[used].blocks = reached[lane] & open;
        used += kept[used].blocks != 0;
      }
      for (int i = begin; i < used; ++i) open &= ~blend(kept[i], i, work, pixels);
    }
    this->blended[index] = used;
    write(work);
  }

  SW_INLINE BlockSet start(const Workspace& work, const Pixels& pixels) const {
    std::fill_n(work.sums, kBlocks * depth(), 0.0f);
    if constexpr (kSurface) std::fill_n(work.surfaces, kBlocks, SurfaceState{});
    BlockSet open = 0;
    if (transmittances) {
      read_tile(transmittances, 1, work.tile, &work.states->transmittance, kStrideOf<BlockState>);
    }
    for (int block = 0; block < kBlocks; ++block) {
      Float transmittance = transmittances ? work.states[block].transmittance : 1.0f;
      Mask usable = pixels.usable(block);
      work.states[block] = {select(usable, transmittance, -1.0f), 0};
      open |= BlockSet(any(usable)) << block;
      if (work.backlogs) work.backlogs[block].size = 0;
    }
    return open;
  }

  SW_INLINE BlockSets reach(const Pair* list, int lanes, const Tile& tile,
                            const Pixels& pixels) const {
    const float* records[kLanes];
    for (int lane = 0; lane < kLanes; ++lane) {
      records[lane] = record(list[std::min(lane, lanes - 1)].row);
    }
    auto fields = gather<kColorsAt>([&](int lane) { return records[lane]; });
    return Footprint::blocks(part<kHeaderFloats, Footprint::kFloats>(fields),
                             fields[2] - kLog2MinAlpha, unpack_box(fields[0], fields[1], tile),
                             pixels);
  }

  // Returns the blocks in which every pixel has now stopped.
  SW_INLINE BlockSet blend(const Pair& pair, int index, const Workspace& work,
                           const Pixels& pixels) const {
    const float* fields = record(pair.row);
    const typename Base::Splat splat(fields + kHeaderFloats, fields[2], pixels);
    const Colors<kChannels> color(fields + kColorsAt);
    const int last = depth() - 1;
    const Int end = index + 1;

    Float alphas[kBlocks];
    typename Footprint::Sample samples[kBlocks];
    for_each_block(pair.blocks, [&](size_t block) {
      samples[block] = splat.at(block);
      alphas[block] = alpha_of(samples[block].log2_alpha);
    });
    this->clip(pair, work.tile, alphas);

    BlockSet stopped = 0;
    for_each_block(pair.blocks, [&](size_t block) {
      BlockState& state = work.states[block];
      Float alpha = alphas[block], z = splat.depth(samples[block], color[last]);
      Float transmittance = state.transmittance, left = fma(-alpha, transmittance, transmittance);
      Mask going = left > kMinTransmittance;
      Float weight = zero_unless(going, alpha * transmittance);
      state = {select(going, left, negative_abs(transmittance)), select(going, end, state.end)};
      Float* sum = work.sums + block * (last + 1);
      if (last < kFewChannels) {
        for (int c = 0; c < last; ++c) sum[c] += weight * color[c];
      } else {
        work.backlogs[block].add(weight, fields + kColorsAt, sum, last);
      }
      sum[last] += weight * z;
      if constexpr (kSurface) work.surfaces[block].blend(end, transmittance, weight, z);
      stopped |= BlockSet(!any(going)) << block;
    });
    return stopped;
  }

  SW_INLINE void write(const Workspace& work) const {
    Float coverage[kBlocks];
    for (int block = 0; block < kBlocks; ++block) {
      Float transmittance = abs(work.states[block].transmittance),
            *sum = work.sums + block * depth();
      if (work.backlogs) work.backlogs[block].settle(sum, depth() - 1);
      for (int c = 0; background && c < depth(); ++c) sum[c] += transmittance * background[c];
      coverage[block] = 1.0f - transmittance;
    }
    write_tile(image, depth(), work.tile, work.sums, depth());
    write_tile(alpha, 1, work.tile, coverage, 1);
    if constexpr (kSurface) {
      write_tile(distortion, 1, work.tile, &work.surfaces->distortion, kStrideOf<SurfaceState>);
      write_tile(median, 1, work.tile, &work.surfaces->median, kStrideOf<SurfaceState>);
    }
  }
};

}  // namespace splatwise

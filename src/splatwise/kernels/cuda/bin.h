// The compositor's kernels that take a splat in each thread. frame.h gives the outline.
#pragma once

#include "cuda/frame.h"
#include "cuda/rows.h"

namespace splatwise {

template <class Footprint, int kHeld>
struct Pack : Kernel {
  using Splat = Record<Footprint, kHeld>;

  int64 count;
  int width, height, channels;
  float tile_size;  // the caller's
  const float *means2d, *shapes, *opacities, *colors;
  const int *radii, *only_tiles;  // one or the other bounds each splat
  Splat* records;

  SW_INLINE void run() const {
    const int64 row = global_id();
    if (row >= count) return;
    Splat splat = {};
    if (!pack(row, splat)) splat.first = 1, splat.last = 0;
    records[row] = splat;
  }

  // Returns whether it has any pixels.
  SW_INLINE bool pack(int64 row, Splat& splat) const {
    const Floats<2> centre = load<2>(means2d, row);
    const int* given = (radii ? radii : only_tiles) + 2 * row;
    auto edge = [&](int axis, float side) {
      return allowed_edge(centre[axis], float(given[axis]), radii != nullptr, tile_size, side);
    };
    const Box allowed = Box{edge(0, -1), edge(1, -1), edge(0, 1), edge(1, 1)}.within(
        {0.0f, 0.0f, width - 1.0f, height - 1.0f});
    if (!allowed.has_pixels()) return false;

    const float opacity = opacities[row];
    bool sound = all_finite(centre) && opacity >= kMinAlpha && is_finite(opacity);
    SW_UNROLL for (int c = 0; c < kHeld; ++c) {
      sound &= is_finite(splat.colors[c] = colors[row * kHeld + c]);
    }
    for (int c = kHeld; c < channels; ++c) sound &= is_finite(colors[row * channels + c]);
    splat.shape = Footprint::pack(centre, load<Footprint::kShapeFloats>(shapes, row), sound);
    splat.log2_opacity = log2(opacity);

    const Box box = splat.reach().box(allowed).within(allowed);
    if (!sound || !box.has_pixels()) return false;
    splat.first = unsigned(box.left) | unsigned(box.top) << 16;
    splat.last = unsigned(box.right) | unsigned(box.bottom) << 16;
    return true;
  }
};

// Without `slot_ends` it counts, and with them it lists. It is one compiled loop, so the two agree.
// Slots that are left over get the tile after the last. If there are too few, all of them do.
template <class Footprint, int kHeld, class Tile>
struct Bin : Kernel {
  int64 count;
  int images, across, down;
  int first_tile, end_tile;  // the window, among all the images' tiles
  const int64* starts;       // each image's first row; null for one image
  const Record<Footprint, kHeld>* records;
  const int64* order;  // the rows by depth; the next two are in this order
  int* counts;
  const int64* slot_ends;  // the running sum of the counts
  int64 capacity;          // of the next two
  Tile* slot_tiles;
  int* slot_rows;

  SW_INLINE void run() const {
    const int64 rank = global_id();
    if (rank >= count) return;
    if (slot_ends) {
      const bool fits = slot_ends[count - 1] <= capacity;
      for (int64 slot = (fits ? slot_ends[count - 1] : 0) + rank; slot < capacity; slot += count) {
        slot_tiles[slot] = images * down * across;
      }
      if (!fits) return;
    }
    const int row = order[rank], room = slot_ends ? counts[rank] : 0;
    const int64 first_slot = slot_ends ? slot_ends[rank] - room : 0;
    const int top = image_of(row, starts, images) * down;
    const auto splat = records[row];
    int listed = 0;
    if (splat.is_drawn()) {
      splat.template for_each_span<kTile, kTile>(splat.box(), [&](int band, int first, int last) {
        const int line = (top + band) * across, tile = max(line + first, first_tile);
        const int end = listed + max(min(line + last + 1, end_tile) - tile, 0);
        for (int i = listed; i < min(end, room); ++i) {
          slot_tiles[first_slot + i] = tile + i - listed;
          slot_rows[first_slot + i] = row;
        }
        listed = end;
      });
    }
    if (!slot_ends) counts[rank] = listed;
  }
};

// A thread for each tile, and for the one after the last.
template <class Tile>
struct Delimit : Kernel {
  int64 count, tiles;
  const Tile* sorted_tiles;  // of `count` slots
  int* first_pair;

  SW_INLINE void run() const {
    const int64 tile = global_id();
    if (tile <= tiles) first_pair[tile] = first_above(sorted_tiles, 0, count, tile - 1);
  }
};

// A thread for each value of each splat.
struct AddSlots : Kernel {
  int64 count, capacity;
  int values;
  const int64 *order, *slot_ends;
  const float* slot_sums;
  float* sums;

  SW_INLINE void run() const {
    const int64 rank = global_id() / values, value = global_id() % values;
    if (rank >= count) return;
    float sum = 0;
    const int64 end = slot_ends[rank] <= capacity ? slot_ends[rank] : 0;
    for (int64 slot = rank ? slot_ends[rank - 1] : 0; slot < end; ++slot) {
      sum += slot_sums[slot * values + value];
    }
    sums[order[rank] * values + value] = sum;
  }
};

template <class Footprint, int kHeld>
struct Collect : Kernel {
  static constexpr int kSums = Footprint::kSums, kShapeFloats = Footprint::kShapeFloats;

  int64 count;
  int channels;
  const Record<Footprint, kHeld>* records;
  const float *shapes, *opacities;
  const float* sums;  // the footprint's, then one for each channel
  float *d_means2d, *d_shapes, *d_opacities, *d_colors, *absgrads;

  SW_INLINE void run() const {
    const int64 row = global_id();
    if (row >= count) return;
    const float* own = sums + row * (kSums + channels);
    for (int c = 0; c < channels; ++c) d_colors[row * channels + c] = own[kSums + c];

    const Floats<kSums> s = load<kSums>(own, 0);
    SplatGradient<kShapeFloats> d = {};
    const bool blended = any_nonzero(s);
    if (blended) d = Footprint::gradients(records[row].shape, load<kShapeFloats>(shapes, row), s);
    d_opacities[row] = blended ? s[Footprint::kWeight] / opacities[row] : 0.0f;
    store(d_shapes, row, d.shape);
    store(d_means2d, row, d.centre);
    store(absgrads, row, d.absgrads);
  }
};

}  // namespace splatwise

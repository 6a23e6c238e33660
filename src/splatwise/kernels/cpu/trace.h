// Lists which splats were blended into which pixels, by retracing a forward pass.
#pragma once

#include "cpu/blend.h"

namespace splatwise {

// Advances each pixel's cursor once for each of its blends, nearest first. Run once without
// `blends` to count them, and again to fill in their rows.
template <class Footprint>
struct Trace : BlendedFrame<Footprint> {
  int64_t *cursors, *blends;

  explicit Trace(const Arguments& a)
      : BlendedFrame<Footprint>(a),
        cursors(a.array<int64_t>("cursors", this->pixels())),
        blends(a.optional<int64_t>("blends", a.integer("blend_count"))) {}

  void run() const {
    parallel_for(this->threads, this->tiles(), [&](int64_t index) {
      const Tile tile = this->tile(index);
      const typename Footprint::Pixels pixels(this->footprint, *this, tile);
      for (int i = 0; i < this->blended[index]; ++i) {
        const Pair& pair = this->pairs[this->first_pair[index] + i];
        const float* fields = this->record(pair.row);
        const typename Footprint::Splat splat(fields + kHeaderFloats, fields[2], pixels);
        Float alphas[kBlocks];
        for_each_block(pair.blocks,
                       [&](size_t block) { alphas[block] = alpha_of(splat.at(block).log2_alpha); });
        this->clip(pair, tile, alphas);
        for_each_block(pair.blocks, [&](size_t block) {
          Mask hit = (alphas[block] > 0.0f) & (Int(i) < this->states[index * kBlocks + block].end);
          for_each_block(hit.bits(), [&](size_t lane) {
            int x = this->grid.x(block)[lane], y = this->grid.y(block)[lane];
            int64_t place = cursors[int64_t(tile.top + y) * this->width + tile.left + x]++;
            if (blends) blends[place] = pair.row;
          });
        });
      }
    });
  }
};

}  // namespace splatwise

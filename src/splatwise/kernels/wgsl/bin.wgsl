// Listing the (splat, tile) pairs. A splat's pairs get consecutive slots, and splats get theirs in
// order of depth, so a stable sort of the slots by tile leaves each tile's list in drawing order.
#include "math/splat.wgsl"

struct Params {
  origin: vec2i,  // of the window, in the image
  size: vec2i,
  first: u32,  // rank, in order of depth
  count: u32,
  listing: u32,
  capacity: u32,  // slots; if there are more pairs, none is listed
}

var<storage, read> splats: array<Splat>;
var<storage, read> order: array<u32>;  // the row of each rank
var<storage, read> first_slots: array<u32>;
var<storage, read_write> counts: array<u32>;
var<storage, read_write> slot_tiles: array<u32>;
var<storage, read_write> slot_rows: array<u32>;
var<storage, read_write> listed: vec2u;  // pairs, and how many there are in all

// It counts, or it lists. That is one compiled loop, so the two agree.
@compute @workgroup_size(LANES)
fn bin(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {
  let i = group_index(id) * LANES + lane;
  if i >= params.count { return; }
  if params.listing != 0 {
    let total = first_slots[params.count];
    if i == 0 { listed = vec2u(select(total, 0, total > params.capacity), total); }
    if total > params.capacity { return; }
  }
  let row = order[params.first + i];
  let splat = splats[row];
  let box = within(box_of(splat), Box(params.origin, params.origin + params.size - 1));
  var slot = 0u;
  if params.listing != 0 { slot = first_slots[i]; }

  if !is_empty(box) {
    let ellipse = ellipse_of(splat);
    let across = (params.size.x + TILE - 1) / TILE;
    for (var top = box.first.y; top <= box.last.y; top = (top | (TILE - 1)) + 1) {
      let reached = columns_between(ellipse, top, min(top | (TILE - 1), box.last.y));
      let columns = vec2i(max(reached[0], box.first.x), min(reached[1], box.last.x));
      if columns[0] > columns[1] { continue; }
      let tiles = vec2u((top - params.origin.y) / TILE * across + (columns - params.origin.x) / TILE);
      if params.listing != 0 {
        for (var tile = tiles[0]; tile <= tiles[1]; tile++) {
          slot_tiles[slot + tile - tiles[0]] = tile;
          slot_rows[slot + tile - tiles[0]] = row;
        }
      }
      slot += tiles[1] - tiles[0] + 1;
    }
  }
  if params.listing == 0 { counts[i] = slot; }
}

var<storage, read> sorted_tiles: array<u32>;
var<storage, read> sorted_slots: array<u32>;
var<storage, read_write> pairs: array<vec2u>;  // row and slot
var<storage, read_write> spans: array<u32>;  // zeroed; each tile's first pair, and its end

@compute @workgroup_size(LANES)
fn delimit(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {
  let i = group_index(id) * LANES + lane;
  if i >= listed[0] { return; }
  let tile = sorted_tiles[i];
  pairs[i] = vec2u(slot_rows[sorted_slots[i]], sorted_slots[i]);
  if i == 0 || sorted_tiles[i - 1] != tile { spans[2 * tile] = i; }
  if i + 1 == listed[0] || sorted_tiles[i + 1] != tile { spans[2 * tile + 1] = i + 1; }
}

// From the caller's rows to the compositor's splats.
#include "math/splat.wgsl"

struct Params {
  size: vec2i,
  count: u32,
  channels: u32,
  tile_size: i32,  // the caller's
  confined: u32,  // whether a row's `bound` is its only tile, in place of its radii
}

struct Row {
  centre: array<f32, 2>,
  opacity: f32,
  depth: f32,
  factors: array<f32, 3>,
  bound: array<i32, 2>,
}

var<storage, read> rows: array<Row>;
var<storage, read> colors: array<f32>;
var<storage, read_write> splats: array<Splat>;
var<storage, read_write> keys: array<u32>;

@compute @workgroup_size(LANES)
fn pack(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {
  let i = group_index(id) * LANES + lane;
  if i >= params.count { return; }
  let row = rows[i];
  let centre = vec2f(row.centre[0], row.centre[1]);
  let factors = vec3f(row.factors[0], row.factors[1], row.factors[2]);
  let bound = vec2f(vec2i(row.bound[0], row.bound[1]));
  var allowed = tiles_under(centre, bound, params.tile_size);
  if params.confined != 0 { allowed = tiles_box(bound, bound + 1, params.tile_size); }

  var splat = splat_of(centre, factors, row.opacity, allowed, params.size);
  for (var c = 0u; c < params.channels; c++) {
    if !is_finite(colors[i * params.channels + c]) { splat = NO_SPLAT; }
  }
  splats[i] = splat;
  keys[i] = depth_key(row.depth);
}

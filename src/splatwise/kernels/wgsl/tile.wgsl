// What the two passes of compositing share. A workgroup takes a tile of 16x16 pixels, and each of
// its 64 lanes a quad of 2x2, as the components of a vector. Splats are staged through workgroup
// memory, one by each lane. A dispatch draws CHANNELS of the channels.
#include "math/splat.wgsl"
#if SURFACE
#include "surface.wgsl"
#endif

const_assert TILE == 16 && LANES == 64;

struct Params {
  origin: vec2i,  // of the window, in the image
  size: vec2i,
  channels: u32,
  first_channel: u32,  // the dispatch for 0 runs last, and alone writes the pixels' state
  before: u32,  // splats in the slabs that lie in front of this one
}

var<storage, read> splats: array<Splat>;
var<storage, read> colors: array<f32>;
var<storage, read> pairs: array<vec2u>;  // row and slot
var<storage, read> spans: array<vec2u>;

struct Quad {
  tile: vec2i,  // its tile's first pixel, in the image
  x: vec2f,  // the pixels' centres
  y: vec2f,
  bits: vec4u,  // each pixel's column and row in the tile, as in `Staged.allowed`
  index: vec4u,  // in the window
  inside: vec4<bool>,
}

// On a Z curve, so that lanes which run together are likely to meet the same splats.
fn quad_of(tile: u32, lane: u32) -> Quad {
  let across = u32(params.size.x + TILE - 1) / TILE;
  let corner = vec2u(tile % across, tile / across) * TILE;
  let odd = vec2u(lane, lane >> 1);
  let own = 2 * (odd & vec2u(1)) + (odd & vec2u(4)) + (odd & vec2u(16)) / 2;
  let x = own.x + vec4u(0, 1, 0, 1);
  let y = own.y + vec4u(0, 0, 1, 1);
  let size = vec2u(params.size);
  let first = params.origin + vec2i(corner);
  return Quad(
    first,
    f32(first.x) + vec2f(x.xy) + 0.5,
    f32(first.y) + vec2f(y.xz) + 0.5,
    (vec4u(1) << x) | (vec4u(1 << TILE) << y),
    (corner.y + y) * size.x + corner.x + x,
    (corner.x + x < size.xxxx) & (corner.y + y < size.yyyy),
  );
}

struct Staged {
  color: vec4f,
  centre: vec2f,
  ux: f32,
  uy: f32,
  vy: f32,
  log2_opacity: f32,
  allowed: u32,  // a bit for each of the tile's columns that its box covers, then one for each row
  row: u32,
}

var<workgroup> staged: array<Staged, LANES>;
#if SURFACE
var<workgroup> staged_depths: array<f32, LANES>;
#endif

fn has_channel(c: u32) -> bool {
  return params.first_channel + c < params.channels;
}

fn at_channel(item: u32, c: u32) -> u32 {
  return item * params.channels + params.first_channel + c;
}

fn stage(lane: u32, row: u32, tile: vec2i) {
  let s = splats[row];
  let box = within(box_of(s), Box(tile, tile + TILE - 1));
  let covered = (vec2u(2) << vec2u(box.last - tile)) - (vec2u(1) << vec2u(box.first - tile));
  var color = vec4f();
#unroll c CHANNELS
  if has_channel(c) { color[c] = colors[at_channel(row, c)]; }
#end
  let allowed = covered.x | (covered.y << TILE);
  staged[lane] = Staged(color, s.centre, s.ux, s.uy, s.vy, s.log2_opacity, allowed, row);
#if SURFACE
  staged_depths[lane] = colors[(row + 1) * params.channels - 1];
#endif
}

struct Sample {
  u: vec4f,
  v: vec4f,
  log2_alpha: vec4f,
  hit: vec4<bool>,
}

// Spelled in fma, which leaves the two passes no choice of rounding.
fn sample_at(quad: Quad, i: u32) -> Sample {
  let dx = quad.x - staged[i].centre.x;
  let dy = quad.y - staged[i].centre.y;
  let u = fma(vec4f(staged[i].ux), dx.xyxy, (staged[i].uy * dy).xxyy);
  let v = staged[i].vy * dy;
  let log2_alpha = fma(-u, u, fma(-v, v, vec2f(staged[i].log2_opacity)).xxyy);
  let allowed = (vec4u(staged[i].allowed) & quad.bits) == quad.bits;
  return Sample(u, v.xxyy, log2_alpha, allowed & (log2_alpha >= vec4f(LOG2_MIN_ALPHA)));
}

// Zero where it does not blend.
fn alpha_of(s: Sample, blends: vec4<bool>) -> vec4f {
  return select(vec4f(), min(exp2(s.log2_alpha), vec4f(MAX_ALPHA)), blends);
}

// A splat as the compositor reads it: the twin of conic.h and ellipse.h in kernels/math.
//
// Between stages a conic (a, b, c) travels as its LDL^T factors (a, b / a, c - b^2 / a).
// With the conic's Cholesky factor, log2(alpha) = log2(opacity) - u^2 - v^2, where
//   u = ux dx + uy dy,   v = vy dy,   (dx, dy) = pixel - centre.
#include "math/numbers.wgsl"

const LOG2_MIN_ALPHA = log2(MIN_ALPHA);
const LOG2_MAX_ALPHA = log2(MAX_ALPHA);

struct Splat {
  centre: vec2f,
  ux: f32,
  uy: f32,
  vy: f32,
  log2_opacity: f32,
  corners: vec2u,  // its first and last pixel, each as x | y << 16; first > last if it is not drawn
}

const NO_SPLAT = Splat(vec2f(), 0, 0, 0, 0, vec2u(0xffffffffu, 0u));

// Whole pixels, both ends included.
struct Box {
  first: vec2i,
  last: vec2i,
}

fn box_of(s: Splat) -> Box {
  let x = vec2i(s.corners & vec2u(0xffffu));
  let y = vec2i(s.corners >> vec2u(16u));
  return Box(vec2i(x[0], y[0]), vec2i(x[1], y[1]));
}

fn within(a: Box, b: Box) -> Box {
  return Box(max(a.first, b.first), min(a.last, b.last));
}

fn is_empty(b: Box) -> bool {
  return any(b.first > b.last);
}

// Safe to convert, and to multiply by a tile's size.
fn whole(x: vec2f) -> vec2i {
  return vec2i(clamp(x, vec2f(-1), vec2f(32768)));
}

// The pixels of the caller's tiles from `first` to before `end`.
fn tiles_box(first: vec2f, end: vec2f, tile_size: i32) -> Box {
  return Box(whole(first) * tile_size, whole(end) * tile_size - 1);
}

fn tiles_under(centre: vec2f, radii: vec2f, tile_size: i32) -> Box {
  if any(radii <= vec2f()) { return Box(vec2i(1), vec2i()); }
  let middle = centre / f32(tile_size);
  let reach = radii / f32(tile_size);
  return tiles_box(floor(middle - reach), ceil(middle + reach), tile_size);
}

// Where it can blend: (x + lean t + s width sqrt(1 - t^2), y + height t), t and s in [-1, 1].
struct Ellipse {
  centre: vec2f,
  height: f32,
  lean: f32,
  width: f32,
  slack: f32,  // pixels by which rounding here and in the compositor could disagree, generously
}

fn ellipse_of(s: Splat) -> Ellipse {
  let radius = sqrt(s.log2_opacity - LOG2_MIN_ALPHA + 1e-4);
  let height = radius / s.vy;
  let lean = -s.uy / s.ux * height;
  let width = radius / s.ux;
  let extent = height + abs(lean) + width;
  if !is_finite(extent) || extent > 1e12 { return Ellipse(vec2f(), 1e6, 0, 1e6, 0); }  // any image
  return Ellipse(s.centre - 0.5, height, lean, width, 0.01 + 4e-6 * extent);
}

// The first and last column that it covers between two rows of pixels.
fn columns_between(e: Ellipse, top: i32, bottom: i32) -> vec2i {
  const sides = vec2f(-1, 1);
  let ends = (vec2f(f32(top), f32(bottom)) + sides * e.slack - e.centre.y) / e.height;
  let widest = e.lean / length(vec2f(e.lean, e.width));  // the t of the rightmost point
  let t = min(max(sides * widest, ends.xx), ends.yy);
  let edges = e.centre.x + e.lean * t + sides * (e.width * sqrt(max(1 - t * t, vec2f())) + e.slack);
  return whole(vec2f(ceil(edges[0]), floor(edges[1])));
}

fn splat_of(centre: vec2f, factors: vec3f, opacity: f32, allowed: Box, size: vec2i) -> Splat {
  const to_log2 = 0.5 / LN2;
  let ux = sqrt(to_log2 * factors[0]);
  var s = Splat(centre, ux, ux * factors[1], sqrt(to_log2 * factors[2]), log2(opacity), vec2u());
  let finite = all_finite(vec4f(factors, opacity)) && all_finite(vec4f(centre, s.uy, s.vy));
  if !(finite && factors[0] > 0 && factors[2] > 0 && opacity >= MIN_ALPHA) { return NO_SPLAT; }

  let e = ellipse_of(s);
  let reach = vec2f(length(vec2f(e.lean, e.width)), e.height) + e.slack;
  let own = Box(whole(ceil(e.centre - reach)), whole(floor(e.centre + reach)));
  let box = within(within(own, allowed), Box(vec2i(), size - 1));
  if is_empty(box) { return NO_SPLAT; }
  s.corners = vec2u(vec2i(box.first.x, box.last.x) | (vec2i(box.first.y, box.last.y) << vec2u(16)));
  return s;
}

// An integer that sorts as the depth does.
fn depth_key(depth: f32) -> u32 {
  let magnitude = bitcast<u32>(depth) & 0x7fffffffu;
  return select(0x80000000u + magnitude, 0x80000000u - magnitude, bitcast<i32>(depth) < 0);
}

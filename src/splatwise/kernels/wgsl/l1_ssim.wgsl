// L1 and SSIM with their gradient, in two blurs of the same shape; see kernels/math/ssim.h.
//
//   forward   blurs the images' moments, and leaves SSIM's slopes by them. It sums the score.
//   BACKWARD  blurs those slopes, and leaves the gradient. It sums the gradient of the gain.
//
// A workgroup takes a patch of one plane. Each lane blurs a column of it from storage, and then
// a run of one row from workgroup memory.
#include "lanes.wgsl"

struct Params {
  exposure: vec4f,  // a gain for each channel
  background: vec4f,
  photo_layout: vec4u,  // the bytes to its next row, pixel and channel; then its channels
  size: vec2i,
  scored: vec2i,  // the rows that count, from the first to before the second
  first_plane: u32,
  l1_weight: f32,  // for one pixel
  ssim_weight: f32,
  first_byte: u32,
  image_channels: u32,  // beside a photo
  masked: u32,  // whether a photo's fourth channel is a weight, in place of premultiplied alpha
  patches: u32,  // in a plane
  first_total: u32,
  adds: u32,  // to the totals, in place of setting them
}

// Either planes of floats on both sides, or an RGB render and an 8-bit photo.
var<storage, read> image: array<f32>;
var<storage, read> truth: array<f32>;
var<storage, read> photo: array<u32>;
var<storage, read_write> slopes: array<array<f32, 3>>;
var<storage, read_write> d_image: array<f32>;
var<storage, read_write> partials: array<f32>;  // for each patch

const TAPS = 2 * SSIM_RADIUS + 1;
const_assert TAPS == 11 && PATCH_WIDTH + TAPS - 1 == LANES && PATCH_HEIGHT == 8;
const RUN = 7;  // eight of them cover a row

var<workgroup> columns: array<array<vec4f, LANES + 3>, PATCH_HEIGHT>;

struct Pair {
  index: u32,  // in `image`
  x: f32,  // the two values that are compared
  y: f32,
  by_image: f32,  // derivatives of x
  by_gain: f32,
}

fn pixels() -> u32 {
  return u32(params.size.x * params.size.y);
}

#if photo
fn photo_at(pixel: u32, channel: u32) -> f32 {
  let place = vec3u(pixel / u32(params.size.x), pixel % u32(params.size.x), channel);
  let byte = params.first_byte + dot(place, params.photo_layout.xyz);
  return f32((photo[byte / 4] >> (byte % 4 * 8)) & 255) / 255;
}

// The work of the background, exposure and mask modules of training/appearance.
fn pair_at(plane: u32, pixel: u32) -> Pair {
  let c = params.first_plane + plane;
  var cover = 1.0;
  if params.photo_layout.w == 4 { cover = photo_at(pixel, 3); }
  let weight = select(1, cover, params.masked != 0);
  let behind = select((1 - cover) * params.background[c], 0, params.masked != 0);
  let index = params.image_channels * pixel + c;
  let own = weight * (image[index] - behind);
  let y = weight * photo_at(pixel, c) + behind;
  let gain = params.exposure[c];
  return Pair(index, gain * own + behind, y, gain * weight, own);
}
#else
fn pair_at(plane: u32, pixel: u32) -> Pair {
  let index = plane * pixels() + pixel;
  return Pair(index, image[index], truth[index], 1, 0);
}
#endif

#if BACKWARD
fn source(plane: u32, pixel: u32) -> vec4f {
  let s = slopes[plane * pixels() + pixel];
  return vec4f(s[0], s[1], s[2], 0);
}

fn finish(plane: u32, pixel: u32, blurred: vec4f) -> f32 {
  let p = pair_at(plane, pixel);
  let d_ssim = dot(blurred.xyz, vec3f(1, 2 * p.x, p.y));
  let d = params.l1_weight * sign(p.x - p.y) + params.ssim_weight * d_ssim;
  d_image[p.index] = d * p.by_image;
  return d * p.by_gain;
}
#else
fn source(plane: u32, pixel: u32) -> vec4f {
  let p = pair_at(plane, pixel);
  return vec4f(p.x, p.x * p.x + p.y * p.y, p.x * p.y, p.y);
}

fn finish(plane: u32, pixel: u32, blurred: vec4f) -> f32 {
  let x = blurred[0];
  let y = blurred[3];
  let squares = x * x + y * y;
  let luminance = 2 * (x * y) + SSIM_C1;
  let structure = 2 * (blurred[2] - x * y) + SSIM_C2;
  let energy = squares + SSIM_C1;
  let variance = blurred[1] - squares + SSIM_C2;
  let inverse = 1 / (energy * variance);
  let ssim = luminance * structure * inverse;
  slopes[plane * pixels() + pixel] = array(
    2 * inverse * (y * (structure - luminance) + x * ssim * (energy - variance)),
    -inverse * ssim * energy,
    2 * inverse * luminance,
  );
  let p = pair_at(plane, pixel);
  return params.l1_weight * abs(p.x - p.y) + params.ssim_weight * ssim;
}
#endif

fn is_inside(p: vec2i) -> bool {
  return all(p >= vec2i()) && all(p < params.size);
}

// What the windows of eight neighbours cover.
var<private> line: array<vec4f, 18>;

fn window_from(first: u32) -> vec4f {
  var sum = vec4f();
#unroll k 11
  const step = f32(k - SSIM_RADIUS) / SSIM_SIGMA;
  const tap = MIDDLE_TAP * exp(-0.5 * step * step);
  sum += tap * line[first + k];
#end
  return sum;
}

@compute @workgroup_size(LANES)
fn blur(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {
  let plane = group_index(id) / params.patches;
  let number = i32(group_index(id) % params.patches);
  let across = (params.size.x + PATCH_WIDTH - 1) / PATCH_WIDTH;
  let corner = vec2i(number % across * PATCH_WIDTH, number / across * PATCH_HEIGHT);

#unroll k 18
  let p = corner + vec2i(i32(lane), k) - SSIM_RADIUS;
  if is_inside(p) { line[k] = source(plane, u32(p.y * params.size.x + p.x)); }
#end
#unroll k 8
  columns[k][lane] = window_from(k);
#end
  workgroupBarrier();

  let row = lane / 8;
  let start = lane % 8 * RUN;
#unroll k 17
  line[k] = columns[row][start + k];
#end
  var sum = 0.0;
#unroll k 7
  let p = corner + vec2i(vec2u(start + k, row));
  if start + k < PATCH_WIDTH && is_inside(p) {
    let share = finish(plane, u32(p.y * params.size.x + p.x), window_from(k));
    sum += select(0, share, p.y >= params.scored[0] && p.y < params.scored[1]);
  }
#end
  let whole = sum_over_lanes(lane, vec4f(sum)).x;
  if lane == 0 { partials[group_index(id)] = whole; }
}

var<storage, read_write> totals: array<f32>;

// A workgroup for each plane.
@compute @workgroup_size(LANES)
fn add_patches(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {
  var sum = 0.0;
  for (var k = lane; k < params.patches; k += LANES) {
    sum += partials[group_index(id) * params.patches + k];
  }
  let whole = sum_over_lanes(lane, vec4f(sum)).x;
  let total = &totals[params.first_total + group_index(id)];
  if lane == 0 { *total = select(whole, *total + whole, params.adds != 0); }
}

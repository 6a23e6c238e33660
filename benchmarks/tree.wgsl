// The plain deterministic compositor, as a baseline: a lane for each of a tile's 256 pixels, every
// lane reading every splat from storage, and in the backward pass a tree over the lanes for each
// splat. It is given the same lists and slots as the shipped one, and the same early stop. RGB only.
#include "math/splat.wgsl"

struct Params {
  background: vec4f,
  origin: vec2i,
  size: vec2i,
  channels: u32,
  first_channel: u32,
  before: u32,
}

var<storage, read> splats: array<Splat>;
var<storage, read> colors: array<array<f32, 3>>;
var<storage, read> pairs: array<vec2u>;
var<storage, read> spans: array<vec2u>;
var<storage, read_write> ends: array<u32>;

const PIXELS = 256u;

fn pixel_of(tile: u32, lane: u32) -> vec2i {
  let across = u32(params.size.x + TILE - 1) / TILE;
  return vec2i(vec2u(tile % across, tile / across) * TILE + vec2u(lane % TILE, lane / TILE));
}

fn color_of(row: u32) -> vec3f {
  return vec3f(colors[row][0], colors[row][1], colors[row][2]);
}

// u, v and log2(alpha).
fn sample_at(row: u32, pixel: vec2i) -> vec3f {
  let s = splats[row];
  let d = vec2f(params.origin + pixel) + 0.5 - s.centre;
  let u = fma(s.ux, d.x, s.uy * d.y);
  let v = s.vy * d.y;
  return vec3f(u, v, fma(-u, u, fma(-v, v, s.log2_opacity)));
}

var<storage, read_write> image: array<array<f32, 3>>;
var<storage, read_write> final_transmittances: array<f32>;

@compute @workgroup_size(PIXELS)
fn blend(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {
  let pixel = pixel_of(group_index(id), lane);
  if any(pixel >= params.size) { return; }
  let span = spans[group_index(id)];
  var color = vec3f();
  var transmittance = 1.0;
  var end = 0u;
  for (var i = span[0]; i < span[1]; i++) {
    let s = sample_at(pairs[i][0], pixel);
    if s.z < LOG2_MIN_ALPHA { continue; }
    let alpha = min(exp2(s.z), MAX_ALPHA);
    if transmittance * (1 - alpha) <= MIN_TRANSMITTANCE { break; }
    color += alpha * transmittance * color_of(pairs[i][0]);
    transmittance *= 1 - alpha;
    end = i - span[0] + 1;
  }
  let index = pixel.y * params.size.x + pixel.x;
  color += transmittance * params.background.rgb;
  image[index] = array(color.r, color.g, color.b);
  final_transmittances[index] = transmittance;
  ends[index] = end;
}

var<storage, read> d_image: array<array<f32, 3>>;
var<storage, read> trails: array<vec2f>;
var<storage, read_write> slots: array<array<f32, 9>>;

var<workgroup> tree: array<mat3x3f, PIXELS>;
var<workgroup> last_end: atomic<u32>;
var<workgroup> tile_end: u32;

@compute @workgroup_size(PIXELS)
fn blend_backward(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {
  let pixel = pixel_of(group_index(id), lane);
  let first = spans[group_index(id)][0];
  var gradient = vec3f();
  var trail = vec2f();  // transmittance, and what lies behind
  var end = 0u;
  if all(pixel < params.size) {
    let index = pixel.y * params.size.x + pixel.x;
    gradient = vec3f(d_image[index][0], d_image[index][1], d_image[index][2]);
    trail = trails[index];
    end = ends[index];
  }
  if lane == 0 { atomicStore(&last_end, 0u); }
  workgroupBarrier();
  atomicMax(&last_end, end);
  workgroupBarrier();
  if lane == 0 { tile_end = atomicLoad(&last_end); }

  for (var after = workgroupUniformLoad(&tile_end); after > 0; after--) {
    let pair = pairs[first + after - 1];
    let s = sample_at(pair[0], pixel);
    var values = mat3x3f();
    if after <= end && s.z >= LOG2_MIN_ALPHA {
      let alpha = min(exp2(s.z), MAX_ALPHA);
      let gain = dot(color_of(pair[0]), gradient) - trail[1];
      trail = vec2f(trail[0] / (1 - alpha), trail[1] + alpha * gain);
      let weight = alpha * trail[0];
      let g = select(0, weight * gain, s.z <= LOG2_MAX_ALPHA);
      values = mat3x3f(g * vec3f(1, s.xy), g * s.xxy * s.xyy, weight * gradient);
    }
    tree[lane] = values;
    workgroupBarrier();
    for (var half = PIXELS / 2; half > 0; half /= 2) {
      if lane < half { tree[lane] += tree[lane + half]; }
      workgroupBarrier();
    }
    if lane < 9 { slots[pair[1]][lane] = tree[0][lane / 3][lane % 3]; }
    workgroupBarrier();
  }
}

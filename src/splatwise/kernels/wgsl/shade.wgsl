// The first USED spherical harmonics for one camera. Rows and cameras go as in project.wgsl.
#include "lanes.wgsl"
#include "math/harmonics.wgsl"
#include "math/numbers.wgsl"
#include "rows.wgsl"

struct Params {
  eye: vec4f,
  count: u32,
  channels: u32,
  as_color: u32,
}

var<storage, read> means: array<array<f32, 3>>;
var<storage, read> coeffs: array<f32>;  // [Gaussians, USED, channels]
var<storage, read_write> colors: array<u32>;  // floats' bits, since WGSL cannot name a NaN

fn offset_of(gaussian: u32) -> vec3f {
  return vec3f(means[gaussian][0], means[gaussian][1], means[gaussian][2]) - params.eye.xyz;
}

fn at(gaussian: u32, k: u32, channel: u32) -> u32 {
  return (gaussian * USED + k) * params.channels + channel;
}

@compute @workgroup_size(LANES)
fn shade(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {
  let i = group_index(id) * LANES + lane;
  if i >= params.count { return; }
  if gaussian_of(i) < 0 {
    for (var c = 0u; c < params.channels; c++) { colors[i * params.channels + c] = 0; }
    return;
  }
  let gaussian = u32(gaussian_of(i));
  let offset = offset_of(gaussian);
  let basis = harmonics(sight_along(offset).unit);
  var finite = all_finite(offset.xyzz);
  for (var c = 0u; c < params.channels; c++) {
    var sum = 0.0;
#unroll k USED
    sum += basis[k].w * coeffs[at(gaussian, k, c)];
#end
    finite &= is_finite(sum);
    colors[i * params.channels + c] = bitcast<u32>(select(sum, max(sum + 0.5, 0), params.as_color != 0));
  }
  // A row that is not finite comes out NaN, which the compositor skips.
  for (var c = 0u; !finite && c < params.channels; c++) { colors[i * params.channels + c] = ~0u; }
}

var<storage, read> d_colors: array<f32>;
var<storage, read_write> d_means: array<array<f32, 3>>;
var<storage, read_write> d_coeffs: array<f32>;
var<storage, read_write> d_offsets: array<vec4f>;  // each workgroup's sum

// None comes through a colour that was clamped, or is not finite.
fn d_color(i: u32, channel: u32) -> f32 {
  let color = bitcast<f32>(colors[i * params.channels + channel]);
  let passes = is_finite(color) && (params.as_color == 0 || color > 0);
  return select(0, d_colors[i * params.channels + channel], passes);
}

// Adds to the Gaussian's gradients, and returns that of its offset from the eye.
fn pull_back(i: u32, gaussian: u32) -> vec3f {
  var pushed = false;
  for (var c = 0u; c < params.channels; c++) { pushed |= any_nonzero(vec4f(d_color(i, c))); }
  if !pushed { return vec3f(); }

  let sight = sight_along(offset_of(gaussian));
  let basis = harmonics(sight.unit);
  var d_unit = vec3f();
  for (var c = 0u; c < params.channels; c++) {
    let d = d_color(i, c);
#unroll k USED
    d_coeffs[at(gaussian, k, c)] += d * basis[k].w;
    d_unit += d * coeffs[at(gaussian, k, c)] * basis[k].xyz;
#end
  }
  let d_offset = sight_backward(sight, d_unit);
#unroll k 3
  d_means[gaussian][k] += d_offset[k];
#end
  return d_offset;
}

@compute @workgroup_size(LANES)
fn shade_backward(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {
  let i = group_index(id) * LANES + lane;
  var d_offset = vec3f();
  if i < params.count && gaussian_of(i) >= 0 { d_offset = pull_back(i, u32(gaussian_of(i))); }
  let sum = sum_over_lanes(lane, vec4f(d_offset, 0));
  if lane == 0 { d_offsets[group_index(id)] = sum; }
}

// `ThinSurfaces` of training/losses/surface.py, and its gradient. The image's fourth channel is the
// sum of the depths.
#include "lanes.wgsl"

struct Params {
  count: u32,
  weight: f32,  // of one pixel
}

var<storage, read> image: array<vec4f>;
var<storage, read> final_transmittances: array<f32>;
var<storage, read> distortion: array<f32>;
var<storage, read_write> d_distortion: array<f32>;
var<storage, read_write> partials: array<f32>;  // of the loss, for each workgroup

@compute @workgroup_size(LANES)
fn thinness(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {
  let i = group_index(id) * LANES + lane;
  var loss = 0.0;
  if i < params.count {
    var slope = 0.0;
    if image[i].w > 0 { slope = params.weight * (1 - abs(final_transmittances[i])) / image[i].w; }
    d_distortion[i] = slope;
    loss = slope * distortion[i];
  }
  let sum = sum_over_lanes(lane, vec4f(loss)).x;
  if lane == 0 { partials[group_index(id)] = sum; }
}

// The two ends of the compositor's backward pass.
#include "math/splat.wgsl"
#include "slot.wgsl"
#if surface
#include "surface.wgsl"
#endif

struct Params {
  background: vec4f,
  first: u32,
  count: u32,
  channels: u32,
  first_channel: u32,
  capacity: u32,  // slots
}

var<storage, read> final_transmittances: array<f32>;
var<storage, read> d_image: array<f32>;
var<storage, read> d_transmittances: array<f32>;  // or else only `background` gives one
var<storage, read> surface: array<u32>;
var<storage, read> d_distortion: array<f32>;
var<storage, read> d_median: array<f32>;
var<storage, read_write> trails: array<vec2u>;

// Puts each pixel behind its last splat.
@compute @workgroup_size(LANES)
fn start(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {
  let i = group_index(id) * LANES + lane;
  if i >= params.count { return; }
#if d_transmittances
  let behind = d_transmittances[i];
#else
  var behind = 0.0;
#unroll c CHANNELS
  if c < params.channels { behind += params.background[c] * d_image[i * params.channels + c]; }
#end
#endif
  let transmittance = abs(final_transmittances[i]);
  trails[i] = bitcast<vec2u>(vec2f(transmittance, behind));
#if surface
  var d_surface = vec2f();
#if d_distortion
  d_surface[0] = d_distortion[i];
#endif
#if d_median
  d_surface[1] = d_median[i];
#endif
  let depth_sum = surface[at_plane(DEPTH_SUM, i)];
  trails[at_plane(BALANCES, i)] = vec2u(bitcast<u32>(1 - transmittance), depth_sum);
  trails[at_plane(D_SURFACE, i)] = bitcast<vec2u>(d_surface);
  trails[at_plane(MEDIAN_ENDS, i)] = vec2u(surface[at_plane(MEDIAN_END, i)]);
#endif
}

var<storage, read> splats: array<Splat>;
var<storage, read> order: array<u32>;
var<storage, read> first_slots: array<u32>;
var<storage, read> slots: array<f32>;
// For each row: centre (2), factors (3), opacity, the centre's magnitudes (2), and every channel.
var<storage, read_write> gradients: array<f32>;

// Adds a splat's slots in order, and turns the sums into gradients.
@compute @workgroup_size(LANES)
fn collect(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {
  let i = group_index(id) * LANES + lane;
  if i >= params.count || first_slots[params.count] > params.capacity { return; }
  let end = first_slots[i + 1];
  if first_slots[i] == end { return; }
  var m: array<f32, VALUES>;
  for (var slot = first_slots[i]; slot < end; slot++) {
#unroll k VALUES
    m[k] += slots[slot * VALUES + k];
#end
  }

  let row = order[params.first + i];
  let own = row * (8 + params.channels);
#unroll c CHANNELS
  if params.first_channel + c < params.channels {
    gradients[own + 8 + params.first_channel + c] += m[COLORS + c];
  }
#end
  if params.first_channel > 0 { return; }
#if SURFACE
  gradients[own + 8 + params.channels - 1] += m[DEPTH];
#endif

  let s = splats[row];
  let per_u = 1 / s.ux;
  let per_v = 1 / s.vy;
  gradients[own] += 2 * LN2 * s.ux * m[GU];
  gradients[own + 1] += 2 * LN2 * (s.uy * m[GU] + s.vy * m[GV]);
  gradients[own + 2] -= 0.5 * per_u * (per_u * m[GUU]);
  gradients[own + 3] -= 2 * LN2 * s.ux * (per_v * m[GUV]);
  gradients[own + 4] -= 0.5 * per_v * (per_v * m[GVV]);
  gradients[own + 5] += m[G] * exp2(-s.log2_opacity);
#if ABSGRAD
  gradients[own + 6] += 2 * LN2 * s.ux * m[MAGNITUDES];
  gradients[own + 7] += 2 * LN2 * m[MAGNITUDES + 1];
#endif
}

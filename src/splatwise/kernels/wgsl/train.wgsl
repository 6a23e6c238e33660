// The two ends of the training step, on a page of the state, a Gaussian to a lane.
//
//   preprocess         activations, projection and SH, straight into the compositor's splats
//   admit              whether the step counts, which it does unless the queue has stalled
//   backward_and_step  preprocess's backward pass, the densification statistics and Adam
//   accumulate         the same in a batch, with a sum of the gradients in the place of Adam
//   camera_backward    the camera's gradient, before either of those
//
// USED harmonics follow the constant one, and fill VECTORS vectors in each channel. A splat's
// CHANNELS are its colour, with NORMALS its normal, any features, and with DEPTH its depth. The
// loss is a mean over the BATCH views of a step.
#include "lanes.wgsl"
#include "adam.wgsl"
#include "math/harmonics.wgsl"
#include "math/projection.wgsl"
#include "math/splat.wgsl"

struct Params {
  first: u32,  // the page's first Gaussian, in the compositor's rows
  eye: vec4f,
}

var<storage, read_write> statistics: array<vec4f>;  // grad2d, absgrad2d, drawn, blended

struct Preprocessed {
  shape: Shape,
  ewa: Ewa,
  screen: Screen,
  own_opacity: f32,
  opacity: f32,  // after antialiasing
}

fn preprocessed(row: mat4x4f) -> Preprocessed {
  let shape = shape_of(row[1], exp(row[2].xyz));
  let ewa = ewa_at(row[0].xyz);
  let axes = transpose(shape.axes) * ewa.to_screen;
  let screen = screen_of(axes, axes);
  let opacity = 1 / (1 + exp(-row[0].w));
  return Preprocessed(shape, ewa, screen, opacity, faded(opacity, screen));
}

// Four dual numbers to a matrix, in step with a channel's vectors.
fn basis_along(unit: vec3f) -> array<mat4x4f, VECTORS + 1> {
  let functions = harmonics(unit);
  var basis: array<mat4x4f, VECTORS + 1>;  // an array cannot be empty
#unroll k USED
  basis[k / 4][k % 4] = functions[k + 1];
#end
  return basis;
}

// Each channel's colour before it is clamped, as a dual number by the view direction.
fn shaded(i: u32, base: vec3f, unit: vec3f) -> mat3x4f {
  let basis = basis_along(unit);
  var color = mat3x4f();
#unroll c 3
  color[c].w = SH_CONSTANT * base[c] + 0.5;
#unroll k VECTORS
  color[c] += basis[k] * sh[(3 * i + c) * params.sh_vectors + k];
#end
#end
  return color;
}

var<storage, read_write> splats: array<Splat>;
var<storage, read_write> colors: array<f32>;
var<storage, read_write> keys: array<u32>;
var<storage, read> features: array<f32>;
var<storage, read_write> placed: array<array<f32, 6>>;  // radii, centre, depth and opacity

const FIRST_FEATURE = 3 + 3 * u32(NORMALS);
const CULLED = ~0u;  // as a key

// In its own frame: the shortest axis, or the first of equals, signed to face the camera.
fn local_normal(p: Preprocessed) -> vec3f {
  let s = p.shape.scales;
  let rest = select(vec3f(0, 0, 1), vec3f(0, 1, 0), s.y <= s.z);
  let axis = select(rest, vec3f(1, 0, 0), s.x <= s.y && s.x <= s.z);
  return select(axis, -axis, dot(p.shape.rotation * axis, p.ewa.mean - params.eye.xyz) > 0);
}

fn write_channels(row: u32, p: Preprocessed, color: vec3f) {
  let own = row * CHANNELS;
#unroll c 3
  colors[own + c] = max(color[c], 0);
#if NORMALS
  colors[own + 3 + c] = (p.shape.rotation * local_normal(p))[c];
#endif
#end
#if features
  let width = CHANNELS - FIRST_FEATURE - u32(DEPTH);
  for (var c = 0u; c < width; c++) { colors[own + FIRST_FEATURE + c] = features[row * width + c]; }
#endif
#if DEPTH
  colors[own + CHANNELS - 1] = p.ewa.depth;
#endif
}

@compute @workgroup_size(LANES)
fn preprocess(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {
  let i = group_index(id) * LANES + lane;
  if i >= params.count { return; }
  let row = values[i];
  let p = preprocessed(row);
  let radii = radii_of(p.ewa, p.screen, visible_sigmas(p.opacity));
  var splat = NO_SPLAT;
  var key = CULLED;
  if radii.x > 0 {
    key = min(depth_key(p.ewa.depth), CULLED - 1);
    let color = transpose(shaded(i, row[3].xyz, sight_along(p.ewa.mean - params.eye.xyz).unit))[3];
    if all_finite(color.xyzz) {
      let allowed = tiles_under(p.ewa.pixel, radii, TILE);
      splat = splat_of(p.ewa.pixel, p.screen.factors, p.opacity, allowed, vec2i(params.size));
      write_channels(params.first + i, p, color);
    }
#if placed
    placed[params.first + i] =
      array(radii.x, radii.y, p.ewa.pixel.x, p.ewa.pixel.y, p.ewa.depth, p.opacity);
#endif
  }
  splats[params.first + i] = splat;
  keys[params.first + i] = key;
}

var<storage, read> listed: vec2u;  // as bin.wgsl leaves it

@compute @workgroup_size(LANES)
fn admit(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {
  let i = group_index(id) * LANES + lane;
  var counts = vec2u();
#if listed
  counts = listed;
#endif
  let stalled = report.stalled != 0 || counts[0] < counts[1];
  if i == 0 {
    atomicStore(&report.not_finite, 0u);
    report.pairs = counts[1];
    report.stalled = u32(stalled);
  }
  if i < params.count && !stalled && keys[params.first + i] != CULLED { statistics[i].z += 1; }
}

var<storage, read> gradients: array<f32>;  // as gradients.wgsl leaves them

// One of the compositor's gradients: centre (2), factors (3), opacity, absgrad (2), the channels.
fn given(i: u32, k: u32) -> f32 {
  return gradients[(params.first + i) * (8 + CHANNELS) + k];
}

fn given3(i: u32, k: u32) -> vec3f {
  return vec3f(given(i, k), given(i, k + 1), given(i, k + 2));
}

fn got_gradient(i: u32) -> bool {
  var found = any_nonzero(vec4f(given3(i, 8), given(i, 5)));
  for (var c = 3u; !found && c < CHANNELS; c++) { found = any_nonzero(vec4f(given(i, 8 + c))); }
  return found;
}

// That of a Gaussian's harmonics is the outer product of `color` and the basis at `unit`.
struct Gradient {
  row: mat4x4f,
  color: vec3f,
  unit: vec3f,
  ewa: EwaGradient,
  eye: vec3f,
}

fn pull_back(i: u32) -> Gradient {
  let row = values[i];
  let p = preprocessed(row);
  let d_opacity = given(i, 5);
  let d_compensation = select(0, d_opacity * p.own_opacity, params.antialiased != 0);
  let d_spread = screen_backward(p.screen, given3(i, 2), d_compensation).offsets;
  var d_shape = shape_backward(p.shape, p.ewa.to_screen * transpose(d_spread));
#if NORMALS
  let axis = local_normal(p);
  let d_normal = given3(i, 11);
  var unscaled = p.shape;
  unscaled.scales = vec3f(1);
  let d_rotation = mat3x3f(axis.x * d_normal, axis.y * d_normal, axis.z * d_normal);
  d_shape.quat += shape_backward(unscaled, d_rotation).quat;
#endif
  let d_depth = select(0, given(i, 7 + CHANNELS), DEPTH);
  let d_ewa = ewa_backward(p.ewa, given3(i, 0).xy, d_depth, p.shape.axes * d_spread);

  let sight = sight_along(p.ewa.mean - params.eye.xyz);
  let color = shaded(i, row[3].xyz, sight.unit);
  let d_color = select(vec3f(), given3(i, 8), transpose(color)[3] > vec3f());
  let d_offset = sight_backward(sight, (color * d_color).xyz);
  return Gradient(mat4x4f(
    vec4f(d_ewa.mean + d_offset, d_opacity * p.opacity * (1 - p.own_opacity)),
    d_shape.quat,
    vec4f(d_shape.scales * p.shape.scales, 0),
    vec4f(SH_CONSTANT * d_color, 0),
  ), d_color, sight.unit, d_ewa, -d_offset);
}

// Gathers the statistics, and returns whether the gradient is finite.
fn gather(i: u32, d: Gradient) -> bool {
  if !is_finite(squares(d.row)) {
    atomicAdd(&report.not_finite, 1u);
    return false;
  }
  let half_image = BATCH * params.size / 2;
  let grad2d = length(half_image * given3(i, 0).xy);
  let counted = vec4f(grad2d, length(half_image * given3(i, 6).xy), 0, 1);
  if all_finite(counted) { statistics[i] += counted; }
  return true;
}

@compute @workgroup_size(LANES)
fn backward_and_step(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {
  let i = group_index(id) * LANES + lane;
  if i >= params.count || report.stalled != 0 { return; }
  var d = Gradient();
  if got_gradient(i) {
    d = pull_back(i);
    if !gather(i, d) { return; }
  } else if params.steps_all == 0 {
    return;
  }

  let decay = step_row(i, d.row);
  if params.sh_rate == 0 { return; }
  let basis = basis_along(d.unit);
  for (var c = 0u; c < 3; c++) {
#unroll k VECTORS
    step_sh(i, c * params.sh_vectors + k, d.color[c] * transpose(basis[k])[3], decay);
#end
  }
}

@compute @workgroup_size(LANES)
fn accumulate(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {
  let i = group_index(id) * LANES + lane;
  if i >= params.count || !got_gradient(i) { return; }
  let d = pull_back(i);
  if !gather(i, d) { return; }
  d_values[i] += d.row;
  let basis = basis_along(d.unit);
  for (var c = 0u; params.sh_rate != 0 && c < 3; c++) {
#unroll k VECTORS
    d_sh[(3 * i + c) * params.sh_vectors + k] += d.color[c] * transpose(basis[k])[3];
#end
  }
}

// For each workgroup: the three rows of the view matrix, the intrinsics, and the camera's position.
var<storage, read_write> camera_shares: array<vec4f>;

@compute @workgroup_size(LANES)
fn camera_backward(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {
  let i = group_index(id) * LANES + lane;
  var own: array<vec4f, 5>;
  if i < params.count && got_gradient(i) {
    let d = pull_back(i);
    let view = d.ewa.view;
    if is_finite(squares(d.row)) {
      own = array(view[0], view[1], view[2], d.ewa.intrinsics, vec4f(d.eye, 0));
    }
  }
#unroll k 5
  let sum = sum_over_lanes(lane, own[k]);
  if lane == 0 { camera_shares[5 * group_index(id) + k] = sum; }
#end
}

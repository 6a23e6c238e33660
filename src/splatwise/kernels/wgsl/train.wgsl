// The two ends of the fused training step, on a page of the state, a Gaussian to a lane.
//
//   expose  activations, projection and SH, straight into the compositor's splats
//   learn   SH and projection backward, the tallies and Adam, for those that got a gradient
//
// USED harmonics follow the constant one, and fill VECTORS vectors in each channel.
#include "adam.wgsl"
#include "math/harmonics.wgsl"
#include "math/projection.wgsl"
#include "math/splat.wgsl"

struct Params {
  first: u32,  // the page's first Gaussian, in the compositor's rows
  eye: vec4f,
}

var<storage, read_write> statistics: array<vec4f>;  // pull, strain, drawn, blended

struct Preprocessed {
  shape: Shape,
  ewa: Ewa,
  spread: mat2x3f,  // the axes on the screen
  screen: Screen,
  own_opacity: f32,
  opacity: f32,  // after antialiasing
}

fn preprocessed(row: mat4x4f) -> Preprocessed {
  let shape = shape_of(row[1], exp(row[2].xyz));
  let ewa = ewa_at(row[0].xyz);
  let spread = transpose(shape.axes) * ewa.to_screen;
  let screen = screen_of(transpose(spread) * spread);
  let opacity = 1 / (1 + exp(-row[0].w));
  return Preprocessed(shape, ewa, spread, screen, opacity, faded(opacity, screen));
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
var<storage, read_write> colors: array<array<f32, 3>>;
var<storage, read_write> keys: array<u32>;

@compute @workgroup_size(LANES)
fn preprocess(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {
  let i = group_index(id) * LANES + lane;
  if i >= params.count { return; }
  let row = values[i];
  let p = preprocessed(row);
  let radii = radii_of(p.ewa, p.screen, visible_sigmas(p.opacity));
  var splat = NO_SPLAT;
  var key = ~0u;
  if radii.x > 0 {
    statistics[i].z += 1;
    let color = transpose(shaded(i, row[3].xyz, sight_along(p.ewa.mean - params.eye.xyz).unit))[3];
    if all_finite(color.xyzz) {
      let allowed = tiles_under(p.ewa.pixel, radii, TILE);
      splat = splat_of(p.ewa.pixel, p.screen.conic, p.opacity, allowed, vec2i(params.size));
      key = depth_key(p.ewa.depth);
      colors[params.first + i] = array(max(color.r, 0), max(color.g, 0), max(color.b, 0));
    }
  }
  splats[params.first + i] = splat;
  keys[params.first + i] = key;
}

var<storage, read> gradients: array<array<f32, 11>>;  // as gradients.wgsl leaves them

// That of a Gaussian's harmonics is the outer product of `color` and the basis at `unit`.
struct Gradient {
  row: mat4x4f,
  color: vec3f,
  unit: vec3f,
}

fn pull_back(i: u32, d: array<f32, 11>) -> Gradient {
  let row = values[i];
  let p = preprocessed(row);
  let d_compensation = select(0, d[5] * p.own_opacity, params.antialiased != 0);
  let d_spread = 2 * p.spread * screen_backward(p.screen, vec3f(d[2], d[3], d[4]), d_compensation);
  let d_shape = shape_backward(p.shape, p.ewa.to_screen * transpose(d_spread));
  let d_mean = ewa_backward(p.ewa, vec2f(d[0], d[1]), 0, p.shape.axes * d_spread).mean;

  let sight = sight_along(p.ewa.mean - params.eye.xyz);
  let color = shaded(i, row[3].xyz, sight.unit);
  let d_color = select(vec3f(), vec3f(d[8], d[9], d[10]), transpose(color)[3] > vec3f());
  let d_offset = sight_backward(sight, (color * d_color).xyz);
  return Gradient(mat4x4f(
    vec4f(d_mean + d_offset, d[5] * p.opacity * (1 - p.own_opacity)),
    d_shape.quat,
    vec4f(d_shape.scales * p.shape.scales, 0),
    vec4f(SH_CONSTANT * d_color, 0),
  ), d_color, sight.unit);
}

@compute @workgroup_size(LANES)
fn backward_and_step(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {
  let i = group_index(id) * LANES + lane;
  if i >= params.count { return; }
  let given = gradients[params.first + i];
  var d = Gradient();
  if any_nonzero(vec4f(given[5], given[8], given[9], given[10])) {
    d = pull_back(i, given);
    if !is_finite(squares(d.row)) {
      atomicAdd(&not_finite, 1u);
      return;
    }
    let half_image = params.size / 2;
    let grad2d = length(half_image * vec2f(given[0], given[1]));
    let counted = vec4f(grad2d, length(half_image * vec2f(given[6], given[7])), 0, 1);
    if all_finite(counted) { statistics[i] += counted; }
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

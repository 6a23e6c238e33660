// Projection into one camera, a Gaussian to a lane, and backward a row. No two rows of a dispatch
// share a Gaussian, and cameras take turns, so a Gaussian's gradient is added to without atomics.
#include "lanes.wgsl"
#include "math/projection.wgsl"
#include "rows.wgsl"

struct Params {
  count: u32,
  has_opacities: u32,
}

// The mean, then the quaternion and scales or else the upper triangle of COVARS, then the opacity.
var<storage, read> gaussians: array<array<f32, 11>>;

struct Seen {
  ewa: Ewa,
  screen: Screen,
  shape: Shape,
}

fn see(g: array<f32, 11>) -> Seen {
  let ewa = ewa_at(vec3f(g[0], g[1], g[2]));
#if COVARS
  let covariance = mat3x3f(g[3], g[4], g[5], g[4], g[6], g[7], g[5], g[7], g[8]);
  return Seen(ewa, screen_of(ewa.to_screen, covariance * ewa.to_screen), Shape());
#else
  let shape = shape_of(vec4f(g[3], g[4], g[5], g[6]), vec3f(g[7], g[8], g[9]));
  let axes = transpose(shape.axes) * ewa.to_screen;
  return Seen(ewa, screen_of(axes, axes), shape);
#endif
}

// Radii (2), centre (2), depth, factors (3) and compensation.
var<storage, read_write> projected: array<array<f32, 9>>;

@compute @workgroup_size(LANES)
fn project(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {
  let i = group_index(id) * LANES + lane;
  if i >= params.count { return; }
  let g = gaussians[i];
  let seen = see(g);
  let e = seen.ewa;
  let s = seen.screen;
  let sigmas = select(MAX_SIGMAS, visible_sigmas(faded(g[10], s)), params.has_opacities != 0);
  let radii = radii_of(e, s, sigmas);
  var row: array<f32, 9>;
  if radii.x > 0 && all_finite(vec4f(g[3], g[4], g[5], g[6]))
      && all_finite(vec4f(g[7], g[8], g[9], g[10])) {
    row = array(radii.x, radii.y, e.pixel.x, e.pixel.y, e.depth, s.factors.x, s.factors.y,
                s.factors.z, s.compensation);
  }
  projected[i] = row;
}

var<storage, read> d_projected: array<array<f32, 7>>;  // without the radii
var<storage, read_write> d_gaussians: array<array<f32, 10>>;  // without the opacity
var<storage, read_write> d_views: array<vec4f>;  // each workgroup's share of the three rows
var<storage, read_write> d_intrinsics: array<vec4f>;  // optional: its share of fx, fy, cx and cy

// Adds to the Gaussian's gradient, and returns the camera's.
fn pull_back(gaussian: i32, d: array<f32, 7>) -> EwaGradient {
  let seen = see(gaussians[gaussian]);
  let to_screen = seen.ewa.to_screen;
  let d_screen = screen_backward(seen.screen, vec3f(d[3], d[4], d[5]), d[6]);
  let d_spread = d_screen.offsets;
#if COVARS
  let d_ewa = ewa_backward(seen.ewa, vec2f(d[0], d[1]), d[2], d_spread);
  let c = to_screen * d_screen.covariance * transpose(to_screen);
  let d_form = array(c[0].x, 2 * c[0].y, 2 * c[0].z, c[1].y, 2 * c[1].z, c[2].z, 0);
#else
  let d_ewa = ewa_backward(seen.ewa, vec2f(d[0], d[1]), d[2], seen.shape.axes * d_spread);
  let s = shape_backward(seen.shape, to_screen * transpose(d_spread));
  let d_form = array(s.quat.x, s.quat.y, s.quat.z, s.quat.w, s.scales.x, s.scales.y, s.scales.z);
#endif
#unroll k 3
  d_gaussians[gaussian][k] += d_ewa.mean[k];
#end
#unroll k 7
  d_gaussians[gaussian][3 + k] += d_form[k];
#end
  return d_ewa;
}

@compute @workgroup_size(LANES)
fn project_backward(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {
  let i = group_index(id) * LANES + lane;
  var d = EwaGradient();
  if i < params.count {
    let given = d_projected[i];
    if any_nonzero(vec4f(given[0], given[1], given[2], given[3]))
        || any_nonzero(vec4f(given[4], given[5], given[6], 0)) {
      d = pull_back(gaussian_of(i), given);
    }
  }
#unroll k 3
  let sum = sum_over_lanes(lane, d.view[k]);
  if lane == 0 { d_views[3 * group_index(id) + k] = sum; }
#end
#if d_intrinsics
  let total = sum_over_lanes(lane, d.intrinsics);
  if lane == 0 { d_intrinsics[group_index(id)] = total; }
#endif
}

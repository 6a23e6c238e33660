// A Gaussian through a pinhole, and the way back: the twin of gaussian.h, ewa.h and screen.h in
// kernels/math. Matrices that map onto the screen are held transposed, a column for x and one for y.
#include "math/numbers.wgsl"

struct Params {
  view: array<vec4f, 3>,  // the rows of world-to-camera
  focal: vec2f,
  principal: vec2f,
  size: vec2f,
  near_plane: f32,
  far_plane: f32,
  radius_clip: f32,
  eps2d: f32,
  antialiased: u32,
}

// The covariance is axes axes^T.
struct Shape {
  quat: vec4f,  // wxyz, of unit length
  shrink: f32,  // what made it so
  scales: vec3f,
  rotation: mat3x3f,
  axes: mat3x3f,
}

struct ShapeGradient {
  quat: vec4f,
  scales: vec3f,
}

fn scale_columns(m: mat3x3f, by: vec3f) -> mat3x3f {
  return mat3x3f(m[0] * by.x, m[1] * by.y, m[2] * by.z);
}

fn shape_of(quat: vec4f, scales: vec3f) -> Shape {
  let shrink = 1 / length(quat);
  let q = shrink * quat;
  let w = q[0]; let x = q[1]; let y = q[2]; let z = q[3];
  let rotation = mat3x3f(
    1 - 2 * (y * y + z * z), 2 * (x * y + w * z), 2 * (x * z - w * y),
    2 * (x * y - w * z), 1 - 2 * (x * x + z * z), 2 * (y * z + w * x),
    2 * (x * z + w * y), 2 * (y * z - w * x), 1 - 2 * (x * x + y * y),
  );
  return Shape(q, shrink, scales, rotation, scale_columns(rotation, scales));
}

fn shape_backward(s: Shape, d_axes: mat3x3f) -> ShapeGradient {
  let d = scale_columns(d_axes, s.scales);
  let w = s.quat[0]; let x = s.quat[1]; let y = s.quat[2]; let z = s.quat[3];
  let turn = vec3f(d[1].z - d[2].y, d[2].x - d[0].z, d[0].y - d[1].x);
  let xy = d[0].y + d[1].x; let xz = d[0].z + d[2].x; let yz = d[1].z + d[2].y;
  let d_unit = 2 * vec4f(
    dot(s.quat.yzw, turn),
    w * turn.x + y * xy + z * xz - 2 * x * (d[1].y + d[2].z),
    w * turn.y + x * xy + z * yz - 2 * y * (d[0].x + d[2].z),
    w * turn.z + x * xz + y * yz - 2 * z * (d[0].x + d[1].y),
  );
  let r = s.rotation;
  return ShapeGradient(
    s.shrink * (d_unit - dot(d_unit, s.quat) * s.quat),
    vec3f(dot(r[0], d_axes[0]), dot(r[1], d_axes[1]), dot(r[2], d_axes[2])),
  );
}

// The camera, linearised at a mean.
struct Ewa {
  mean: vec3f,
  depth: f32,
  slope: vec2f,
  held: vec2f,  // the slope, kept near the image
  pixel: vec2f,
  to_screen: mat2x3f,
}

struct EwaGradient {
  mean: vec3f,
  view: mat3x4f,  // a column for each row
  intrinsics: vec4f,  // fx, fy, cx, cy
}

fn ewa_at(mean: vec3f) -> Ewa {
  let view = mat3x4f(params.view[0], params.view[1], params.view[2]);
  let point = vec4f(mean, 1) * view;
  let slope = point.xy / point.z;
  let low = (-FRUSTUM_MARGIN * params.size - params.principal) / params.focal;
  let high = ((1 + FRUSTUM_MARGIN) * params.size - params.principal) / params.focal;
  let held = min(max(slope, min(low, high)), max(low, high));
  let zoom = params.focal / point.z;
  let to_screen = mat2x3f(
    zoom.x * (view[0].xyz - held.x * view[2].xyz),
    zoom.y * (view[1].xyz - held.y * view[2].xyz),
  );
  return Ewa(mean, point.z, slope, held, params.focal * slope + params.principal, to_screen);
}

fn ewa_backward(e: Ewa, d_pixel: vec2f, d_depth: f32, d_to_screen: mat2x3f) -> EwaGradient {
  let rotation = mat3x3f(params.view[0].xyz, params.view[1].xyz, params.view[2].xyz);
  let zoom = params.focal / e.depth;
  let d_rows = mat2x3f(zoom.x * d_to_screen[0], zoom.y * d_to_screen[1]);
  let d_held = -(rotation[2] * d_rows);
  let d_slope = params.focal * d_pixel + select(vec2f(), d_held, e.held == e.slope);
  let d_stretch = vec2f(dot(d_to_screen[0], e.to_screen[0]), dot(d_to_screen[1], e.to_screen[1]));
  let d_scale = d_stretch.x + d_stretch.y;
  let d_point = vec3f(d_slope, -dot(d_slope, e.slope) - d_scale) / e.depth + vec3f(0, 0, d_depth);
  // The edge at which the slope is held is fixed in pixels, so it moves with the intrinsics.
  let d_edge = select(d_held, vec2f(), e.held == e.slope);
  let d_focal = d_pixel * e.slope + (d_stretch - d_edge * e.held) / params.focal;
  let d_principal = d_pixel - d_edge / params.focal;
  let mean = vec4f(e.mean, 1);
  return EwaGradient(rotation * d_point, mat3x4f(
    d_point.x * mean + vec4f(d_rows[0], 0),
    d_point.y * mean + vec4f(d_rows[1], 0),
    d_point.z * mean - vec4f(d_rows * e.held, 0),
  ), vec4f(d_focal, d_principal));
}

struct Screen {
  determinant: f32,  // of the blurred covariance
  variances: vec2f,
  factors: vec3f,  // of its inverse, as in math/splat.wgsl
  compensation: f32,  // the factor on opacity that would undo the blur's gain in area
  weighted: mat2x3f,
  across: vec3f,  // their x after the shear
}

struct ScreenGradient {
  offsets: mat2x3f,  // with what reaches them through `weighted`
  covariance: mat2x2f,  // symmetric
}

// The covariance is offsets^T weighted. For a tilted needle, xx yy - xy^2 is all rounding. A shear
// that stands the needle upright keeps the determinant, and leaves nothing to cancel.
fn screen_of(offsets: mat2x3f, weighted: mat2x3f) -> Screen {
  let xx = dot(offsets[0], weighted[0]);
  let yy = dot(offsets[1], weighted[1]);
  let variances = vec2f(xx, yy) + params.eps2d;
  let per_y = 1 / variances.y;
  let shear = -dot(offsets[0], weighted[1]) * per_y;
  let across = weighted * vec2f(1, shear);
  let tilt = dot(across, offsets[1]);
  var sharp = dot(offsets * vec2f(1, shear), across) * yy - tilt * tilt;
  // A needle that came as a covariance may have been rounded to one that is not quite positive.
  if sharp < 0 && sharp > -1e-6 * (xx + yy) * (xx + yy) { sharp = 0; }
  let area = sharp + params.eps2d * (xx + variances.y);
  let rounding = (tilt + params.eps2d * shear) * per_y;  // of the shear
  let factors = vec3f(variances.y / area, shear, per_y);
  let compensation = sqrt(max(sharp / area, 0));
  return Screen(area, variances, factors, compensation, weighted, across - rounding * weighted[1]);
}

fn screen_backward(s: Screen, d_factors: vec3f, d_compensation: f32) -> ScreenGradient {
  let per_x = s.factors[0]; let shear = s.factors[1]; let per_y = s.factors[2];
  // With r = compensation^2: dr / d covariance = (1 - r) conic - (eps2d / determinant) I.
  let d_r = select(0, 0.5 * d_compensation / s.compensation, s.compensation > 0);
  let d_diagonal = -d_r * (params.eps2d / s.determinant);
  let d_conic = -d_diagonal * (s.variances.x + s.variances.y - params.eps2d);

  // Of the covariance after the shear.
  let d_xx = per_x * (d_conic - per_x * d_factors[0]);
  let d_xy = -0.5 * per_y * d_factors[1];
  let d_yy = per_y * (d_conic - per_y * d_factors[2]);
  let d_x = d_xx * s.across + d_xy * s.weighted[1];
  let d_y = shear * d_x + (d_xy * s.across + d_yy * s.weighted[1]);
  let d_skew = shear * d_xx + d_xy;
  return ScreenGradient(
    2 * (mat2x3f(d_x, d_y) + d_diagonal * s.weighted),
    mat2x2f(d_xx + d_diagonal, d_skew, d_skew, shear * (d_skew + d_xy) + d_yy + d_diagonal),
  );
}

fn faded(opacity: f32, s: Screen) -> f32 {
  return select(opacity, opacity * s.compensation, params.antialiased != 0);
}

// How many standard deviations a splat of this opacity stays visible for.
fn visible_sigmas(opacity: f32) -> f32 {
  if !is_finite(opacity) || opacity < MIN_ALPHA { return 0; }
  return min(sqrt(max(2 * log(opacity / MIN_ALPHA), 0)), MAX_SIGMAS);
}

// Whole pixels, or zero if it is culled.
fn radii_of(e: Ewa, s: Screen, sigmas: f32) -> vec2f {
  let radii = ceil(min(sigmas * sqrt(s.variances), vec2f(MAX_RADIUS)));
  let sound = all_finite(vec4f(e.mean, e.depth)) && all_finite(vec4f(e.pixel, radii))
    && all_finite(vec4f(s.factors, s.determinant)) && s.determinant > 0 && s.variances.x > 0;
  let seen = e.depth >= params.near_plane && e.depth <= params.far_plane
    && any(radii > vec2f(params.radius_clip)) && all(radii > vec2f())
    && all(e.pixel + radii > vec2f()) && all(e.pixel - radii < params.size);
  return select(vec2f(), radii, sound && seen);
}

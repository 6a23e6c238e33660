// Gaussians that hang where the photos see through to the sky: the twin of
// training/background/air.py. Without `thumbnails` there is no sky.
#include "math/harmonics.wgsl"
#include "math/projection.wgsl"

struct Params {
  scene: vec4f,  // the centre and radius of the ball that the sky lies outside
  pixel_size: f32,
  sky_views: u32,
}

fn largest_of(x: vec3f) -> f32 {
  return max(max(x.x, x.y), x.z);
}

#if thumbnails
struct Thumbnail {
  to_pixels: mat3x3f,  // from an offset to the eye
  eye: vec4f,
  size: vec2f,
  start: f32,  // among the pixels
}

var<storage, read> thumbnails: array<Thumbnail>;
var<storage, read> pixels: array<u32>;  // RGB, and whether that is the sky

fn in_scene(point: vec3f) -> bool {
  return distance(point, params.scene.xyz) < params.scene.w;
}

fn in_air(point: vec3f, color: vec3f, thin: bool) -> bool {
  var in_sight = 0.0;
  var before_sky = 0.0;
  for (var v = 0u; v < params.sky_views; v++) {
    let view = thumbnails[v];
    let projected = view.to_pixels * (point - view.eye.xyz);
    if projected.z <= 0 { continue; }
    let at = projected.xy / projected.z;
    if !(all(at >= vec2f()) && all(at < view.size)) { continue; }
    let behind = unpack4x8unorm(pixels[u32(view.start + floor(at.y) * view.size.x + floor(at.x))]);
    let is_wire = thin && largest_of(abs(color - behind.rgb)) > WIRE_CONTRAST;
    in_sight += 1;
    before_sky += f32(behind.a > 0 && !is_wire);
  }
  return before_sky >= LEAST_PHOTOS && before_sky >= LEAST_SHARE * in_sight;
}

fn is_haze(row: mat4x4f) -> bool {
  let mean = row[0].xyz;
  if !in_scene(mean) { return false; }
  let shape = shape_of(row[1], exp(row[2].xyz));
  let color = SH_CONSTANT * row[3].xyz + 0.5;
  let thin = dot(vec3u(shape.scales < vec3f(WIRE_WIDTH * params.pixel_size)), vec3u(1)) >= 2;
  var found = in_air(mean, color, thin);
  if largest_of(shape.scales) > LARGE * params.pixel_size {
#unroll k 3
    let reach = REACH * shape.axes[k];
    found = found || in_air(mean + reach, color, thin) || in_air(mean - reach, color, thin);
#end
  }
  return found;
}
#else
fn in_scene(point: vec3f) -> bool {
  return true;
}

fn is_haze(row: mat4x4f) -> bool {
  return false;
}
#endif

// The default densifier, a Gaussian to a lane: the twin of training/densify, whose constants these
// are. A row is as in adam.wgsl. `limit_sizes` stands alone, and a round is the rest:
//
//   prune            which Gaussians of a page stay alive
//   rank             their keys, which a sort turns into the ranking by score
//   list_successors  the survivors, and then the second half of each that splits
//   halve            once those are in Morton order, and new pages hold their parents' rows
#include "math/harmonics.wgsl"
#include "math/projection.wgsl"
#include "densify/haze.wgsl"
#include "densify/viewpoints.wgsl"

struct Params {
  first: u32,  // the page's first Gaussian, in the whole state
  start: u32,  // this dispatch's, in the page
  end: u32,
  largest: vec2f,  // shares of the distance to the nearest camera: in the photos, and outside
  idle_before: i32,
  score: u32,  // a column of the statistics
  kept: u32,
  splits: u32,
  keeps_all: u32,  // as none is alive
  foreshortens: u32,
  sh_moment_vectors: u32,
}

var<storage, read_write> values: array<mat4x4f>;
var<storage, read_write> moments: array<mat4x4f>;
var<storage, read_write> sh_moments: array<vec4f>;
var<storage, read> stepped: array<i32>;
var<storage, read> statistics: array<vec4f>;

// These span the whole state.
var<storage, read_write> alive: array<u32>;
var<storage, read_write> keys: array<u32>;
var<storage, read> ranking: array<u32>;
var<storage, read> places: array<u32>;  // the prefix sum of `alive`
var<storage, read_write> parents: array<u32>;
var<storage, read_write> sides: array<f32>;  // which half of its parent: -1, 1, or 0 for all

fn opacity_of(row: mat4x4f) -> f32 {
  return 1 / (1 + exp(-max(row[0].w, -80)));
}

@compute @workgroup_size(LANES)
fn limit_sizes(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {
  let i = params.start + group_index(id) * LANES + lane;
  if i >= params.end { return; }
  let mean = values[i][0].xyz;
  let log_scales = values[i][2];
  let gap = max(length(from_nearest_eye(mean)), 1e-30);
  if exp(largest_of(log_scales.xyz)) <= LARGEST_UNCHECKED * gap || !in_scene(mean) { return; }
  let seen = sightings(mean, LEAST_SIGHTINGS) == LEAST_SIGHTINGS;
  let limit = log(select(params.largest[1], params.largest[0], seen) * gap);
  values[i][2] = vec4f(min(log_scales.xyz, vec3f(limit)), log_scales.w);
}

fn is_floater(mean: vec3f) -> bool {
  return within_a_ball(mean) && sightings(mean, MAX_SIGHTINGS + 1) <= MAX_SIGHTINGS;
}

@compute @workgroup_size(LANES)
fn prune(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {
  let i = params.start + group_index(id) * LANES + lane;
  if i >= params.end { return; }
  let row = values[i];
  let matters = stepped[i] >= params.idle_before && opacity_of(row) >= MIN_OPACITY;
  alive[params.first + i] = u32(matters && !is_floater(row[0].xyz) && !is_haze(row));
}

// Positive floats sort like their bits. The highest score comes first, and the pruned come last.
@compute @workgroup_size(LANES)
fn rank(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {
  let i = group_index(id) * LANES + lane;
  if i >= params.end { return; }
  let score = statistics[i][params.score] / sqrt(max(statistics[i].w, 1));
  keys[params.first + i] = ~(bitcast<u32>(score) | (alive[params.first + i] << 31));
}

@compute @workgroup_size(LANES)
fn list_successors(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {
  let k = group_index(id) * LANES + lane;
  if k >= params.kept { return; }
  let parent = ranking[k];
  let place = select(places[parent], parent, params.keeps_all != 0);
  parents[place] = parent;
  sides[place] = select(0.0, -1.0, k < params.splits);
  if k < params.splits {
    parents[params.kept + k] = parent;
    sides[params.kept + k] = 1;
  }
}

// The logarithm of the share of each axis's length that the nearest camera sees.
fn log_foreshortening(mean: vec3f, rotation: mat3x3f) -> vec3f {
  let along = sight_along(from_nearest_eye(mean)).unit * rotation;
  return log(max(1 - along * along, vec3f(LEAST_SHOWN * LEAST_SHOWN))) / 2;
}

@compute @workgroup_size(LANES)
fn halve(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {
  let i = params.start + group_index(id) * LANES + lane;
  if i >= params.end || sides[params.first + i] == 0 { return; }
  let row = values[i];
  let shape = shape_of(row[1], exp(row[2].xyz));
  var s = row[2].xyz;  // as they appear
  if params.foreshortens != 0 { s += log_foreshortening(row[0].xyz, shape.rotation); }
  let rest = select(vec3f(0, 0, 1), vec3f(0, 1, 0), s.y >= s.z);
  let longest = select(rest, vec3f(1, 0, 0), s.x >= s.y && s.x >= s.z);  // or the first of equals

  let mean = row[0].xyz + sides[params.first + i] * (shape.axes * longest);
  let opacity = HALF_OPACITY * opacity_of(row);
  values[i][0] = vec4f(mean, log(opacity / (1 - opacity)));
  values[i][2] += vec4f(longest * log(HALF_LENGTH) + (1 - longest) * log(HALF_WIDTH), 0);
  moments[2 * i] = mat4x4f();
  moments[2 * i + 1] = mat4x4f();
  for (var k = 0u; k < params.sh_moment_vectors; k++) {
    sh_moments[i * params.sh_moment_vectors + k] = vec4f();
  }
}

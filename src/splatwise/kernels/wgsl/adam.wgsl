// Adam on a page of the training state of backends/state.py, a Gaussian to a lane. Those that stay
// put are never read. A row is four vectors: mean and logit, quaternion, log-scales, colour.
#include "math/numbers.wgsl"

struct Params {
  rates: array<vec4f, 4>,
  betas: vec2f,
  gains: vec2f,  // 1 - betas
  log2_betas: vec2f,
  sh_rate: f32,
  boost: f32,  // both bias corrections have moved into this factor on the rates, and into eps
  eps: f32,
  opacity_cost: f32,
  scale_cost: f32,
  update: i32,  // from 1
  defers: u32,  // Skipped.DEFERRED
  steps_all: u32,  // Skipped.STEPPED
  count: u32,
  sh_vectors: u32,  // for each channel
}

var<storage, read_write> values: array<mat4x4f>;
var<storage, read_write> moments: array<mat4x4f>;
var<storage, read_write> sh: array<vec4f>;
var<storage, read_write> sh_moments: array<vec4f>;
var<storage, read_write> stepped: array<i32>;
var<storage, read_write> report: Report;

// All that the host hears of a step.
struct Report {
  not_finite: atomic<u32>,
  sums: array<f32, 6>,  // from l1_ssim.wgsl
  pairs: u32,
  stalled: u32,  // see backends/step_queue.py
}

// After some missed steps: what is left of each moment, and how far the first carried on.
struct Decay {
  left: vec2f,
  coast: f32,
}

struct Move {
  step: vec4f,
  first: vec4f,
  second: vec4f,
}

fn advance(first: vec4f, second: vec4f, gradient: vec4f, decay: Decay) -> Move {
  let mean = decay.left[0] * first + params.gains[0] * gradient;
  let square = decay.left[1] * second + params.gains[1] * gradient * gradient;
  let step = params.boost * (decay.coast * first + mean) / (sqrt(square) + params.eps);
  return Move(step, mean, square);
}

// Steps a Gaussian's row. Its harmonics are to take the same decay.
fn step_row(i: u32, gradient: mat4x4f) -> Decay {
  var left = vec2f(1);
  let missed = min(params.update - 1 - stepped[i], MAX_DEFERRED_STEPS);
  if params.defers != 0 && missed > 0 { left = exp2(f32(missed) * params.log2_betas); }
  let decay = Decay(params.betas * left, params.betas[0] * (1 - left[0]) / params.gains[0]);
  stepped[i] = params.update;

  let row = values[i];
  let grown = exp(clamp(vec4f(row[2].xyz, row[0].w), vec4f(-80), vec4f(40)));
  var d = gradient;
  d[0].w += params.opacity_cost * grown.w / ((1 + grown.w) * (1 + grown.w));
  d[2] += vec4f(params.scale_cost * grown.xyz, 0);
#unroll k 4
  let moved = advance(moments[2 * i][k], moments[2 * i + 1][k], d[k], decay);
  values[i][k] = row[k] - params.rates[k] * moved.step;
  moments[2 * i][k] = moved.first;
  moments[2 * i + 1][k] = moved.second;
#end
  return decay;
}

// One of a Gaussian's 3 sh_vectors.
fn step_sh(i: u32, vector: u32, gradient: vec4f, decay: Decay) {
  let width = 3 * params.sh_vectors;
  let first = 2 * i * width + vector;
  let moved = advance(sh_moments[first], sh_moments[first + width], gradient, decay);
  sh[i * width + vector] -= params.sh_rate * moved.step;
  sh_moments[first] = moved.first;
  sh_moments[first + width] = moved.second;
}

fn squares(d: mat4x4f) -> f32 {
  return dot(d[0], d[0]) + dot(d[1], d[1]) + dot(d[2], d[2]) + dot(d[3], d[3]);
}

// A batch's sums.
var<storage, read_write> d_values: array<mat4x4f>;
var<storage, read_write> d_sh: array<vec4f>;

@compute @workgroup_size(LANES)
fn adam(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {
  let i = group_index(id) * LANES + lane;
  if i >= params.count { return; }
  let width = 3 * params.sh_vectors;
  let d = d_values[i];
  var size = squares(d);
  var moves = params.steps_all != 0 || any_nonzero(abs(d[0]) + abs(d[1]) + abs(d[2]) + abs(d[3]));
  for (var k = i * width; k < (i + 1) * width; k++) {
    size += dot(d_sh[k], d_sh[k]);
    moves |= any_nonzero(d_sh[k]);
  }
  if !is_finite(size) {
    atomicAdd(&report.not_finite, 1u);
  } else if moves {
    let decay = step_row(i, d);
    for (var k = 0u; params.sh_rate != 0 && k < width; k++) {
      step_sh(i, k, d_sh[i * width + k], decay);
    }
  }
}

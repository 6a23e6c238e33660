// The 63-bit Morton codes of core/morton.py, a point to a lane. `bound` finds the points' box, and
// `encode` gives each the code of its cell in a cube round that.

struct Params {
  count: u32,
}

const BITS = 21;  // for each axis
const SIGN = 0x80000000u;

var<storage, read> points: array<vec4f>;
// The upper corner as `ordered`, and the complement of the lower. Both start at zero and grow.
var<storage, read_write> bounds: array<atomic<u32>, 6>;
var<storage, read_write> low_words: array<u32>;
var<storage, read_write> high_words: array<u32>;

// Integers that compare as the floats do, and the way back.
fn ordered(x: f32) -> u32 {
  let bits = bitcast<u32>(x);
  return select(~bits, bits | SIGN, bits < SIGN);
}

fn unordered(key: vec3u) -> vec3f {
  return bitcast<vec3f>(select(~key, key ^ vec3u(SIGN), key >= vec3u(SIGN)));
}

// Few points widen the box, so most need only read it.
fn widen(k: u32, key: u32) {
  if key > atomicLoad(&bounds[k]) { atomicMax(&bounds[k], key); }
}

fn corner(k: u32) -> vec3u {
  return vec3u(atomicLoad(&bounds[k]), atomicLoad(&bounds[k + 1]), atomicLoad(&bounds[k + 2]));
}

@compute @workgroup_size(LANES)
fn bound(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {
  let i = group_index(id) * LANES + lane;
  if i >= params.count { return; }
#unroll axis 3
  widen(axis, ordered(points[i][axis]));
  widen(axis + 3, ~ordered(points[i][axis]));
#end
}

// These bits of a cell's code.
fn interleaved(cell: vec3u, start: u32, end: u32) -> u32 {
  var word = 0u;
  for (var bit = start; bit < end; bit++) {
    word |= ((cell[bit % 3] >> (bit / 3)) & 1) << (bit - start);
  }
  return word;
}

@compute @workgroup_size(LANES)
fn encode(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {
  let i = group_index(id) * LANES + lane;
  if i >= params.count { return; }
  let lower = unordered(~corner(3));
  let extent = unordered(corner(0)) - lower;
  let side = frexp(max(max(extent.x, extent.y), max(extent.z, 1e-20)));  // rounded up to 2^exp
  // Counted in cells, whose whole numbers subtract exactly where the coordinates would not.
  let at = ldexp(points[i].xyz, vec3i(BITS - side.exp));
  let origin = ldexp(lower, vec3i(BITS - side.exp));
  let cell = vec3u(floor(at) - floor(origin) - vec3f(fract(at) < fract(origin)));
  low_words[i] = interleaved(cell, 0, 32);
  high_words[i] = interleaved(cell, 32, 3 * BITS);
}

// Compositing, backward: each tile walks back over the splats that it blended.
//
// A pixel carries one number for all that lies behind the current splat: `behind`, that colour
// dotted with the pixel's gradient. With T the transmittance in front of the splat,
//   dL / d alpha = T (colour . gradient - behind),
// and stepping in front of the splat blends its own dot product into `behind`.
//
// A splat's VALUES are added in a fixed order, with no float atomics:
//   1. over a lane's four pixels, in registers;
//   2. over a *team*, which is a subgroup if there are any and else one lane, into a cell of
//      workgroup memory. A team that did not blend the splat writes nothing;
//   3. over the teams that did, into the pair's slot, for as many splats at once as have cells;
//   4. over the splat's slots, in gradients.wgsl.
#include "tile.wgsl"
#include "slot.wgsl"

var<storage, read> ends: array<u32>;
var<storage, read> d_image: array<f32>;
var<storage, read_write> trails: array<vec2u>;  // the bits of its transmittance and `behind`
var<storage, read_write> slots: array<f32>;  // zeroed

#if SUBGROUPS
const CELLS = 64u;
#else
#if SURFACE
const CELLS = 192u;  // to stay within 16 KiB
#else
const CELLS = 256u;
#endif
#endif

var<workgroup> cells: array<array<f32, VALUES>, CELLS>;
var<workgroup> writers: array<array<atomic<u32>, 2>, LANES>;  // by staged splat, a bit for each team
var<workgroup> staged_slots: array<u32, LANES>;
var<workgroup> last_end: atomic<u32>;
var<workgroup> tile_end: u32;

struct Pixels {
  gradient: mat4x4f,  // a column for each channel
  transmittance: vec4f,
  behind: vec4f,
  end: vec4u,  // in this slab's list
#if SURFACE
  weight_balance: vec4f,
  depth_balance: vec4f,
  d_distortion: vec4f,
  d_median: vec4f,
  median_end: vec4u,  // counting the slabs in front
#endif
}

var<private> own: Pixels;

fn load_pixels(quad: Quad) {
#unroll p 4
  let pixel = quad.index[p];
  if quad.inside[p] && ends[pixel] > params.before {
    own.end[p] = ends[pixel] - params.before;
    own.transmittance[p] = bitcast<f32>(trails[pixel][0]);
    own.behind[p] = bitcast<f32>(trails[pixel][1]);
#if SURFACE
    own.weight_balance[p] = bitcast<f32>(trails[at_plane(BALANCES, pixel)][0]);
    own.depth_balance[p] = bitcast<f32>(trails[at_plane(BALANCES, pixel)][1]);
    own.d_distortion[p] = bitcast<f32>(trails[at_plane(D_SURFACE, pixel)][0]);
    own.d_median[p] = bitcast<f32>(trails[at_plane(D_SURFACE, pixel)][1]);
    own.median_end[p] = trails[at_plane(MEDIAN_ENDS, pixel)][0];
#endif
#unroll c CHANNELS
    if has_channel(c) { own.gradient[c][p] = d_image[at_channel(pixel, c)]; }
#end
  }
#end
}

// Steps the pixels in front of the splat staged at `base` + i, and gives what it gets from them.
fn unblend(quad: Quad, base: u32, i: u32, s: Sample, blended: vec4<bool>) -> array<f32, VALUES> {
  let alpha = alpha_of(s, blended);
  own.transmittance /= 1 - alpha;
  let weight = alpha * own.transmittance;
  var values: array<f32, VALUES>;
  var gain = -own.behind;
#unroll c CHANNELS
  gain += staged[i].color[c] * own.gradient[c];
  values[COLORS + c] = dot(weight, own.gradient[c]);
#end
#if WIDE
  // Magnitudes do not add over dispatches, so one of them takes the dot product with every channel.
  let pixels = select(vec4u(), quad.index, blended) * params.channels;
  for (var c = u32(CHANNELS); params.first_channel == 0 && c < params.channels; c++) {
    let d = vec4f(d_image[pixels.x + c], d_image[pixels.y + c], d_image[pixels.z + c],
                  d_image[pixels.w + c]);
    gain += colors[staged[i].row * params.channels + c] * select(vec4f(), d, blended);
  }
#endif
#if SURFACE
  let z = staged_depths[i];
  let twice = 2 * own.d_distortion;
  let balance = own.weight_balance - weight;
  let is_median = own.median_end == vec4u(params.before + base + i + 1);
  gain += twice * (z * own.weight_balance - own.depth_balance);  // its own w z cancels
  values[DEPTH] = total(twice * weight * balance + select(vec4f(), own.d_median, is_median));
  own.weight_balance = balance - weight;
  own.depth_balance -= 2 * weight * z;
#endif
  own.behind += alpha * gain;

  let g = select(vec4f(), weight * gain, s.log2_alpha <= vec4f(LOG2_MAX_ALPHA));  // not if clamped
  let gu = g * s.u;
  let gv = g * s.v;
  values[G] = total(g);
  values[GU] = total(gu);
  values[GV] = total(gv);
  values[GUU] = dot(gu, s.u);
  values[GUV] = dot(gu, s.v);
  values[GVV] = dot(gv, s.v);
#if ABSGRAD
  values[MAGNITUDES] = total(abs(gu));
  values[MAGNITUDES + 1] = total(abs(staged[i].uy * gu + staged[i].vy * gv));
#endif
  return values;
}

// For the staged splats from `first`.
fn add_teams(lane: u32, first: u32, count: u32, teams: u32) {
  for (var job = lane; job < count * VALUES; job += LANES) {
    let k = job / VALUES;
    let value = job % VALUES;
    var sum = 0.0;
#unroll word 2
    for (var left = atomicLoad(&writers[first + k][word]); left != 0; left &= left - 1) {
      sum += cells[k * teams + 32 * word + firstTrailingBit(left)][value];
    }
#end
    slots[staged_slots[first + k] * VALUES + value] = sum;
  }
}

@compute @workgroup_size(LANES)
fn blend_backward(
  @builtin(workgroup_id) id: vec3u,
  @builtin(local_invocation_index) lane: u32,
#if SUBGROUPS
  @builtin(num_subgroups) teams: u32,
  @builtin(subgroup_id) team: u32,
#endif
) {
#if SUBGROUPS
  let leads = lane == subgroupMin(lane);
#else
  const teams = u32(LANES);
  let team = lane;
  const leads = true;
#endif
  let quad = quad_of(group_index(id), lane);
  let span = spans[group_index(id)];
  if lane == 0 { atomicStore(&last_end, 0u); }
  load_pixels(quad);
  workgroupBarrier();
  atomicMax(&last_end, max(max(own.end.x, own.end.y), max(own.end.z, own.end.w)));
  workgroupBarrier();
  if lane == 0 { tile_end = min(atomicLoad(&last_end), span[1] - span[0]); }

  for (var end = workgroupUniformLoad(&tile_end); end > 0; end -= min(end, LANES)) {
    let base = end - min(end, LANES);
    if base + lane < end {
      let pair = pairs[span[0] + base + lane];
      stage(lane, pair[0], quad.tile);
      staged_slots[lane] = pair[1];
      atomicStore(&writers[lane][0], 0u);
      atomicStore(&writers[lane][1], 0u);
    }
    workgroupBarrier();

    for (var last = end - base; last > 0; last -= min(last, CELLS / teams)) {
      let first = last - min(last, CELLS / teams);
      for (var after = last; after > first; after--) {
        let i = after - 1;
        let s = sample_at(quad, i);
        let blended = s.hit & (vec4u(base + i) < own.end);
#if SUBGROUPS
        if subgroupAny(any(blended)) {
          var values = unblend(quad, base, i, s, blended);
#unroll k VALUES
          values[k] = subgroupAdd(values[k]);
#end
#else
        if any(blended) {
          let values = unblend(quad, base, i, s, blended);
#endif
          if leads {
            cells[(i - first) * teams + team] = values;
            atomicOr(&writers[i][team / 32], 1u << (team % 32));
          }
        }
      }
      workgroupBarrier();
      add_teams(lane, first, last - first, teams);
      workgroupBarrier();
    }
  }

#unroll p 4
  if params.before > 0 && params.first_channel == 0 && own.end[p] > 0 {
    trails[quad.index[p]] = bitcast<vec2u>(vec2f(own.transmittance[p], own.behind[p]));
#if SURFACE
    let balances = vec2f(own.weight_balance[p], own.depth_balance[p]);
    trails[at_plane(BALANCES, quad.index[p])] = bitcast<vec2u>(balances);
#endif
  }
#end
}

// Compositing, front to back.
#include "tile.wgsl"

struct Params {
  background: vec4f,  // zero in all slabs but the last
}

var<storage, read_write> image: array<f32>;
var<storage, read_write> final_transmittances: array<f32>;  // negated once it has stopped
var<storage, read_write> ends: array<u32>;  // `before`, plus the place after its last blend

var<workgroup> stopped_lanes: atomic<u32>;
var<workgroup> all_stopped: u32;

@compute @workgroup_size(LANES)
fn blend(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {
  let quad = quad_of(group_index(id), lane);
  let span = spans[group_index(id)];
  var color = mat4x4f();  // a column for each channel
  var transmittance = select(vec4f(-1), vec4f(1), quad.inside);
  var end = vec4u();
#unroll p 4
  if params.before > 0 && quad.inside[p] {
    transmittance[p] = final_transmittances[quad.index[p]];
    end[p] = ends[quad.index[p]];
#unroll c CHANNELS
    if has_channel(c) { color[c][p] = image[at_channel(quad.index[p], c)]; }
#end
  }
#end

  if lane == 0 {
    atomicStore(&stopped_lanes, 0u);
    all_stopped = 0;
  }
  var going = true;
  for (var first = span[0]; first < span[1]; first += LANES) {
    let count = min(span[1] - first, LANES);
    if lane < count { stage(lane, pairs[first + lane][0], quad.tile); }
    workgroupBarrier();

    for (var i = 0u; i < count; i++) {
      let s = sample_at(quad, i);
      let hit = s.hit & (transmittance > vec4f());
      if any(hit) {
        let alpha = alpha_of(s, hit);
        let after = transmittance * (1 - alpha);
        let blends = hit & (after > vec4f(MIN_TRANSMITTANCE));
        let weight = select(vec4f(), alpha * transmittance, blends);
#unroll c CHANNELS
        color[c] += weight * staged[i].color[c];
#end
        transmittance = select(select(transmittance, -transmittance, hit), after, blends);
        end = select(end, vec4u(params.before + first - span[0] + i + 1), blends);
      }
    }

    if going && all(transmittance < vec4f()) {
      going = false;
      if atomicAdd(&stopped_lanes, 1u) == LANES - 1 { all_stopped = 1; }
    }
    if workgroupUniformLoad(&all_stopped) != 0 { break; }
  }

#unroll p 4
  if quad.inside[p] {
#unroll c CHANNELS
    if has_channel(c) {
      image[at_channel(quad.index[p], c)] =
        color[c][p] + abs(transmittance[p]) * params.background[c];
    }
#end
    if params.first_channel == 0 {
      final_transmittances[quad.index[p]] = transmittance[p];
      ends[quad.index[p]] = end[p];
    }
  }
#end
}

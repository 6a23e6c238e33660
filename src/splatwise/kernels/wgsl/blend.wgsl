// Compositing, front to back. With SURFACE it also draws the planes of surface.wgsl.
#include "tile.wgsl"

struct Params {
  background: vec4f,  // zero in all slabs but the last
}

var<storage, read_write> image: array<f32>;
var<storage, read_write> final_transmittances: array<f32>;  // negated once it has stopped
var<storage, read_write> ends: array<u32>;  // `before`, plus the place after its last blend

#if SURFACE
var<storage, read_write> surface: array<u32>;

var<private> distortion: vec4f;
var<private> median: vec4f;
var<private> depth_sum: vec4f;
var<private> median_end: vec4u;

fn load_surface(p: u32, pixel: u32) {
  distortion[p] = bitcast<f32>(surface[at_plane(DISTORTION, pixel)]);
  median[p] = bitcast<f32>(surface[at_plane(MEDIAN, pixel)]);
  depth_sum[p] = bitcast<f32>(surface[at_plane(DEPTH_SUM, pixel)]);
  median_end[p] = surface[at_plane(MEDIAN_END, pixel)];
}

// `transmittance` is that in front of the splat.
fn blend_surface(end: u32, transmittance: vec4f, weight: vec4f, z: f32) {
  distortion += 2 * weight * (z * (1 - transmittance) - depth_sum);
  depth_sum += weight * z;
  let in_front = (weight > vec4f()) & (transmittance > vec4f(0.5));
  median = select(median, vec4f(z), in_front);
  median_end = select(median_end, vec4u(end), in_front);
}

fn store_surface(p: u32, pixel: u32) {
  surface[at_plane(DISTORTION, pixel)] = bitcast<u32>(distortion[p]);
  surface[at_plane(MEDIAN, pixel)] = bitcast<u32>(median[p]);
  surface[at_plane(DEPTH_SUM, pixel)] = bitcast<u32>(depth_sum[p]);
  surface[at_plane(MEDIAN_END, pixel)] = median_end[p];
}
#endif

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
#if SURFACE
    load_surface(p, quad.index[p]);
#endif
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
        let own_end = params.before + first - span[0] + i + 1;
#if SURFACE
        blend_surface(own_end, transmittance, weight, staged_depths[i]);
#endif
        transmittance = select(select(transmittance, -transmittance, hit), after, blends);
        end = select(end, vec4u(own_end), blends);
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
#if SURFACE
      store_surface(p, quad.index[p]);
#endif
    }
  }
#end
}

// A point against all of a capture's cameras: the twin of training/viewpoints.py. All is worked out
// from the point's offset to an eye, which stays exact far from the origin.

struct Params {
  cameras: u32,
}

var<storage, read> balls: array<vec4f>;  // the eye, and the radius of the free space round it
var<storage, read> frusta: array<mat4x3f>;  // the inward normals of its four sides

// How many photos it lies in, counting no further than `most`.
fn sightings(point: vec3f, most: u32) -> u32 {
  var count = 0u;
  for (var v = 0u; v < params.cameras && count < most; v++) {
    count += u32(all((point - balls[v].xyz) * frusta[v] > vec4f()));
  }
  return count;
}

fn from_nearest_eye(point: vec3f) -> vec3f {
  var nearest = point - balls[0].xyz;
  var least = dot(nearest, nearest);
  for (var v = 1u; v < params.cameras; v++) {
    let offset = point - balls[v].xyz;
    if dot(offset, offset) < least {
      nearest = offset;
      least = dot(offset, offset);
    }
  }
  return nearest;
}

fn within_a_ball(point: vec3f) -> bool {
  for (var v = 0u; v < params.cameras; v++) {
    let offset = point - balls[v].xyz;
    if dot(offset, offset) <= balls[v].w * balls[v].w { return true; }
  }
  return false;
}

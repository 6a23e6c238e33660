// What is measured along a ray besides the blend, as in 2DGS: the median depth, and the distortion
//   2 sum_i w_i (z_i A_i - Z_i),   A_i = sum_{j<i} w_j,   Z_i = sum_{j<i} w_j z_j.
// The depth z is the last channel. A shader may bind only eight buffers, so a pixel's values lie in
// planes of one buffer, as bits.

struct Params {
  plane: u32,  // the distance between planes
}

// The planes of `surface`, which the forward pass writes.
const DISTORTION = 0u;
const MEDIAN = 1u;
const DEPTH_SUM = 2u;
const MEDIAN_END = 3u;  // like `ends`, for the blend that gave the median

// The planes of `trails` after the first. Each holds two values for a pixel.
const BALANCES = 1u;  // of w, and of w z: the sum in front of a splat less the sum behind it
const D_SURFACE = 2u;  // the gradients of the distortion and of the median
const MEDIAN_ENDS = 3u;  // MEDIAN_END, twice

fn at_plane(plane: u32, pixel: u32) -> u32 {
  return plane * params.plane + pixel;
}

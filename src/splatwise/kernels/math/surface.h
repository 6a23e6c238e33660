// What is measured along a ray besides the blend, as in 2DGS: the median depth, and the distortion
//   2 sum_i w_i (z_i A_i - Z_i),   A_i = sum_{j<i} w_j,   Z_i = sum_{j<i} w_j z_j.
#pragma once

#include "math/number.h"

namespace splatwise {

// One pixel, front to back. `transmittance` is the transmittance in front of the splat, 1 - A_i.
template <class T, class Index>
struct SurfaceStateOf {
  T distortion = 0.0f, median = 0.0f, depth_sum = 0.0f;
  Index median_end = 0;  // one past the pair that gave the median

  SW_INLINE void blend(Index end, T transmittance, T weight, T z) {
    distortion += 2.0f * weight * (z * (1.0f - transmittance) - depth_sum);
    depth_sum += weight * z;
    MaskOf<T> in_front = (weight > 0.0f) & (transmittance > 0.5f);
    median = select(in_front, z, median);
    median_end = select(in_front, end, median_end);
  }
};

// One pixel, back to front. Both balances are the sum in front of a splat less the sum behind it.
template <class T, class Index>
struct SurfaceGradientOf {
  T d_distortion, d_median;
  T weight_balance, depth_balance;  // of w, and of w z

  // Steps in front of a splat. Adds to the gradients of its weight and of its depth.
  SW_INLINE void unblend(const SurfaceStateOf<T, Index>& state, Index position, T weight, T z,
                         T& d_weight, T& d_z) {
    T balance = weight_balance - weight, twice = 2.0f * d_distortion;
    d_weight += twice * (z * weight_balance - depth_balance);  // its own w z cancels
    d_z += twice * weight * balance;
    weight_balance = balance - weight;
    depth_balance = depth_balance - 2.0f * weight * z;

    // The first blend met that is not behind the median is the median.
    MaskOf<T> is_median = position < state.median_end;
    d_z += zero_unless(is_median, d_median);
    d_median = zero_unless(!is_median, d_median);
  }
};

}  // namespace splatwise

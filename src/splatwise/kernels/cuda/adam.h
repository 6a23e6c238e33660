// Adam on the training state of backends/state.py. Each thread decides whether its own Gaussian
// moves. Half-warps then take those that do in turn, with a lane for each column, so that every
// access is coalesced and the Gaussians that stay put are never read.
#pragma once

#include "cuda/kernel.h"
#include "math/preprocess.h"

namespace splatwise {

struct Adam {
  float *values, *moments, *sh, *sh_moments;
  int* stepped;
  int sh_width, update, skipped;  // `update` counts from 1
  // Both bias corrections have moved into `boost`, a factor on the rates, and into eps.
  const float* rates;
  float sh_rate, boost, eps;
  float gain1, gain2, log2_beta1, log2_beta2;  // a gain is 1 - beta
  float opacity_cost, scale_cost;
  int* not_finite;

  SW_INLINE bool steps_all() const { return Skipped(skipped) == Skipped::kStepped; }

  // The whole warp has to come here. The gradients are d_value(thread, column) and
  // d_sh(thread, channel, k), for the first `sh_used` coefficients.
  template <class ValueGradient, class ShGradient>
  SW_INLINE void step(bool moves, int sh_used, ValueGradient&& d_value, ShGradient&& d_sh) const {
    int own_missed = 0;
    if (moves) {
      if (Skipped(skipped) == Skipped::kDeferred) {
        own_missed = min(max(update - 1 - stepped[global_id()], 0), kMaxDeferredSteps);
      }
      stepped[global_id()] = update;
    }

    const int column = lane_id() % kRow;
    for (unsigned todo = ballot(moves); todo;) {
      const unsigned rest = todo & (todo - 1), mine = lane_id() < kRow ? todo : rest;
      todo = rest & (rest - 1);
      const int lane = mine ? lowest_bit(mine) : 0, thread = warp_id() * kLanes + lane;
      const Decay decay = decay_after(shuffle(own_missed, lane));
      if (!mine) continue;

      const int64 gaussian = int64(block_id()) * kThreads + thread;
      float* value = values + gaussian * kRow + column;
      move(value, moments + gaussian * 2 * kRow + column, kRow,
           d_value(thread, column) + cost_gradient(*value, column), rates[column], decay);
      for (int k = column; sh_rate != 0 && k < sh_used; k += kRow) {
        SW_UNROLL for (int c = 0; c < 3; ++c) {
          move(sh + (gaussian * 3 + c) * sh_width + k,
               sh_moments + (gaussian * 6 + c) * sh_width + k, 3 * sh_width, d_sh(thread, c, k),
               sh_rate, decay);
        }
      }
    }
  }

 private:
  // After some missed steps: what is left of each moment, and how far the first carried on.
  struct Decay {
    float first, second, coast;
  };

  SW_INLINE Decay decay_after(int missed) const {
    const float left1 = missed ? quick_exp2(missed * log2_beta1) : 1.0f;
    const float left2 = missed ? quick_exp2(missed * log2_beta2) : 1.0f;
    return {(1 - gain1) * left1, (1 - gain2) * left2, (1 - gain1) * (1 - left1) / gain1};
  }

  SW_INLINE void move(float* value, float* moment, int to_second, float gradient, float rate,
                      const Decay& decay) const {
    const float old = *moment, first = decay.first * old + gain1 * gradient;
    const float second = decay.second * moment[to_second] + gain2 * gradient * gradient;
    *value -= boost * rate * (decay.coast * old + first) / (sqrt(second) + eps);
    *moment = first, moment[to_second] = second;
  }

  SW_INLINE float cost_gradient(float value, int column) const {
    const float grown = exp(min(value, 40.0f));
    if (column == kLogit) return grown * opacity_cost / square(1.0f + grown);
    return zero_unless(column >= kLogScale && column < kLogScale + 3, grown * scale_cost);
  }
};

struct StepByGradients : Kernel, Adam {
  int64 count;
  const float *d_values, *d_sh;

  SW_INLINE void run() const {
    const int64 first = int64(block_id()) * kThreads;
    step(
        global_id() < count && moves(global_id()), sh_width,
        [&](int thread, int column) { return d_values[(first + thread) * kRow + column]; },
        [&](int thread, int c, int k) { return d_sh[((first + thread) * 3 + c) * sh_width + k]; });
  }

  SW_INLINE bool moves(int64 gaussian) const {
    float squares = 0;
    bool pushed = steps_all();
    for (int i = -1; i < 3 * sh_width / kRow; ++i) {
      const auto d = load_wide<kRow>(i < 0 ? d_values + gaussian * kRow
                                           : d_sh + gaussian * 3 * sh_width + i * kRow);
      squares += dot(d, d), pushed |= any_nonzero(d);
    }
    if (!is_finite(squares)) atomic_add(not_finite, 1);
    return pushed && is_finite(squares);
  }
};

}  // namespace splatwise

// optimizers/selective_adam.py on one parameter, with a thread for each of its numbers.
#pragma once

#include "cuda/kernel.h"

namespace splatwise {

struct SelectiveAdam : Kernel {
  int64 count, width;   // numbers in all, and in a row
  const bool* visible;  // for each row
  const float* grad;
  float *param, *exp_avg, *exp_avg_sq;
  float lr, eps, beta1, beta2;
  float gain1, gain2;  // 1 - beta, subtracted before rounding to a float

  SW_INLINE void run() const {
    const int64 i = global_id();
    if (i >= count || !visible[i / width]) return;
    const float first = beta1 * exp_avg[i] + gain1 * grad[i];
    const float second = beta2 * exp_avg_sq[i] + gain2 * grad[i] * grad[i];
    param[i] -= lr * first / (sqrt(second) + eps);
    exp_avg[i] = first, exp_avg_sq[i] = second;
  }
};

}  // namespace splatwise

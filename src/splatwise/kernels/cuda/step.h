// What lets a whole training step run without the host; see backends/step_queue.py.
#pragma once

#include "cuda/reduce.h"

namespace splatwise {

// The two RGB images that the loss compares, from the render and a grid of an 8-bit photo's pixels.
// A photo's fourth channel is premultiplied alpha or, if there is room for `weights`, a mask.
struct Target : Kernel {
  int width, height, channels, image_channels;
  const unsigned char* photo;
  int64 first_byte, row_bytes, pixel_bytes, channel_bytes;
  const float *backgrounds, *image;
  float *compared, *target, *weights;  // no `compared` where the image itself will do

  SW_INLINE void run() const {
    const int64 i = global_id();
    if (i >= int64(width) * height) return;
    const unsigned char* own = photo + first_byte + i / width * row_bytes + i % width * pixel_bytes;
    auto at = [&](int c) { return own[c * channel_bytes] / 255.0f; };
    const Floats<3> color = {at(0), at(1), at(2)};
    const float cover = channels == 4 ? at(3) : 1.0f;
    store(target, i, weights ? cover * color : color + (1.0f - cover) * load<3>(backgrounds, 0));
    store(weights, i, cover);
    if (!compared) return;
    store(compared, i, (weights ? cover : 1.0f) * load<3>(image + i * image_channels, 0));
  }
};

// `ThinSurfaces` of training/losses/surface.py, and the gradients of the planes. The image's fourth
// channel is the sum of the depths.
struct Thinness : Kernel {
  int64 count;
  float weight;  // of one pixel
  const float *image, *alpha, *distortion, *d_compared;
  float *d_image, *d_distortion;
  float* scores;  // a share for each warp

  SW_INLINE void run() const {
    const int64 i = global_id();
    float score = 0;
    if (i < count) {
      const float depth_sum = image[4 * i + 3];
      d_distortion[i] = zero_unless(depth_sum > 0, weight * alpha[i] / depth_sum);
      store(d_image, i, join(load<3>(d_compared, i), Floats<1>{}));
      score = d_distortion[i] * distortion[i];
    }
    butterfly(Floats<1>{score}).write([&](int, float sum) { scores[i / kLanes] = sum; });
  }
};

// One block, before Adam, which goes on to count in `not_finite`.
struct Report : Kernel {
  struct Row {
    int not_finite, pairs;
    float scores[kWarps];
  };

  int64 count, capacity, score_count, more_count;
  const int64* slot_ends;
  const float *scores, *more_scores;
  Row* report;
  int* stalled;

  SW_INLINE void run() const {
    float score = 0;
    for (int64 i = thread_id(); i < score_count; i += kThreads) score += scores[i];
    for (int64 i = thread_id(); i < more_count; i += kThreads) score += more_scores[i];
    butterfly(Floats<1>{score}).write([&](int, float sum) { report->scores[warp_id()] = sum; });
    if (thread_id()) return;
    const int64 pairs = slot_ends[count - 1];
    report->not_finite = 0, report->pairs = pairs < 0x7FFFFFFF ? pairs : 0x7FFFFFFF;
    if (pairs > capacity) *stalled = 1;
  }
};

}  // namespace splatwise

// L1 + SSIM, and its gradient. A block takes a patch of one image, a channel at a time, and blurs
// it through shared memory: sideways, then down.
//
// The gradient is a second blur, of SSIM's slopes by the three blurred maps that involve the image.
#pragma once

#include "cuda/reduce.h"
#include "math/ssim.h"

namespace splatwise {

struct Patches : Kernel {
  static constexpr int kWidth = 32, kHeight = 16, kMargin = kSsimRadius;
  static constexpr int kOuterWidth = kWidth + 2 * kMargin, kOuterHeight = kHeight + 2 * kMargin;

  int width, height, channels;
  float l1_weight, ssim_weight;  // of one value
  const float *image, *target;
  float* slopes;  // [I, D, 3, H, W]

  // One value of the images.
  struct Spot {
    int64 index, slope;  // in them, and of its first slope
  };

  template <int kIn, int kOut>
  struct Staged {
    float read[kIn][kOuterHeight * kOuterWidth], across[kOut][kOuterHeight * kWidth];
  };

  SW_INLINE int64 plane() const { return int64(width) * height; }

  // Blurs the kOut maps that expand() makes of the kIn values that read() gives at each spot, and
  // hands them to use(). Outside the image, all are zero.
  template <int kIn, int kOut, class Read, class Expand, class Use>
  SW_INLINE void blur(Read&& read, Expand&& expand, Use&& use) const {
    auto& staged = shared<Staged<kIn, kOut>>();
    const int across = (width + kWidth - 1) / kWidth, down = (height + kHeight - 1) / kHeight;
    const int left = block_id() % across * kWidth, top = block_id() / across % down * kHeight;
    const int64 picture = block_id() / across / down;
    const Window window;

    for (int c = 0; c < channels; ++c) {
      auto visit = [&](int x, int y, auto&& with) {
        if (x < 0 || x >= width || y < 0 || y >= height) return;
        const int64 pixel = int64(y) * width + x;
        with(Spot{(picture * plane() + pixel) * channels + c,
                  (picture * channels + c) * 3 * plane() + pixel});
      };
      for (int i = thread_id(); i < kOuterHeight * kOuterWidth; i += kThreads) {
        auto values = Floats<kIn>::zero();
        visit(left - kMargin + i % kOuterWidth, top - kMargin + i / kOuterWidth,
              [&](const Spot& spot) { values = read(spot); });
        SW_UNROLL for (int k = 0; k < kIn; ++k) staged.read[k][i] = values[k];
      }
      sync_block();
      for (int i = thread_id(); i < kOuterHeight * kWidth; i += kThreads) {
        const int centre = i / kWidth * kOuterWidth + i % kWidth + kMargin;
        const auto maps = window([&](int step) { return expand(at(staged.read, centre + step)); });
        SW_UNROLL for (int k = 0; k < kOut; ++k) staged.across[k][i] = maps[k];
      }
      sync_block();
      for (int i = thread_id(); i < kHeight * kWidth; i += kThreads) {
        visit(left + i % kWidth, top + i / kWidth, [&](const Spot& spot) {
          use(spot,
              window([&](int step) { return at(staged.across, i + (kMargin + step) * kWidth); }));
        });
      }
    }
  }

 private:
  struct Window {
    float taps[kMargin + 1];  // from the centre outwards

    SW_INLINE Window() {
      float sum = -1;
      SW_UNROLL for (int i = 0; i <= kMargin; ++i) {
        sum += 2 * (taps[i] = exp(-0.5f * square(i / kSsimSigma)));
      }
      SW_UNROLL for (int i = 0; i <= kMargin; ++i) taps[i] /= sum;
    }

    template <class Sample>
    SW_INLINE auto operator()(Sample&& sample) const {
      auto sum = taps[0] * sample(0);
      SW_UNROLL for (int i = 1; i <= kMargin; ++i) sum = sum + taps[i] * (sample(-i) + sample(i));
      return sum;
    }
  };

  template <int K, int N>
  static SW_INLINE Floats<K> at(const float (&maps)[K][N], int i) {
    Floats<K> values;
    SW_UNROLL for (int k = 0; k < K; ++k) values[k] = maps[k][i];
    return values;
  }
};

// Writes the slopes if there is room for them.
struct L1Ssim : Patches {
  float* scores;  // a share for each warp

  SW_INLINE void run() const {
    float score = 0;
    blur<2, 4>([&](const Spot& s) { return Floats<2>{image[s.index], target[s.index]}; },
               [](const Floats<2>& pair) { return ssim_maps(pair[0], pair[1]); },
               [&](const Spot& s, const Floats<4>& blurred) {
                 const Ssim<float> ssim(blurred);
                 score +=
                     l1_weight * abs(image[s.index] - target[s.index]) + ssim_weight * ssim.value;
                 for (int k = 0; slopes && k < 3; ++k)
                   slopes[s.slope + k * plane()] = ssim.slopes[k];
               });
    butterfly(Floats<1>{score}).write([&](int, float sum) { scores[global_id() / kLanes] = sum; });
  }
};

struct L1SsimBackward : Patches {
  const float* d_score;
  const float* weights;  // that each pixel of the image was multiplied by, if any
  float* d_image;

  SW_INLINE void run() const {
    blur<3, 3>(
        [&](const Spot& s) {
          return Floats<3>{slopes[s.slope], slopes[s.slope + plane()],
                           slopes[s.slope + 2 * plane()]};
        },
        [](const Floats<3>& maps) { return maps; },
        [&](const Spot& s, const Floats<3>& blurred) {
          const float x = image[s.index], y = target[s.index], sign = (x > y) - (x < y);
          const float scale = weights ? *d_score * weights[s.index / channels] : *d_score;
          d_image[s.index] =
              scale * (l1_weight * sign + ssim_weight * ssim_maps_backward(x, y, blurred));
        });
  }
};

}  // namespace splatwise

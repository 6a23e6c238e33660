// What evaluation along rays starts from: the Gaussians and the pixels' rays, in camera space.
#pragma once

#include "cuda/scene.h"

namespace splatwise {

struct Localize : Scene {
  float* frames;

  SW_INLINE void run() const {
    own_row([&](const Row& r) {
      store(frames, r.index, LocalView<float>(mean(r), shape(r), pose(r)).frame());
    });
  }
};

struct LocalizeBackward : Scene {
  const float* d_frames;

  SW_INLINE void run() const {
    backward<false>([&](const Row& r) -> RowGradient {
      const Floats<12> d_frame = load<12>(d_frames, r.index);
      if (!any_nonzero(d_frame)) return {};
      return {LocalView<float>(mean(r), shape(r), pose(r)).backward(d_frame)};
    });
  }
};

struct CastRays : Kernel, Lenses<false> {
  int64 pixels;  // of all the images
  float* directions;

  SW_INLINE void run() const {
    const int64 pixel = global_id(), line = pixel / width;
    if (pixel >= pixels) return;
    const Floats<2> centre = {pixel % width + 0.5f, line % height + 0.5f};
    store(directions, pixel, lens_of(line / height).ray(centre));
  }
};

}  // namespace splatwise

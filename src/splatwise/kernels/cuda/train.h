// The two ends of the fused training step, with a thread for each Gaussian. The rows are dense,
// which spares the host a wait for their number.
//
//   Preprocess  activations, projection and SH
//   Learn   SH and projection backward, the tallies and Adam, on the Gaussians that got a gradient
#pragma once

#include "cuda/adam.h"
#include "cuda/scene.h"

namespace splatwise {

template <int kDegree>
struct RenderView : Kernel, Lenses<true> {
  static constexpr int kUsed = (kDegree + 1) * (kDegree + 1) - 1;  // coefficients after the first

  int64 count;
  const float *viewmat, *eye;
  float eps2d;
  bool antialiased;

  SW_INLINE Preprocessed<float> preprocess(const float* row) const {
    return {load_wide<kSh0>(row), Pose<float>::of(viewmat), lens_of(0), eps2d, antialiased};
  }

  SW_INLINE Normalized<float, 3> direction(const Floats<3>& mean) const {
    return Normalized<float, 3>(mean - load<3>(eye, 0), kLeastViewDistance);
  }

  // The functions that go with `State.sh`.
  static SW_INLINE Floats<kUsed> basis(const Floats<3>& unit) {
    Floats<kUsed + 1> functions;
    for_each_harmonic(unit, kDegree, [&](int k, float y) { functions[k] = y; });
    return part<1, kUsed>(functions);
  }
};

// Of a culled row it writes only the placement, and a negative red for Learn to know it by.
template <int kDegree>
struct Preprocess : RenderView<kDegree>, Placement {
  using RenderView<kDegree>::kUsed;

  const float *values, *sh;
  int sh_width;
  float *shapes, *opacities, *colors;

  SW_INLINE void run() const {
    const int64 i = global_id();
    if (i >= this->count) return;
    const Preprocessed<float> p = this->preprocess(values + i * kRow);
    if (!place(i, this->lens_of(0), p.is_sound(), p.ewa.local.pixel, p.ewa.point[2], p.radii())) {
      colors[3 * i] = -1;
      return;
    }
    store(shapes, i, p.screen.conic);
    opacities[i] = p.opacity;

    Floats<3> color = kShConstant * load_wide<3>(values + i * kRow + kSh0);
    SW_UNROLL for (int c = 0; c < 3; ++c) {
      color[c] += 0.5f;
      if constexpr (kDegree > 0) {
        color[c] += dot(this->basis(this->direction(p.ewa.mean).unit),
                        load_wide<kUsed>(sh + (i * 3 + c) * sh_width));
      }
      colors[3 * i + c] = color[c] < 0 ? 0 : color[c];  // NaN stays, for the compositor to skip
    }
  }
};

template <int kDegree>
struct BackwardAndStep : RenderView<kDegree>, Adam {
  using RenderView<kDegree>::kUsed;

  float* statistics;
  const float *colors, *d_means2d, *d_shapes, *d_opacities, *d_colors, *absgrads;

  // One Gaussian's. That of its harmonics is the outer product of the last two.
  struct Gradient {
    Floats<kRow> row;
    Floats<3> color;
    float basis[kUsed + 2 - kUsed % 2];  // an odd size in all keeps the banks apart
  };

  struct Staged {
    Gradient of[kThreads];
  };

  SW_INLINE void run() const {
    Staged& staged = shared<Staged>();
    const int64 i = global_id();
    bool moves = i < this->count && steps_all();
    Gradient d = {};
    if (i < this->count && !(colors[3 * i] < 0)) {
      statistics[i * kStatistics + kDrawn] += 1;
      if (any_nonzero(load<3>(d_colors, i)) || d_opacities[i] != 0) moves = pull_back(i, d);
    }
    if (moves) staged.of[thread_id()] = d;
    sync_warp();
    step(
        moves, kUsed, [&](int thread, int column) { return staged.of[thread].row[column]; },
        [&](int thread, int c, int k) {
          return staged.of[thread].color[c] * staged.of[thread].basis[k];
        });
  }

  // Tallies, and returns whether the gradient is finite.
  SW_INLINE bool pull_back(int64 i, Gradient& d) const {
    const Lens lens = this->lens_of(0);
    const Preprocessed<float> p = this->preprocess(values + i * kRow);
    const Floats<2> d_pixel = load<2>(d_means2d, i);
    SW_UNROLL for (int c = 0; c < 3; ++c) {
      d.color[c] = zero_unless(colors[3 * i + c] > 0, d_colors[3 * i + c]);
    }
    d.row = p.backward(lens, d_pixel, load<3>(d_shapes, i), d_opacities[i], d.color);
    if constexpr (kDegree > 0) shade_backward(i, p.ewa.mean, d);

    if (!is_finite(dot(d.row, d.row))) {
      atomic_add(not_finite, 1);
      return false;
    }
    const Floats<kStatistics> counted = {length_on_screen(lens, d_pixel),
                                         length_on_screen(lens, load<2>(absgrads, i)), 0.0f, 1.0f};
    if (all_finite(counted)) store(statistics, i, load<kStatistics>(statistics, i) + counted);
    return true;
  }

  // Writes the basis, and adds what reaches the mean through the view direction.
  SW_INLINE void shade_backward(int64 i, const Floats<3>& mean, Gradient& d) const {
    const Normalized<float, 3> view = this->direction(mean);
    const Floats<kUsed> basis = this->basis(view.unit);
    SW_UNROLL for (int k = 0; k < kUsed; ++k) d.basis[k] = basis[k];

    auto d_basis = Floats<kUsed>::zero();
    SW_UNROLL for (int c = 0; c < 3; ++c) {
      d_basis = d_basis + d.color[c] * load_wide<kUsed>(sh + (i * 3 + c) * sh_width);
    }
    const Floats<3> d_mean =
        view.backward(harmonics_backward(view.unit, kDegree, join(Floats<1>{}, d_basis).at));
    SW_UNROLL for (int k = 0; k < 3; ++k) d.row[kMean + k] += d_mean[k];
  }
};

}  // namespace splatwise

// The two ends of the training step, with a thread for each Gaussian. The rows are dense, which
// spares the host a wait for their number.
//
//   Preprocess          activations, projection and SH
//   PreprocessBackward  their backward pass and the densification statistics, on the Gaussians
//                       that got a gradient; then Adam, or in a batch a sum of the gradients
#pragma once

#include "cuda/adam.h"
#include "cuda/scene.h"

namespace splatwise {

template <int kDegree, bool kPinhole, bool kNormals>
struct RenderView : Kernel, Lenses<kPinhole> {
  static constexpr int kUsed = (kDegree + 1) * (kDegree + 1) - 1;  // coefficients after the first

  int64 count;
  const float *viewmat, *eye;
  float eps2d;
  bool antialiased, has_depth;
  int channels;

  SW_INLINE ViewSettings settings() const {
    return {viewmat, this->lens_of(0), eps2d, antialiased, kNormals};
  }

  SW_INLINE Floats<3> offset(const Floats<3>& mean) const { return mean - load<3>(eye, 0); }

  SW_INLINE Normalized<float, 3> direction(const Floats<3>& mean) const {
    return Normalized<float, 3>(offset(mean), kLeastViewDistance);
  }

  // The functions that go with `State.sh`.
  static SW_INLINE Floats<kUsed> basis(const Floats<3>& unit) {
    Floats<kUsed + 1> functions;
    for_each_harmonic(unit, kDegree, [&](int k, float y) { functions[k] = y; });
    return part<1, kUsed>(functions);
  }
};

// Of a culled row it writes only the placement, and a negative red to mark it for the backward
// pass.
template <class Primitive, int kDegree, bool kPinhole, bool kNormals>
struct Preprocess : RenderView<kDegree, kPinhole, kNormals>, Placement {
  using RenderView<kDegree, kPinhole, kNormals>::kUsed;

  const float *values, *sh;
  int sh_width;
  bool sorts_by_distance;
  float *shapes, *opacities, *colors;

  SW_INLINE void run() const {
    const int64 i = global_id();
    if (i >= this->count) return;
    const ViewSettings view = this->settings();
    const Primitive p(load_wide<kSh0>(values + i * kRow), view);
    float* own = colors + i * this->channels;
    if (!place(i, view.lens, p.is_sound(view.lens), p.pixel(), p.depth(), p.radii())) {
      own[0] = -1;
      return;
    }
    store(shapes, i, p.footprint());
    opacities[i] = p.opacity;
    if (sorts_by_distance) {
      depths[i] = sqrt(dot(this->offset(p.own.mean), this->offset(p.own.mean)));
    }
    if constexpr (kNormals) store(own + kNormalChannel, 0, p.normal(view.lens));
    if (this->has_depth) own[this->channels - 1] = p.depth();

    Floats<3> color = kShConstant * load_wide<3>(values + i * kRow + kSh0);
    SW_UNROLL for (int c = 0; c < 3; ++c) {
      color[c] += 0.5f;
      if constexpr (kDegree > 0) {
        color[c] += dot(this->basis(this->direction(p.own.mean).unit),
                        load_wide<kUsed>(sh + (i * 3 + c) * sh_width));
      }
      own[c] = color[c] < 0 ? 0 : color[c];  // NaN stays, for the compositor to skip
    }
  }
};

// With `d_values` and `d_sh` it adds to those, and does not step.
template <class Primitive, int kDegree, bool kPinhole, bool kNormals, bool kToCamera>
struct PreprocessBackward : RenderView<kDegree, kPinhole, kNormals>, Adam {
  using RenderView<kDegree, kPinhole, kNormals>::kUsed;

  float batch;
  float *statistics, *d_values, *d_sh;
  float* camera_shares;  // [warps, kCameraFloats]
  const float *colors, *d_means2d, *d_shapes, *d_opacities, *d_colors, *absgrads;
  const int* stalled;  // see backends/step_queue.py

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
    if (stalled && *stalled) return;
    Staged& staged = shared<Staged>();
    const int64 i = global_id();
    bool moves = i < this->count && !d_values && steps_all();
    Gradient d = {};
    auto d_camera = Floats<kCameraFloats>::zero();
    if (i < this->count && !(colors[i * this->channels] < 0)) {
      statistics[i * kStatistics + kDrawn] += 1;
      if (got_gradient(i)) moves = pull_back(i, d, d_camera);
    }
    if constexpr (kToCamera) {
      float* share = camera_shares + i / kLanes * kCameraFloats;
      reduce_scatter(d_camera).write([&](int k, float total) { share[k] = total; });
    }
    if (d_values) {
      if (moves) accumulate(i, d);
      return;
    }
    if (moves) staged.of[thread_id()] = d;
    sync_warp();
    step(
        moves, kUsed, [&](int thread, int column) { return staged.of[thread].row[column]; },
        [&](int thread, int c, int k) {
          return staged.of[thread].color[c] * staged.of[thread].basis[k];
        });
  }

  SW_INLINE bool got_gradient(int64 i) const {
    bool found = d_opacities[i] != 0;
    for (int c = 0; !found && c < this->channels; ++c)
      found = d_colors[i * this->channels + c] != 0;
    return found;
  }

  // Gathers the statistics, and returns whether the gradient is finite.
  SW_INLINE bool pull_back(int64 i, Gradient& d, Floats<kCameraFloats>& d_camera) const {
    const ViewSettings view = this->settings();
    const Primitive p(load_wide<kSh0>(values + i * kRow), view);
    const float *own = colors + i * this->channels, *d_own = d_colors + i * this->channels;
    SW_UNROLL for (int c = 0; c < 3; ++c) d.color[c] = zero_unless(own[c] > 0, d_own[c]);
    const typename Primitive::Gradient given = {
        load<2>(d_means2d, i),
        load<Primitive::kShapeFloats>(d_shapes, i),
        d.color,
        load<3>(kNormals ? d_own + kNormalChannel : nullptr, 0),
        d_opacities[i],
        this->has_depth ? d_own[this->channels - 1] : 0.0f};
    const auto pulled = p.backward(view, given);
    auto d_offset = Floats<3>::zero();
    if constexpr (kDegree > 0) d_offset = shade_backward(i, p.own.mean, d);
    d.row = pulled.row;
    SW_UNROLL for (int k = 0; k < 3; ++k) d.row[kMean + k] += d_offset[k];

    if (!is_finite(dot(d.row, d.row))) {
      atomic_add(not_finite, 1);
      return false;
    }
    d_camera = join(pulled.camera, -1.0f * d_offset);
    const auto counted =
        statistics_of(view.lens, batch, p.shift_gradient(given), load<2>(absgrads, i));
    if (all_finite(counted)) store(statistics, i, load<kStatistics>(statistics, i) + counted);
    return true;
  }

  // Writes the basis, and returns the gradient that reaches the mean through the view direction.
  SW_INLINE Floats<3> shade_backward(int64 i, const Floats<3>& mean, Gradient& d) const {
    const Normalized<float, 3> sight = this->direction(mean);
    const Floats<kUsed> basis = this->basis(sight.unit);
    SW_UNROLL for (int k = 0; k < kUsed; ++k) d.basis[k] = basis[k];

    auto d_basis = Floats<kUsed>::zero();
    SW_UNROLL for (int c = 0; c < 3; ++c) {
      d_basis = d_basis + d.color[c] * load_wide<kUsed>(sh + (i * 3 + c) * sh_width);
    }
    return sight.backward(harmonics_backward(sight.unit, kDegree, join(Floats<1>{}, d_basis).at));
  }

  SW_INLINE void accumulate(int64 i, const Gradient& d) const {
    store_wide(d_values + i * kRow, load_wide<kRow>(d_values + i * kRow) + d.row);
    if constexpr (kDegree > 0) {
      if (sh_rate == 0) return;
      SW_UNROLL for (int c = 0; c < 3; ++c) {
        float* sums = d_sh + (i * 3 + c) * sh_width;
        store_wide(sums, load_wide<kUsed>(sums) + d.color[c] * load<kUsed>(d.basis, 0));
      }
    }
  }
};

}  // namespace splatwise

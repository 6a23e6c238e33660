// The two ends of the training step, for 3DGS and 2DGS.
//
//   preprocess           activations, projection and SH
//   preprocess_backward  their backward pass and the densification statistics, on the Gaussians
//                        that got a gradient; then Adam, or in a batch a sum of the gradients
//   adam                 Adam by that sum
//
// Geometry runs with a Gaussian in each lane. The harmonics run along each Gaussian's own row.
#include <atomic>

#include "cpu/adam.h"
#include "cpu/scene.h"

namespace splatwise {
namespace {

constexpr float kNoGradient[kRow] = {};

struct RenderView {
  Model model;
  Rows rows;
  ViewSettings view;
  const float* eye;
  int degree, sh_used;  // the coefficients after the first
  int channels;
  bool has_depth;

  explicit RenderView(const Arguments& a)
      : model(a),
        rows(a),
        view{a.array<const float>("viewmat", 16), Lenses(a, 1)[0], a.real("eps2d"),
             a.flag("antialiased"), a.flag("has_normals")},
        eye(a.array<const float>("eye", 3)),
        degree(a.integer("degree")),
        sh_used(square(degree + 1) - 1),
        channels(a.integer("channels")),
        has_depth(a.flag("has_depth")) {
    if (sh_used > model.sh_width) throw std::invalid_argument("the model lacks that SH degree");
    if (channels < 3 + 3 * view.has_normals + has_depth) {
      throw std::invalid_argument("there are too few channels");
    }
  }

  SW_INLINE Vec<Float, kSh0> values_of(const Picks& gaussians) const {
    return gather<kSh0>(gaussians.in(model.values, kRow));
  }

  SW_INLINE Vec<Float, 3> offset(const Vec<Float, 3>& mean) const {
    return mean - Vec<Float, 3>{eye[0], eye[1], eye[2]};
  }

  SW_INLINE Normalized<Float, 3> direction(const Vec<Float, 3>& mean) const {
    return Normalized(offset(mean), kLeastViewDistance);
  }

  // A row for each lane, laid out like one channel's coefficients.
  struct ShRows {
    alignas(64) float at[kLanes][kMaxShWidth];

    SW_INLINE auto rows() {
      return [this](int lane) { return at[lane]; };
    }
  };

  SW_INLINE void write_basis(const Vec<Float, 3>& unit, ShRows& basis) const {
    Float functions[kMaxShWidth + 1];
    const int width = ceil_div(sh_used, kLanes) * kLanes;
    std::fill(functions + 1 + sh_used, functions + 1 + width, 0.0f);
    for_each_harmonic(unit, degree, [&](int k, Float y) { functions[k] = y; });
    for (int i = 0; i < width; i += 4) scatter<4>(functions + 1 + i, basis.rows(), kLanes, i);
  }

  SW_INLINE const float* sh_of(int64_t gaussian, int channel) const {
    return model.sh + gaussian * model.sh_floats() + channel * model.sh_width;
  }
};

// Like the projection kernels, it writes `drawn` or the rest.
template <class Primitive>
struct Preprocess : RenderView {
  Placement placement;
  bool sorts_by_distance;
  float *shapes, *opacities, *colors;

  explicit Preprocess(const Arguments& a)
      : RenderView(a),
        placement(a, rows.count),
        sorts_by_distance(a.flag("sorts_by_distance")),
        shapes(a.optional<float>("shapes", rows.count * Primitive::kShapeFloats)),
        opacities(a.optional<float>("opacities", rows.count)),
        colors(a.optional<float>("colors", rows.count * channels)) {}

  void run() const {
    rows.for_each_span([&](const Span& span) {
      rows.for_each_group(span, 0, kEveryRow, [&](const Group& group) { preprocess(group); });
    });
  }

  SW_INLINE void preprocess(const Group& group) const {
    const auto& [out, gaussians] = group;
    for (int lane = 0; colors && sh_used && lane < kLanes; ++lane) {
      for (int c = 0; c < 3; ++c) __builtin_prefetch(sh_of(gaussians.at[lane], c));
    }
    const Primitive p(values_of(gaussians), view);
    const Float depth = p.depth();
    placement.write(out, p.is_sound(view.lens), p.pixel(), depth, p.radii());
    if (!colors) return;
    out.store(shapes, p.footprint());
    out.store(opacities, Vec<Float, 1>{p.opacity});
    if (sorts_by_distance) {
      out.store(placement.depths, Vec<Float, 1>{sqrt(dot(offset(p.own.mean), offset(p.own.mean)))});
    }
    if (view.has_normals) {
      scatter<3>(p.normal(view.lens).at, out.in(colors + kNormalChannel, channels), out.count);
    }
    if (has_depth) scatter<1>(&depth, out.in(colors + channels - 1, channels), out.count);
    shade(group, p.own.mean);
  }

  SW_INLINE void shade(const Group& group, const Vec<Float, 3>& mean) const {
    ShRows basis;
    write_basis(direction(mean).unit, basis);
    for (int lane = 0; lane < group.rows.count; ++lane) {
      const int64_t gaussian = group.gaussians.at[lane];
      auto sums = Vec<Float, 3>::zero();
      for (int i = 0; i < sh_used; i += kLanes) {
        Float y = Float::load(basis.at[lane] + i);
        SW_UNROLL for (int c = 0; c < 3; ++c) sums[c] += y * Float::load(sh_of(gaussian, c) + i);
      }
      Quad color = kShConstant * load_quad(model.values + gaussian * kRow + kSh0) + 0.5f +
                   sum_four(sums[0], sums[1], sums[2], sums[2]);
      store_quad<3>(colors + group.rows.at[lane] * channels, color < 0 ? 0 : color);
    }
  }
};

// With `d_values` and `d_sh` it adds to those, and does not step.
template <class Primitive, bool kToCamera>
struct PreprocessBackward : RenderView {
  using CameraGradient = Vec<Float, kCameraFloats>;

  Adam adam;
  float batch;
  float *statistics, *d_values, *d_sh, *d_camera;
  const float *colors, *d_means2d, *d_shapes, *d_opacities, *d_colors, *absgrads;

  explicit PreprocessBackward(const Arguments& a)
      : RenderView(a),
        adam(a, model),
        batch(a.real("batch")),
        statistics(a.array<float>("statistics", model.size * kStatistics)),
        d_values(a.optional<float>("d_values", model.size * kRow)),
        d_sh(d_values ? a.array<float>("d_sh", model.size * model.sh_floats()) : nullptr),
        d_camera(kToCamera ? a.array<float>("d_camera", kCameraFloats) : nullptr),
        colors(a.array<const float>("colors", rows.count * channels)),
        d_means2d(a.array<const float>("d_means2d", rows.count * 2)),
        d_shapes(a.array<const float>("d_shapes", rows.count * Primitive::kShapeFloats)),
        d_opacities(a.array<const float>("d_opacities", rows.count)),
        d_colors(a.array<const float>("d_colors", rows.count * channels)),
        absgrads(a.optional<const float>("absgrads", rows.count * 2)) {}

  // Returns how many gradients were not finite.
  int64_t run() const {
    std::atomic<int64_t> not_finite = 0;
    CameraSums<kCameraFloats> camera_sums(rows, kToCamera);
    auto got_gradient = [&](int64_t row) {
      statistics[rows.ids[row] * kStatistics + kDrawn] += 1;
      return d_opacities[row] != 0 || any_nonzero(d_colors, row, channels);
    };
    rows.for_each_span([&](const Span& span) {
      auto sums = CameraGradient::zero();
      rows.for_each_group(span, 0, got_gradient, [&](const Group& group) {
        if (int count = backward(group, sums)) not_finite += count;
      });
      if constexpr (kToCamera) camera_sums.keep(span, 0, sums.at);
      for (int64_t i = span.first; !d_values && adam.steps_all() && i < span.end; ++i) {
        if (!adam.has_stepped(i)) adam.step(i, kNoGradient, sh_used, [](int, int) { return 0.0f; });
      }
    });
    for (int k = 0; kToCamera && k < kCameraFloats; ++k) d_camera[k] = camera_sums.total(0, k);
    return not_finite;
  }

  SW_INLINE int backward(const Group& group, CameraGradient& camera_sums) const {
    const auto& [in, gaussians] = group;
    const Primitive p(values_of(gaussians), view);
    const auto given = raster_gradient(in);
    auto d = p.backward(view, given);
    ShRows basis;
    auto d_offset = Vec<Float, 3>::zero();
    if (sh_used) d_offset = shade_backward(gaussians, p.own.mean, given.color, basis);
    SW_UNROLL for (int i = 0; i < 3; ++i) d.row[kMean + i] += d_offset[i];

    const Mask finite = is_finite(dot(d.row, d.row));
    const auto counted =
        statistics_of(view.lens, batch, p.shift_gradient(given), in.load<2>(absgrads));
    gaussians.add(statistics, zero_unless(finite & all_finite(counted), counted));
    if constexpr (kToCamera) {
      const CameraGradient share = join(d.camera, Float(-1.0f) * d_offset);
      camera_sums = camera_sums + zero_unless(finite & in.used(), share);
    }

    alignas(64) float d_rows[kLanes][kRow];
    scatter<kRow>(d.row.at, [&](int lane) { return d_rows[lane]; }, kLanes);
    for (int lane = 0; lane < in.count; ++lane) {
      // On the Z curve, the next group's Gaussians most likely follow these.
      prefetch(std::min(gaussians.at[lane] + 3 * kLanes / 2, model.size - 1));
      auto d_coefficients = [&](int c, int i) {
        return given.color[c][lane] * Float::load(basis.at[lane] + i);
      };
      if (!(finite.bits() >> lane & 1)) {
        if (!d_values) adam.pass_over(gaussians.at[lane]);
      } else if (d_values) {
        accumulate(gaussians.at[lane], d_rows[lane], d_coefficients);
      } else {
        adam.step(gaussians.at[lane], d_rows[lane], sh_used, d_coefficients);
      }
    }
    return std::popcount((in.used() & !finite).bits());
  }

  SW_INLINE void prefetch(int64_t gaussian) const {
    __builtin_prefetch(model.values + gaussian * kRow);
    if (!d_values) return adam.prefetch(gaussian, sh_used);
    __builtin_prefetch(d_values + gaussian * kRow, 1);
    for (int i = 0; sh_used && i < model.sh_floats(); i += 16) {
      __builtin_prefetch(sh_of(gaussian, 0) + i);
      if (adam.moves_sh()) __builtin_prefetch(d_sh + gaussian * model.sh_floats() + i, 1);
    }
  }

  SW_INLINE typename Primitive::Gradient raster_gradient(const Picks& in) const {
    const Vec<Float, 3> color = gather<3>(in.in(colors, channels));
    Vec<Float, 3> d_color = gather<3>(in.in(d_colors, channels)), d_normal = Vec<Float, 3>::zero();
    SW_UNROLL for (int i = 0; i < 3; ++i) d_color[i] = zero_unless(color[i] > 0.0f, d_color[i]);
    if (view.has_normals) d_normal = gather<3>(in.in(d_colors + kNormalChannel, channels));
    Float d_depth = 0.0f;
    if (has_depth) d_depth = gather<1>(in.in(d_colors + channels - 1, channels))[0];
    return {in.load<2>(d_means2d),
            in.load<Primitive::kShapeFloats>(d_shapes),
            d_color,
            d_normal,
            in.load<1>(d_opacities)[0],
            d_depth};
  }

  template <class ShGradient>
  SW_INLINE void accumulate(int64_t gaussian, const float* d_row, ShGradient&& d_more) const {
    auto add = [](float* sum, Float more) { (Float::load(sum) + more).store(sum); };
    for (int i = 0; i < kRow; i += kLanes)
      add(d_values + gaussian * kRow + i, Float::load(d_row + i));
    for (int i = 0; adam.moves_sh() && i < sh_used; i += kLanes) {
      SW_UNROLL for (int c = 0; c < 3; ++c) {
        add(d_sh + gaussian * model.sh_floats() + c * model.sh_width + i, d_more(c, i));
      }
    }
  }

  // Writes the basis, and returns the gradient that reaches the mean through the view direction.
  SW_INLINE Vec<Float, 3> shade_backward(const Picks& gaussians, const Vec<Float, 3>& mean,
                                         const Vec<Float, 3>& d_color, ShRows& basis) const {
    Normalized<Float, 3> sight = direction(mean);
    write_basis(sight.unit, basis);

    ShRows d_rows;
    for (int lane = 0; lane < kLanes; ++lane) {
      for (int i = 0; i < sh_used; i += kLanes) {
        auto share = [&](int c) {
          return d_color[c][lane] * Float::load(sh_of(gaussians.at[lane], c) + i);
        };
        (share(0) + share(1) + share(2)).store(d_rows.at[lane] + i);
      }
    }
    Float d_basis[kMaxShWidth + 1];
    gather_many(d_basis + 1, whole_quads(sh_used), d_rows.rows());
    d_basis[0] = 0.0f;
    return sight.backward(harmonics_backward(sight.unit, degree, d_basis));
  }
};

struct StepByGradients {
  static constexpr int64_t kSpan = 1024;

  int threads;
  Model model;
  Adam adam;
  const float *d_values, *d_sh;

  explicit StepByGradients(const Arguments& a)
      : threads(a.threads()),
        model(a),
        adam(a, model),
        d_values(a.array<const float>("d_values", model.size * kRow)),
        d_sh(a.array<const float>("d_sh", model.size * model.sh_floats())) {}

  int64_t run() const {
    std::atomic<int64_t> not_finite = 0;
    parallel_for(threads, ceil_div(model.size, kSpan), [&](int64_t span) {
      for (int64_t i = span * kSpan; i < std::min((span + 1) * kSpan, model.size); ++i) {
        const float *row = d_values + i * kRow, *sh_row = d_sh + i * model.sh_floats();
        Float squares = 0.0f, largest = 0.0f;
        for (int k = 0; k < kRow + adam.moves_sh() * model.sh_floats(); k += kLanes) {
          Float gradient = Float::load(k < kRow ? row + k : sh_row + k - kRow);
          squares += gradient * gradient;
          largest = max(largest, abs(gradient));
        }
        if (any(!is_finite(squares))) {
          ++not_finite;
        } else if (adam.steps_all() || any(largest > 0.0f)) {
          adam.step(i, row, model.sh_width,
                    [&](int c, int k) { return Float::load(sh_row + c * model.sh_width + k); });
        }
      }
    });
    return not_finite;
  }
};

template <class Primitive>
Work launch_backward(const Arguments& a) {
  return a.has("d_camera") ? launch<PreprocessBackward<Primitive, true>>(a)
                           : launch<PreprocessBackward<Primitive, false>>(a);
}

using Gaussian = PreprocessedGaussian<Float>;
using Surfel = PreprocessedSurfel<Float>;

const Export kExports[] = {{"gaussian_preprocess", launch<Preprocess<Gaussian>>},
                           {"gaussian_preprocess_backward", launch_backward<Gaussian>},
                           {"surfel_preprocess", launch<Preprocess<Surfel>>},
                           {"surfel_preprocess_backward", launch_backward<Surfel>},
                           {"adam", launch<StepByGradients>}};

}  // namespace
}  // namespace splatwise

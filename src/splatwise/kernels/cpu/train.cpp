// The two ends of the fused training step, and Adam alone for the autograd step.
//
//   expose  activations, projection and SH
//   learn   SH and projection backward, the tallies and Adam, on the Gaussians that got a gradient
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
  Lens lens;
  const float *viewmat, *eye;
  float blur;
  bool antialiased;
  int degree, sh_used;  // the coefficients after the first

  explicit RenderView(const Arguments& a)
      : model(a),
        rows(a),
        lens(Lenses(a, 1)[0]),
        viewmat(a.array<const float>("viewmat", 16)),
        eye(a.array<const float>("eye", 3)),
        blur(a.real("eps2d")),
        antialiased(a.flag("antialiased")),
        degree(a.integer("degree")),
        sh_used(square(degree + 1) - 1) {
    if (sh_used > model.sh_width) throw std::invalid_argument("the model lacks that SH degree");
  }

  SW_INLINE Preprocessed<Float> project(const Picks& gaussians) const {
    return {gather<kSh0>(gaussians.in(model.values, kRow)), Pose<Float>::of(viewmat), lens, blur,
            antialiased};
  }

  SW_INLINE Normalized<Float, 3> direction(const Vec<Float, 3>& mean) const {
    return Normalized(mean - Vec<Float, 3>{eye[0], eye[1], eye[2]}, kLeastViewDistance);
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
struct Preprocess : RenderView {
  Placement placement;
  float *conics, *opacities, *colors;

  explicit Preprocess(const Arguments& a)
      : RenderView(a),
        placement(a, rows.count),
        conics(a.optional<float>("shapes", rows.count * 3)),
        opacities(a.optional<float>("opacities", rows.count)),
        colors(a.optional<float>("colors", rows.count * 3)) {}

  void run() const {
    rows.for_each_span([&](const Span& span) {
      rows.for_each_group(span, 0, kEveryRow, [&](const Group& group) { preprocess(group); });
    });
  }

  SW_INLINE void preprocess(const Group& group) const {
    for (int lane = 0; colors && sh_used && lane < kLanes; ++lane) {
      for (int c = 0; c < 3; ++c) __builtin_prefetch(sh_of(group.gaussians.at[lane], c));
    }
    const Preprocessed<Float> p = project(group.gaussians);
    placement.write(group.rows, p.is_sound(), p.ewa.local.pixel, p.ewa.point[2], p.radii());
    if (!colors) return;
    group.rows.store(conics, p.screen.conic);
    group.rows.store(opacities, Vec<Float, 1>{p.opacity});

    ShRows basis;
    write_basis(direction(p.ewa.mean).unit, basis);
    for (int lane = 0; lane < group.rows.count; ++lane) {
      const int64_t gaussian = group.gaussians.at[lane];
      auto sums = Vec<Float, 3>::zero();
      for (int i = 0; i < sh_used; i += kLanes) {
        Float y = Float::load(basis.at[lane] + i);
        SW_UNROLL for (int c = 0; c < 3; ++c) sums[c] += y * Float::load(sh_of(gaussian, c) + i);
      }
      Quad color = kShConstant * load_quad(model.values + gaussian * kRow + kSh0) + 0.5f +
                   sum_four(sums[0], sums[1], sums[2], sums[2]);
      store_quad<3>(colors + group.rows.at[lane] * 3, color < 0 ? 0 : color);
    }
  }
};

struct BackwardAndStep : RenderView {
  Adam adam;
  float* statistics;
  const float *colors, *d_means2d, *d_conics, *d_opacities, *d_colors, *absgrads;

  explicit BackwardAndStep(const Arguments& a)
      : RenderView(a),
        adam(a, model),
        statistics(a.array<float>("statistics", model.size * kStatistics)),
        colors(a.array<const float>("colors", rows.count * 3)),
        d_means2d(a.array<const float>("d_means2d", rows.count * 2)),
        d_conics(a.array<const float>("d_shapes", rows.count * 3)),
        d_opacities(a.array<const float>("d_opacities", rows.count)),
        d_colors(a.array<const float>("d_colors", rows.count * 3)),
        absgrads(a.optional<const float>("absgrads", rows.count * 2)) {}

  int64_t run() const {
    std::atomic<int64_t> not_finite = 0;
    auto got_gradient = [&](int64_t row) {
      statistics[rows.ids[row] * kStatistics + kDrawn] += 1;
      return any_nonzero(d_colors, row, 3) | (d_opacities[row] != 0);
    };
    rows.for_each_span([&](const Span& span) {
      rows.for_each_group(span, 0, got_gradient, [&](const Group& group) {
        if (int count = backward_and_step(group)) not_finite += count;
      });
      for (int64_t i = span.first; adam.steps_all() && i < span.end; ++i) {
        if (!adam.has_stepped(i)) adam.step(i, kNoGradient, sh_used, [](int, int) { return 0.0f; });
      }
    });
    return not_finite;
  }

  // Returns how many gradients were not finite.
  SW_INLINE int backward_and_step(const Group& group) const {
    const auto& [in, gaussians] = group;
    for (int lane = 0; lane < kLanes; ++lane) adam.prefetch(gaussians.at[lane], sh_used);
    const Preprocessed<Float> p = project(gaussians);

    Vec<Float, 2> d_pixel = in.load<2>(d_means2d);
    Vec<Float, 3> color = in.load<3>(colors), d_color = in.load<3>(d_colors);
    SW_UNROLL for (int i = 0; i < 3; ++i) d_color[i] = zero_unless(color[i] > 0.0f, d_color[i]);
    auto d = p.backward(lens, d_pixel, in.load<3>(d_conics), in.load<1>(d_opacities)[0], d_color);
    ShRows basis;
    if (sh_used) {
      Vec<Float, 3> d_mean = shade_backward(gaussians, p.ewa.mean, d_color, basis);
      SW_UNROLL for (int i = 0; i < 3; ++i) d[kMean + i] += d_mean[i];
    }

    Mask finite = is_finite(dot(d, d));
    Vec<Float, kStatistics> counted = {length_on_screen(lens, d_pixel),
                                       length_on_screen(lens, in.load<2>(absgrads)), 0.0f, 1.0f};
    gaussians.add(statistics, zero_unless(finite & all_finite(counted), counted));

    alignas(64) float d_rows[kLanes][kRow];
    scatter<kRow>(d.at, [&](int lane) { return d_rows[lane]; }, kLanes);
    for (int lane = 0; lane < in.count; ++lane) {
      if (finite.bits() >> lane & 1) {
        adam.step(gaussians.at[lane], d_rows[lane], sh_used,
                  [&](int c, int i) { return d_color[c][lane] * Float::load(basis.at[lane] + i); });
      } else {
        adam.pass_over(gaussians.at[lane]);
      }
    }
    return std::popcount((in.used() & !finite).bits());
  }

  // Writes the basis, and returns the gradient that reaches the mean through the view direction.
  SW_INLINE Vec<Float, 3> shade_backward(const Picks& gaussians, const Vec<Float, 3>& mean,
                                         const Vec<Float, 3>& d_color, ShRows& basis) const {
    Normalized<Float, 3> view = direction(mean);
    write_basis(view.unit, basis);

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
    return view.backward(harmonics_backward(view.unit, degree, d_basis));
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
        for (int k = 0; k < kRow + model.sh_floats(); k += kLanes) {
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

const Export kExports[] = {{"preprocess", launch<Preprocess>},
                           {"backward_and_step", launch<BackwardAndStep>},
                           {"adam", launch<StepByGradients>}};

}  // namespace
}  // namespace splatwise

// Adam on the training state of backends/state.py. Vectors run along a Gaussian's own row here,
// so the moments are never transposed, and the Gaussians that stay put are never read.
#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "cpu/arguments.h"
#include "cpu/elementary.h"
#include "math/preprocess.h"

namespace splatwise {

constexpr int kMaxShWidth = 32;

struct Model {
  int64_t size, sh_width;
  float *values, *sh;

  explicit Model(const Arguments& a)
      : size(a.integer("size")),
        sh_width(a.integer("sh_width")),
        values(a.array<float>("values", size * kRow)),
        sh(a.array<float>("sh", size * sh_floats())) {
    if (sh_width % kRow || sh_width > kMaxShWidth) throw std::invalid_argument("sh is misshapen");
  }

  SW_INLINE int64_t sh_floats() const { return 3 * sh_width; }
};

class Adam {
 public:
  Adam(const Arguments& a, const Model& model)
      : model_(model),
        moments_(a.array<float>("moments", model.size * 2 * kRow)),
        sh_moments_(a.array<float>("sh_moments", model.size * 2 * model.sh_floats())),
        stepped_(a.array<int32_t>("stepped", model.size)),
        count_(a.integer("count")),
        skipped_(Skipped(a.integer("skipped"))) {
    double beta1 = a.precise("beta1"), beta2 = a.precise("beta2");
    gain1_ = 1 - beta1, gain2_ = 1 - beta2;
    // Both bias corrections move into the rates and eps.
    double root = std::sqrt(1 - std::pow(beta2, count_)),
           scale = root / (1 - std::pow(beta1, count_));
    eps_ = a.real("eps") * root;
    sh_rate_ = a.real("sh_rate") * scale;
    const float* rates = a.array<const float>("rates", kRow);
    for (int i = 0; i < kRow; ++i) rates_[i] = rates[i] * scale;

    opacity_costs_[kLogit] = a.real("opacity_cost");
    std::fill_n(scale_costs_ + kLogScale, 3, a.real("scale_cost"));
    has_costs_ = opacity_costs_[kLogit] || scale_costs_[kLogScale];

    double keep1 = beta1, keep2 = beta2, coast = 0;
    for (int missed = 0; missed <= (skipped_ == Skipped::kDeferred ? kMaxDeferredSteps : 0);
         ++missed) {
      decays_.push_back({float(keep1), float(keep2), float(coast)});
      coast += keep1, keep1 *= beta1, keep2 *= beta2;
    }
  }

  bool steps_all() const { return skipped_ == Skipped::kStepped; }
  bool moves_sh() const { return sh_rate_ != 0; }
  bool has_stepped(int64_t gaussian) const { return stepped_[gaussian] == count_; }
  void pass_over(int64_t gaussian) const {
    if (steps_all()) stepped_[gaussian] = count_;
  }

  SW_INLINE void prefetch(int64_t gaussian, int sh_used) const {
    for (int i = 0; i < 2 * kRow; i += 16)
      __builtin_prefetch(moments_ + gaussian * 2 * kRow + i, 1);
    for (int i = 0; sh_used && i < model_.sh_floats(); i += 16) {
      __builtin_prefetch(model_.sh + gaussian * model_.sh_floats() + i, 1);
      if (!sh_rate_) continue;
      __builtin_prefetch(sh_moments_ + 2 * (gaussian * model_.sh_floats() + i), 1);
      __builtin_prefetch(sh_moments_ + 2 * (gaussian * model_.sh_floats() + i) + 16, 1);
    }
  }

  // Moves one Gaussian's values, and the first `sh_used` coefficients of each channel, by the
  // gradients d_sh(channel, offset). That is called before the coefficients there change.
  template <class ShGradient>
  SW_INLINE void step(int64_t gaussian, const float* d_values, int sh_used,
                      ShGradient&& d_sh) const {
    int64_t missed = count_ - 1 - std::exchange(stepped_[gaussian], count_);
    const Decay decay = decays_[std::clamp<int64_t>(missed, 0, decays_.size() - 1)];

    float *values = model_.values + gaussian * kRow, *moments = moments_ + gaussian * 2 * kRow;
    SW_UNROLL for (int i = 0; i < kRow; i += kLanes) {
      Float gradient = Float::load(d_values + i);
      if (has_costs_) gradient += cost_gradient(Float::load(values + i), i);
      move(values + i, moments + i, kRow, gradient, Float::load(rates_ + i), decay);
    }

    const int64_t floats = model_.sh_floats();
    float *sh = model_.sh + gaussian * floats, *sh_moments = sh_moments_ + gaussian * 2 * floats;
    for (int i = 0; sh_rate_ && i < sh_used; i += kLanes) {
      SW_UNROLL for (int c = 0; c < 3; ++c) {
        int64_t at = c * model_.sh_width + i;
        move(sh + at, sh_moments + at, floats, d_sh(c, i), sh_rate_, decay);
      }
    }
  }

 private:
  // After some missed steps: what is left of each moment, and how far the first carried on.
  struct Decay {
    float first, second, coast;
  };

  SW_INLINE void move(float* values, float* moments, int64_t to_second, Float gradient, Float rate,
                      const Decay& decay) const {
    Float old = Float::load(moments), first = decay.first * old + gain1_ * gradient;
    Float second = decay.second * Float::load(moments + to_second) + gain2_ * gradient * gradient;
    first.store(moments);
    second.store(moments + to_second);
    (Float::load(values) - rate * (decay.coast * old + first) / (sqrt(second) + eps_))
        .store(values);
  }

  SW_INLINE Float cost_gradient(Float values, int offset) const {
    Float grown = exp(min(values, 40.0f));
    return grown * (Float::load(scale_costs_ + offset) +
                    Float::load(opacity_costs_ + offset) / square(1.0f + grown));
  }

  Model model_;
  float *moments_, *sh_moments_;
  int32_t* stepped_;
  int32_t count_;
  Skipped skipped_;
  float gain1_, gain2_, eps_, sh_rate_, rates_[kRow];
  float opacity_costs_[kRow] = {}, scale_costs_[kRow] = {};
  bool has_costs_;
  std::vector<Decay> decays_;
};

}  // namespace splatwise

// Spherical harmonics, forward and backward. Memory sets the pace, so rows that are hidden, or that
// got no gradient, are passed over without reading them.
//
// Coefficients are floats or Bfloat16s, and the maths is in floats. kGroup channels are shaded
// together: all three of RGB, whose row is then one run of 16-byte loads, or else one at a time.
#pragma once

#include "cuda/rows.h"
#include "math/harmonics.h"

namespace splatwise {

// A thread for each camera. Its eye is in the last column of its pose's inverse, by Cramer's rule.
struct LocateEyes : Kernel {
  int64 count;
  const float* viewmats;
  float* eyes;

  SW_INLINE void run() const {
    if (global_id() >= count) return;
    const Floats<16> m = load<16>(viewmats, global_id());
    auto volume = [&](int a, int b, int c) {  // of these columns of the first three rows
      auto area = [&](int i, int j) {
        return double(m[4 + i]) * m[8 + j] - double(m[4 + j]) * m[8 + i];
      };
      return m[a] * area(b, c) - m[b] * area(a, c) + m[c] * area(a, b);
    };
    const double x = -volume(1, 2, 3), y = volume(0, 2, 3), z = -volume(0, 1, 3);
    const double whole = m[12] * x + m[13] * y + m[14] * z + m[15] * volume(0, 1, 2);
    store(eyes, global_id(), Floats<3>{float(x / whole), float(y / whole), float(z / whole)});
  }
};

template <class Coeff, int kDegree, int kGroup>
struct Harmonics : RowKernel {
  static constexpr int kUsed = (kDegree + 1) * (kDegree + 1);
  using Coeffs = Floats<kUsed * kGroup>;

  int stored, channels;
  bool as_color;
  const float *means, *eyes;
  const Coeff* coeffs;
  float* colors;
  bool* shaded;  // whether each row is shown and finite

  SW_INLINE int depth() const { return kGroup > 1 ? kGroup : channels; }
  SW_INLINE int64 stride() const { return int64(stored) * depth(); }

  SW_INLINE bool is_wide(const Coeff* array) const {
    return kGroup > 1 && (int64(array) | stride() * sizeof(Coeff)) % 16 == 0;
  }

  SW_INLINE Coeffs read(int64 gaussian, int channel) const {
    const Coeff* first = coeffs + gaussian * stride() + channel;
    if (is_wide(coeffs)) return load_wide<kUsed * kGroup>(first);
    Coeffs values;
    SW_UNROLL for (int i = 0; i < kUsed * kGroup; ++i) {
      values[i] = float(first[i / kGroup * depth() + i % kGroup]);
    }
    return values;
  }

  SW_INLINE Floats<3> offset(const Row& r) const {
    return load<3>(means, r.gaussian) - load<3>(eyes, r.image);
  }
};

template <class Coeff, int kDegree, int kGroup>
struct Shade : Harmonics<Coeff, kDegree, kGroup> {
  const bool* mask;
  const int* radii;  // either may hide rows

  SW_INLINE void run() const {
    this->own_row([&](const Row& r) {
      float* color = this->colors + r.index * this->depth();
      const bool shown = (!mask || mask[r.index]) && (!radii || radii[2 * r.index] > 0);
      const bool finite = shown && shade(r, color);
      this->shaded[r.index] = finite;
      // A row that is not finite comes out NaN, which the compositor skips.
      for (int c = 0; !finite && c < this->depth(); ++c) color[c] = shown ? from_bits(~0u) : 0.0f;
    });
  }

  // Returns whether all was finite.
  SW_INLINE bool shade(const Row& r, float* color) const {
    const Floats<3> offset = this->offset(r);
    const Normalized<float, 3> view(offset, kLeastViewDistance);
    bool finite = all_finite(offset);
    for (int first = 0; first < this->depth(); first += kGroup) {
      const auto row = this->read(r.gaussian, first);
      float sums[kGroup];
      SW_UNROLL for (int c = 0; c < kGroup; ++c) sums[c] = this->as_color ? 0.5f : 0.0f;
      for_each_harmonic(view.unit, kDegree, [&](int k, float y) {
        SW_UNROLL for (int c = 0; c < kGroup; ++c) sums[c] = fma(y, row[k * kGroup + c], sums[c]);
      });
      SW_UNROLL for (int c = 0; c < kGroup; ++c) {
        finite &= is_finite(sums[c]);
        color[first + c] = this->as_color ? max(sums[c], 0.0f) : sums[c];
      }
    }
    return finite;
  }
};

// A camera's share is the gradient of mean - eye.
template <class Coeff, int kDegree, int kGroup>
struct ShadeBackward : Harmonics<Coeff, kDegree, kGroup> {
  using Base = Harmonics<Coeff, kDegree, kGroup>;
  using Base::kUsed;
  using typename Base::Coeffs;

  const float* d_colors;
  float* d_means;
  Coeff* d_coeffs;  // zeroed, if more are stored than used

  SW_INLINE void run() const {
    auto d_mean = Floats<3>::zero();
    for (int first = 0; first < this->depth(); first += kGroup) {
      auto d_row = Coeffs::zero();
      this->template own_gaussians_rows<3>([&](const Row& r) {
        const Floats<3> d_offset = pull_back(r, first, d_row);
        d_mean = d_mean + d_offset;
        return d_offset;
      });
      if (d_coeffs && this->has_gaussian()) write(first, d_row);
    }
    if (this->has_gaussian()) store(d_means, this->own_gaussian(), d_mean);
  }

  SW_INLINE Floats<3> pull_back(const Row& r, int first, Coeffs& d_row) const {
    if (!this->shaded[r.index]) return Floats<3>::zero();
    Floats<kGroup> d;
    SW_UNROLL for (int c = 0; c < kGroup; ++c) {
      const int64 at = r.index * this->depth() + first + c;
      d[c] = zero_unless(!this->as_color || this->colors[at] > 0, d_colors[at]);
    }
    if (!any_nonzero(d)) return Floats<3>::zero();

    const Normalized<float, 3> view(this->offset(r), kLeastViewDistance);
    const Coeffs row = this->read(r.gaussian, first);
    float d_basis[kMaxHarmonics] = {};
    for_each_harmonic(view.unit, kDegree, [&](int k, float y) {
      SW_UNROLL for (int c = 0; c < kGroup; ++c) {
        d_basis[k] += row[k * kGroup + c] * d[c];
        d_row[k * kGroup + c] += y * d[c];
      }
    });
    return view.backward(harmonics_backward(view.unit, kDegree, d_basis));
  }

  SW_INLINE void write(int channel, const Coeffs& d_row) const {
    Coeff* first = d_coeffs + this->own_gaussian() * this->stride() + channel;
    if (this->is_wide(d_coeffs)) return store_wide(first, d_row);
    SW_UNROLL for (int i = 0; i < kUsed * kGroup; ++i) {
      first[i / kGroup * this->depth() + i % kGroup] = Coeff(d_row[i]);
    }
  }
};

}  // namespace splatwise

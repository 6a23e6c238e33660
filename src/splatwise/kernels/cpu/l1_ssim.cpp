// L1 + SSIM, and its gradient in the same pass.
//
// A task is a patch of one image. It streams down the rows, blurring each sideways into a ring of
// rows and then down the ring, so nothing image-sized is stored. The channels stay interleaved: a
// sideways step is simply `channels` floats.
//
// The gradient is a second blur, of SSIM's derivatives by the three blurred maps that involve the
// image. It trails the first by the window's radius.
#include <array>
#include <cmath>
#include <optional>

#include "cpu/arguments.h"
#include "cpu/parallel.h"
#include "cpu/simd.h"
#include "math/rules.h"
#include "math/ssim.h"

namespace splatwise {
namespace {

constexpr int kStrip = 5;  // rows
constexpr int kPatchRows = 160;
constexpr int kPatchFloats = 384;  // across; the rings then fit the L2 cache with room to spare

struct Window {
  std::array<float, kSsimRadius + 1> taps;  // from the centre outwards

  Window() {
    double sum = -1;
    for (int i = 0; i <= kSsimRadius; ++i) sum += 2 * weight(i);
    for (int i = 0; i <= kSsimRadius; ++i) taps[i] = float(weight(i) / sum);
  }

  static double weight(int i) { return std::exp(-0.5 * square(i / double(kSsimSigma))); }

  template <class Sample>
  SW_INLINE Float blur(Sample&& sample) const {
    Float sum = taps[0] * sample(0);
    SW_UNROLL for (int i = 1; i <= kSsimRadius; ++i) sum += taps[i] * (sample(-i) + sample(i));
    return sum;
  }
};

// Blurs K maps that arrive a row at a time, and gives them back kStrip rows at a time: the rows of
// a strip share most of their window, so each row of the ring is read once for all of them.
template <int K>
class Blur {
 public:
  // Gives `vectors` vectors a row, from input rows that start `margin` floats further left.
  Blur(const Window& window, int vectors, int step, int margin)
      : window_(window),
        vectors_(vectors),
        step_(step),
        margin_(margin),
        line_length_(vectors + 2 * margin / kLanes) {
    // One row of input, the strip of output, and the ring.
    line_ = scratch<Float, K>(K * (line_length_ + (kStrip + kRing) * vectors));
    strip_ = line_ + K * line_length_;
    ring_ = strip_ + K * kStrip * vectors;
    std::fill_n(ring_, K * kRing * vectors, 0.0f);
  }

  int line_length() const { return line_length_; }

  // Takes in a row, given by maps(index), and blurs it sideways.
  template <class Maps>
  SW_INLINE void push(Maps&& maps) {
    const Blur self = *this;  // a copy that no store can alias
    for (int i = 0; i < self.line_length_; ++i) {
      Vec<Float, K> values = maps(i);
      SW_UNROLL for (int k = 0; k < K; ++k) self.line_[k * self.line_length_ + i] = values[k];
    }
    Float* row = self.ring_ + pushed_++ % kRing * K * self.vectors_;
    for (int k = 0; k < K; ++k) {
      const float* line =
          reinterpret_cast<const float*>(self.line_ + k * self.line_length_) + self.margin_;
      for (int i = 0; i < self.vectors_; ++i, line += kLanes) {
        row[i * K + k] =
            self.window_.blur([&](int j) { return Float::load(line + j * self.step_); });
      }
    }
  }

  // Blurs downwards, for the strip that ends kSsimRadius rows above the last one pushed.
  void finish_strip() {
    const Blur self = *this;
    const int length = K * self.vectors_;
    const Float* rows[kRing];
    for (int j = 0; j < kRing; ++j) rows[j] = self.ring_ + (pushed_ + j) % kRing * length;
    for (int i = 0; i < length; ++i) {
      Float column[kRing];
      SW_UNROLL for (int j = 0; j < kRing; ++j) column[j] = rows[j][i];
      SW_UNROLL for (int y = 0; y < kStrip; ++y) {
        self.strip_[y * length + i] =
            self.window_.blur([&](int j) { return column[y + kSsimRadius + j]; });
      }
    }
  }

  const Vec<Float, K>* strip_row(int y) const {
    return reinterpret_cast<const Vec<Float, K>*>(strip_) + y * vectors_;
  }

 private:
  static constexpr int kRing = kStrip + 2 * kSsimRadius;

  Window window_;
  int vectors_, step_, margin_, line_length_, pushed_ = 0;
  Float *line_, *strip_, *ring_;
};

struct Patch {
  int64_t origin;       // of its image
  int top, bottom;      // rows
  int64_t left, right;  // floats, at whole vectors
};

struct L1Ssim {
  int threads, height, channels;
  int64_t images, length;  // a row's floats
  float l1_weight, ssim_weight;
  const float *image, *target;
  float* d_image;
  Window window;

  explicit L1Ssim(const Arguments& a)
      : threads(a.threads()),
        height(a.integer("height")),
        channels(a.integer("channels")),
        images(a.integer("images")),
        length(a.integer("width") * channels),
        l1_weight(a.real("l1_weight") / double(size())),
        ssim_weight(a.real("ssim_weight") / double(size())),
        image(a.array<const float>("image", size())),
        target(a.array<const float>("target", size())),
        d_image(a.optional<float>("d_image", size())) {}

  int64_t size() const { return images * height * length; }

  double run() const {
    int64_t across = ceil_div(length, kPatchFloats), down = ceil_div(height, kPatchRows);
    int64_t vectors = ceil_div(length, kLanes);
    std::vector<double> scores(images * down * across);
    parallel_for(threads, scores.size(), [&](int64_t task) {
      int64_t i = task % across, j = task / across % down;
      int64_t first = vectors * i / across, end = vectors * (i + 1) / across;
      scores[task] = score_patch({task / across / down * height * length, int(height * j / down),
                                  int(height * (j + 1) / down), first * kLanes, end * kLanes});
    });
    double sum = 0;
    for (double score : scores) sum += score;
    return sum;
  }

  SW_INLINE Mask inside(int64_t column) const {
    Int columns = Int(int32_t(column)) + truncate(lane_numbers());
    return (columns > -1) & (columns < int32_t(length));
  }

  // Zeros outside the row.
  SW_INLINE Float load(const float* row, int64_t column) const {
    if (column >= 0 && column + kLanes <= length) return Float::load(row + column);
    float part[kLanes] = {};
    int64_t first = std::max<int64_t>(column, 0), end = std::min(column + kLanes, length);
    if (first < end) std::copy(row + first, row + end, part + (first - column));
    return Float::load(part);
  }

  SW_INLINE void store(float* row, int64_t column, Float values) const {
    if (column + kLanes <= length) return values.store(row + column);
    for (int lane = 0; lane < length - column; ++lane) row[column + lane] = values[lane];
  }

  // Where the images are the same, as round a cut-out, SSIM is 1 and nothing has a gradient.
  double score_patch(const Patch& whole) const {
    auto floats = [&](const Patch& p) {
      return (p.bottom - p.top) * (std::min(p.right, length) - p.left);
    };
    const std::optional<Patch> busy = near_differences(whole);
    const int64_t idle = floats(whole) - (busy ? floats(*busy) : 0);
    for (int y = whole.top; d_image && idle && y < whole.bottom; ++y) {
      float* row = d_image + whole.origin + y * length;
      std::fill(row + whole.left, row + std::min(whole.right, length), 0.0f);
    }
    return double(ssim_weight) * idle + (busy ? stream(*busy) : 0);
  }

  // The part of a patch that is within both blurs' reach of a difference between the images.
  std::optional<Patch> near_differences(const Patch& p) const {
    const int rows = 2 * kSsimRadius, floats = ceil_div(rows * channels, kLanes) * kLanes;
    const int64_t first = std::max<int64_t>(p.left - floats, 0);
    const int64_t end = std::min(p.right + floats, ceil_div(length, kLanes) * kLanes);
    int top = height, bottom = 0;
    int64_t left = end, right = first;
    for (int y = std::max(p.top - rows, 0); y < std::min(p.bottom + rows, height); ++y) {
      const float *a = image + p.origin + y * length, *b = target + p.origin + y * length;
      auto same = [&](int64_t column) {
        return !any(!(abs(load(a, column) - load(b, column)) <= 0.0f));  // NaN is a difference
      };
      int64_t from = first, to = end;
      while (from < to && same(from)) from += kLanes;
      if (from == to) continue;
      while (to > right && same(to - kLanes)) to -= kLanes;
      top = std::min(top, y), bottom = y + 1, left = std::min(left, from), right = to;
    }
    const Patch part = {p.origin, std::max(top - rows, p.top), std::min(bottom + rows, p.bottom),
                        std::max(left - floats, p.left), std::min(right + floats, p.right)};
    return top < bottom ? std::optional(part) : std::nullopt;
  }

  double stream(const Patch& patch) const {
    const int64_t origin = patch.origin, left = patch.left;
    const int top = patch.top, bottom = patch.bottom, vectors = (patch.right - left) / kLanes;
    const int pad = ceil_div(kSsimRadius * channels, kLanes), margin = pad * kLanes;
    const int halo = d_image ? kSsimRadius : 0;  // rows of SSIM needed beyond the patch
    Blur<3> slopes(window, vectors, channels, margin);
    Blur<4> moments(window, slopes.line_length(), channels, margin);
    const L1Ssim self = *this;  // a copy that no store can alias
    auto row_of = [&](auto* pixels, int y) { return pixels + origin + y * self.length; };
    auto exists = [&](int y) { return y >= 0 && y < self.height; };
    double score = 0;

    for (int first = top - halo - kSsimRadius; first < bottom + halo + kSsimRadius;
         first += kStrip) {
      for (int y = first; y < first + kStrip; ++y) {
        moments.push([&](int i) {
          if (!exists(y)) return Vec<Float, 4>::zero();
          int64_t column = left - 2 * margin + i * kLanes;
          // A patch's rows are too short for the processor to see the pattern.
          int64_t ahead = origin + std::min(y + kStrip, self.height - 1) * self.length +
                          std::clamp<int64_t>(column, 0, self.length - 1);
          __builtin_prefetch(self.image + ahead, 0, 2);
          __builtin_prefetch(self.target + ahead, 0, 2);
          return ssim_maps(self.load(row_of(self.image, y), column),
                           self.load(row_of(self.target, y), column));
        });
      }

      const int scored = first - kSsimRadius;
      if (scored + kStrip <= top - halo) continue;
      moments.finish_strip();
      Float ssim_sum = 0.0f, l1_sum = 0.0f;
      for (int y = scored; y < scored + kStrip; ++y) {
        const bool own = y >= top && y < bottom;
        auto score_and_slopes = [&, blurred = moments.strip_row(y - scored)](int i) {
          Mask real = self.inside(exists(y) ? left - margin + i * kLanes : self.length);
          Ssim<Float> ssim(blurred[i]);
          if (own && i >= pad && i < pad + vectors) ssim_sum += zero_unless(real, ssim.value);
          return zero_unless(real, ssim.slopes);
        };
        if (d_image)
          slopes.push(score_and_slopes);
        else
          for (int i = pad; i < pad + vectors; ++i) score_and_slopes(i);
      }

      const int finished = scored - halo;
      if (d_image && finished + kStrip > top) slopes.finish_strip();
      for (int y = std::max(finished, top); y < std::min(finished + kStrip, bottom); ++y) {
        const Vec<Float, 3>* blurred = slopes.strip_row(y - finished);
        for (int i = 0; i < vectors; ++i) {
          int64_t column = left + i * kLanes;
          Float a = self.load(row_of(self.image, y), column),
                b = self.load(row_of(self.target, y), column);
          l1_sum += abs(a - b);
          if (!self.d_image) continue;
          Float d_l1 = zero_unless(a > b, self.l1_weight) - zero_unless(a < b, self.l1_weight);
          Float d_ssim = ssim_maps_backward(a, b, blurred[i]);
          self.store(row_of(self.d_image, y), column, d_l1 + self.ssim_weight * d_ssim);
        }
      }
      score += ssim_weight * sum_of_lanes(ssim_sum) + l1_weight * sum_of_lanes(l1_sum);
    }
    return score;
  }
};

const Export kExport("l1_ssim_loss", launch<L1Ssim>);

}  // namespace
}  // namespace splatwise

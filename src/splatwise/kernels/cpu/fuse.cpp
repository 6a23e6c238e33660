// From one view's depth map to points in space, with a point in each lane.
//
//   fuse_depths   adds the view to a truncated signed distance field (Curless and Levoy, 1996)
//   paint_points  adds the photo's colours to the points that it shows
//
// A depth is the distance along a pixel's ray: infinite if that meets nothing, NaN if unknown.
#include "cpu/frame.h"
#include "cpu/scene.h"

namespace splatwise {
namespace {

struct DepthView {
  int threads, width, height;
  Lens lens;
  const float *viewmat, *depths;  // the matrix may scale too

  explicit DepthView(const Arguments& a)
      : threads(a.threads()),
        width(a.integer("width")),
        height(a.integer("height")),
        lens(Lenses(a, 1)[0]),
        viewmat(a.array<const float>("viewmat", 16)),
        depths(a.array<const float>("depths", int64_t(width) * height)) {}

  struct Sighting {
    Vec<Float, 3> point;  // in the camera's space
    Vec<Float, 2> pixel;  // zero unless `inside`
    Mask inside;
    Float distance, gap;  // to the point, and from there on to the surface
  };

  SW_INLINE Sighting look_at(const Vec<Float, 3>& place) const {
    const Vec<Float, 3> point = Pose<Float>::of(viewmat)(place);
    Vec<Float, 2> pixel = lens.project(point);
    const Mask inside = lens.sees(point) & (pixel[0] >= 0.0f) & (pixel[0] < lens.width) &
                        (pixel[1] >= 0.0f) & (pixel[1] < lens.height);
    pixel = zero_unless(inside, pixel);
    const Int index = truncate(pixel[1]) * width + truncate(pixel[0]);
    const Float distance = sqrt(dot(point, point));
    const Float depth = per_lane([&](int lane) { return depths[index[lane]]; });
    return {point, pixel, inside, distance, depth - distance};
  }
};

struct FuseDepths : DepthView {
  static constexpr int kSide = 8, kVoxels = kSide * kSide * kSide;  // of a block

  int64_t count;
  float truncation;
  const int32_t* blocks;  // [count, 3], each one's place on the grid of blocks
  float *sums, *weights;  // [count, kVoxels]

  explicit FuseDepths(const Arguments& a)
      : DepthView(a),
        count(a.integer("count")),
        truncation(a.real("truncation")),
        blocks(a.array<const int32_t>("blocks", count * 3)),
        sums(a.array<float>("sums", count * kVoxels)),
        weights(a.array<float>("weights", count * kVoxels)) {}

  void run() const {
    parallel_for(threads, count, [&](int64_t block) {
      const int32_t* at = blocks + 3 * block;
      for (int first = 0; first < kVoxels; first += kLanes) {
        const Int voxel = truncate(lane_numbers()) + first;
        auto along = [&](int axis) {
          return to_float(((voxel >> 3 * (2 - axis)) & (kSide - 1)) + at[axis] * kSide);
        };
        const Sighting seen = look_at({along(0), along(1), along(2)});
        const Float height = seen.gap / truncation;
        // What lies behind a surface is ever less surely inside it.
        const Mask counts = seen.inside & (height > -1.0f);
        const Float weight = zero_unless(counts, min(2.0f * (height + 1.0f), 1.0f));
        add(sums + block * kVoxels + first, weight * zero_unless(counts, min(height, 1.0f)));
        add(weights + block * kVoxels + first, weight);
      }
    });
  }

  static SW_INLINE void add(float* to, Float more) { (Float::load(to) + more).store(to); }
};

struct PaintPoints : DepthView {
  static constexpr int64_t kSpan = 4096;
  static constexpr float kLeastCosine = 0.1f;
  static constexpr float kRim = 0.05f;  // of the photo's width, over which its weight fades

  int64_t count;
  float tolerance, usual_distance;
  const float *points, *normals;
  const uint8_t* photo;
  float* sums;  // [count, 5]: weighted RGB, the weight, and the photos that show the point

  explicit PaintPoints(const Arguments& a)
      : DepthView(a),
        count(a.integer("count")),
        tolerance(a.real("tolerance")),
        usual_distance(a.real("usual_distance")),
        points(a.array<const float>("points", count * 3)),
        normals(a.array<const float>("normals", count * 3)),
        photo(a.array<const uint8_t>("photo", int64_t(width) * height * 3)),
        sums(a.array<float>("sums", count * 5)) {}

  void run() const {
    parallel_for(threads, ceil_div(count, kSpan), [&](int64_t span) {
      for_each_vector(span * kSpan, std::min((span + 1) * kSpan, count),
                      [&](const Picks& rows) { paint(rows); });
    });
  }

  SW_INLINE void paint(const Picks& rows) const {
    const Sighting seen = look_at(rows.load<3>(points));
    const Vec<Float, 3> normal = Pose<Float>::of(viewmat).rotation * rows.load<3>(normals);
    const Float cosine = max(-dot(normal, seen.point) / seen.distance, kLeastCosine);
    const Mask shown = seen.inside & (abs(seen.gap) < tolerance);
    if (!any(shown)) return;

    // A high power of how finely it shows the surface: a mean of many photos would be a blur.
    const Float fineness = min(cosine * usual_distance / seen.distance, 100.0f);
    const Float margin = min(min(seen.pixel[0], lens.width - seen.pixel[0]),
                             min(seen.pixel[1], lens.height - seen.pixel[1]));
    const Float fade = min((margin + 1.0f) / (kRim * lens.width), 1.0f);
    const Float weight = square(square(square(fineness)) * fade);
    const auto more = join(weight * color_at(seen.pixel), Vec<Float, 2>{weight, 1.0f});
    rows.add(sums, zero_unless(shown, more));
  }

  // Bilinear.
  SW_INLINE Vec<Float, 3> color_at(const Vec<Float, 2>& pixel) const {
    const Float x = max(pixel[0] - 0.5f, 0.0f), y = max(pixel[1] - 0.5f, 0.0f);
    auto color = Vec<Float, 3>::zero();
    for (float down : {0.0f, 1.0f}) {
      for (float right : {0.0f, 1.0f}) {
        const Float column = floor(x) + right, row = floor(y) + down;
        const Float share = (1.0f - abs(x - column)) * (1.0f - abs(y - row));
        const Int index =
            truncate(min(row, lens.height - 1)) * width + truncate(min(column, lens.width - 1));
        SW_UNROLL for (int c = 0; c < 3; ++c) {
          color[c] += share * per_lane([&](int lane) { return photo[3ll * index[lane] + c]; });
        }
      }
    }
    return color;
  }
};

const Export kExports[] = {{"fuse_depths", launch<FuseDepths>},
                           {"paint_points", launch<PaintPoints>}};

}  // namespace
}  // namespace splatwise

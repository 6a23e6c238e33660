// What evaluation along rays starts from: the Gaussians and the pixels' rays, in camera space.
#include "cpu/scene.h"

namespace splatwise {
namespace {

SW_INLINE LocalView<Float> view(const Scene& scene, const Picks& gaussians, int64_t image) {
  return {gaussians.load<3>(scene.means), scene.shape(gaussians), scene.pose(image)};
}

// Each row's mean, then its whitening matrix.
struct Localize : Scene {
  float* frames;

  explicit Localize(const Arguments& a)
      : Scene(a), frames(a.array<float>("frames", rows.count * 12)) {}

  void run() const {
    forward([&](const Group& group, int64_t image) {
      group.rows.store(frames, view(*this, group.gaussians, image).frame());
    });
  }
};

struct LocalizeBackward : Scene {
  SceneGradients out;
  const float* d_frames;

  explicit LocalizeBackward(const Arguments& a)
      : Scene(a), out(a, rows), d_frames(a.array<const float>("d_frames", rows.count * 12)) {}

  void run() const {
    auto matters = [&](int64_t row) { return any_nonzero(d_frames, row, 12); };
    out.backward(rows, matters, [&](const Group& group, int64_t image) SW_INLINE_LAMBDA {
      const auto& [in, gaussians] = group;
      return out.add(gaussians, view(*this, gaussians, image).backward(in.load<12>(d_frames)));
    });
  }
};

struct CastRays {
  int threads;
  int64_t images, width, height;
  Lenses lenses;
  float* directions;

  explicit CastRays(const Arguments& a)
      : threads(a.threads()),
        images(a.integer("images")),
        width(a.integer("width")),
        height(a.integer("height")),
        lenses(a, images),
        directions(a.array<float>("directions", images * height * width * 3)) {}

  void run() const {
    parallel_for(threads, images * height, [&](int64_t line) {
      Lens lens = lenses[line / height];
      for (int64_t x = 0; x < width; x += kLanes) {
        Vec<Float, 2> pixel = {lane_numbers() + (x + 0.5f), line % height + 0.5f};
        float* first = directions + (line * width + x) * 3;
        scatter<3>(
            lens.ray(pixel).at, [&](int lane) { return first + 3 * lane; },
            std::min<int64_t>(kLanes, width - x));
      }
    });
  }
};

const Export kExports[] = {{"localize", launch<Localize>},
                           {"localize_backward", launch<LocalizeBackward>},
                           {"cast_rays", launch<CastRays>}};

}  // namespace
}  // namespace splatwise

// Offers Python the compositor's kernels for one footprint. frame.h gives the outline.
#pragma once

#include "cpu/bin.h"
#include "cpu/blend_backward.h"
#include "cpu/trace.h"

namespace splatwise {

// Launches the kernel built for this number of channels, or else the one that takes any number.
template <template <class, int, bool> class Kernel, class Footprint, bool kSurface, int... kBuilt>
Work for_channels(const Arguments& a) {
  [[maybe_unused]] const int channels = a.integer("channels");
  auto kernel = launch<Kernel<Footprint, 0, kSurface>>;
  ((kernel = channels == kBuilt ? launch<Kernel<Footprint, kBuilt, kSurface>> : kernel), ...);
  return kernel(a);
}

// `Backward` may differ from `Footprint` in the sums that it gathers.
template <class Footprint, class Backward, int... kChannels>
struct Compositor {
  explicit Compositor(const std::string& name) {
    Export(name + "_record_floats", record_floats);
    Export(name + "_slot_floats", slot_floats);
    Export(name + "_count_pairs", launch<CountPairs<Footprint>>);
    Export(name + "_blend", for_channels<Blend, Footprint, false, kChannels...>);
    Export(name + "_blend_backward", for_channels<BlendBackward, Backward, false, kChannels...>);
  }

  static Work record_floats(const Arguments& a) {
    int floats = kHeaderFloats + Footprint::kFloats + a.integer("channels");
    return [=] { return ceil_div(floats, 16) * 16; };
  }

  static Work slot_floats(const Arguments& a) {
    return [floats = Backward::kSums + a.integer("channels")] { return whole_quads(floats); };
  }
};

// The two kernels that differ when the distortion and the median are drawn.
template <class Footprint, class Backward, int... kChannels>
struct SurfaceCompositor {
  explicit SurfaceCompositor(const std::string& name) {
    Export(name + "_blend_surface", for_channels<Blend, Footprint, true, kChannels...>);
    Export(name + "_blend_surface_backward",
           for_channels<BlendBackward, Backward, true, kChannels...>);
  }
};

}  // namespace splatwise

// The compositor for 2DGS with each depth taken where the ray meets the disc. Built in are RGB
// with depth (4), and with a normal too (7).
#include "cpu/compositor.h"
#include "cpu/footprints/surfel.h"

namespace splatwise {
namespace {

using Plain = SurfelFootprint<true, false>;
using Absgrad = SurfelFootprint<true, true>;

const Compositor<Plain, Plain, 4, 7> kPlain("surfel_hit");
const Compositor<Plain, Absgrad, 4, 7> kAbsgrad("surfel_hit_absgrad");
const SurfaceCompositor<Plain, Plain, 7> kSurface("surfel_hit");
const SurfaceCompositor<Plain, Absgrad, 7> kSurfaceAbsgrad("surfel_hit_absgrad");

}  // namespace
}  // namespace splatwise

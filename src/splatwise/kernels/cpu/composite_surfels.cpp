// The compositor for 2DGS. Built in are RGB (3), with depth (4), and with a normal too (7).
#include "cpu/compositor.h"
#include "cpu/footprints/surfel.h"

namespace splatwise {
namespace {

using Plain = SurfelFootprint<false, false>;
using Absgrad = SurfelFootprint<false, true>;

const Compositor<Plain, Plain, 3, 4, 7> kPlain("surfel");
const Compositor<Plain, Absgrad, 3, 4, 7> kAbsgrad("surfel_absgrad");
const SurfaceCompositor<Plain, Plain, 4, 7> kSurface("surfel");
const SurfaceCompositor<Plain, Absgrad, 4, 7> kSurfaceAbsgrad("surfel_absgrad");
const Export kExport("surfel_trace", launch<Trace<Plain>>);

}  // namespace
}  // namespace splatwise

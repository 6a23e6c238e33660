// The compositor for 3DGS. Built in are RGB (3), with depth (4), and with a normal too (7).
#include "cpu/compositor.h"
#include "cpu/footprints/conic.h"

namespace splatwise {
namespace {

using Plain = ConicFootprint<false>;
using Absgrad = ConicFootprint<true>;

const Compositor<Plain, Plain, 3, 4, 7> kPlain("conic");
const Compositor<Plain, Absgrad, 3, 4, 7> kAbsgrad("conic_absgrad");
const SurfaceCompositor<Plain, Plain, 4, 7> kSurface("conic");
const SurfaceCompositor<Plain, Absgrad, 4, 7> kSurfaceAbsgrad("conic_absgrad");
const Export kExports[] = {{"conic_trace", launch<Trace<Plain>>},
                           {"place_pairs", launch<PlacePairs>}};

}  // namespace
}  // namespace splatwise

"""The numerical rules that every back end follows; `kernels/math/rules.h` is the C++ twin.

Shaders are given these constants from here.
"""

MIN_ALPHA = 1 / 255  # a fainter blend is skipped
MAX_ALPHA = 0.999
MIN_TRANSMITTANCE = 1e-4  # a pixel stops before the blend that would leave it this or less
MAX_SIGMAS = 3.33  # how far a splat's box reaches, in standard deviations
MAX_RADIUS = 2**30  # pixels; keeps the radii of huge splats inside int32
FRUSTUM_MARGIN = 0.15  # of the image's size: the Jacobian is frozen this far outside it
SURFEL_FILTER = 2.0  # the inverse variance, in pixels, below which a surfel cannot shrink
SHUTTER_ITERATIONS = 10  # to find when a rolling shutter sees a point
SHUTTER_OVERRUN = 0.25  # of the exposure: how far its motion continues beyond each end
AXIS_SOFTENING = 1e-8  # added to tan(theta)^2, so that angular lenses are smooth on their axis
MAX_SH_DEGREE = 4
MAX_DEFERRED_STEPS = 1000  # Adam makes up for no more, so that its second moment never vanishes

SSIM_RADIUS = 5  # pixels
SSIM_SIGMA = 1.5  # pixels
SSIM_C1 = 0.01**2
SSIM_C2 = 0.03**2

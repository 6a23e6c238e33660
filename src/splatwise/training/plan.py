"""How long and how large a run is."""

from dataclasses import dataclass

# Counts the changes to how a capture is read and trained on. A run keeps the one it began with.
REVISION = 2

USUAL_OVERLAP, USUAL_SPACING = 32.0, 2.0  # of the captures that the recipe's rates were chosen on


@dataclass(frozen=True)
class Plan:
    """It is worked out once and saved, so that a resumed run repeats it on any machine."""

    steps: int
    max_gaussians: int
    scene_scale: float  # every length in training is a multiple of this
    views: int  # that are trained on
    photo_side: int  # the longest, in pixels
    revision: int = REVISION
    overlap: float = USUAL_OVERLAP  # the photos that a point of the scene lies in
    spacing: float = USUAL_SPACING  # pixels between the Gaussians in a photo, once all are there

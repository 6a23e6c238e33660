"""COLMAP's global mapper, in a process of its own.

Beside it on another thread, the incremental mapper gives varying bits. The likely cause is the C
library's one random stream, which pycolmap links to.
"""

import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import pycolmap
from pycolmap import Reconstruction

from splatwise.sfm.solver import parent

_TRACKS = 100  # for each photo, in global positioning


@contextmanager
def mapping_globally(
    database: Path, images: Path, adjustments: int, seed: int
) -> Iterator[Callable[[], Reconstruction]]:
    """Start it, and yield what waits for its model, which may be empty."""
    arguments = map(str, (database, images, adjustments, seed))
    command = [sys.executable, "-P", "-m", __name__, *arguments]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as child:

        @cache
        def model() -> Reconstruction:
            if status := child.wait():
                raise subprocess.CalledProcessError(status, "the global mapper")
            return Reconstruction(database.parent)

        yield model


def _map(database: Path, images: Path, adjustments: int, seed: int) -> None:
    """The largest model is left beside the database."""
    options = pycolmap.GlobalPipelineOptions(num_threads=1, random_seed=seed)
    mapper = options.mapper
    mapper.track_required_tracks_per_view = _TRACKS
    mapper.ba_num_iterations, mapper.skip_retriangulation = adjustments, True
    mapper.bundle_adjustment.ceres.solver_options.function_tolerance = 1e-4
    mapper.global_positioning.use_gpu = mapper.bundle_adjustment.ceres.use_gpu = False
    pycolmap.set_random_seed(seed)
    models = pycolmap.global_mapping(database, images, database.parent, options)
    largest = max(models.values(), key=Reconstruction.num_reg_images, default=Reconstruction())
    largest.write_binary(database.parent)


if __name__ == "__main__":
    parent.listen()
    _map(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]), int(sys.argv[4]))

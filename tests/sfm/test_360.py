"""Panoramas of the demo scene, from bare photos to poses."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from splatwise.captures import load_capture
from splatwise.captures.panoramas import one_per_photo
from splatwise.cli.poses import poses
from tests.captures.spheres import hover, save_spheres
from tests.support import require


@pytest.mark.slow
def test_panoramas_are_posed_where_they_were_taken(tmp_path):
    require("pycolmap")
    photos = save_spheres(tmp_path / "truth", 8, 640) / "images"
    poses(photos, output=tmp_path / "posed", lens="equirectangular")
    views = one_per_photo(load_capture(tmp_path / "posed").views)
    solved = np.stack([view.camera.camtoworld.numpy() for view in views])
    rotations, eyes = hover(8)

    found, true = (x - x.mean(axis=0) for x in (solved[:, :3, 3], eyes))
    turn, misfit = Rotation.align_vectors(
        true / np.linalg.norm(true), found / np.linalg.norm(found)
    )
    assert misfit < 0.005
    errors = turn * Rotation.from_matrix(solved[:, :3, :3]) * rotations.inv()
    assert np.degrees(errors.magnitude()).max() < 0.3

"""A model's coordinate system travels with it for as long as it is true."""

from dataclasses import replace

import pytest
import torch

from splatwise import Splats, Staging, load, save, splats_from_points
from splatwise.core.errors import InputError
from splatwise.core.splats import moved, rebased


def on_the_map(crs="EPSG:32615"):
    points = torch.rand(20, 3, generator=torch.Generator().manual_seed(0))
    splats = splats_from_points(points, points, sh_degree=0)
    return replace(splats, origin=(576_700.0, 5_188_100.0, 160.0), staging=Staging(crs=crs))


@pytest.mark.parametrize("suffix", ["ply", "compressed.ply", "spz", "sog", "glb", "npz"])
@pytest.mark.parametrize("crs", ["EPSG:32615", "+proj=tmerc +lon_0=-92 +datum=WGS84"])
def test_files_keep_it(tmp_path, suffix, crs):
    save(tmp_path / f"model.{suffix}", splats := on_the_map(crs))
    loaded = load(tmp_path / f"model.{suffix}")
    assert (loaded.staging.crs, loaded.origin) == (crs, splats.origin)


def test_only_a_move_drops_it():
    splats = on_the_map()
    for same in (
        splats[:5],
        rebased(splats, (576_701, 5_188_100, 0)),
        splats.transformed(torch.eye(4)),
    ):
        assert same.staging.crs == "EPSG:32615"
    for other in (moved(splats, (0, 0, 1)), splats.transformed(2 * torch.eye(3))):
        assert other.staging.crs is None


def test_models_in_two_systems_are_not_joined():
    with pytest.raises(InputError, match="EPSG:32615 and EPSG:32616"):
        Splats.join([on_the_map(), on_the_map("EPSG:32616")])

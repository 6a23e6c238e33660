from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

import splatwise
from splatwise import InputError, save_map
from splatwise.captures.demo.scene import PROPS
from splatwise.core.output import POSES_REPORT, write_json
from splatwise.surfaces import mapping
from tests.cli.running import contents
from tests.cli.running import splatwise as command
from tests.support import require
from tests.surfaces.scenes import BLOCK, BLOCK_HEIGHT, BLOCK_SIDE, CRS, MARKER, ORIGIN, ground

rasterio, laspy = require("rasterio"), require("laspy")


def read(path, origin=ORIGIN):
    """The bands, and each pixel's x and y."""
    with rasterio.open(path) as file:
        rows, columns = np.indices(file.shape) + 0.5
        x, y = file.transform @ (columns, rows)
        return file.read(masked=file.count == 1), x - origin[0], y - origin[1]


@pytest.fixture(scope="module")
def made(field, tmp_path_factory):
    fit = {"used": 12, "horizontal_rms_m": 0.5, "vertical_rms_m": 0.25}
    write_json(field[1].folder / POSES_REPORT, {"crs": CRS, "placed_by": "GPS", "gps": fit})
    folder = tmp_path_factory.mktemp("map")
    return folder, save_map(folder, *field)


@pytest.mark.parametrize("name", ["ortho.tif", "elevation.tif"])
def test_gdal_reads_the_place_and_north(made, name):
    folder, facts = made
    with rasterio.open(folder / name) as file:
        assert file.crs.to_string() == CRS
        assert file.bounds == pytest.approx(facts["bounds"], abs=1e-6)
        assert file.transform[:2] + file.transform[3:5] == (0.07, 0, 0, -0.07)  # the photos' own
        assert file.profile["tiled"]
        assert file.compression
        assert file.overviews(1)
        assert file.colorinterp[-1].name == "alpha" or file.nodata == -9999


def test_a_marker_is_in_its_place_and_a_roof_does_not_lean(made):
    (red, green, blue, alpha), x, y = read(made[0] / "ortho.tif")
    pixel = made[1]["resolution"]
    marker, roof = (red > 220) & (green < 40), (blue > 220) & (green < 40)
    assert (x[marker].mean(), y[marker].mean()) == pytest.approx(MARKER, abs=pixel / 2)
    assert (x[roof].mean(), y[roof].mean()) == pytest.approx(BLOCK, abs=pixel)
    assert roof.sum() * pixel**2 == pytest.approx(BLOCK_SIDE**2, rel=0.2)
    assert np.count_nonzero(alpha) * pixel**2 == pytest.approx(made[1]["area"])


def test_heights_are_true_where_two_photos_saw_and_missing_elsewhere(made, field):
    (heights,), x, y = read(made[0] / "elevation.tif")
    above = heights - ORIGIN[2] - ground(x, y)
    from_roof = np.maximum(abs(x - BLOCK[0]), abs(y - BLOCK[1])) - BLOCK_SIDE / 2
    bare = (from_roof > 0.5) & (np.hypot(x - MARKER[0], y - MARKER[1]) > 2)
    assert abs(above[bare]).max() < made[1]["resolution"]
    assert above[from_roof < -0.7].filled(0) == pytest.approx(BLOCK_HEIGHT, abs=0.14)
    assert not heights.mask[(abs(x) < 10) & (abs(y) < 7) & (from_roof > 1)].any()
    points = torch.from_numpy(np.dstack([x, y, ground(x, y)])).float()
    pixels = torch.stack([view.camera.project(points)[0] for view in field[1].views])
    photos = ((pixels > -1) & (pixels < torch.tensor([321, 241]))).all(3).sum(0).numpy()
    assert (photos == 1).any()
    assert heights.mask[photos < 2].all()
    assert heights.mask[read(made[0] / "ortho.tif")[0][3] == 0].all()


def test_a_height_that_neither_texture_nor_tie_points_bear_out_is_missing(field, tmp_path):
    splats, capture = field
    sunk = capture.points - torch.tensor([0, 0, 5.0])  # as if the model floated
    save_map(tmp_path, splats, replace(capture, points=sunk))
    (heights,), x, y = read(tmp_path / "elevation.tif")
    assert heights.mask[np.hypot(x - BLOCK[0], y - BLOCK[1]) < 0.3].all()  # the blank roof
    assert heights.mask[(abs(x - 4) < 4) & (abs(y) < 4)].mean() < 0.05


def test_the_cloud_lies_on_the_surface_in_its_colours(made):
    cloud = laspy.read(made[0] / "points.laz")
    assert cloud.header.parse_crs().to_string() == CRS
    x, y, z = (cloud.xyz - ORIGIN).T
    assert len(x) == pytest.approx(made[1]["area"] / (2 * made[1]["resolution"]) ** 2, rel=0.05)
    assert np.quantile(abs(z - ground(x, y)), 0.95) < 0.03
    assert np.array(cloud.red)[np.hypot(x - MARKER[0], y - MARKER[1]) < 0.4].min() > 60_000


def test_the_report_gives_the_area_the_residuals_and_the_datum(made):
    folder, facts = made
    text = (folder / "report.txt").read_text()
    for part in (CRS, f"{facts['area']:.0f} square m", "0.500 m across", "altitude tags", "0.07 m"):
        assert part in text
    assert Image.open(folder / "preview.png").width > 1000


def test_another_tools_model_keeps_its_place_and_its_roof_at_a_coarse_resolution(field, tmp_path):
    bare = replace(field[0], origin=(0.0, 0.0, 0.0), staging=splatwise.Staging())
    assert save_map(tmp_path, bare, field[1], resolution=0.5)["crs"] == CRS
    (heights,), x, y = read(tmp_path / "elevation.tif")
    middle = np.hypot(x - BLOCK[0], y - BLOCK[1]) < 0.6
    above = (heights - ORIGIN[2] - ground(x, y))[middle].filled(0)
    assert above == pytest.approx(BLOCK_HEIGHT, abs=0.14)


def test_tiles_leave_no_seams(field, made, tmp_path, monkeypatch):
    monkeypatch.setattr(mapping, "_TILE", 256)
    save_map(tmp_path, *field)
    (ours, *_), (whole, *_) = (read(x / "elevation.tif") for x in (tmp_path, made[0]))
    assert (abs(ours.filled(0) - whole.filled(0)) > 0.01).mean() < 1e-3


def test_without_a_coordinate_system_it_looks_along_up_and_warns(ball, tmp_path):
    with pytest.warns(UserWarning, match="no coordinate system"):
        facts = save_map(tmp_path, *ball)
    (heights,), x, y = read(tmp_path / "elevation.tif", (0, 0))
    assert facts["crs"] is None
    errors = abs(heights - np.sqrt((1 - x * x - y * y).clip(0)))[np.hypot(x, y) < 0.8]
    assert np.median(errors.filled(1)) < 0.1  # the filters are half as wide as this small ball
    assert heights.mask[np.hypot(x, y) > 1.1].all()


def test_the_command_writes_whole_or_not_at_all(field, tmp_path, monkeypatch, capsys):
    splatwise.save(model := tmp_path / "field.ply", field[0])
    words = "map", model, field[1].folder, "-o", tmp_path / "map", "--resolution"
    assert command(*words, 0.5) == 0
    before = contents(tmp_path / "map")
    assert len(before) == 5
    assert command(*words, 0.4) == 1
    assert command(*words, 0.001, "--overwrite") == 1
    assert "resolution must be from 0.017" in capsys.readouterr().err

    def fail(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(mapping, "write_preview", fail)
    assert command(*words, 0.4, "--overwrite") == 1
    assert contents(tmp_path / "map") == before


def test_one_photo_is_not_enough(field, tmp_path):
    with pytest.raises(InputError, match="no ground is shown by 2 photos"):
        save_map(tmp_path, field[0], replace(field[1], views=field[1].views[:1]))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*no coordinate system")
def test_the_demos_markers_are_within_a_pixel(demo, tmp_path):
    splats, capture = demo
    z_up = splats.transformed([[1.0, 0, 0], [0, 0, 1], [0, -1, 0]])
    z_up = replace(z_up, staging=replace(z_up.staging, up=(0.0, 0.0, 1.0)))
    pixel = save_map(tmp_path, z_up, capture)["resolution"]
    (red, green, blue, _), x, y = read(tmp_path / "ortho.tif", (0, 0))
    yellow = (red.astype(int) - blue > 70) & (green.astype(int) - blue > 40)
    # The brass studs in the table's rim, which only their paint marks.
    for turn in (np.pi * index / 24 for index in (9, 16, 30, 37)):
        stud = 0.85 * np.cos(turn), 0.85 * np.sin(turn)
        found = yellow & (np.hypot(x - stud[0], y - stud[1]) < 0.035)
        assert np.hypot(x[found].mean() - stud[0], y[found].mean() - stud[1]) < pixel
    (heights,), *_ = read(tmp_path / "elevation.tif", (0, 0))
    globe = PROPS[3]
    assert heights.max() == pytest.approx(globe.centre[2, 0] + globe.radius, abs=0.03)

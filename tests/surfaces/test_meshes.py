import json
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import splatwise
from splatwise import InputError, Staging, save_mesh
from splatwise.captures.demo.scene import PROPS, TABLE
from tests.cli.running import splatwise as command
from tests.support import program, require
from tests.surfaces.scenes import ORIGIN, ball_scan, ground
from tests.viewer.models import globe

trimesh = require("trimesh")

PIXEL = 0.03  # on the ball, whose flat tiles make it look almost that much larger than it is


def radii(vertices):
    return np.linalg.norm(vertices, axis=1)


def opened(path):
    return trimesh.load(path, force="mesh")


@pytest.mark.parametrize("flat", [False, True])
def test_a_ball_has_its_shape_and_colours_where_it_was_seen(tmp_path, flat):
    mesh = save_mesh(tmp_path / "ball.ply", *ball_scan(tmp_path, flat))
    assert radii(mesh.vertices).mean() == pytest.approx(1, abs=PIXEL)
    assert radii(mesh.vertices).std() < PIXEL / 2
    assert mesh.vertices[:, 0].min() > -0.95  # nothing saw the underside
    stored = opened(tmp_path / "ball.ply")
    assert ((stored.face_normals * stored.triangles_center).sum(axis=1) > 0).mean() > 0.99
    wanted = 255 * (stored.vertices + 1) / 2
    assert np.abs(stored.visual.vertex_colors[:, :3] - wanted).mean() < 6


@pytest.mark.parametrize("name", ["my ball é.glb", "my ball é.obj"])
def test_a_textured_mesh_has_y_up(ball, tmp_path, name):
    save_mesh(tmp_path / name, *ball, faces=2000)
    stored = trimesh.load(tmp_path / name, force="mesh", process=False)
    assert 1000 < len(stored.faces) <= 2000
    assert stored.vertices[:, 1].max() == pytest.approx(1, abs=PIXEL)
    red = stored.visual.to_color().vertex_colors[:, 0]  # which grows along the model's up
    heights = stored.vertices[:, 1]
    assert np.abs(red - 255 * (heights + 1) / 2)[heights > 0].mean() < 6  # where it was seen well


@pytest.mark.parametrize("faces", [500, 200_000])
def test_a_watertight_stl_is_one_solid_with_z_up(ball, tmp_path, faces):
    save_mesh(tmp_path / "ball.stl", *ball, watertight=True, faces=faces)
    solid = opened(tmp_path / "ball.stl")  # which joins vertices by their places
    assert (solid.is_volume, solid.euler_number) == (True, 2)
    assert len(solid.faces) <= faces
    assert solid.volume == pytest.approx(4 / 3 * np.pi, rel=0.1)
    assert np.abs(radii(solid.vertices[solid.vertices[:, 2] > 0]) - 1).max() < 2 * PIXEL


@pytest.mark.parametrize("watertight", [False, True])
def test_a_box_cuts_it(ball, tmp_path, watertight):
    box = (0.2, -2, -np.inf, 2, 0.5, np.inf)
    mesh = save_mesh(tmp_path / "cap.stl", *ball, box=box, watertight=watertight)
    assert mesh.vertices[:, 0].min() == pytest.approx(0.2, abs=0.05)
    assert mesh.vertices[:, 1].max() == pytest.approx(0.5, abs=0.05)
    assert opened(tmp_path / "cap.stl").is_volume == watertight


def test_a_survey_keeps_its_coordinates_as_doubles(field, tmp_path):
    save_mesh(tmp_path / "field.ply", *field, box=np.add([0, -9, -9, 9, 9, 9], ORIGIN * 2))
    assert b"property double x" in (tmp_path / "field.ply").read_bytes()
    x, y, z = (opened(tmp_path / "field.ply").vertices - ORIGIN).T
    assert np.abs(z - ground(x, y)).mean() < 0.02


def test_a_model_that_was_scaled_and_turned_takes_its_cameras_along(ball, tmp_path):
    splats, capture = ball
    move = np.array([[0, 0, 3, 10], [3, 0, 0, 0], [0, 3, 0, 0], [0, 0, 0, 1.0]])
    fewer = replace(capture, views=capture.views[2:])
    mesh = save_mesh(tmp_path / "ball.stl", splats.transformed(move), fewer)
    assert np.abs(radii(mesh.vertices - [10, 0, 0]) - 3).mean() < 3 * PIXEL


def test_masked_pixels_and_crumbs_give_no_surface(ball, tmp_path):
    splats, capture = ball
    mask = np.zeros((80, 96), np.uint8)
    mask[:25] = 255
    Image.fromarray(mask).save(tmp_path / "mask.png")
    masked = replace(capture, views=[replace(x, mask=tmp_path / "mask.png") for x in capture.views])
    with pytest.warns(UserWarning, match="masking 15 photos"):
        assert save_mesh(tmp_path / "top.stl", splats, masked).vertices[:, 0].min() > 0.1

    crumb = globe(50, scale=0.05)
    crumb = replace(crumb, means=crumb.means + torch.tensor([1.4, 0, 0]))
    both = splatwise.Splats.join([splats, crumb])
    mesh = save_mesh(tmp_path / "ball.stl", both, capture)
    assert radii(mesh.vertices).max() < 1.1


def test_the_file_is_the_same_at_any_thread_count(ball, tmp_path):
    usual = torch.get_num_threads()
    try:
        for threads in (1, 3):
            torch.set_num_threads(threads)
            save_mesh(tmp_path / f"{threads}.ply", *ball, watertight=True)
    finally:
        torch.set_num_threads(usual)
    assert (tmp_path / "1.ply").read_bytes() == (tmp_path / "3.ply").read_bytes()


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("ball.fbx", {}, "wrong ending"),
        ("ball.stl", {"voxel_size": 1e-4}, "at least 0.007"),
        ("ball.stl", {"voxel_size": float("nan")}, "above 0"),
        ("ball.stl", {"voxel_size": 1e6}, "must be under"),
        ("ball.stl", {"faces": 3}, "from 100"),
        ("ball.stl", {"box": (5, 5, 5, 6, 6, 6)}, "no surface"),
    ],
)
def test_bad_requests_are_refused(ball, tmp_path, name, options, message):
    with pytest.raises(InputError, match=message):
        save_mesh(tmp_path / name, *ball, **options)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("save", [save_mesh, splatwise.save_map])
def test_an_empty_model_and_a_strangers_photos_are_refused(ball, field, tmp_path, save):
    splats, capture = ball
    with pytest.raises(InputError, match="no visible Gaussians"):
        save(tmp_path / "out.stl", splats[:0], capture)
    unmarked = replace(splats, staging=Staging())
    for model, photos in [
        (globe(scale=6), field[1]),
        (replace(unmarked, sh0=-splats.sh0), capture),
    ]:
        with pytest.raises(InputError, match="does not look like the photos"):
            save(tmp_path / "out.stl", model, photos)
    assert not any(tmp_path.iterdir())


def test_the_command_replaces_only_what_it_is_asked_to(ball, tmp_path, capsys):
    splatwise.save(model := tmp_path / "ball.ply", ball[0])
    mesh = "mesh", model, ball[1].folder, "--faces", 500, "-o"
    assert command(*mesh, model, "--overwrite") == 1
    assert "the model itself" in capsys.readouterr().err
    (tmp_path / "ball.png").write_text("a photo")
    assert command(*mesh, tmp_path / "ball.obj") == 1
    assert "ball.png exists" in capsys.readouterr().err
    assert command(*mesh, tmp_path / "ball.obj", "--overwrite") == 0
    assert "Fusing 15/15" in capsys.readouterr().err
    assert {x.suffix for x in tmp_path.iterdir()} == {".ply", ".obj", ".mtl", ".png"}


@pytest.mark.slow
def test_khronos_validates_the_glb(field, tmp_path):
    save_mesh(tmp_path / "field.glb", *field, faces=3000)
    script = """require('gltf-validator')
        .validateBytes(new Uint8Array(fs.readFileSync(process.argv[1])))
        .then((report) => console.log(JSON.stringify(report.issues)))"""
    modules = Path(program("splat-transform")).parents[2]
    node = [program("node"), "-e", script, tmp_path / "field.glb"]
    issues = json.loads(subprocess.run(node, cwd=modules, capture_output=True, check=True).stdout)
    assert (issues["numErrors"], issues["numWarnings"]) == (0, 0), issues["messages"]


@pytest.mark.slow
def test_the_demos_mesh_lies_on_its_true_shapes(demo, tmp_path):
    x, y, z = save_mesh(tmp_path / "demo.stl", *demo).vertices.T
    points = np.stack([x, z, -y])  # the scene has z up
    gaps = np.abs([shape.distance(points - shape.centre) for shape in (TABLE, *PROPS)]).min(axis=0)
    median, most = np.quantile(gaps, [0.5, 0.9])
    assert median < 0.01  # a pixel of the photos is 0.0075
    assert most < 0.03
    assert radii(points[:2].T).max() == pytest.approx(TABLE.radius, abs=0.05)

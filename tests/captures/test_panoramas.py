import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.spatial.transform import Rotation

from splatwise.captures import load_capture
from splatwise.captures.colmap import ColmapCamera
from splatwise.captures.companions import find_companions
from splatwise.captures.landmarks import landmarks_of
from splatwise.captures.masks import masks_for, read_kept
from splatwise.captures.panoramas import one_per_photo, photo_name
from splatwise.captures.photos import resize
from splatwise.captures.staging import staging_of
from splatwise.cli.depth import depth
from splatwise.core.errors import InputError
from splatwise.editing.video import VideoSettings, render_video
from splatwise.evaluation.splits import hold_out
from tests.captures.builders import save_capture, small_model
from tests.captures.spheres import hover, save_spheres, sphere_rays, traced
from tests.support import require
from tests.viewer.models import globe

SIDES = ("back", "down", "front", "left", "right", "up")
SPHERE = ColmapCamera("EQUIRECTANGULAR", 128, 64, (128, 64))


def blank_spheres(root, count=3):
    return save_capture(root, small_model([f"{k:02}.png" for k in range(count)], SPHERE))


def world_rays(view, samples=1):
    camera = view.camera.resized(samples * view.camera.width, samples * view.camera.height)
    pixels = np.mgrid[: camera.height, : camera.width][::-1].transpose(1, 2, 0) + 0.5
    rays = camera.rays(torch.tensor(pixels).float()) @ camera.viewmat[:3, :3]
    return torch.nn.functional.normalize(rays, dim=-1).numpy()


def color_of(rays):
    return np.rint(127.5 + 120 * np.sin(3 * rays)).astype(np.uint8)


def assert_shows_directions(views):
    for view in views:  # neighbouring pixels differ by up to 18 levels
        assert np.abs(view.photo().numpy() - np.int16(color_of(world_rays(view)))).max() <= 3


def test_faces_show_what_colmaps_camera_sees_even_at_the_seam_and_the_poles(tmp_path):
    camera = require("pycolmap").Camera.create_from_model_name(1, "EQUIRECTANGULAR", 1, 256, 128)
    pixels = np.mgrid[:128, :256][::-1].reshape(2, -1).T + 0.5
    rays = sphere_rays(256).reshape(-1, 3)
    np.testing.assert_allclose(camera.img_from_cam(rays, False), pixels, atol=1e-6)

    model = small_model(["a.png"], ColmapCamera("EQUIRECTANGULAR", 256, 128, (256, 128)))
    rotation = Rotation.from_quat(np.roll(model.images[0].quat, -1)).as_matrix()
    photo = color_of(sphere_rays(256) @ rotation)
    Image.fromarray(photo).save(save_capture(tmp_path, model) / "images/a.png")
    views = load_capture(tmp_path).views
    assert [view.name for view in views] == [f"a.png#{side}" for side in SIDES]
    assert_shows_directions(views)
    assert_shows_directions(view.resized(60, 40) for view in views)


@pytest.mark.parametrize("keys", [{"camera_model": "EQUIRECTANGULAR"}, {"latlong": True}])
@pytest.mark.filterwarnings("ignore:.*too few distinct 3D points")
def test_a_transforms_file_looks_along_minus_z_with_y_up(tmp_path, keys):
    pose = np.eye(4)
    pose[:3, :3] = Rotation.from_rotvec([0.3, 1, -2]).as_matrix()
    photo = color_of(sphere_rays(256) * [1, -1, -1] @ pose[:3, :3].T)
    Image.fromarray(photo).save(tmp_path / "a.png")
    frames = [{"file_path": "a.png", "transform_matrix": pose.tolist()}]
    (tmp_path / "transforms.json").write_text(json.dumps(keys | {"frames": frames}))
    assert_shows_directions(load_capture(tmp_path).views)


def test_faces_match_the_ray_tracers_own_pinhole_views(tmp_path):
    views = load_capture(save_spheres(tmp_path, 1, 384, samples=2), max_size=48).views
    for view in views:
        fine = traced(view.camera.camtoworld[:3, 3].numpy(), world_rays(view, 4), 1)
        truth = resize(fine, (48, 48))  # with the filter of any other photo
        assert np.abs(view.photo().numpy() - np.int16(truth)).mean() < 2


def test_detail_too_fine_for_a_face_turns_grey(tmp_path):
    stripes = 128 + 100 * np.sin(130 * sphere_rays(1024)[..., :1].repeat(3, axis=-1))
    Image.fromarray(stripes.astype(np.uint8)).save(blank_spheres(tmp_path) / "images/00.png")
    views = {view.name: view for view in load_capture(tmp_path, max_size=32).views}
    for side in ("front", "back", "up"):
        middle = views[f"00.png#{side}"].photo()[8:24, 8:24]  # a face's edges can resolve them
        assert (middle - 128.0).abs().mean() < 2


@pytest.mark.parametrize(
    ("options", "side"), [({}, 32), ({"downscale": 2}, 16), ({"max_size": 20}, 20)]
)
def test_a_face_is_a_quarter_as_wide_and_sized_like_a_photo(tmp_path, options, side):
    views = load_capture(blank_spheres(tmp_path), **options).views
    assert {view.photo(alpha=True).shape for view in views} == {(side, side, 4)}


def test_a_panorama_that_is_not_two_to_one_is_refused(tmp_path):
    stereo = ColmapCamera("EQUIRECTANGULAR", 64, 64, (64, 64))
    with pytest.raises(InputError, match=r"a\.png is 64x64, but an equirectangular panorama"):
        load_capture(save_capture(tmp_path, small_model(camera=stereo)))


def test_splits_hold_out_whole_panoramas(tmp_path):
    def names(views):
        return [photo_name(view) for view in views]

    training, held_out = hold_out(load_capture(blank_spheres(tmp_path, 10)))
    assert (len(training), names(held_out)) == (48, ["00.png"] * 6 + ["08.png"] * 6)
    (tmp_path / "test.txt").write_text("03.png\n")
    capture = load_capture(tmp_path)
    training, held_out = hold_out(capture)
    assert (len(training), names(held_out)) == (54, ["03.png"] * 6)
    assert {*training, *held_out} == {*capture.views}


def test_one_panorama_cannot_be_split(tmp_path):
    with pytest.raises(InputError, match="2 photos or more"):
        hold_out(load_capture(blank_spheres(tmp_path, 1)))


@pytest.mark.parametrize("given", [False, True])
def test_a_mask_is_cut_like_its_panorama(tmp_path, given):
    capture = load_capture(blank_spheres(tmp_path))
    (tmp_path / "masks").mkdir()
    Image.fromarray(sphere_rays(64)[..., 1] < 0.3).save(tmp_path / "masks/01.png.png")
    with pytest.warns(UserWarning, match="mask") as caught:
        masks = masks_for(capture, capture.views, tmp_path / "masks" if given else None, auto=True)
    assert "2 of the 3 photos have no mask, and are used whole: 00.png" in str(caught[-1].message)
    kept = {view.name: view.rectify(read_kept(mask)).mean() for view, mask in masks.items()}
    assert [*kept] == [f"01.png#{side}" for side in SIDES]
    assert (kept["01.png#up"], kept["01.png#down"]) == (255, 0)


def test_depth_maps_are_refused(tmp_path):
    views = load_capture(blank_spheres(tmp_path)).views
    with pytest.raises(InputError, match="depth maps cannot be used with 360 panoramas"):
        find_companions(tmp_path, views, "depth map", {".npy"})
    with pytest.raises(InputError, match="depth maps cannot be used with 360 panoramas"):
        depth(tmp_path, tmp_path / "depth")


def test_a_film_goes_through_the_front_faces(tmp_path):
    capture = load_capture(blank_spheres(tmp_path, 1))
    (front,) = one_per_photo(capture.views)
    for camera in render_video(globe(), VideoSettings(frames=3), capture).cameras:
        torch.testing.assert_close(camera.viewmat, front.camera.viewmat)


def test_up_and_the_record_of_poses_go_by_the_panoramas(tmp_path):
    capture = load_capture(save_spheres(tmp_path, 10, 64))
    assert staging_of(capture).up[2] > np.cos(np.radians(3))
    assert len({mark.key for mark in landmarks_of(capture).marks}) == 9
    rotations = [view.camera.camtoworld[:3, :3] for view in one_per_photo(capture.views)]
    np.testing.assert_allclose(np.stack(rotations), hover(10)[0].as_matrix(), atol=1e-6)


def test_a_remote_panorama_that_has_the_scene_behind_it_is_kept(tmp_path):
    model = small_model([f"{k}.png" for k in range(8)], SPHERE, points=200, unit=0.25)
    far = replace(model.images[0], translation=(0, 0, -6))
    model = replace(model, images=[far, *model.images[1:]], points=4 * model.points)
    with pytest.warns(UserWarning, match="so they are used"):
        assert len(load_capture(save_capture(tmp_path, model)).views) == 48

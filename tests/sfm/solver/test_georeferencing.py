"""On models of a flight that are made here, and are bent as a solver's would be."""

import json
from types import SimpleNamespace

import numpy as np
import pycolmap
import pytest
from PIL import Image
from scipy.ndimage import gaussian_filter

from splatwise.sfm.report_picture import draw_report
from splatwise.sfm.solver.control import ControlPoint, rays_to, triangulate
from splatwise.sfm.solver.diagnosis import causes
from splatwise.sfm.solver.findings import findings
from splatwise.sfm.solver.georeferencing import Survey, Tags, georeference, posed_in
from tests.sfm.flight import HEIGHT, SCRAMBLE, grid

SIZE, FOCAL = (800, 600), 600
TRUTH = grid()
NAMES = [f"{k}.jpg" for k in range(len(TRUTH.eyes))]
MARKS = np.array([[-30, -30, 0], [30, -30, 1], [30, 30, 0], [-30, 30, 0.5], [0, 0, 0.0]])


def seen_from(view, points):
    """Which of the points a photo shows, and where."""
    local = (points - TRUTH.eyes[view]) @ TRUTH.rotations[view].T
    pixels = FOCAL * local[:, :2] / local[:, 2:] + np.divide(SIZE, 2)
    inside = np.flatnonzero(((pixels > 0) & (pixels < SIZE)).all(axis=1))
    return inside, pixels[inside]


def solved(focal=FOCAL, distortion=0.0):
    """Adjusted with the lens held wrong, which domes the ground or moves it."""
    model, rng = pycolmap.Reconstruction(), np.random.default_rng(3)
    lens = [focal, *np.divide(SIZE, 2), distortion, 0]
    model.add_camera_with_trivial_rig(
        pycolmap.Camera(camera_id=1, model="RADIAL", width=SIZE[0], height=SIZE[1], params=lens)
    )
    tracks = [pycolmap.Track() for _ in TRUTH.points]
    for view, (rotation, eye) in enumerate(zip(TRUTH.rotations, TRUTH.eyes, strict=True)):
        inside, pixels = seen_from(view, TRUTH.points)
        image = pycolmap.Image(NAMES[view], rng.normal(pixels, 0.3), 1, view + 1)
        pose = pycolmap.Rigid3d(pycolmap.Rotation3d(rotation), -rotation @ eye)
        model.add_image_with_trivial_frame(image, pose)
        for feature, point in enumerate(inside):
            tracks[point].add_element(view + 1, feature)
    for point, track in zip(TRUTH.points, tracks, strict=True):
        if track.length() > 1:
            model.add_point3D(point, track)
    options = pycolmap.BundleAdjustmentOptions(print_summary=False)
    options.refine_focal_length = options.refine_extra_params = False
    options.ceres.solver_options.max_num_iterations = 15
    options.ceres.solver_options.num_threads = 1
    pycolmap.bundle_adjustment(model, options)
    turn = pycolmap.Rotation3d(SCRAMBLE.rotation)
    model.transform(pycolmap.Sim3d(SCRAMBLE.scale, turn, SCRAMBLE.shift))
    return model


def tagged(offset=0):
    fixes = np.random.default_rng(4).normal(TRUTH.eyes + offset, 0.5)
    fixes[9] += [25, -20, 0]
    return {name: Tags(fix, focal=FOCAL / SIZE[0]) for name, fix in zip(NAMES, fixes, strict=True)}


def control(places):
    points, lines = (
        [ControlPoint(f"P{k}", x, []) for k, x in enumerate(places)],
        iter(range(2, 999)),
    )
    for view, name in enumerate(NAMES):
        for k, pixel in zip(*seen_from(view, places), strict=True):
            points[k].sightings.append((next(lines), name, np.rint(pixel) / SIZE))
    return points


def reported(model, survey):
    anchoring = georeference(model, survey)
    model.update_point_3d_errors()
    names = dict(enumerate(NAMES, 1))
    graph = SimpleNamespace(names=names, order=lambda: [*names])
    return json.loads(json.dumps(findings(graph, model, survey, anchoring), allow_nan=False))


def sag(points):
    """How far the ground departs from a plane, in metres."""
    across = np.column_stack([points[:, :2], np.ones(len(points))])
    return (points[:, 2] - across @ np.linalg.lstsq(across, points[:, 2])[0]).std()


def test_gps_and_exif_undo_a_dome_and_a_wrong_focal_length():
    model = solved(1.25 * FOCAL, distortion=0.08)
    bent = (posed_in(model).points - SCRAMBLE.shift) @ SCRAMBLE.rotation / SCRAMBLE.scale
    assert sag(bent) > 3 * sag(TRUTH.points)
    report, found = reported(model, Survey(tagged(), crs="EPSG:32615")), posed_in(model)
    assert abs(found.eyes - TRUTH.eyes).max() < 0.5
    assert abs(np.median(found.points[:, 2])) < 0.03 * HEIGHT  # it began 25% off
    assert sag(found.points) < min(0.5, sag(bent) / 3)  # within the error of one fix
    assert report["gps"]["left_out"] == ["9.jpg"]
    assert report["reprojection_error_px"] < 0.5


@pytest.mark.parametrize("gps", [False, True])
def test_control_points_place_two_that_are_held_out(gps, tmp_path):
    points, model = control(MARKS), solved(distortion=0.03)
    points[0].sightings.append(mislabelled := points[4].sightings.pop())
    survey = Survey(tagged(offset=np.array([3, -2, 30])) if gps else {}, points, "EPSG:32615")
    report = reported(model, survey)
    for held_out in control(np.array([[15, -10, 0.2], [-20, 12, 0]])):
        assert abs(triangulate(rays_to(held_out, model))[0] - held_out.place).max() < 0.06
    assert report["placed_by"] == "control points"
    line, photo, _ = mislabelled
    assert [x for point in report["control"]["points"] for x in point["left_out"]] == [
        {"line": line, "photo": photo}
    ]
    assert any(f"line {line} " in remark and photo in remark for remark in report["remarks"])
    if gps:
        draw_report(tmp_path / "report.png", report, posed_in(model).points)
        assert Image.open(tmp_path / "report.png").size == (1200, 640)


def test_too_few_control_points_only_shift_what_gps_places():
    report = reported(model := solved(), Survey(tagged(offset=9), control(MARKS[4:]), "EPSG:32615"))
    assert abs(posed_in(model).eyes - TRUTH.eyes)[:, :2].max() < 0.5
    assert report["control"]["points"][0]["residual_m"] == pytest.approx([0, 0, 0], abs=1e-3)
    assert "only shift" in report["remarks"][0]


def test_a_gimbal_alone_levels_the_model():
    tags = {name: Tags(up=x[:, 2]) for name, x in zip(NAMES, TRUTH.rotations, strict=True)}
    report = reported(model := solved(), Survey(tags))
    assert abs(posed_in(model).rotations - TRUTH.rotations)[:, :, 2].max() < 0.01
    assert (report["placed_by"], report["crs"]) == ("gimbal", None)


def test_each_lost_photo_has_its_cause(tmp_path):
    sharp = np.random.default_rng(0).integers(0, 255, (60, 80), np.uint8)
    names = dict(enumerate(["a", "b", "blurred", "blank", "alone", "far", "farther", "thin"]))
    for name in names.values():
        pixels = {"blurred": gaussian_filter(sharp, 2), "blank": 0 * sharp}.get(name, sharp)
        Image.fromarray(pixels).save(tmp_path / name, "PNG")
    graph = SimpleNamespace(images=tmp_path, names=names, order=lambda: [*names])
    graph.edges, graph.feature_counts = [(0, 1), (5, 6), (1, 7)], dict.fromkeys(names, 900) | {3: 0}
    assert [*causes(graph, {0, 1}).values()] == [
        "blur",
        "few features",
        "no overlap",
        *["a separate group"] * 2,
        "too few points in common",
    ]

"""Scenes simple enough to work out on paper, and the lenses against COLMAP's."""

import math

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation, Slerp

import splatwise
from splatwise import FThetaCameraDistortionParameters, FThetaPolynomialType, RollingShutterType
from tests.scenes import Dice
from tests.support import require

WIDTH, HEIGHT, FX, FY, CX, CY = 40, 30, 50.0, 44.0, 20.5, 14.5
TILT = Rotation.from_rotvec([0.5, -0.6, 0.2])
PIXELS = np.stack(np.meshgrid(np.arange(WIDTH), np.arange(HEIGHT)), -1) + 0.5
SLOPES = np.dstack([(PIXELS - [CX, CY]) / [FX, FY], np.ones((HEIGHT, WIDTH))])  # rays with z = 1


def scene_of(means, scales, opacities=0.8, rotation=TILT):
    """White Gaussians before a camera at the origin."""
    means = torch.tensor(np.array(means), dtype=torch.float32)
    count = len(means)
    return {
        "means": means,
        "quats": torch.tensor(rotation.as_quat(scalar_first=True)).float().repeat(count, 1),
        "scales": torch.ones(count, 3) * torch.tensor(scales),
        "opacities": torch.ones(count) * torch.tensor(opacities),
        "colors": torch.ones(count, 1),
        "viewmats": torch.eye(4)[None],
        "Ks": torch.tensor([[[FX, 0, CX], [0, FY, CY], [0, 0, 1]]]),
        "width": WIDTH,
        "height": HEIGHT,
        "tile_size": 64,
        "packed": False,
    }


def assert_near(got, want, tolerance=2e-5):
    got = got.detach().cpu().squeeze().numpy()
    np.testing.assert_allclose(got, np.broadcast_to(want, got.shape), rtol=0, atol=tolerance)


def alphas_of(squared_distances):
    alphas = 0.8 * np.exp(-squared_distances / 2)
    assert 50 < (alphas >= 1 / 255).sum() < alphas.size
    return np.where(alphas >= 1 / 255, alphas, 0)


def peaks(origins, directions, mean, scales):
    """Each ray's least squared Mahalanobis distance, and how far along the ray it lies."""
    precision = TILT.as_matrix() @ np.diag(np.array(scales) ** -2.0) @ TILT.as_matrix().T
    directions = directions / np.linalg.norm(directions, axis=-1, keepdims=True)

    def form(a, b):
        return ((a @ precision) * b).sum(-1)

    t = form(mean - origins, directions) / form(directions, directions)
    miss = origins + t[..., None] * directions - mean
    return form(miss, miss), t


@pytest.mark.parametrize("camera_model", ["pinhole", "ortho", "fisheye"])
@pytest.mark.no_webgpu
def test_one_gaussian_along_each_ray(backend, camera_model):
    mean, scales = np.array([0.1, -0.05, 2.0]), [0.15, 0.05, 0.1]
    origins, directions, (x, y, _) = np.zeros(3), SLOPES, SLOPES.transpose(2, 0, 1)
    if camera_model == "ortho":
        origins, directions = SLOPES * [1, 1, 0], 0 * SLOPES + [0, 0, 1]
    if camera_model == "fisheye":
        theta = np.hypot(x, y)
        directions = np.dstack(
            [x * np.sinc(theta / np.pi), y * np.sinc(theta / np.pi), np.cos(theta)]
        )
    distances2, hits = peaks(origins, directions, mean, scales)
    want = alphas_of(distances2)

    image, alpha, meta = splatwise.rasterization(
        **backend.leaves(scene_of([mean], scales)),
        **{"with_eval3d": True, "render_mode": "RGB-Ed", "return_normals": True},
        camera_model=camera_model,
    )
    assert_near(alpha, want)
    assert_near(image[..., 1], hits * (want > 0))
    assert_near(meta["normals"], want[..., None] * -TILT.apply([0, 0, 1]))


@pytest.mark.parametrize("depth_at", ["center", "intersection"])
@pytest.mark.no_webgpu
def test_one_tilted_surfel(backend, depth_at):
    mean, scales = np.array([0.1, -0.05, 2.0]), [0.25, 0.12, 9.0]
    normal = TILT.apply([0, 0, 1])
    depths = (mean @ normal) / (SLOPES @ normal)
    uv = ((depths[..., None] * SLOPES - mean) @ TILT.as_matrix() / scales)[..., :2]

    # The same picture in another world frame, into which the normals must be turned.
    world = Rotation.from_rotvec([1.0, 2.0, -0.5])
    scene = scene_of([world.apply(mean)], scales, rotation=world * TILT)
    scene["viewmats"][0, :3, :3] = torch.tensor(world.inv().as_matrix())
    image, alpha, normals, from_depth, distortion, median, meta = splatwise.rasterization_2dgs(
        **backend.leaves(scene), render_mode="RGB+ED", depth_at=depth_at
    )
    filtered = 2 * ((PIXELS - meta["means2d"].numpy(force=True)[0, 0]) ** 2).sum(-1)
    on_disc = (uv**2).sum(-1) <= filtered
    want = alphas_of(np.minimum((uv**2).sum(-1), filtered))
    depths = np.where(on_disc & (depth_at == "intersection"), depths, mean[2]) * (want > 0)
    assert_near(alpha, want)
    assert_near(normals, want[..., None] * -world.apply(normal))
    assert_near(image[..., 1], depths)
    assert_near(median, depths)
    assert_near(distortion, 0)
    seen = normal if depth_at == "intersection" else [0, 0, 1]
    assert_near(from_depth[13, 27], -world.apply(seen), 1e-4)


@pytest.mark.parametrize(
    ("opacities", "median"),
    [([0.6, 0.5, 0.9], 2), ([0.3, 0.4, 0.9], 3), ([0.2, 0.2, 0.9], 5), ([0.1, 0.1, 0.1], 5)],
)
@pytest.mark.no_webgpu
def test_the_median_and_distortion_of_three_surfels(backend, opacities, median):
    z, alphas = np.array([2.0, 3.0, 5.0]), np.array(opacities)
    scene = scene_of([[0, 0, depth] for depth in z], [0.3] * 3, opacities, Rotation.identity())
    *_, distortion, got, _ = splatwise.rasterization_2dgs(
        **backend.leaves(scene), render_mode="RGB+D", distloss=True
    )
    weights = alphas * np.cumprod([1, *(1 - alphas[:-1])])
    assert_near(got[0, 14, 20], median)
    assert_near(distortion[0, 14, 20], weights @ abs(z - z[:, None]) @ weights)


@pytest.mark.no_webgpu
def test_the_densification_gradient_is_that_of_a_shift_on_the_screen(backend):
    leaves = backend.leaves(scene_of([[0.1, 0, 2]], [0.1] * 3, rotation=Rotation.identity()))
    image, *_, meta = splatwise.rasterization_2dgs(**leaves)
    image[0, :13, :22].sum().backward()
    per_pixel = leaves["means"].grad[0, :2].cpu().numpy() * 2 / [FX, FY]
    assert abs(per_pixel).min() > 0.5
    assert_near(meta["gradient_2dgs"].grad, per_pixel, 1e-4)


@pytest.mark.parametrize("by_z", [True, False])
def test_the_order_is_by_depth_or_by_distance(backend, by_z):
    scene = scene_of([[0.7, 0, 2.0], [0, 0, 2.05]], [1e3] * 3, 0.5) | {"colors": torch.eye(2)}
    image, _, _ = splatwise.rasterization(**backend.leaves(scene), global_z_order=by_z)
    assert_near(image[0, 14, 20], [0.5, 0.25] if by_z else [0.25, 0.5])


K1_TO_K6, P1_P2, S1_TO_S4 = [-0.2, 0.05, 0.01, 0.02, 0.01, 0.003], [0.01, -0.02], [0.03, -0.02] * 2
POINTS = Dice(0).uniform(-0.6, 0.6, 20, 3).numpy() * [1, 0.8, 0.3] + np.array([0, 0, 2])


def colmap_lens(model, *parameters):
    camera = require("pycolmap").Camera(
        model=model, width=WIDTH, height=HEIGHT, params=[FX, FY, CX, CY, *parameters]
    )
    return camera.img_from_cam


def lens_case(name):
    """Arguments for a render, and an independent projection of points [N, 3] through that lens."""
    if name == "fisheye":
        arguments = {"camera_model": "fisheye", "radial_coeffs": torch.tensor([K1_TO_K6[:4]])}
        return arguments, colmap_lens("OPENCV_FISHEYE", *K1_TO_K6[:4])
    if name == "opencv":
        arguments = {"radial_coeffs": [K1_TO_K6], "tangential_coeffs": [P1_P2]}
        project = colmap_lens("FULL_OPENCV", *K1_TO_K6[:2], *P1_P2, *K1_TO_K6[2:])
        return {k: torch.tensor(x) for k, x in arguments.items()}, project

    def thin_prism(points):
        slopes = points[:, :2] / points[:, 2:]
        r2, (s1, s2, s3, s4) = (slopes**2).sum(-1, keepdims=True), S1_TO_S4
        return (slopes + r2 * [s1, s3] + r2**2 * [s2, s4]) * [FX, FY] + [CX, CY]

    def ftheta(points):
        across = np.hypot(*points[:, :2].T)
        theta = np.arctan2(across, points[:, 2])
        # The two polynomials are only roughly inverse, so it shows which one is followed.
        exact = (np.sqrt(0.02**2 + 4e-4 * theta) - 0.02) / 2e-4
        radius = exact if name == "PIXELDIST_TO_ANGLE" else 50 * theta - 5 * theta**2
        image = points[:, :2] * (radius / across)[:, None]
        return image @ np.array([[1.05, 0.02], [-0.03, 1]]).T + [CX + 0.5, CY + 0.5]

    if name == "thin prism":
        return {"thin_prism_coeffs": torch.tensor([S1_TO_S4])}, thin_prism
    polynomials = (0, 0.02, 1e-4, 0, 0, 0), (0, 50, -5, 0, 0, 0)
    lens = FThetaCameraDistortionParameters(
        FThetaPolynomialType[name], *polynomials, 1.0, (1.05, 0.02, -0.03)
    )
    return {"camera_model": "ftheta", "ftheta_coeffs": lens}, ftheta


LENSES = ["opencv", "fisheye", "thin prism", "PIXELDIST_TO_ANGLE", "ANGLE_TO_PIXELDIST"]


@pytest.mark.parametrize("with_ut", [False, True], ids=["linearised", "unscented"])
@pytest.mark.parametrize("lens", LENSES)
@pytest.mark.no_webgpu
def test_a_lens_places_and_shapes_small_gaussians(backend, lens, with_ut):
    arguments, project = lens_case(lens)
    scales = [0.01, 0.004, 0.006]
    scene = scene_of(POINTS, scales) | arguments | {"with_ut": with_ut}
    _, _, meta = splatwise.rasterization(**backend.leaves(scene))
    steps = 1e-3 * (TILT.as_matrix() * scales).T
    axes = np.dstack([project(POINTS + step) - project(POINTS - step) for step in steps]) / 2e-3
    conics = np.linalg.inv(axes @ axes.transpose(0, 2, 1) + 0.3 * np.eye(2))
    # The unscented mean has float32's noise, times weights of 100, and a second-order shift.
    assert_near(meta["means2d"], project(POINTS), 2e-3 if with_ut else 2e-5)
    assert_near(meta["conics"], conics[:, [0, 0, 1], [0, 1, 1]], 5e-4 if with_ut else 2e-5)


@pytest.mark.parametrize("lens", LENSES)
@pytest.mark.no_webgpu
def test_a_pixels_ray_passes_through_what_the_lens_puts_there(backend, lens):
    arguments, project = lens_case(lens)
    point = np.array([[0.5, 0.3, 2.0]])
    for _ in range(40):
        point[:, :2] += ([35.5, 24.5] - project(point)) / 25
    scene = scene_of(point, [0.005] * 3) | arguments
    image, alpha, _ = splatwise.rasterization(
        **backend.leaves(scene), with_eval3d=True, render_mode="Ed"
    )
    assert_near(alpha[0, 24, 35], 0.8)
    assert_near(image[0, 24, 35], np.linalg.norm(point))


@pytest.mark.no_webgpu
def test_a_lens_that_folds_back_draws_nothing_from_beyond_the_fold(backend):
    # r (1 - 0.2 r^2) is zero again at r = sqrt(5).
    scene = scene_of([[math.sqrt(5), 0, 1]], [0.01] * 3)
    scene["radial_coeffs"] = torch.tensor([[-0.2, 0, 0, 0, 0, 0]])
    assert not splatwise.rasterization(**backend.leaves(scene))[1].any()


@pytest.mark.parametrize(
    ("model", "radial"),
    [
        ("pinhole", [0.4, -0.2, 0, 0]),
        ("pinhole", [-0.3, 0, 0, 0]),
        ("fisheye", [0.3, 0.1, -0.1, 0]),
    ],
)
@pytest.mark.no_webgpu
def test_every_pixel_inside_the_fold_has_a_ray(backend, model, radial):
    r = np.linspace(0, 1.5, 999)
    fold = 1000 * (r * np.polynomial.polynomial.polyval(r * r, [1, *radial])).max()
    scene = scene_of([[0, 0, 1]], [1e3] * 3) | {"radial_coeffs": torch.tensor([radial])}
    # One long row of pixels, outward from the axis.
    scene["Ks"] = torch.tensor([[[1000.0, 0, 0.5], [0, 1000, 0.5], [0, 0, 1]]])
    scene |= {"width": 2000, "height": 1, "camera_model": model, "with_eval3d": True}
    alphas = splatwise.rasterization(**backend.leaves(scene))[1].flatten()
    assert_near(alphas[: int(fold) - 2], 0.8)
    assert_near(alphas[int(fold) + 2 :], 0)


@pytest.mark.parametrize("shutter", list(RollingShutterType)[:4], ids=lambda x: x.name)
@pytest.mark.no_webgpu
def test_a_rolling_shutter_sees_each_line_from_its_own_pose(backend, shutter):
    turn, shift = Rotation.from_rotvec([0.04, -0.06, 0.1]), np.array([0.1, 0.05, -0.1])
    end = torch.eye(4)[None]
    end[0, :3] = torch.tensor(np.column_stack([turn.as_matrix(), shift]))

    def poses(pixels):
        x, y = ((pixels - 0.5) / [WIDTH - 1, HEIGHT - 1]).reshape(-1, 2).T
        times = [y, x, 1 - y, 1 - x][shutter.value]
        return Slerp([0, 1], Rotation.concatenate([Rotation.identity(), turn]))(times), times

    def render(scene, **options):
        moving = {"rolling_shutter": shutter, "viewmats_rs": end, "with_ut": True}
        return splatwise.rasterization(**backend.leaves(scene | moving), **options)

    points = POINTS * [0.6, 0.6, 1]
    means2d = render(scene_of(points, [1e-3] * 3))[2]["means2d"][0]
    rotations, times = poses(means2d.numpy(force=True))
    seen = rotations.apply(points) + times[:, None] * shift
    assert_near(means2d, seen[:, :2] / seen[:, 2:] * [FX, FY] + [CX, CY], 2e-3)

    mean, scales = np.array([0.1, -0.05, 2.0]), [0.15, 0.05, 0.1]
    rotations, times = poses(PIXELS)
    rays = (rotations.inv().apply(x) for x in (-times[:, None] * shift, SLOPES.reshape(-1, 3)))
    want = alphas_of(peaks(*rays, mean, scales)[0]).reshape(HEIGHT, WIDTH)
    assert_near(render(scene_of([mean], scales), with_eval3d=True)[1], want)


@pytest.mark.no_webgpu
def test_the_unscented_projection_is_the_weighted_sum_of_seven_points(backend):
    mean, scales = np.array([0.1, -0.05, 2.0]), [0.3, 0.1, 0.2]
    settings = splatwise.UnscentedTransformParameters(alpha=0.8, beta=1.5, kappa=0.5)
    spare = 0.8**2 * 3.5 - 3
    steps = math.sqrt(3 + spare) * (TILT.as_matrix() * scales).T
    points = mean + np.vstack([np.zeros(3), steps, -steps])
    pixels = points[:, :2] / points[:, 2:] * [FX, FY] + [CX, CY]
    weights = np.array([spare] + [0.5] * 6) / (3 + spare)
    centre = weights @ pixels
    weights[0] += 1 - 0.8**2 + 1.5
    covariance = (weights * (pixels - centre).T) @ (pixels - centre) + 0.3 * np.eye(2)

    _, _, meta = splatwise.rasterization(
        **backend.leaves(scene_of([mean], scales)), with_ut=True, ut_params=settings
    )
    assert_near(meta["means2d"], centre)
    assert_near(meta["conics"], np.linalg.inv(covariance)[[0, 0, 1], [0, 1, 1]], 1e-6)

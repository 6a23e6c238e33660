"""Bundle adjustment with priors on the cameras' places, the focal lengths and control points.

COLMAP's has only the first of those. This is Levenberg-Marquardt with the points eliminated by
Schur's complement, on an even sample of the points. Every residual has the pseudo-Huber loss.
"""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pycolmap
from numpy.typing import NDArray
from scipy.sparse import bsr_array, diags_array
from scipy.sparse.linalg import splu
from scipy.spatial.transform import Rotation

from splatwise.core.similarity import Array

Indices = NDArray[np.intp]

_CELLS, _PER_CELL = 8, 3  # the sample: the longest tracks in each cell of a grid on each photo
_PIXEL = 1 / 1000  # the error of a sighting, in lengths of its photo's longer side
_STRAY = 4  # such errors, or pixels if that is more
_FOCAL = 0.02  # the relative error of EXIF's focal length
_CORRECTIONS, _CAUTIOUS = 3, 1e-5  # steps, and their damping
_STEPS, _SETTLED = 20, 0.01  # a fall in the cost, for each photo, that is not worth another step
_BLOCK = 6  # unknowns of a pose; a lens has no more


class Prior(NamedTuple):
    place: Array  # [3]
    sigma: Array  # [3], which may be infinite


class Control(NamedTuple):
    start: Array  # [3], where the cameras see it now
    prior: Prior
    pixels: Mapping[int, Array]  # by photo


class _State(NamedTuple):
    rotations: Array  # [V, 3, 3], from the world to each camera
    eyes: Array  # [V, 3]
    lenses: Array  # [K, 6]: each camera's free parameters, padded
    points: Array  # [P, 3]

    def stepped(self, blocks: Array, points: Array) -> "_State":
        poses, lenses = np.split(blocks, [len(self.eyes)])
        turned = Rotation.from_rotvec(poses[:, :3]).as_matrix() @ self.rotations
        return _State(turned, self.eyes + poses[:, 3:], self.lenses + lenses, self.points + points)

    def blocks(self) -> Array:
        """[V + K, 6]: the unknowns but for the points. A rotation counts from where it is."""
        return np.concatenate([np.pad(self.eyes, [(0, 0), (3, 0)]), self.lenses])


@dataclass(frozen=True)
class _Problem:
    cameras: Sequence[pycolmap.Camera]
    rows: Sequence[Indices]  # each camera's sightings
    view: Indices  # [S], as are the next two
    lens: Indices
    point: Indices
    pixels: Array  # [S, 2]
    # Priors on `_State.blocks()` and on the points: means, and inverse standard deviations.
    block_means: Array
    block_weights: Array
    point_means: Array
    point_weights: Array

    def local(self, state: _State) -> Array:
        offsets = state.points[self.point] - state.eyes[self.view]
        return np.asarray(np.einsum("sij,sj->si", state.rotations[self.view], offsets))

    def errors(self, local: Array, lenses: Array) -> Array:
        """[S, 2], in standard deviations."""
        errors = np.empty_like(self.pixels)
        for camera, rows, values in zip(self.cameras, self.rows, lenses, strict=True):
            found = _with(camera, values).img_from_cam(local[rows], check_cheirality=False)
            miss = np.asarray(found) - self.pixels[rows]
            miss[:, 0] -= camera.width * np.rint(miss[:, 0] / camera.width)  # a panorama's seam
            errors[rows] = miss / (_PIXEL * max(camera.width, camera.height))
        return np.nan_to_num(errors, nan=100)  # where a lens has no image

    def departures(self, state: _State) -> tuple[Array, Array]:
        """From the priors, in standard deviations."""
        blocks = (state.blocks() - self.block_means) * self.block_weights
        return blocks, (state.points - self.point_means) * self.point_weights

    def cost(self, state: _State) -> float:
        misses = np.linalg.norm(self.errors(self.local(state), state.lenses), axis=1)
        return sum(float(np.hypot(1, x).sum()) for x in (misses, *self.departures(state)))


def adjust(
    model: pycolmap.Reconstruction,
    eyes: Mapping[int, Prior],  # by photo
    focals: Mapping[int, float],  # in pixels, by camera
    control: Sequence[Control],
    per_cell: int = _PER_CELL,
) -> None:
    """Move the model's poses, lenses and points to where its matches and the priors put them."""
    images = [model.image(photo) for photo in sorted(model.reg_image_ids())]
    problem, state = _problem(model, images, eyes, focals, control, per_cell)
    cost, damping = problem.cost(state), 1e-7
    for _ in range(_STEPS):
        trial = _step(problem, state, damping)
        # Lens, dome and depth trade along a curved valley: a bold step, and then back to its floor.
        for _ in range(_CORRECTIONS):
            if problem.cost(trial) > cost:
                trial = _step(problem, trial, max(damping, _CAUTIOUS))
        if (gain := cost - problem.cost(trial)) >= 0:
            state, cost, damping = trial, cost - gain, max(damping / 10, 1e-10)
        else:
            damping *= 10
        if abs(gain) < _SETTLED * len(images):
            break
    for camera, values in zip(problem.cameras, state.lenses, strict=True):
        model.camera(camera.camera_id).params = _with(camera, values).params.tolist()
    for image, rotation, eye in zip(images, state.rotations, state.eyes, strict=True):
        pose = pycolmap.Rigid3d(pycolmap.Rotation3d(rotation), -rotation @ eye)
        model.frame(image.frame_id).rig_from_world = pose
    _follow(model)


def _step(problem: _Problem, state: _State, damping: float) -> _State:
    errors, of_blocks, of_points = _linearised(problem, state)

    def normal_equations(jacobian: Any, departures: Array, weights: Array) -> tuple[Any, ...]:
        """The Hessian of the sightings, what to add to its diagonal, and the gradient."""
        robust, hessian = weights / np.hypot(1, departures), jacobian.T @ jacobian
        diagonal = (robust * weights).ravel() + damping * hessian.diagonal() + 1e-9
        return hessian, diagonal, jacobian.T @ errors.ravel() + (robust * departures).ravel()

    off_blocks, off_points = problem.departures(state)
    blocks, diagonal, gradient = normal_equations(of_blocks, off_blocks, problem.block_weights)
    points, extra, pull = normal_equations(of_points, off_points, problem.point_weights)
    inverses = np.linalg.inv(points.data + extra.reshape(-1, 3, 1) * np.eye(3))
    inverse = bsr_array((inverses, points.indices, points.indptr))
    coupling = of_blocks.T @ of_points
    eliminated = coupling @ inverse
    reduced = (blocks - eliminated @ coupling.T).tocsc() + diags_array(diagonal)
    factors = splu(reduced.tocsc(), "MMD_AT_PLUS_A", 0, options={"SymmetricMode": True})
    step = factors.solve(eliminated @ pull - gradient)
    moves = inverse @ (-pull - coupling.T @ step)
    return state.stepped(step.reshape(-1, _BLOCK), moves.reshape(-1, 3))


def _linearised(problem: _Problem, state: _State) -> tuple[Array, Any, Any]:
    """The sightings' errors and Jacobians, reweighted for the loss. Any lens is differenced."""
    local, lenses = problem.local(state), state.lenses
    errors, count = problem.errors(local, lenses), len(local)
    weights = (1 + np.square(errors).sum(axis=1))[:, None] ** -0.25

    nudge = 1e-7 * np.linalg.norm(local, axis=1, keepdims=True)
    moved = [(problem.errors(local + nudge * axis, lenses) - errors) / nudge for axis in np.eye(3)]
    of_local = np.stack(moved, axis=2) * weights[..., None]
    of_point = of_local @ state.rotations[problem.view]
    of_blocks = np.zeros((count, 2, 2, _BLOCK))  # its pose's, then its lens's
    of_blocks[:, 0] = np.concatenate([np.cross(local[:, None], of_local), -of_point], axis=2)
    for k in range(max(len(_free(camera)) for camera in problem.cameras)):
        nudged = problem.errors(local, lenses + 1e-6 * np.eye(_BLOCK)[k])
        of_blocks[:, 1, :, k] = (nudged - errors) / 1e-6 * weights

    columns = np.column_stack([problem.view, len(state.eyes) + problem.lens]).ravel()
    starts = np.arange(count + 1)
    return (
        errors * weights,
        bsr_array((of_blocks.reshape(-1, 2, _BLOCK), columns, 2 * starts)),
        bsr_array((of_point, problem.point, starts)),
    )


def _problem(
    model: pycolmap.Reconstruction,
    images: Sequence[pycolmap.Image],
    eyes: Mapping[int, Prior],
    focals: Mapping[int, float],
    control: Sequence[Control],
    per_cell: int,
) -> tuple[_Problem, _State]:
    ids, point, view, pixels = _sample(images, per_cell)
    points = [model.point3D(x).xyz for x in ids.tolist()] + [x.start for x in control]
    view_of = {image.image_id: k for k, image in enumerate(images)}
    for k, mark in enumerate(control, len(ids)):
        point = np.append(point, [k] * len(mark.pixels))
        view = np.append(view, [view_of[photo] for photo in mark.pixels])
        pixels = np.vstack([pixels, *mark.pixels.values()])
    camera_ids, lens_of = np.unique([image.camera_id for image in images], return_inverse=True)
    cameras, lens = [model.camera(x) for x in camera_ids.tolist()], lens_of[view]
    state = _State(
        np.array([image.cam_from_world().rotation.matrix() for image in images]),
        np.array([image.projection_center() for image in images]),
        np.array([np.pad(x.params[_free(x)], (0, _BLOCK - len(_free(x)))) for x in cameras]),
        np.array(points),
    )

    means, weights = state.blocks(), np.zeros_like(state.blocks())
    for photo, prior in eyes.items():
        means[view_of[photo], 3:], weights[view_of[photo], 3:] = prior.place, 1 / prior.sigma
    for k, (camera, photos) in enumerate(zip(cameras, np.bincount(lens_of), strict=True)):
        # As if each photo had its own: what the lens's model gets wrong grows with their number.
        if focal := focals.get(camera.camera_id):
            means[len(images) + k, 0] = focal
            weights[len(images) + k, 0] = np.sqrt(photos) / (_FOCAL * focal)
    point_means, point_weights = state.points.copy(), np.zeros_like(state.points)
    for k, mark in enumerate(control, len(ids)):
        point_means[k], point_weights[k] = mark.prior.place, 1 / mark.prior.sigma
    rows = np.split(np.argsort(lens, kind="stable"), np.bincount(lens).cumsum()[:-1])
    priors = means, weights, point_means, point_weights
    return _Problem(cameras, rows, view, lens, point, pixels, *priors), state


def _sample(
    images: Sequence[pycolmap.Image], per_cell: int
) -> tuple[Indices, Indices, Indices, Array]:
    """Some points' ids, and of all their sightings the point, the image and the pixel."""
    seen, places, cells = [], [], []
    for image in images:
        features, camera = image.get_observation_points2D(), image.camera
        assert camera
        seen.append(np.array([x.point3D_id for x in features], np.intp))
        places.append(np.reshape([x.xy for x in features], (-1, 2)))
        cells.append(places[-1] * _CELLS // [camera.width, camera.height] @ [1, _CELLS])
    view = np.repeat(np.arange(len(images)), [*map(len, seen)])
    ids, point, lengths = np.unique(np.concatenate(seen), return_inverse=True, return_counts=True)
    cell = view * _CELLS**2 + np.concatenate(cells)
    order = np.lexsort((point, -lengths[point], cell))
    rank = np.arange(len(order)) - np.searchsorted(cell[order], cell[order])
    kept = np.isin(point, point[order[rank < per_cell]])
    chosen, point = np.unique(point[kept], return_inverse=True)
    return ids[chosen], point, view[kept], np.concatenate(places)[kept]


def _follow(model: pycolmap.Reconstruction) -> None:
    """Fit all the points to the poses and lenses as they are, and drop what then fits badly."""
    options = pycolmap.BundleAdjustmentOptions(print_summary=False)
    options.refine_focal_length = options.refine_extra_params = False
    options.refine_rig_from_world = False
    solver = options.ceres.solver_options
    solver.num_threads, solver.max_num_iterations, solver.function_tolerance = 1, 10, 1e-3
    config = pycolmap.BundleAdjustmentConfig()
    for photo in sorted(model.reg_image_ids()):
        config.add_image(photo)
    pycolmap.create_default_bundle_adjuster(options, config, model).solve()
    side = max(max(camera.width, camera.height) for camera in model.cameras.values())
    pycolmap.ObservationManager(model).filter_all_points3D(_STRAY * max(1, _PIXEL * side), 0)


def _free(camera: pycolmap.Camera) -> list[int]:
    return [*camera.focal_length_idxs(), *camera.extra_params_idxs()]


def _with(camera: pycolmap.Camera, values: Array) -> pycolmap.Camera:
    changed, params, free = copy(camera), camera.params.copy(), _free(camera)
    params[free] = values[: len(free)]
    changed.params = params.tolist()
    return changed

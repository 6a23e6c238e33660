"""Where to look at a model from: as its file says, or else as judged from the model alone.

Few splat files say which way is up. Most scenes, though, are a subject in front of one large
plane, a floor or a wall. That gives the direction, and what stands out from it is the subject.
"""

import math

import numpy as np
from torch import Tensor

from splatwise.core.background import background
from splatwise.core.errors import InputError
from splatwise.core.rules import MIN_ALPHA
from splatwise.core.splats import Splats
from splatwise.editing.orbit import Orbit
from splatwise.editing.poses import Array, unit

_USUAL_UP = np.array([0.0, -1.0, 0.0])  # COLMAP's frame is roughly that of an upright photo
_FOV = math.radians(50)
_ELEVATION = math.radians(25)
_SAMPLES = 4096
_PLANE_TRIALS = 512
_CORE = 0.12  # of the subject's Gaussians
# In median distances from the middle of the scene:
_ON_PLANE = 0.03
_OFF_PLANE = 0.1


def orbit_around(splats: Splats) -> Orbit:
    """An orbit that shows the model's subject. What its staging leaves open is guessed."""
    rng = np.random.default_rng(0)
    points, grain = _sample(splats, rng)
    normal, subject = _backdrop(points, rng)
    if splats.staging.up is not None:
        up = unit(np.array(splats.staging.up, float))
    else:
        up = _USUAL_UP if normal is None else _guess_up(normal)
    wall = normal if normal is not None and _is_wall(normal, up) else None
    if view := splats.staging.view:
        target = np.array(view.target, float)
        offset = view.eye - target
        if wall is not None and wall @ offset < 0:
            wall = -wall
        return Orbit(target, up, offset, view.fov, front=wall)

    target, radius = _sphere_to_show(subject)
    distance = max(radius, 3 * grain) / math.sin(_FOV / 2)
    if wall is not None:
        return Orbit(target, up, distance * wall, _FOV, front=wall)
    # Start from -z, where COLMAP's cameras tend to stand, or from -y if z is vertical.
    front = -np.eye(3)[2 if abs(up[2]) < 0.9 else 1]
    front = unit(front - (front @ up) * up)
    direction = math.cos(_ELEVATION) * front + math.sin(_ELEVATION) * up
    return Orbit(target, up, distance * direction, _FOV)


def visibility(splats: Splats) -> Tensor:
    """[N]: each Gaussian's opacity, or zero if it cannot be drawn."""
    sizes, opacities = splats.log_scales.amax(dim=-1).exp(), splats.opacity_logits.sigmoid()
    sound = splats.means.isfinite().all(dim=-1) & sizes.isfinite() & (sizes > 0)
    return opacities.where(sound & (opacities >= MIN_ALPHA), 0)


def _sample(splats: Splats, rng: np.random.Generator) -> tuple[Array, float]:
    """The scene's centres [S, 3], drawn by opacity so that haze counts little, and their size."""
    weights = visibility(splats).double().numpy()
    if not weights.any():
        raise InputError("the model has no visible Gaussians")
    if (in_scene := weights * ~background(splats).numpy()).any():
        weights = in_scene
    rows = rng.choice(len(splats), _SAMPLES, p=weights / weights.sum())
    sizes = np.exp(splats.log_scales.numpy()[rows].max(axis=1))
    return splats.means.numpy()[rows].astype(np.float64), float(np.median(sizes))


def _backdrop(points: Array, rng: np.random.Generator) -> tuple[Array | None, Array]:
    """The main plane's normal, towards the subject, and the subject's points.

    Without such a plane there is no normal, and everything is subject.
    """
    middle, distances = _middle(points)
    spread = np.median(distances)
    near = points[distances <= 3 * spread] - middle

    # RANSAC: of the planes through three points, the one that passes by the most others.
    a, b, c = near[rng.integers(len(near), size=(3, _PLANE_TRIALS))]
    normals = np.cross(b - a, c - a)
    areas = np.linalg.norm(normals, axis=1)
    proper = areas > 1e-6 * spread**2
    if not proper.any():
        return None, points
    normals = normals[proper] / areas[proper, None]
    heights = (near @ normals.T - (a[proper] * normals).sum(axis=1)) / spread  # [S, trials]
    best = (np.abs(heights) < _ON_PLANE).sum(axis=0).argmax()
    normal, height = normals[best], heights[:, best]

    # Face the fuller side, or, on a bare plane, up or else back towards COLMAP's cameras.
    lead = np.mean(height > _OFF_PLANE) - np.mean(height < -_OFF_PLANE)
    if lead - 0.01 * (normal[1] + normal[2]) < 0:
        normal, height = -normal, -height
    on, before, behind = np.abs(height) < _ON_PLANE, height > _OFF_PLANE, height < -_OFF_PLANE
    if on.mean() < 0.1 or behind.mean() > on.mean() / 2:
        return None, points  # only a slice through something
    return normal, near[height > _ON_PLANE] + middle if before.mean() > 0.05 else points


def _sphere_to_show(points: Array) -> tuple[Array, float]:
    """Centre and radius of the main cluster, without the scenery or floaters around it."""
    # Photos dwell on what matters, so the Gaussians are densest there. Climb to that place...
    centre, distances = _middle(points)
    for _ in range(8):
        centre = points[distances <= np.quantile(distances, _CORE)].mean(axis=0)
        distances = np.linalg.norm(points - centre, axis=1)
    # ...then widen the sphere a few times. It stays put once its outer shell is nearly empty.
    radius = 2 * np.quantile(distances, _CORE)
    for _ in range(5):
        inside = points[distances <= radius]
        centre = np.quantile(inside, [0.02, 0.98], axis=0).mean(axis=0)
        distances = np.linalg.norm(points - centre, axis=1)
        radius = 1.3 * np.quantile(np.linalg.norm(inside - centre, axis=1), 0.93)
    return centre, float(radius)


def _guess_up(normal: Array) -> Array:
    # A plane that faces exactly +z is the floor of a scene that was levelled with z up.
    if normal[2] < 0.99 and _is_wall(normal, _USUAL_UP):
        return unit(_USUAL_UP - (_USUAL_UP @ normal) * normal)
    return normal


def _is_wall(normal: Array, up: Array) -> bool:
    return bool(abs(normal @ up) < math.sin(math.radians(20)))


def _middle(points: Array) -> tuple[Array, Array]:
    """The median point, which floaters cannot drag away, and each point's distance from it."""
    middle = np.median(points, axis=0)
    return middle, np.linalg.norm(points - middle, axis=1)

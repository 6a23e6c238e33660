"""Where cameras that were posed from their photos lie in the world: scale, north and up.

A camera's GPS is good to some metres across. Its altitude may drift by tens of metres, which looks
just like a tilt, so it is checked against the gimbal or the way in which the cameras were held.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from splatwise.core.similarity import Array, Similarity, consensus, procrustes, refined, scatter

# Standard deviations of up, as each thing tells it.
_KNOWN, _ROWS, _GUESS = np.radians([1, 1.5, 15])
_TILTED, _ABSURD = np.radians([2, 50])  # between two accounts of up
_WOBBLE = 0.02  # the squared sine of the roll that a hand lets pass for level
_INDEPENDENT = 8  # fixes: the errors of any more are the same errors again
# In metres:
_BEST_GPS, _USUAL_GPS, _POOR_GPS, _BEST_SURVEY = 0.3, 1.5, 3.0, 0.02
_AERIAL = 20  # from the ground


@dataclass(frozen=True)
class Posed:
    """Cameras and points in any coordinates."""

    rotations: Array  # [V, 3, 3], whose rows are each photo's right, down and forward
    eyes: Array  # [V, 3]
    points: Array  # [P, 3]


@dataclass(frozen=True)
class Placement:
    to_world: Similarity | None = None
    # [N, 3] each: what is believed of the places, in metres. Sigma is infinite for what is not.
    targets: Array = field(default_factory=lambda: np.empty((0, 3)))
    sigmas: Array = field(default_factory=lambda: np.empty((0, 3)))
    remarks: tuple[str, ...] = ()


def gimbal_up(rotations: Array, ups: Array) -> Array | None:
    """From up in each camera's own axes [V, 3], or NaN, if the cameras agree on it."""
    votes = np.einsum("vij,vi->vj", rotations, ups)[np.isfinite(ups).all(axis=1)]
    if len(votes) < 3:
        return None
    near = votes @ _unit(np.median(votes, axis=0)) > np.cos(5 * _KNOWN)
    return _unit(votes[near].mean(axis=0)) if near.mean() > 0.5 else None


def held_up(posed: Posed) -> Array:
    """People pitch a camera freely but keep it level, so up is square to the photos' rows."""
    right = posed.rotations[:, 0]
    # The direction near the guess which leans least along the rows.
    stiffness = right.T @ right / len(right) + _WOBBLE * np.eye(3)
    return _unit(np.linalg.solve(stiffness, _guess(posed, np.empty((0, 3)))))


def levelled(up: Array) -> Similarity:
    """The least turn that makes `up` z."""
    turn = Rotation.align_vectors([[0, 0, 1]], [up])[0] if up.any() else Rotation.identity()
    return Similarity(1.0, turn.as_matrix(), np.zeros(3))


def place_by_gps(posed: Posed, fixes: Array, climbs: Array, up: Array | None) -> Placement:
    """`fixes` [V, 3] and a barometer's `climbs` [V] are in metres, or NaN. `up` is a gimbal's."""
    tagged = np.flatnonzero(np.isfinite(fixes[:, :2]).all(axis=1))
    if len(tagged) < 3:
        return Placement(remarks=("fewer than 3 posed photos have GPS",) * bool(len(tagged)))
    targets = fixes.copy()
    targets[tagged], remarks = _with_heights(posed.eyes[tagged], fixes[tagged], climbs[tagged])
    used = tagged[consensus(posed.eyes[tagged], targets[tagged], _POOR_GPS)]
    eyes, places = posed.eyes[used], targets[used]

    free = procrustes(eyes, places)
    sigma = scatter(free(eyes) - places)
    spread = _spread(free(eyes))
    # So small an error is believed only of many fixes that fit very well, as RTK's do.
    precise = len(used) >= _INDEPENDENT and spread > max(1, 30 * sigma[0])
    if not precise and spread < 3 * max(sigma[0], _USUAL_GPS):
        remark = (
            f"the GPS positions lie about {_spread(places[:, :2]):.1f} m from their middle, too "
            "close together for their errors to give a scale or north; --gcp can give both"
        )
        return Placement(remarks=(remark,))

    level = _level_axes(eyes, free, max(sigma[0], _BEST_GPS))
    guess = _guess(posed, level, free.scale)
    if up is not None and len(level) == 2 and _angle(up, free.up) > _ABSURD:
        remarks.append("the gimbal's angles contradict the GPS, and are not used")
        up = None
    if len(level) < 2:
        witness = "how the camera was held" if up is None else "the gimbal"
        remarks.append(
            f"the GPS positions lie along one line, so {witness} gives the roll about it"
        )

    steady = guess if up is None else up
    start = _start(eyes, places, sigma, steady)
    drift = np.ptp(np.quantile(places[:, 2], [0.02, 0.98]))
    # Up by the altitudes, which say nothing of the roll about a line.
    sloped = _unit(steady + (start.up - steady) @ level.T @ level)
    drifts = drift > _POOR_GPS and _angle(sloped, steady) > _TILTED
    if drifts and (up is not None or _held_level(posed, steady, sloped)):
        witness = "the photos" if up is None else "the gimbal's angles"
        remarks.append(
            f"the altitudes vary by {drift:.0f} m in a way that {witness} contradict, and would "
            f"tilt the scene by {np.degrees(_angle(sloped, steady)):.0f} degrees, so only their "
            "median is used"
        )
        targets[:, 2], up = np.median(places[:, 2]), steady
        heights = eyes @ up - np.median(eyes @ up)
        scale = _spread(places[:, :2]) / _spread(eyes - np.outer(eyes @ up, up))
        if heights.std() > 0.05 * _spread(eyes):  # not a level flight after all
            targets[used, 2] += scale * heights
        start = _start(eyes, places := targets[used], sigma, up)
    elif sigma[2] > max(_POOR_GPS, 2 * sigma[0]):
        remarks.append(f"the altitudes are off by about {sigma[2]:.0f} m, and count for little")
    if sigma[0] > _POOR_GPS:
        remarks.append(
            f"the GPS is off by about {sigma[0]:.0f} m, so the scale may be off by "
            f"{sigma[0] / spread / np.sqrt(min(len(used), _INDEPENDENT)):.0%}"
        )

    fit, repeats = start, np.sqrt(max(1, len(used) / _INDEPENDENT))
    for _ in range(2):
        sigma = scatter(fit(eyes) - places)
        sigma = np.maximum(sigma, max(sigma[0], _BEST_GPS))
        fit = refined(fit, eyes, places, sigma * repeats, _lean(posed, guess, up))
    sigmas = np.full_like(targets, np.inf)
    sigmas[used] = sigma
    return Placement(fit, targets, sigmas, tuple(remarks))


def place_by_control(posed: Posed, found: Array, surveyed: Array, up: Array | None) -> Placement:
    """From 3 or more points, `found` among the cameras and `surveyed` in metres, each [N, 3]."""
    # One that is off by a little may be the only sign that the ground is domed.
    reach = np.median(np.linalg.norm(surveyed - np.median(surveyed, axis=0), axis=1))
    used = consensus(found, surveyed, 0.05 * float(reach))
    ours, theirs = found[used], surveyed[used]
    free = procrustes(ours, theirs)
    sigma = np.maximum(scatter(free(ours) - theirs), _BEST_SURVEY)
    if _spread(free(ours)) < 5 * sigma.max():
        remark = "the control points' coordinates do not fit their places in the photos"
        return Placement(remarks=(remark,))
    guess = _guess(posed, _level_axes(ours, free, sigma[0]), free.scale)
    start = _start(ours, theirs, sigma, guess if up is None else up)
    fit = refined(start, ours, theirs, sigma, _lean(posed, guess, up))
    in_line = len(_wide_axes(ours, sigma[0] / free.scale)) < 2
    remarks = (
        "the control points lie along one line, and cannot give the roll about it",
    ) * in_line
    return Placement(fit, surveyed, np.where(used[:, None], [_BEST_SURVEY] * 3, np.inf), remarks)


def shifted_onto(placement: Placement, found: Array, surveyed: Array) -> Placement:
    """A placement by GPS, less the offset that too few control points for more can show."""
    assert placement.to_world
    offset = np.median(surveyed - placement.to_world(found), axis=0)
    fit = placement.to_world._replace(shift=placement.to_world.shift + offset)
    return replace(placement, to_world=fit, targets=placement.targets + offset)


def _with_heights(eyes: Array, fixes: Array, climbs: Array) -> tuple[Array, list[str]]:
    """The fixes with an altitude each, which follows the barometer where that is better."""
    by_gps, known = fixes.copy(), np.isfinite(fixes[:, 2])
    by_gps[~known, 2] = np.median(fixes[known, 2]) if known.any() else 0
    if not np.isfinite(climbs).all():
        remark = "the GPS has no altitudes, so the cameras are taken to be level, at zero"
        return by_gps, [remark] * (not known.any())
    gaps = by_gps[:, 2] - climbs
    by_barometer = np.column_stack([fixes[:, :2], climbs + np.median(gaps) * known.any()])

    def error(places: Array) -> float:
        used = consensus(eyes, places, _POOR_GPS)
        return float(abs(procrustes(eyes[used], places[used])(eyes) - places)[:, 2].mean())

    if (drift := np.ptp(gaps[known]) if known.any() else 0) < _POOR_GPS:
        return by_barometer, []
    if error(by_barometer) > 2 * error(by_gps) + _BEST_GPS:  # as after a take-off elsewhere
        return by_gps, []
    return by_barometer, [f"the GPS altitude drifts by {drift:.0f} m, so the barometer's is used"]


def _wide_axes(places: Array, sigma: float) -> Array:
    """[0 to 3, 3]: the principal axes along which the places spread well beyond their errors."""
    _, lengths, axes = np.linalg.svd(places - places.mean(axis=0), full_matrices=False)
    wide: Array = axes[lengths > max(2 * sigma * np.sqrt(len(places)), 0.03 * lengths[0])]
    return wide


def _level_axes(places: Array, fit: Similarity, sigma: float) -> Array:
    """[0 to 2, 3]: those of them that are roughly horizontal."""
    axes = _wide_axes(places, sigma / fit.scale)
    slopes = abs(axes @ fit.up)
    return axes[np.argsort(slopes)[: min(2, (slopes < np.sin(_ABSURD)).sum())]]


def _guess(posed: Posed, level: Array, metres: float = 0) -> Array:
    """Up, square to the `level` axes. `metres` are those in a unit, if that is known."""
    _, down, forward = posed.rotations.mean(axis=0) @ (np.eye(3) - level.T @ level)
    if len(posed.points) and metres:
        depths = metres * (posed.points - posed.eyes.mean(axis=0)) @ forward
        near, far = np.quantile(depths, [0.1, 0.9])
        if near > max(_AERIAL, 0.75 * far) and np.linalg.norm(forward) > 0.9:  # ground, not a wall
            return _unit(-forward)
    # Where the photos' own ups cancel out, as in a drone's grid, they were taken from above.
    return _unit(-down - (1 - np.linalg.norm(down)) * forward)


def _held_level(posed: Posed, ours: Array, theirs: Array) -> bool:
    """Whether the cameras were clearly held more level for our up than for theirs."""
    right, forward = posed.rotations[:, 0], posed.rotations[:, 2].mean(axis=0)
    straight_down = -forward @ ours > 0.95

    def lean(up: Array) -> float:
        return float(np.square(right @ up).mean() + straight_down * _angle(-forward, up) ** 2)

    return lean(theirs) - lean(ours) > 0.1 * _angle(ours, theirs) ** 2


def _lean(posed: Posed, guess: Array, known: Array | None) -> Callable[[Array], Array]:
    """The residuals of a prior on up."""
    if known is not None:
        return lambda up: (up - known) / _KNOWN
    right = posed.rotations[:, 0] / np.sqrt(len(posed.rotations))

    def lean(up: Array) -> Array:
        rows = right @ up / _ROWS
        # Cauchy's loss, as photos may be stored on their sides.
        size = rows @ rows / 9 + 1e-9
        return np.concatenate([rows * np.sqrt(np.log1p(size) / size), (up - guess) / _GUESS])

    return lean


def _start(source: Array, target: Array, sigma: Array, up: Array) -> Similarity:
    """A fit in which `up` settles only what the places leave open."""
    error = max(sigma[0], 1e-3 * _spread(target)) * _spread(source) / _spread(target)
    return procrustes(source, target, up * error * np.sqrt(len(source)))


def _spread(places: Array) -> float:
    """The RMS distance from their middle."""
    return float(np.sqrt(places.var(axis=0).sum()))


def _angle(first: Array, second: Array) -> float:
    return float(np.arctan2(np.linalg.norm(np.cross(first, second)), first @ second))


def _unit(vector: NDArray[np.floating]) -> Array:
    """Or zero, for what is only rounding."""
    length = np.linalg.norm(vector)
    return np.asarray(vector / length if length > 1e-3 else 0 * vector, np.float64)

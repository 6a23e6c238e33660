"""The path of a film that suits how the photos were taken, by the cameras that a model records.

A model is true only near its photos. So the film goes round an object as far as they did, stays
where they were inside a room, and keeps high over a flight.
"""

import math
from dataclasses import replace

import numpy as np

from splatwise.captures.landmarks import cameras_in
from splatwise.core.camera import Camera
from splatwise.core.splats import Splats, Viewpoint, vector
from splatwise.editing.framing import orbit_around
from splatwise.editing.keyframes import KeyframePath
from splatwise.editing.orbit import Orbit
from splatwise.editing.poses import Array, unit

_VIEWS, _VIEW_SIZE = 32, (800, 600)
_OTHER_ORBITS = (1.2, -20), (0.8, 10), (1.2, 35), (0.9, 65)  # distances, as factors, and degrees
_FEWEST_CAMERAS = 3
_DOWNWARD = math.cos(math.radians(30))  # how nearly the cameras of a flight face down
_FLIGHT_ELEVATION = math.radians(65)
_AIMED = math.cos(math.radians(20))  # and those round an object face it
_OPEN_SIDE = math.radians(150)  # a wider gap between cameras is a side that has no photos
_TURN = math.radians(35)  # the least between two stops in a room


def default_path(splats: Splats) -> Orbit | KeyframePath:
    orbit = orbit_around(splats)
    eyes, sights = cameras_in(splats.staging.poses)
    if len(eyes) < _FEWEST_CAMERAS:
        return orbit
    if -sights.mean(axis=0) @ orbit.up > _DOWNWARD:
        return _over(orbit, eyes)
    towards = orbit.target - eyes
    aims = (towards * sights).sum(axis=1) / np.linalg.norm(towards, axis=1)
    return _around(orbit, eyes) if np.quantile(aims, 0.25) > _AIMED else _among(orbit, eyes, sights)


def views_around(splats: Splats) -> tuple[list[Camera], float]:
    """Cameras from which a model is likely to be looked at, and the scene's scale."""
    path, orbit = default_path(splats), orbit_around(splats)
    cameras = path.cameras(_VIEWS, *_VIEW_SIZE)
    for zoom, elevation in _OTHER_ORBITS:
        other = orbit.placed(zoom * orbit.distance, math.radians(elevation))
        cameras += replace(other, front=None).cameras(_VIEWS // 2, *_VIEW_SIZE)
    return cameras, orbit.distance


def _over(orbit: Orbit, eyes: Array) -> Orbit:
    middle = eyes.mean(axis=0)
    height = (middle - orbit.target) @ orbit.up
    reach = np.linalg.norm(eyes - middle, axis=1).max()
    distance = max(height, 0.8 * reach / math.tan(orbit.fov / 2))
    high = replace(orbit, target=middle - height * orbit.up, front=None)
    return high.placed(distance, _FLIGHT_ELEVATION)


def _around(orbit: Orbit, eyes: Array) -> Orbit:
    """A sway within the arc that the cameras span, unless they stand all round."""
    angles = np.sort(orbit.bearings(eyes - orbit.target))
    gaps = np.diff(angles, append=angles[0] + math.tau)
    if gaps.max() < _OPEN_SIDE:
        return replace(orbit, front=None)
    reach = (math.tau - gaps.max()) / 2
    middle = angles[gaps.argmax()] - reach
    return replace(orbit, front=orbit.turned(middle), sway=reach)


def _among(orbit: Orbit, eyes: Array, sights: Array) -> KeyframePath:
    """From camera to camera in the order in which they face, so that the view pans one way."""
    angles = orbit.bearings(sights)
    order = np.argsort(angles)
    gaps = np.diff(angles[order], append=angles[order[0]] + math.tau)
    order = np.roll(order, -1 - gaps.argmax())
    stops = [order[0]]
    for index in order[1:]:
        if (angles[index] - angles[stops[-1]]) % math.tau > _TURN:
            stops.append(index)
    if len(stops) == 1:  # all face one way, as along a street
        along = np.argsort(eyes @ unit(sights.mean(axis=0)))
        stops = list(along)
    views = [
        Viewpoint(vector(eyes[i]), vector(eyes[i] + orbit.distance * sights[i]), orbit.fov)
        for i in stops
    ]
    return KeyframePath(views, orbit.up)

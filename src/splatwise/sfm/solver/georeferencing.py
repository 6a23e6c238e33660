"""Georeferencing: bringing a model into metres, with x east, y north and z up."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
import pycolmap
from pycolmap import Reconstruction

from splatwise.core.placement import (
    Placement,
    Posed,
    gimbal_up,
    levelled,
    place_by_control,
    place_by_gps,
    shifted_onto,
)
from splatwise.core.similarity import Array, Similarity
from splatwise.sfm.solver.adjustment import Control, Prior, adjust
from splatwise.sfm.solver.control import ControlPoint, rays_to, triangulate
from splatwise.sfm.solver.matching import is_perspective

_OTHER_FOCAL = 0.05  # of EXIF's: a focal length that is further off is worth adjusting for
_BESIDE_CONTROL = 3  # times its scatter: how far GPS is doubted where there is better
_POINTS = 2000  # enough to judge a scene's shape by


class Tags(NamedTuple):
    """See `Telemetry`. The fix is in the survey's metres, and up is of the upright photo."""

    fix: Sequence[float] = (np.nan,) * 3
    climb: float = np.nan
    up: Sequence[float] = (np.nan,) * 3
    focal: float = np.nan


@dataclass(frozen=True)
class Survey:
    """What is known of the world. Places are in the system `crs`, less `origin`."""

    photos: Mapping[str, Tags] = field(default_factory=dict)
    control: Sequence[ControlPoint] = ()
    crs: str | None = None
    origin: Sequence[float] = (0.0, 0.0, 0.0)

    @classmethod
    def parse(cls, table: Mapping[str, Any]) -> Self:
        photos = {name: Tags(**tags) for name, tags in table["photos"].items()}
        control = [ControlPoint(**point) for point in table["control"]]
        return cls(photos, control, table["crs"], table["origin"])

    def positions(self) -> dict[str, list[float]]:
        """Seen from above, as altitudes are often wrong or missing."""
        fixes = {name: tags.fix for name, tags in self.photos.items()}
        return {name: [x, y, 0] for name, (x, y, _) in fixes.items() if np.isfinite([x, y]).all()}


@dataclass(frozen=True)
class Anchoring:
    """How a model is tied to the world."""

    by: str | None = None  # "control points", "GPS", or "gimbal", which gives only up
    to_world: Similarity | None = None
    eyes: Mapping[int, Prior] = field(default_factory=dict)  # the fixes that are believed
    control: Mapping[int, Prior] = field(default_factory=dict)  # likewise, by place in the survey
    remarks: Sequence[str] = ()

    @property
    def in_metres(self) -> bool:
        return self.by not in (None, "gimbal")


def georeference(model: Reconstruction, survey: Survey) -> Anchoring:
    """Move the model into the survey's coordinates as far as they can be told, and adjust it."""
    anchoring, focals = _anchored(model, survey), exif_focals(model, survey)
    off = (abs(model.camera(k).focal_length / focal - 1) for k, focal in focals.items())
    if not anchoring.in_metres and max(off, default=0) < _OTHER_FOCAL:
        return anchoring
    control = []
    for k, prior in anchoring.control.items():
        start, rays = triangulate(rays_to(survey.control[k], model))
        if start is not None:
            control.append(Control(start, prior, {x.image.image_id: x.pixel for x in rays}))
    adjust(model, anchoring.eyes, focals, control)
    # The adjustment gave the model its shape, but knows less of up than this does.
    return _anchored(model, survey)


def exif_focals(model: Reconstruction, survey: Survey) -> dict[int, float]:
    """In pixels, by camera."""
    focals = {}
    for photo in sorted(model.reg_image_ids()):
        image = model.image(photo)
        focal, camera = survey.photos.get(image.name, Tags()).focal, model.camera(image.camera_id)
        if np.isfinite(focal) and is_perspective(camera):
            focals[image.camera_id] = focal * max(camera.width, camera.height)
    return focals


def posed_in(model: Reconstruction) -> Posed:
    """In the order of the photos' ids."""
    images = [model.image(photo) for photo in sorted(model.reg_image_ids())]
    some = sorted(model.point3D_ids())[:: model.num_points3D() // _POINTS + 1]
    return Posed(
        np.array([image.cam_from_world().rotation.matrix() for image in images]),
        np.array([image.projection_center() for image in images]),
        np.reshape([model.point3D(point).xyz for point in some], (-1, 3)),
    )


def _anchored(model: Reconstruction, survey: Survey) -> Anchoring:
    anchoring = _anchoring(model, survey)
    if fit := anchoring.to_world:
        model.transform(pycolmap.Sim3d(fit.scale, pycolmap.Rotation3d(fit.rotation), fit.shift))
    return anchoring


def _anchoring(model: Reconstruction, survey: Survey) -> Anchoring:
    photos, posed = sorted(model.reg_image_ids()), posed_in(model)
    tags = [survey.photos.get(model.image(photo).name, Tags()) for photo in photos]
    fixes, climbs, ups, _ = map(np.array, zip(*tags, strict=True))
    up = gimbal_up(posed.rotations, ups)
    gps = place_by_gps(posed, fixes, climbs, up)
    remarks = [*gps.remarks]

    met = {k: triangulate(rays_to(point, model))[0] for k, point in enumerate(survey.control)}
    marks = [k for k, point in met.items() if point is not None]
    found, surveyed = np.array([met[k] for k in marks]), [survey.control[k].place for k in marks]
    if len(marks) >= 3:
        known = gps.to_world.up if gps.to_world else up
        control = place_by_control(posed, found, np.array(surveyed), known)
        if fit := control.to_world:
            eyes = _priors(photos, _beside(gps, fit(posed.eyes))) if gps.to_world else {}
            return Anchoring("control points", fit, eyes, _priors(marks, control), control.remarks)
        remarks += control.remarks
    elif survey.control:
        effect = "they only shift the scene" if marks and gps.to_world else "they are not used"
        remarks.append(
            f"only {len(marks)} control points are found in two posed photos or more, and 3 are "
            f"needed, so {effect}"
        )
        gps = shifted_onto(gps, found, np.array(surveyed)) if marks and gps.to_world else gps
    if gps.to_world:
        return Anchoring("GPS", gps.to_world, _priors(photos, gps), remarks=remarks)
    if up is not None:
        return Anchoring("gimbal", levelled(up), remarks=remarks)
    return Anchoring(remarks=remarks)


def _beside(gps: Placement, eyes: Array) -> Placement:
    """The fixes less their common offset from `eyes`, which control points have placed."""
    used = np.isfinite(gps.sigmas[:, 0])
    misses = (eyes - gps.targets)[used]
    sigmas = _BESIDE_CONTROL * np.maximum(gps.sigmas, misses.std(axis=0))
    return Placement(None, gps.targets + np.median(misses, axis=0), sigmas)


def _priors(keys: Sequence[int], placement: Placement) -> dict[int, Prior]:
    rows = zip(keys, placement.targets, placement.sigmas, strict=True)
    return {key: Prior(place, sigma) for key, place, sigma in rows if np.isfinite(sigma[0])}

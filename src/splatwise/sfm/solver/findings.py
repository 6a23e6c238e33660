"""What `poses_report.json` says. Places are less the report's origin."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from pycolmap import Image, Reconstruction

from splatwise.core.placement import held_up, levelled
from splatwise.sfm.solver.control import rays_to, triangulate, wide_of
from splatwise.sfm.solver.diagnosis import REMEDIES, causes
from splatwise.sfm.solver.georeferencing import Anchoring, Survey, exif_focals, posed_in
from splatwise.sfm.solver.view_graph import ViewGraph

Table = dict[str, Any]


def left_out(graph: ViewGraph, posed: Iterable[int]) -> list[Table]:
    return [
        {"name": graph.names[photo], "cause": cause, "try": REMEDIES[cause]}
        for photo, cause in causes(graph, {*posed}).items()
    ]


def findings(graph: ViewGraph, model: Reconstruction, survey: Survey, tie: Anchoring) -> Table:
    """The model's points must have their errors."""
    posed, points = {*model.reg_image_ids()}, {k: x.xyz for k, x in model.points3D.items()}
    photos: dict[int, Table] = {
        x: {"name": graph.names[x], "posed": x in posed} for x in graph.order()
    }
    for photo, entry in photos.items():
        entry |= _pose(model, model.image(photo), points) if photo in posed else {}
    up = np.array([0.0, 0.0, 1.0]) if tie.by else held_up(posed_in(model))
    report: Table = {
        "posed": len(posed),
        "of": len(photos),
        "points": model.num_points3D(),
        "reprojection_error_px": _rounded(model.compute_mean_reprojection_error()),
        "placed_by": tie.by,
        "crs": survey.crs if tie.in_metres else None,
        "origin": survey.origin if tie.in_metres else [0.0] * 3,
        "from_above": _rounded(levelled(up).rotation),
        "remarks": [*tie.remarks],
        "lenses": _lenses(model, survey),
        "left_out": left_out(graph, posed),
    }
    if tie.in_metres:
        _add_gps(report, photos, survey, tie)
        _add_control(report, model, survey, tie)
    return report | {"photos": [*photos.values()]}


def _pose(model: Reconstruction, image: Image, points: Mapping[int, ArrayLike]) -> Table:
    features = image.get_observation_points2D()
    seen = np.reshape([points[x.point3D_id] for x in features], (-1, 3))
    pixels = np.reshape([x.xy for x in features], (-1, 2))
    local, camera = image.cam_from_world() * seen, model.camera(image.camera_id)
    found = np.asarray(camera.img_from_cam(local, check_cheirality=False))
    misses = np.hypot(*(found - pixels).T)
    return {
        "position": _rounded(image.projection_center()),
        "forward": _rounded(image.viewing_direction()),
        "points": len(features),
        "reprojection_error_px": _rounded(misses.mean()) if features else None,
    }


def _lenses(model: Reconstruction, survey: Survey) -> list[Table]:
    focals = exif_focals(model, survey)
    used = sorted({model.image(photo).camera_id for photo in model.reg_image_ids()})
    return [
        {
            "model": camera.model.name,
            "size": [camera.width, camera.height],
            "focal_px": _rounded(camera.params[0]) if camera.focal_length_idxs() else None,
            "exif_focal_px": _rounded(focals[k]) if k in focals else None,
        }
        for k, camera in zip(used, map(model.camera, used), strict=True)
    ]


def _add_gps(report: Table, photos: dict[int, Table], survey: Survey, tie: Anchoring) -> None:
    residuals, wrong, tagged = [], [], survey.positions()
    for photo, entry in photos.items():
        if entry["name"] in tagged:
            fix = np.array(survey.photos[entry["name"]].fix)
            entry["gps"] = _rounded(fix)
            if entry["posed"]:
                entry["gps_residual_m"] = _rounded(residual := entry["position"] - fix)
                if photo in tie.eyes:
                    residuals.append(residual)
                elif tie.eyes:
                    wrong.append(entry["name"])
    if residuals:
        report["gps"] = {"used": len(residuals), **_rms(residuals), "left_out": wrong}
    if wrong:
        report["remarks"].append(f"the GPS of {', '.join(wrong)} is far off, and is not used")


def _add_control(report: Table, model: Reconstruction, survey: Survey, tie: Anchoring) -> None:
    entries, residuals = [], []
    for k, point in enumerate(survey.control):
        found, agreeing = triangulate(rays := rays_to(point, model))
        entry: Table = {"label": point.label, "position": _rounded(point.place)}
        entry |= {"used": k in tie.control, "sightings": len(agreeing)}
        wrong = [ray for ray in rays if all(ray is not other for other in agreeing)]
        if found is None or (tie.control and k not in tie.control):  # only its place can tell
            wrong = wide_of(rays, np.array(point.place))
        if found is not None:
            entry["residual_m"] = _rounded(residual := found - point.place)
            residuals += [residual] * (k in tie.control or not tie.control)
        if len(wrong) == len(agreeing) == len(rays) > 1:
            remark = f"control point {point.label} is {np.linalg.norm(residual):.2f} m from "
            report["remarks"].append(remark + "where the photos put it, and is left out")
        elif wrong:
            report["remarks"] += [
                f"line {ray.line} of the control points is left out: what it marks in "
                f"{ray.image.name} is not {point.label}"
                for ray in wrong
            ]
        elif found is None or (tie.control and k not in tie.control):
            cause = "two posed photos do not show it" if found is None else "it fits badly"
            report["remarks"].append(f"control point {point.label} is left out: {cause}")
        entry["left_out"] = [{"line": ray.line, "photo": ray.image.name} for ray in wrong]
        entries.append(entry)
    if entries:
        report["control"] = {**(_rms(residuals) if residuals else {}), "points": entries}


def _rms(residuals: ArrayLike) -> Table:
    x, y, z = np.square(residuals).mean(axis=0)
    return {"horizontal_rms_m": _rounded(np.sqrt(x + y)), "vertical_rms_m": _rounded(np.sqrt(z))}


def _rounded(values: ArrayLike) -> Any:
    """As JSON holds them: what is not known is None."""
    numbers = np.asarray(values, np.float64).round(4)
    return np.where(np.isfinite(numbers), numbers, np.array(None)).tolist()

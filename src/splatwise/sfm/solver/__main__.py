"""The child process: poses the photos in `WORK/images`, as the file `JOB` says."""

import importlib
import json
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import cv2

from splatwise.core.output import GEOREFERENCE, POSES_REPORT, write_json
from splatwise.sfm.solver import parent
from splatwise.sfm.solver.findings import findings, left_out
from splatwise.sfm.solver.georeferencing import Survey, georeference
from splatwise.sfm.solver.lenses import calibrate_fisheye, camera_of
from splatwise.sfm.solver.recovery import pose_all
from splatwise.sfm.solver.view_graph import ViewGraph


def solve(
    work: Path,
    scratch: Path,
    *,
    cameras: Sequence[Sequence[str]],  # the names of the photos that share each lens
    lens: str,
    survey: Mapping[str, Any],
    kernels: str,  # the module of those that this processor can run
    threads: int,
) -> None:
    """The model, if there is one, is left in `work/sparse/0`, and the report in `work`."""
    cv2.setNumThreads(0)
    graph = ViewGraph(work / "images", scratch, importlib.import_module(kernels), threads)
    lenses = [camera_of(graph.images / names[0], lens, k) for k, names in enumerate(cameras, 1)]
    graph.add({name: x for x, names in zip(lenses, cameras, strict=True) for name in names})
    for camera in lenses if lens == "fisheye" else ():
        calibrate_fisheye(graph, camera)
    known = Survey.parse(survey)
    model = pose_all(graph, known.positions())
    if model.num_reg_images() < 3:
        write_json(work / POSES_REPORT, {"left_out": left_out(graph, ())})
        return
    anchoring = georeference(model, known)
    model.update_point_3d_errors()
    model.extract_colors_for_all_images(graph.images, num_threads=1)
    (sparse := work / "sparse/0").mkdir(parents=True)
    model.write_binary(sparse)
    write_json(work / POSES_REPORT, report := findings(graph, model, known, anchoring))
    if anchoring.by:
        write_json(sparse / GEOREFERENCE, {name: report[name] for name in ("crs", "origin")})


if __name__ == "__main__":
    parent.listen()
    folder, job = map(Path, sys.argv[1:])
    solve(folder, job.parent, **json.loads(job.read_text()))

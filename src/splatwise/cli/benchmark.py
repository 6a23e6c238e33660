"""`splatwise benchmark`."""

import json
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

import tyro

from splatwise.cli.flags import Output
from splatwise.cli.train import run_training
from splatwise.core.errors import InputError
from splatwise.core.files import check_exists
from splatwise.core.output import METRICS, locked, write_text
from splatwise.core.progress import say
from splatwise.training.config import TrainConfig
from splatwise.training.settings import read_toml

TABLE = "benchmark.md"
_SET_BY_PROTOCOL = ("background", "max_size", "masks", "isolate", "init", "depth")


def benchmark(
    dataset: Annotated[Path, tyro.conf.arg(metavar="DATASET")],
    /,
    output: Output = Path("benchmark"),
    quality: Literal["fast", "standard", "best"] | None = None,
    config: Annotated[Path | None, tyro.conf.arg(metavar="FILE.toml")] = None,
) -> None:
    """Train and score each scene of a standard dataset as the papers do, and print the table.

    If it is stopped, the same command goes on from where it was.

    Args:
        dataset: A folder of NeRF-synthetic, Mip-NeRF 360, Tanks and Temples or Deep Blending, or
            one scene of those.
        output: Where to write the table, and each scene's run.
        quality: As for `train`. By default the config's, or standard.
        config: Other settings of `train`, for every scene.
    """
    check_exists(dataset, config)
    settings = read_toml(config, TrainConfig()) if config else TrainConfig()
    settings = replace(settings, quality=quality or settings.quality, eval=True, auto_masks=False)
    for name in _SET_BY_PROTOCOL:
        if getattr(settings, name) != getattr(TrainConfig, name):
            raise InputError(f"{config} sets {name}, which the papers' protocol decides")

    from splatwise.captures.folders import examples, photo_folder
    from splatwise.evaluation.protocols import PROTOCOLS, find_scenes
    from splatwise.evaluation.report import benchmark_table

    scenes, others = find_scenes(dataset)
    if others:
        names = examples([path.name for path in others])
        warnings.warn(f"leaving out captures that are no standard scene: {names}", stacklevel=1)
    for name, scene in scenes.items():
        wanted = PROTOCOLS[name].downscale
        if wanted > 1 and photo_folder(scene, wanted)[1] != wanted:
            raise InputError(f"{scene} has no images_{wanted}, the photos that the papers use")

    results = {}
    with locked(output):
        for number, (name, scene) in enumerate(scenes.items(), 1):
            say(f"Scene {number} of {len(scenes)}: {name}")
            own = replace(settings, background=PROTOCOLS[name].background)
            results[name] = _finish(scene, output / name, own, PROTOCOLS[name].downscale)
        write_text(output / TABLE, table := benchmark_table(results))
    print(table, end="")


def _finish(scene: Path, folder: Path, config: TrainConfig, downscale: int) -> dict[str, Any]:
    """Do what remains of a scene's run, and return its metrics."""
    from splatwise.training.checkpoint import CHECKPOINT
    from splatwise.training.run.folder import check_run
    from splatwise.training.run.place import workplace

    begun = (folder / CHECKPOINT).exists()
    with workplace(folder, overwrite=False, resume=begun) as work:
        check_run(work, config, resume=begun)
        if not (work / METRICS).exists():
            run_training(scene, work, config, resume=begun, downscale=downscale)
    metrics: dict[str, Any] = json.loads((folder / METRICS).read_bytes())
    return metrics

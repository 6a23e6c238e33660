"""The standard datasets: how the papers read each scene, and what 3DGS scored on it.

The scores are those of Kerbl et al., "3D Gaussian Splatting for Real-Time Radiance Field
Rendering" (2023), after 30,000 steps. It gives no SSIM for the synthetic scenes.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from splatwise.captures.kinds import posed_in
from splatwise.core.errors import InputError

_DEPTH = 2  # folders between the one given and a scene, as in tandt_db/tandt/truck


@dataclass(frozen=True)
class Protocol:
    dataset: str
    test_photos: int
    psnr: float
    ssim: float | None = None
    downscale: int = 1  # by way of the dataset's own `images_N`
    background: tuple[float, float, float] = (0.0, 0.0, 0.0)


def _synthetic(psnr: float) -> Protocol:
    return Protocol("NeRF-synthetic", 200, psnr, background=(1.0, 1.0, 1.0))


PROTOCOLS: Mapping[str, Protocol] = {
    "chair": _synthetic(35.83),
    "drums": _synthetic(26.15),
    "ficus": _synthetic(34.87),
    "hotdog": _synthetic(37.72),
    "lego": _synthetic(35.78),
    "materials": _synthetic(30.00),
    "mic": _synthetic(35.36),
    "ship": _synthetic(30.80),
    "bicycle": Protocol("Mip-NeRF 360", 25, 25.246, 0.771, downscale=4),
    "flowers": Protocol("Mip-NeRF 360", 22, 21.520, 0.605, downscale=4),
    "garden": Protocol("Mip-NeRF 360", 24, 27.410, 0.868, downscale=4),
    "stump": Protocol("Mip-NeRF 360", 16, 26.550, 0.775, downscale=4),
    "treehill": Protocol("Mip-NeRF 360", 18, 22.490, 0.638, downscale=4),
    "room": Protocol("Mip-NeRF 360", 39, 30.632, 0.914, downscale=2),
    "counter": Protocol("Mip-NeRF 360", 30, 28.700, 0.905, downscale=2),
    "kitchen": Protocol("Mip-NeRF 360", 35, 30.317, 0.922, downscale=2),
    "bonsai": Protocol("Mip-NeRF 360", 37, 31.980, 0.938, downscale=2),
    "truck": Protocol("Tanks and Temples", 32, 25.187, 0.879),
    "train": Protocol("Tanks and Temples", 38, 21.097, 0.802),
    "drjohnson": Protocol("Deep Blending", 33, 28.766, 0.899),
    "playroom": Protocol("Deep Blending", 29, 30.044, 0.906),
}


def find_scenes(folder: Path) -> tuple[dict[str, Path], list[Path]]:
    """The standard scenes in `folder`, by name in the papers' order; and any other captures."""
    scenes: dict[str, Path] = {}
    others = []
    for path in _captures_in(folder, _DEPTH):
        name = path.resolve().name.lower() if path == folder else path.name.lower()
        if name not in PROTOCOLS:
            others.append(path)
        elif scenes.setdefault(name, path) != path:
            raise InputError(f"{scenes[name]} and {path} are both {name}; give the folder of one")
    if not scenes:
        datasets = ", ".join(dict.fromkeys(x.dataset for x in PROTOCOLS.values()))
        raise InputError(
            f"{folder} holds no scene of {datasets}; expected posed captures in folders with the "
            "scenes' own names, such as lego or garden"
        )
    return {name: scenes[name] for name in PROTOCOLS if name in scenes}, others


def _captures_in(folder: Path, depth: int) -> Iterator[Path]:
    if posed_in(folder):
        yield folder
    elif depth:
        for inner in sorted(folder.glob("[!._]*/")):
            yield from _captures_in(inner, depth - 1)

"""What other trainers put in a PLY or a SOG that changes the picture: honoured, or warned of."""

import os
import re
import warnings
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.functional import logsigmoid

from splatwise.core.splats import Splats, rgb_to_sh, sh_to_rgb
from splatwise.formats.metadata import KEY
from splatwise.formats.quantising import Floats, logits_of

Source = str | os.PathLike[str]

_FVDB = re.compile(r"^fvdb_ply_af_\d+(\w+?)\|\w+\|")  # its comments are MAGICkey|type|value
_FLAG = re.compile(r"([\w.-]+)[\s:=]*(.*)")
_ANTIALIASING = re.compile(r"anti[-_]?alias")
_SWITCH = dict.fromkeys(["1", "true", "on", ""], True) | dict.fromkeys(["0", "false", "off"], False)
_USUAL_EPS2D = 0.3
# Of Gaussians in time (4DGS, Spacetime Gaussians, Brush's animations), other kernels (GES, beta
# splatting) and other kinds of colour (spherical betas and Gaussians, Spec-Gaussian).
_UNDRAWN = re.compile(
    r"(t|scale_t|t_scale|trbf_center|trbf_scale|motion|omega|rot_r|f_t|v[xyz]|delta_vertex"
    r"|shape|beta|sb_params|sg_axis|sg_sharpness|sg_color|f_asg)(?:_\d+)?"
)


def with_comments(splats: Splats, comments: Iterable[str], source: Source) -> Splats:
    """The model as its comments say to draw it. Where two disagree, the later one holds."""
    antialiased, discs, linear = splats.staging.antialiased, False, False
    unknown = []
    for comment in comments:
        key, value = _flag(comment)
        match key, value:
            case "splatrendermode", "default" | "mip":  # Brush, splat-transform
                antialiased, discs = value == "mip", False
            case "splatrendermode", "2dgs":
                discs = True
            case "postshot.color.eotf", "srgb" | "linear":
                linear = value == "linear"
            case "postshot.color.primaries", "srgb" | "rec709" | "rec.709":
                pass
            case "eps2d", _ if _is_near(value, _USUAL_EPS2D):  # fVDB
                pass
            case _ if _ANTIALIASING.search(key) and value in _SWITCH:  # Postshot, fVDB
                antialiased = _SWITCH[value]
            case (
                "splatrendermode" | "postshot.color.eotf" | "postshot.color.primaries" | "eps2d",
                _,
            ):
                unknown.append(comment)
            case _ if key != KEY and _ANTIALIASING.search(comment.lower()):
                unknown.append(comment)
    _warn_of(source, "comment", [repr(comment[:80]) for comment in unknown])
    if discs:
        splats = replace(splats, log_scales=splats.log_scales[:, :2].contiguous())
    if linear:
        warn_of_linear_colors(source)
        splats = linear_to_srgb(splats)
    return replace(splats, staging=replace(splats.staging, antialiased=antialiased))


def warn_of_undrawn(names: Iterable[str], source: Source) -> None:
    """Name those of a PLY's properties and elements that only their own renderer can draw."""
    found = (match[1] for name in names if (match := _UNDRAWN.fullmatch(name)))
    _warn_of(source, "data", [*dict.fromkeys(found)])


def with_3d_filter(splats: Splats, radii: Floats) -> Splats:
    """Mip-Splatting's smoothing folded in: each Gaussian widens by `radii` [N], and keeps its mass.

    Such a model was also trained with a filter on the screen, so it is marked as antialiased.
    """
    log_scales, log_radii = splats.log_scales.double(), torch.from_numpy(radii).abs().log()[:, None]
    widened = torch.logaddexp(2 * log_scales, 2 * log_radii.double()) / 2
    log_fade = (log_scales - widened).where(log_scales != widened, 0).sum(dim=1)
    log_opacities = logsigmoid(splats.opacity_logits.double()) + log_fade
    return replace(
        splats,
        log_scales=widened.float(),
        opacity_logits=(log_opacities - (-log_opacities.expm1()).log()).float(),
        staging=replace(splats.staging, antialiased=True),
    )


def capped_logits(opacities: NDArray[np.floating], source: Source) -> Floats:
    """splat-transform's decimation gives opacities above 1, which it draws with a solid core."""
    if over := np.count_nonzero(opacities > 1):
        warnings.warn(
            f"{os.fspath(source)}: {over:,} of {len(opacities):,} Gaussians have an opacity above "
            "1 (opacity_linear), which was cut to 1, so they cover a little less",
            stacklevel=2,
        )
    return logits_of(opacities)


def linear_to_srgb(splats: Splats) -> Splats:
    """Exact for the mean colours, and to first order for what varies with the view."""
    linear = sh_to_rgb(splats.sh0)
    dark, curve = linear <= 0.0031308, 1.055 * linear ** (1 / 2.4)
    rgb = torch.where(dark, 12.92 * linear, curve - 0.055)
    slope = torch.where(dark, 12.92, curve / (2.4 * linear))
    return replace(splats, sh0=rgb_to_sh(rgb), shN=splats.shN * slope)


def warn_of_linear_colors(source: Source) -> None:
    cause = "its colours were turned from linear to sRGB, in which they blend darker"
    warnings.warn(f"{os.fspath(source)}: {cause}", stacklevel=3)


def _flag(comment: str) -> tuple[str, str]:
    """The key and value of `key: value`, `key=value` or `key value`, in lower case."""
    match = _FLAG.match(_FVDB.sub(r"\1=", comment.strip().lower()))
    return (match[1], match[2]) if match else ("", "")


def _is_near(text: str, number: float) -> bool:
    try:
        return abs(float(text) - number) < 1e-6
    except ValueError:
        return False


def _warn_of(source: Source, kind: str, names: list[str]) -> None:
    if names:
        warnings.warn(
            f"{os.fspath(source)}: the {kind} {', '.join(names[:8])} cannot be honoured, so the "
            "model may look different than in its own trainer",
            stacklevel=3,
        )

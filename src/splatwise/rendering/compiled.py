"""A dense `rasterization` as one operator, for `torch.compile(fullgraph=True)`.

Where graph breaks are allowed the ordinary call is better, since its `meta` keeps the gradients
that strategies read.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from splatwise.core.camera_models import RollingShutterType
from splatwise.ops.compiling import Call, custom_operator

Rendered = tuple[Tensor, Tensor, dict[str, Any]]

_EAGER_ONLY = "packed", "absgrad", "sparse_grad", "distributed", "ftheta_coeffs", "ut_params"
_PER_SPLAT = {"radii": (2,), "means2d": (2,), "depths": (), "opacities": ()}


def tracer(eager: Callable[..., Rendered]) -> Callable[[dict[str, Any]], Rendered]:
    """Register the operator, and return what the compiler traces in place of `eager`."""
    operator = custom_operator("rasterization", partial(_rendered, eager), _empty)

    def traced(arguments: dict[str, Any]) -> Rendered:
        if _is_one_graph():
            return _through(operator, arguments)
        rendered: Rendered = torch.compiler.disable(eager)(**arguments)
        return rendered

    return traced


def _through(operator: Call, arguments: dict[str, Any]) -> Rendered:
    for name in _EAGER_ONLY:
        if arguments[name]:
            raise ValueError(f"with fullgraph=True, rasterization needs {name} to be off")

    # Each argument goes in the list for its type, and the words say which is which.
    tensors, whole, real, words = [], [], [], []
    for name, value in arguments.items():
        if isinstance(value, Tensor):
            tensors.append(value)
            words.append(f"{name} tensor")
        elif isinstance(value, RollingShutterType):
            words.append(f"{name} shutter {value.name}")
        elif isinstance(value, str):
            words.append(f"{name} text {value}")
        elif isinstance(value, float):
            real.append(value)
            words.append(f"{name} real")
        elif value is not None:
            whole.append(int(value))
            words.append(f"{name} whole")
    images, alphas, *others = operator(tensors, whole, real, ",".join(words))
    meta: dict[str, Any] = dict(zip([*_PER_SPLAT, *_planes(arguments)], others, strict=True))
    meta.update({name: meta[name].detach() for name in _PER_SPLAT})
    meta.update({name: arguments[name] for name in ("width", "height", "tile_size")})
    meta.update({"n_cameras": alphas.shape[-4], "gaussian_ids": None, "camera_ids": None})
    return images, alphas, meta


def _is_one_graph() -> bool:
    from torch._dynamo.symbolic_convert import InstructionTranslator

    return bool(InstructionTranslator.current_tx().one_graph)


# What `torch.compiler.assume_constant_result` does, without the second that it takes to import.
vars(_is_one_graph)["_dynamo_marked_constant"] = True


def _planes(arguments: dict[str, Any]) -> dict[str, int]:
    """The further images in `meta`, with their channels."""
    planes = {"normals": 3} if arguments.get("return_normals") else {}
    if (signals := arguments.get("extra_signals")) is not None:
        planes["render_extra_signals"] = signals.shape[-1]
    return planes


def _arguments(
    tensors: Sequence[Tensor], whole: Sequence[int], real: Sequence[float], words: str
) -> dict[str, Any]:
    lists: dict[str, Any] = {"tensor": iter(tensors), "whole": iter(whole), "real": iter(real)}
    arguments: dict[str, Any] = {"quats": None, "scales": None}
    for name, kind, *text in map(str.split, words.split(",")):
        value = next(lists[kind]) if kind in lists else text[0]
        arguments[name] = RollingShutterType[value] if kind == "shutter" else value
    return arguments


def _rendered(eager: Callable[..., Rendered], *packed: Any) -> Sequence[Tensor]:
    images, alphas, meta = eager(**(arguments := _arguments(*packed)))
    per_splat = (meta[name].detach() for name in _PER_SPLAT)
    return [images, alphas, *per_splat, *(meta[name] for name in _planes(arguments))]


def _empty(*packed: Any) -> Sequence[Tensor]:
    given = _arguments(*packed)
    means, mode, cameras = given["means"], given["render_mode"], given["viewmats"].shape[:-2]
    floats = torch.float64 if means.dtype == torch.float64 else torch.float32
    channels = given["colors"].shape[-1] * ("RGB" in mode) + (mode != "RGB")

    def image(depth: int) -> Tensor:
        return means.new_empty(*cameras, given["height"], given["width"], depth, dtype=floats)  # type: ignore[no-any-return]

    per_splat = (
        means.new_empty(
            *cameras, means.shape[-2], *x, dtype=torch.int32 if name == "radii" else floats
        )
        for name, x in _PER_SPLAT.items()
    )
    return [image(channels), image(1), *per_splat, *map(image, _planes(given).values())]

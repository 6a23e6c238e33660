"""A model's own per-Gaussian tensors, such as features and labels."""

from collections.abc import Mapping

import torch
from torch import Tensor

from splatwise.core.errors import InputError

PLANES = ("color", "alpha", "depth", "median_depth", "normals", "distortion")  # of a render

# Attributes share a namespace with each of these.
_TAKEN = {
    **dict.fromkeys(["scales", "opacities"], "one of gsplat's parameters"),
    **dict.fromkeys(PLANES, "a plane of a render"),
    **dict.fromkeys(["means", "quats", "log_scales", "opacity_logits"], "a field of Splats"),
    **dict.fromkeys(["sh0", "shN", "origin", "staging", "attributes"], "a field of Splats"),
}
TYPES = {
    str(dtype).removeprefix("torch."): dtype
    for dtype in (
        *(torch.float16, torch.bfloat16, torch.float32, torch.float64),
        *(torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64, torch.bool),
    )
}


def checked_attributes(attributes: Mapping[str, Tensor], count: int) -> dict[str, Tensor]:
    """A copy of the mapping, once it is seen to suit a model of `count` Gaussians."""
    if not hasattr(attributes, "items"):  # torch's ParameterDict is no Mapping
        raise InputError(f"attributes is a {type(attributes).__name__}; expected tensors by name")
    for name, values in attributes.items():
        if not (isinstance(name, str) and name.isascii() and name.isidentifier()):
            raise InputError(
                f"an attribute cannot be named {name!r}: use ASCII letters, digits and "
                "underscores, and no digit first"
            )
        if name in _TAKEN:
            raise InputError(f"an attribute cannot be named {name!r}, which is {_TAKEN[name]}")
        if not isinstance(values, Tensor):
            raise InputError(f"attribute {name!r} is a {type(values).__name__}; expected a tensor")
        if values.ndim not in (1, 2) or len(values) != count or 0 in values.shape[1:]:
            raise InputError(
                f"attribute {name!r} has shape {list(values.shape)}; "
                f"expected [{count}] or [{count}, F], a row for each Gaussian"
            )
        if values.dtype not in TYPES.values():
            raise InputError(
                f"attribute {name!r} has type {type_name(values)}; "
                f"expected one of {', '.join(TYPES)}"
            )
    return dict(attributes.items())


def type_name(values: Tensor) -> str:
    return str(values.dtype).removeprefix("torch.")


def summary(attributes: Mapping[str, Tensor]) -> str:
    """Such as "features (16 float32), labels (int64)"."""
    return ", ".join(
        f"{name} ({' '.join([*map(str, values.shape[1:]), type_name(values)])})"
        for name, values in sorted(attributes.items())
    )

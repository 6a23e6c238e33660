"""Calling the single operations on the tile lists of a whole render."""

import torch

import splatwise
from tests.harness import draw, gradients, weighted_sum


def listed(scene):
    """What a render found, as arguments for the single operations."""
    with torch.no_grad():
        _, meta = draw(scene)
    arguments = {"image_width": meta["width"], "image_height": meta["height"]}
    names = ["means2d", "conics", "ray_transforms", "opacities", "normals"]
    names += ["tile_size", "isect_offsets", "flatten_ids"]
    return arguments | {name: meta[name] for name in names if name in meta}, meta


def run(backend, function, arguments):
    leaves = backend.leaves(arguments)
    with splatwise.use_backend(backend.name):
        outputs = function(**leaves)
    weighted_sum(*outputs).backward()
    results = dict(enumerate(outputs)) | gradients(leaves)
    if leaves.get("absgrad"):
        results["absgrad"] = leaves["means2d"].absgrad
    return {name: x.detach().cpu() for name, x in results.items()}

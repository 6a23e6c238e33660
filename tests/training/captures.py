"""A capture small enough to train on many times over."""

import shutil
import tempfile
from dataclasses import fields, replace
from functools import cache
from pathlib import Path

import torch

from splatwise.captures.colmap import read_model, write_model
from splatwise.captures.demo import write_demo_capture


@cache
def _traced():
    folder = tempfile.TemporaryDirectory()
    write_demo_capture(Path(folder.name), views=10, size=(32, 24))
    model = read_model(Path(folder.name))
    every = len(model.points) // 100
    thinned = replace(model, points=model.points[::every], colors=model.colors[::every])
    write_model(Path(folder.name, "sparse/0"), thinned)
    return folder


def save_tiny_capture(folder):
    """Ten photos of 32x24 and a hundred points."""
    return shutil.copytree(_traced().name, folder, dirs_exist_ok=True)


def same_bits(a, b):
    names = [field.name for field in fields(a) if torch.is_tensor(getattr(a, field.name))]
    return all(torch.equal(getattr(a, name), getattr(b, name)) for name in names)

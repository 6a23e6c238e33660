"""Relative inverse depth from one photo, by Depth Anything."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.nn.functional import interpolate

from splatwise.captures import View
from splatwise.captures.photos import Pixels, bounded, photo_axes, photo_size, read_photo
from splatwise.core import extras
from splatwise.priors.hub import loading, pretrained
from splatwise.priors.maps import Map
from splatwise.spatial import on_webgpu

# How the network was trained to see pictures.
_SIDE, _PATCH = 518, 14
_MEAN, _SPREAD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_LONGEST = 3 * _SIDE  # attention's cost grows with the square of a panorama's length


class Network:
    """`source` is a name on the Hugging Face hub, or a folder that holds such a model."""

    def __init__(self, source: str, backend: str = "cpu") -> None:
        self._kind, _, self._variant = backend.partition(":")
        self._device = "cuda" if self._kind == "cuda" else "cpu"
        self._model = _load(source).to(self._device)

    def map_of(self, view: View) -> Map:
        """The network sees the photo upright. The map lies as the photo did when it was posed."""
        size = bounded(photo_size(view.path, upright=True), _LONGEST)
        values = self.predict(read_photo(view.path, upright=True, size=size)[..., :3])
        if view.upright:
            return values
        right, down = photo_axes(view.path)
        values = values[:: sum(down), :: sum(right)]
        return values if right[0] else values.T

    @torch.no_grad()
    def predict(self, photo: Pixels) -> Map:
        """For upright RGB pixels: a map of their proportions, no larger than the network sees."""
        sides = np.array(photo.shape[1::-1])
        scale = min(_SIDE / sides.min(), _LONGEST / sides.max())
        width, height = (max(1, round(side * scale / _PATCH)) * _PATCH for side in sides)
        seen = np.array(Image.fromarray(photo).resize((width, height), Image.Resampling.BICUBIC))
        pixels = (torch.from_numpy(seen) / 255 - torch.tensor(_MEAN)) / torch.tensor(_SPREAD)
        with self._operators():
            values = self._model(pixels.permute(2, 0, 1)[None].to(self._device)).predicted_depth
        size = [max(1, round(side * min(scale, 1))) for side in sides[::-1]]
        values = interpolate(values[None].cpu(), size, mode="bilinear", antialias=True)
        result: Map = values[0, 0].numpy()
        return result

    def _operators(self) -> AbstractContextManager[object]:
        return on_webgpu(self._variant) if self._kind == "webgpu" else nullcontext()


def _load(source: str) -> Any:
    extras.require("depth", "predicting depth")
    with loading(source) as transformers:
        return pretrained(transformers.DepthAnythingForDepthEstimation, source, "Depth Anything")

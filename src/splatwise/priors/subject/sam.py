"""Masks for a box or for clicks in one picture, by Segment Anything (SAM 2.1)."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image

from splatwise.captures.photos import Pixels
from splatwise.core import extras
from splatwise.priors.hub import loading, pretrained
from splatwise.priors.subject.silhouettes import Floats

MODEL = "facebook/sam2.1-hiera-tiny"
# Half the side that it was trained at. A crop and the photo's own edges make up for that.
_SIDE = 512
_MEAN, _SPREAD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Prompt(NamedTuple):
    """In a picture's own width and height, from 0 to 1."""

    clicks: Floats | None = None  # [N, 2], all on the object
    box: Floats | None = None  # [2, 2]: the top left corner and the bottom right


class Proposal(NamedTuple):
    logits: Floats  # on a coarse grid over the whole picture; positive on the object
    score: float  # the network's guess at its own IoU


Segmenter = Callable[[Prompt], list[Proposal]]


class Network:
    """`source` is a name on the Hugging Face hub, or a folder that holds such a model."""

    def __init__(self, source: str) -> None:
        self._model = _load(source)

    def look(self, picture: Pixels) -> Segmenter:
        """Encode RGB pixels, which is slow. Each prompt is then quick, and has several readings."""
        seen = np.array(Image.fromarray(picture).resize((_SIDE, _SIDE), Image.Resampling.BILINEAR))
        pixels = (torch.from_numpy(seen) / 255 - torch.tensor(_MEAN)) / torch.tensor(_SPREAD)
        embeddings = self._model.get_image_embeddings(pixels.permute(2, 0, 1)[None])

        @torch.no_grad()
        def segment(prompt: Prompt) -> list[Proposal]:
            clicks, box = (x if x is None else _SIDE * torch.from_numpy(x).float() for x in prompt)
            result = self._model(
                image_embeddings=embeddings,
                input_points=None if clicks is None else clicks[None, None],
                input_boxes=None if box is None else box.reshape(1, 1, 4),
            )
            logits, scores = result.pred_masks[0, 0].numpy(), result.iou_scores[0, 0].tolist()
            return list(map(Proposal, logits, scores))

        return segment


def _load(source: str) -> Any:
    extras.require("masks", "finding the subject")
    with loading(source) as transformers:
        config = transformers.Sam2Config.from_pretrained(source)
        config.prompt_encoder_config.image_size = _SIDE
        config.vision_config.backbone_feature_sizes = [[_SIDE // k] * 2 for k in (4, 8, 16)]
        return pretrained(transformers.Sam2Model, source, "SAM 2", config=config)

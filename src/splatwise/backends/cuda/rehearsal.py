"""A launcher that runs nothing, to learn which programs a job needs before any is compiled."""

import torch
from torch import Tensor

from splatwise.backends.cuda.launch import Entry, Launcher


class Rehearsal(Launcher):
    def __init__(self, device: torch.device) -> None:
        super().__init__(device)
        self.sources: list[str] = []

    def load(self, source: str, name: str) -> Entry:
        self.sources.append(source)
        return lambda blocks, arguments: None

    def empty(self, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        """Ones, as if each splat met one tile, so that no launch is skipped for want of work."""
        return torch.ones(shape, dtype=dtype, device=self.device)

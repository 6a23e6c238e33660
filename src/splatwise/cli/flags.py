"""Kinds of argument that several commands take."""

from pathlib import Path
from typing import Annotated, Literal

import tyro

CapturePath = Annotated[Path, tyro.conf.arg(metavar="CAPTURE")]
ModelPath = Annotated[Path, tyro.conf.arg(metavar="MODEL")]
Output = Annotated[Path, tyro.conf.arg(aliases=["-o"], metavar="FOLDER")]
Switch = tyro.conf.FlagCreatePairsOff[bool]
Axis = Literal["x", "y", "z", "-x", "-y", "-z"] | None
Color = Annotated[tuple[float, float, float], tyro.conf.arg(metavar="R G B")]
Lpips = Literal["standard", "inria"] | None
Weights = Annotated[Path | None, tyro.conf.arg(metavar="FOLDER")]
Length = Annotated[float | None, tyro.conf.arg(metavar="LENGTH")]
Box = Annotated[
    tuple[float, float, float, float, float, float] | None, tyro.conf.arg(metavar="X Y Z X Y Z")
]

LOOPBACK = "127.0.0.1"

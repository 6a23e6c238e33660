"""What a back end provides: one method per stage of the pipeline.

Each stage returns its results and a *pullback*, which takes the gradients of those results (None
stands for zero) to the gradients of the stage's inputs. `ops` makes autograd nodes of such pairs.
A pullback may answer None for an input that did not have `requires_grad`.

Tensors arrive checked, contiguous and, but for SH coefficients, of one float type.
B is the number of batches, C the cameras in each, N the Gaussians in each, I = B C the images,
M the rows and D the channels. Batches of Gaussians lie end to end, so that a single one needs no
view, which would be one more node for autograd.
"""

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from splatwise.backends.intrinsics import Intrinsics, SigmaPoints
from splatwise.backends.rows import Rows

Gradients = Sequence[Tensor | None]
Pullback = Callable[..., Gradients]
Stage = tuple[Sequence[Tensor], Pullback]

PLANES = (
    "image",
    "alpha",
    "distortion",
    "median",
)  # `composite`'s results; the last two are `surface`


def as_gradients(
    names: tuple[str, ...], tensors: Iterable[Tensor | None]
) -> dict[str, Tensor | None]:
    """The tensors as the arguments `d_<name>`."""
    return dict(zip(_gradient_names(names), tensors, strict=True))


@functools.cache
def _gradient_names(names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(f"d_{name}" for name in names)


class Scene(NamedTuple):
    """The differentiable inputs of projection. Either `covars` or the two before it are None."""

    means: Tensor  # [B N, 3]
    quats: Tensor | None  # [B N, 4]
    scales: Tensor | None  # [B N, 3]
    covars: Tensor | None  # [B N, 6], upper triangles
    viewmats: Tensor  # [B, C, 4, 4]
    motions: Tensor | None = None  # [B, C, 6], under a rolling shutter: axis-angle, then shift

    def dense_rows(self) -> Rows:
        batches, cameras, _, _ = self.viewmats.shape
        gaussians = self.means.shape[0] // max(batches, 1)
        return Rows.dense(batches, cameras, gaussians, self.means.device)


@dataclass(frozen=True)
class Projection:
    """Everything else that decides where a Gaussian lands and whether it is culled."""

    intrinsics: Intrinsics
    near_plane: float
    far_plane: float
    radius_clip: float
    eps2d: float
    opacities: Tensor | None = None  # [B N]; they tighten the radii
    antialiased: bool = False
    unscented: SigmaPoints | None = None  # in place of linearising the lens
    surfels: bool = False  # 2D Gaussians, through a pinhole


class Projected(NamedTuple):
    """Gaussians on the screen. A culled row is all zeros."""

    radii: Tensor  # [M, 2] int32
    means2d: Tensor  # [M, 2]
    depths: Tensor  # [M]
    factors: Tensor  # [M, 3]: of the conic (a, b, c), the LDL^T factors (a, b / a, c - b^2 / a)
    compensations: Tensor  # [M]


class ProjectedSurfels(NamedTuple):
    """2D Gaussians on the screen. A culled row is all zeros."""

    radii: Tensor  # [M, 2] int32
    means2d: Tensor  # [M, 2]
    depths: Tensor  # [M]
    ray_transforms: Tensor  # [M, 3, 3], from (u, v, 1) on the disc to (x z, y z, z)
    normals: Tensor  # [M, 3], in camera space and facing the camera


class Harmonics(NamedTuple):
    """The differentiable inputs of shading."""

    means: Tensor  # [B N, 3]
    eyes: Tensor  # [B, C, 3], the cameras' positions
    coeffs: Tensor  # [B N, K, D]


@dataclass(frozen=True)
class Shading:
    degree: int
    as_color: bool  # max(value + 0.5, 0) in place of the value
    mask: Tensor | None = None  # [M] bool; the other rows come out zero
    radii: Tensor | None = None  # [M, 2] int32; in place of a mask, for the rows that are drawn

    def flags(self) -> Tensor | None:
        """The mask, however it was given."""
        return self.mask if self.radii is None else self.radii[:, 0] > 0


class Feature(Enum):
    """What a call may need beyond 3D Gaussians through a pinhole. Not every back end has it."""

    SURFELS = "2DGS"
    RAYS = "evaluation along rays"
    UNSCENTED = "the unscented projection"
    LENSES = "cameras other than pinholes"
    BLENDS = "lists of blends"
    RANKS = "training on several ranks"


class Footprint(Enum):
    """How a splat's alpha varies over the image, and what `RasterInputs.shapes` holds for it."""

    CONIC = "conic"  # [M, 3], as `Projected.factors`
    SURFEL = "surfel"  # [M, 3, 3], ray transforms
    RAY = "ray"  # [M, 12], as `Backend.localize` gives them


class RasterInputs(NamedTuple):
    """The differentiable inputs of compositing."""

    means2d: Tensor  # [M, 2]
    shapes: Tensor
    opacities: Tensor  # [M]
    colors: Tensor  # [M, D]
    backgrounds: Tensor | None = None  # [I, D]
    # For Footprint.RAY, in camera space. Directions take a gradient only if there are origins.
    directions: Tensor | None = None  # [I, H, W, 3], of unit length, or zero where there is no ray
    origins: Tensor | None = None  # [I, H, W, 3]; None if all are zero


@dataclass(frozen=True)
class RasterSettings:
    """A splat is drawn on the tiles under its radii, or on its only tile; by depth, then by row."""

    width: int
    height: int
    tile_size: int
    depths: Tensor  # [M]
    radii: Tensor | None = None  # [M, 2] int32
    only_tiles: Tensor | None = None  # [M, 2] int32: column and row
    footprint: Footprint = Footprint.CONIC
    hit_depth: bool = False  # the last channel becomes the depth at which the ray meets the splat
    absgrad: bool = False
    # For surfels: `absgrad` is of a shift of the whole disc, and not of its filter alone.
    whole_absgrad: bool = False
    surface: bool = False  # also draw the distortion and the median of the last channel

    def __post_init__(self) -> None:
        if self.surface and self.footprint is Footprint.RAY:
            raise ValueError("the distortion and the median are drawn only of conics and surfels")

    def copied(self) -> "RasterSettings":
        """For a backward pass that draws again, by when a caller may have changed these tensors."""
        radii = None if self.radii is None else self.radii.clone()
        return replace(self, depths=self.depths.clone(), radii=radii)

    @property
    def grid(self) -> tuple[int, int]:
        """The tiles across and down."""
        return -(-self.width // self.tile_size), -(-self.height // self.tile_size)


class TileGrid(NamedTuple):
    """The tiles of gsplat's sort keys: image << (32 + tile_bits) | tile << 32 | depth bits."""

    images: int
    across: int
    down: int

    @property
    def tile_bits(self) -> int:
        return (self.across * self.down).bit_length()


class Backend(Protocol):
    name: str
    coefficient_types: tuple[torch.dtype, ...]  # that `shade` reads as they are stored

    def cull(self, scene: Scene, settings: Projection) -> Rows:
        """The packed rows: those of the Gaussians that each camera draws."""

    def project(self, scene: Scene, settings: Projection, rows: Rows) -> Stage:
        """The fields of `Projected`, or of `ProjectedSurfels`, for dense rows or those of `cull`.

        The pullback gives the gradients of the scene, and then that of `settings.intrinsics.Ks`.
        """

    def localize(self, scene: Scene, rows: Rows) -> Stage:
        """In camera space, each mean and then the matrix that whitens offsets from it, [M, 12]."""

    def cast_rays(self, intrinsics: Intrinsics) -> Tensor:
        """Each pixel's unit direction, or zero, [I, H, W, 3]. Not for orthographic cameras."""

    def locate_eyes(self, viewmats: Tensor) -> Tensor:
        """The translations [B, C, 3] of the poses' inverses. It passes no gradient."""

    def shade(self, inputs: Harmonics, settings: Shading, rows: Rows) -> Stage:
        """Colours [M, D]."""

    def composite(self, inputs: RasterInputs, raster: RasterSettings, rows: Rows) -> Stage:
        """Images [I, H, W, D] and alphas [I, H, W, 1].

        `surface` adds the distortion and the median of the last channel, each [I, H, W, 1].
        The pullback adds one last result: with `absgrad`, the sum over pixels of the magnitudes
        of the gradient of `means2d` or, with `whole_absgrad`, of a shift of the splat, [M, 2].
        """

    def trace(
        self, inputs: RasterInputs, raster: RasterSettings, rows: Rows, transmittances: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Every blend's row and flat pixel, by pixel and then by depth, from [I, H, W] of light."""

    def list_pairs(self, boxes: Tensor, keys: Tensor, grid: TileGrid) -> tuple[Tensor, Tensor]:
        """The sorted keys and the rows of the (splat, tile) pairs in `boxes` [M, 4].

        `keys` [M] lack only the tile.
        """

    def l1_ssim_loss(
        self, image: Tensor, target: Tensor, l1_weight: float, ssim_weight: float
    ) -> Stage:
        """The scalar l1_weight L1 + ssim_weight SSIM, both averaged over [I, H, W, D] images."""

"""The model that formats, trainer and viewer pass to each other."""

import math
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from scipy.spatial import KDTree
from torch import Tensor
from torch.nn.functional import normalize, pad

from splatwise.core.attributes import checked_attributes, summary
from splatwise.core.errors import InputError
from splatwise.core.rules import MAX_SH_DEGREE as MAX_SH_DEGREE
from splatwise.core.transform import Array, LinearMap, affine_parts

_SH_C0 = 0.5 / math.sqrt(math.pi)  # the constant spherical harmonic
_DISC_THICKNESS = 1e-4  # of its shorter radius, as an ellipsoid
_SAMPLES = 16_384  # Gaussians by which a model's place and size are judged
_TENSORS = ("means", "quats", "log_scales", "opacity_logits", "sh0", "shN")

Vector = tuple[float, float, float]


@dataclass(frozen=True)
class Viewpoint:
    """A place to look from. Its points are relative to the model's origin, as the means are."""

    eye: Vector
    target: Vector  # the point looked at
    fov: float  # radians, across the image's shorter side


class Landmark(NamedTuple):
    """A camera's place and a point on its line of sight, relative to the model's origin."""

    key: int  # stands for its photo's name
    start: Vector
    end: Vector


@dataclass(frozen=True)
class Landmarks:
    """Enough of the poses that a model was trained on to know them again."""

    marks: tuple[Landmark, ...]
    moved: bool = False  # whether the model has been moved since, and these with it


@dataclass(frozen=True)
class Staging:
    """How a model is best shown, and where in the world it is, as far as that is known."""

    up: Vector | None = None  # a unit vector
    view: Viewpoint | None = None  # to open on
    antialiased: bool = False  # whether it was trained so, and so should be drawn so
    poses: Landmarks | None = None  # by which `eval` and `render` know its capture
    # The map's coordinate system that the model lies in, such as "EPSG:32615". A move drops it.
    crs: str | None = None


@dataclass(frozen=True)
class Splats:
    """N Gaussians as they are stored and optimised, before their activations.

    It is frozen: `dataclasses.replace` gives one with other fields. Indexing, `join` and
    `transformed` also give new models, and `render` draws one.

    Args:
        means: [N, 3], the centres, relative to `origin`.
        quats: [N, 4], rotations as wxyz, of any length.
        log_scales: [N, 3] logarithms of the standard deviations, or [N, 2] for the discs of 2DGS.
        opacity_logits: [N]; their sigmoid is the opacity.
        sh0: [N, 1, 3], the base colours as SH coefficients. See `rgb_to_sh`.
        shN: [N, (degree + 1)^2 - 1, 3], the higher SH coefficients.
        origin: Zero unless float32 cannot hold the coordinates, as in a survey.
        staging: Which way is up, a view to open on, whether to draw it antialiased, and its CRS.
        attributes: Your own tensors by name, such as features or labels; each [N] or [N, F].
            They follow the Gaussians through indexing, joining and training.

    Example:
        >>> splats = splatwise.splats_from_points(torch.randn(100, 3), torch.rand(100, 3))
        >>> splats = dataclasses.replace(splats, attributes={"labels": torch.arange(100) % 4})
        >>> part = splats[splats.attributes["labels"] == 0]
        >>> doubled = part.transformed(2 * torch.eye(3))
        >>> len(splatwise.Splats.join([splats, doubled]))
        125
    """

    means: Tensor  # [N, 3], relative to `origin`
    quats: Tensor  # [N, 4] wxyz, of any length
    log_scales: Tensor  # [N, 3], or [N, 2] for the flat discs of 2DGS
    opacity_logits: Tensor  # [N]
    sh0: Tensor  # [N, 1, 3]
    shN: Tensor  # [N, (degree + 1)^2 - 1, 3]
    # Zero unless float32 cannot hold the capture's coordinates, as in a survey.
    origin: Vector = (0.0, 0.0, 0.0)
    staging: Staging = Staging()
    attributes: Mapping[str, Tensor] = field(default_factory=dict)  # each [N] or [N, F]

    def __post_init__(self) -> None:
        count = len(self.means) if self.attributes else 0
        object.__setattr__(self, "attributes", checked_attributes(self.attributes, count))

    def __len__(self) -> int:
        return len(self.means)

    def __getitem__(self, index: int | slice | Sequence[int] | NDArray[Any] | Tensor) -> Self:
        """The Gaussians at a slice, a mask [N] or ids [M], as a model. Gradients flow back."""
        if isinstance(index, str | tuple | bool | None):
            raise TypeError(f"a model is indexed by a slice, a mask or ids, not by {index!r}")
        if isinstance(index, slice):
            if (index.step or 1) > 0:
                return self._map(lambda values: values[index])
            index = np.arange(len(self))[index].copy()
        ids = torch.arange(len(self), device=self.means.device)[index]
        if ids.ndim > 1:
            raise IndexError(f"the ids have shape {list(ids.shape)}; expected one dimension")
        # Unlike that of `values[ids]`, this gradient adds up repeated ids in a fixed order.
        return self._map(lambda values: values.index_select(0, ids.view(-1).to(values.device)))

    @property
    def sh_degree(self) -> int:
        return math.isqrt(self.shN.shape[1] + 1) - 1

    @property
    def flat(self) -> bool:
        """Whether these are the discs of 2DGS."""
        return self.log_scales.shape[1] == 2

    def to(self, device: torch.device | str) -> Self:
        """The same model with its tensors on `device`."""
        return self._map(lambda values: values.to(device))

    def transformed(self, matrix: Tensor | ArrayLike) -> "Splats":
        """The model under an affine map of the world: shapes, harmonics and staging too.

        `matrix` is [4, 4], or [3, 3] without a translation, and acts on column vectors. A place
        too far off for float32 goes into `origin`. Attributes keep their values. Gradients flow
        back to the model, except to the shapes when the stretch is uneven.
        """
        linear, translation = affine_parts(matrix)
        change = LinearMap(linear)
        quats, log_scales = change.shapes(self.quats, as_ellipsoids(self).log_scales)
        staging = _restaged(self.staging, lambda point: linear @ point, moves=True)
        if (linear != np.eye(3)).any():
            staging = replace(staging, crs=None)
        splats = replace(
            self,
            means=change.points(self.means),
            quats=quats,
            log_scales=log_scales[:, : self.log_scales.shape[1]].contiguous(),
            shN=change.harmonics(self.shN),
            origin=vector(linear @ self.origin + 0.0),
            staging=replace(staging, up=staging.up and vector(change.turn @ staging.up + 0.0)),
        )
        return splats if translation is None else moved(splats, translation)

    @staticmethod
    def join(models: Iterable["Splats"]) -> "Splats":
        """The Gaussians of all the models in order, each at its place in the world.

        The result has the first model's origin and staging, and the highest SH degree. Discs
        become thin ellipsoids unless all are discs. The models must be on one device and have the
        same attributes. Gradients flow back.
        """
        parts = _reconciled(list(models))
        tensors: dict[str, Any] = {
            name: torch.cat([getattr(part, name) for part in parts]) for name in _TENSORS
        }
        attributes = {
            name: torch.cat([part.attributes[name] for part in parts])
            for name in parts[0].attributes
        }
        return replace(parts[0], **tensors, attributes=attributes)

    def _map(self, change: Callable[[Tensor], Tensor]) -> Self:
        tensors: dict[str, Any] = {name: change(getattr(self, name)) for name in _TENSORS}
        attributes = {name: change(values) for name, values in self.attributes.items()}
        return replace(self, **tensors, attributes=attributes)


def vector(values: Iterable[float]) -> Vector:
    x, y, z = map(float, values)
    return (x, y, z)


def with_sh_degree(splats: Splats, degree: int) -> Splats:
    """Without the harmonics above `degree`, or with zeros up to it."""
    missing = (degree + 1) ** 2 - 1 - splats.shN.shape[1]
    return replace(splats, shN=pad(splats.shN, (0, 0, 0, missing))) if missing else splats


def as_ellipsoids(splats: Splats) -> Splats:
    """With three scales: discs become very thin ellipsoids."""
    if not splats.flat:
        return splats
    thickness = splats.log_scales.amin(dim=1, keepdim=True) + math.log(_DISC_THICKNESS)
    return replace(splats, log_scales=torch.cat([splats.log_scales, thickness], dim=1))


def as_discs(splats: Splats) -> Splats:
    """With two scales: ellipsoids lose their shortest axis."""
    if splats.flat:
        return splats
    shortest = splats.log_scales.argmin(dim=1, keepdim=True)
    log_scales = splats.log_scales.gather(1, (shortest + shortest.new_tensor([1, 2])) % 3)
    # A third of a turn about (1, 1, 1), one way or the other, makes the shortest axis the third.
    (w, v), turn = splats.quats.split([1, 3], dim=1), 0.5 - shortest
    across = v.roll(-1, 1) - v.roll(1, 1)
    turned = torch.cat([w / 2 - turn * v.sum(1, keepdim=True), v / 2 + turn * (w + across)], dim=1)
    return replace(splats, quats=splats.quats.where(shortest == 2, turned), log_scales=log_scales)


def moved(splats: Splats, offset: ArrayLike) -> Splats:
    """Shifted by `offset` [3]. It goes into the origin if float32 cannot hold the new place."""
    origin = np.add(splats.origin, offset)
    staging = _restaged(splats.staging, lambda point: point, moves=True)
    if np.any(offset):
        staging = replace(staging, crs=None)
    splats = replace(splats, origin=vector(origin), staging=staging)
    if not origin.any() or not len(splats):
        return splats
    means, radii = _sample(splats)
    centre = means.nanmedian(dim=0).values
    reach = (means - centre).norm(dim=1) + radii
    far = any(choose_origin(origin + centre.numpy(), float(reach.nanmedian())))
    return splats if far else rebased(splats, np.zeros(3))


def rebased(splats: Splats, origin: ArrayLike) -> Splats:
    """The same Gaussians in the same place, relative to another origin."""
    shift, means = np.subtract(splats.origin, origin), splats.means
    return replace(
        splats,
        means=(means + torch.as_tensor(shift, device=means.device)).to(means.dtype),
        origin=vector(np.asarray(origin)),
        staging=_restaged(splats.staging, lambda point: point + shift),
    )


def _restaged(staging: Staging, carry: Callable[[Array], Array], *, moves: bool = False) -> Staging:
    def carried(point: Vector) -> Vector:
        return vector(carry(np.array(point)) + 0.0)

    if view := staging.view:
        view = replace(view, eye=carried(view.eye), target=carried(view.target))
    if poses := staging.poses:
        marks = (Landmark(key, carried(start), carried(end)) for key, start, end in poses.marks)
        poses = Landmarks(tuple(marks), poses.moved or moves)
    return replace(staging, view=view, poses=poses)


def _sample(splats: Splats) -> tuple[Tensor, Tensor]:
    """The means and the longest radii of some of the Gaussians, on the CPU."""
    some = splats[:: len(splats) // _SAMPLES + 1]
    return some.means.detach().cpu().double(), some.log_scales.detach().cpu().amax(dim=1).exp()


def _reconciled(models: list[Splats]) -> list[Splats]:
    """The models with one origin, SH degree and kind of Gaussian."""
    if not models:
        raise InputError("there are no models to join")
    first = models[0]
    for number, model in enumerate(models):
        if not isinstance(model, Splats):
            raise TypeError(f"model {number} is a {type(model).__name__}; expected Splats")
        if (device := model.means.device) != first.means.device:
            raise InputError(f"model {number} is on {device}, the first on {first.means.device}")
        if (own := summary(model.attributes)) != (expected := summary(first.attributes)):
            raise InputError(
                f"models to be joined need the same attributes, but model {number} has "
                f"{own or 'none'} and the first has {expected or 'none'}"
            )
        rounding = math.dist(model.origin, first.origin) * torch.finfo(model.means.dtype).eps
        if rounding and rounding > _sample(model)[1].nanmedian():
            warnings.warn(
                f"model {number} is so far from the first one's origin that its positions are "
                f"rounded by up to {rounding / 2:.2g}, which is as much as its Gaussians' size",
                stacklevel=3,
            )
    if len(systems := {model.staging.crs for model in models} - {None}) > 1:
        names = " and ".join(sorted(map(str, systems)))
        raise InputError(f"models to be joined need one coordinate system, but are in {names}")
    if len({model.staging.antialiased for model in models}) > 1:
        message = "only some of the models are antialiased; all will be drawn as the first is"
        warnings.warn(message, stacklevel=3)
    if not all(model.flat for model in models):
        models = [as_ellipsoids(model) for model in models]
    degree = max(model.sh_degree for model in models)
    return [
        with_sh_degree(x if x.origin == first.origin else rebased(x, first.origin), degree)
        for x in models
    ]


def rgb_to_sh(rgb: Tensor) -> Tensor:
    """The degree-0 coefficients that show as `rgb` (0 to 1) from every direction."""
    return (rgb - 0.5) / _SH_C0


def sh_to_rgb(sh0: Tensor) -> Tensor:
    """The colour of degree-0 coefficients, not clamped. The inverse of `rgb_to_sh`."""
    return sh0 * _SH_C0 + 0.5


def splats_from_points(
    points: Tensor,  # [P, 3]
    colors: Tensor,  # [P, 3] in 0..1
    sh_degree: int = 3,
    opacity: float = 0.1,
    seed: int = 0,
) -> Splats:
    """A first model: a round Gaussian at each point, sized by its three nearest neighbours.

    Args:
        points: [P, 3]. The RMS distance to those neighbours becomes the standard deviation.
        colors: [P, 3], RGB from 0 to 1.
        sh_degree: From 0 to 4. The higher coefficients start at zero.
        opacity: Of every Gaussian; above 0 and below 1.
        seed: Of the random rotations.

    Returns:
        P Gaussians in float32 on the device of `points`, detached from the arguments.

    Example:
        >>> splats = splatwise.splats_from_points(torch.randn(100, 3), torch.rand(100, 3))
        >>> len(splats), splats.shN.shape
        (100, torch.Size([100, 15, 3]))
    """
    if points.ndim != 2 or points.shape[1] != 3 or colors.shape != points.shape:
        raise InputError(
            f"points and colors must both be [P, 3], not {list(points.shape)} "
            f"and {list(colors.shape)}"
        )
    if not points.isfinite().all():
        raise InputError("points must be finite, but some are NaN or infinite")
    if not 0 <= sh_degree <= MAX_SH_DEGREE:
        raise InputError(f"sh_degree must be from 0 to {MAX_SH_DEGREE}, not {sh_degree}")
    if not 0 < opacity < 1:
        raise InputError(f"opacity must be above 0 and below 1, not {opacity}")

    means = points.detach().to(torch.float32, copy=True)
    count = len(means)
    # Rotation does nothing to a sphere, but it varies the axes along which they later stretch.
    quats = torch.randn(count, 4, generator=torch.Generator().manual_seed(seed))
    return Splats(
        means=means,
        quats=normalize(quats).to(means),
        log_scales=_spacing(means).log().to(means)[:, None].repeat(1, 3),
        opacity_logits=means.new_full((count,), math.log(opacity / (1 - opacity))),
        sh0=rgb_to_sh(colors.detach().to(means))[:, None],
        shN=means.new_zeros(count, (sh_degree + 1) ** 2 - 1, 3),
    )


def _spacing(points: Tensor) -> Tensor:
    """[P] RMS distance to the three nearest other places: positive, in the points' own unit."""
    # Coincident points count once. A floor on the distance would depend on the scene's unit.
    places, place_of_point = np.unique(points.cpu().double().numpy(), axis=0, return_inverse=True)
    if len(places) < 2:
        # The only length to be had is the distance from the origin.
        length = float(np.linalg.norm(places)) or 1.0
        return torch.full((len(points),), length / 100, dtype=torch.float64)
    distances, _ = KDTree(places).query(places, k=min(4, len(places)))
    spacing = np.sqrt(np.square(np.asarray(distances)[:, 1:]).mean(axis=1))
    return torch.from_numpy(spacing[place_of_point.ravel()])


def choose_origin(centre: NDArray[np.float64], radius: float) -> Vector:
    """Zero if float32 can hold a scene of `radius` at `centre`; else a round position near it."""
    # At 100 radii, float32's step is 1e-5 of the scene: about a late training step.
    if not np.abs(centre).max() > 100 * radius > 0:
        return (0.0, 0.0, 0.0)
    x, y, z = (round(value, -math.floor(math.log10(radius))) for value in centre.tolist())
    return (x, y, z)

"""Running a public function on a back end, forward and backward, and comparing what came out.

Results are flat dicts of CPU tensors: the outputs by name, and `d_<name>` for each input.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

import splatwise
from tests.support import relative_error

# Relative norm. Rounding alone gives about 1e-6; a blend that flips at the 1/255 edge gives 1e-4.
TOLERANCE = 3e-4
PLANES = ("image", "alpha", "normals", "distortion", "median")
# Float arguments that take no gradient.
FIXED = ("radial_coeffs", "tangential_coeffs", "thin_prism_coeffs")


@dataclass(frozen=True)
class Backend:
    name: str
    device: str = "cpu"
    dtype: torch.dtype | None = None  # None leaves each input in its own type
    emulated: bool = False  # it exists only while its fixture does
    lowered: tuple[tuple[str, int], ...] = ()  # WebGPU's limits, for as long as its fixture lasts
    calibrates_rays: bool = False  # `Ks` takes a gradient under `with_eval3d` too

    def __str__(self):
        lowered = [f"{name}={value}" for name, value in self.lowered]
        return "-".join([self.name, *["emulated"] * self.emulated, *lowered])

    def leaves(self, arguments):
        """The arguments on this back end's device, the float ones ready to take gradients."""

        # Learned intrinsics give every ray an origin, which would leave the fan's kernels untested.
        fans = arguments.get("with_eval3d") and not self.calibrates_rays
        fixed = (*FIXED, "Ks") if fans else FIXED

        def leaf(name, x):
            if not x.is_floating_point():
                return x.to(self.device)
            return x.detach().to(self.device, self.dtype).requires_grad_(name not in fixed)

        return {k: leaf(k, x) if isinstance(x, Tensor) else x for k, x in arguments.items()}

    def call(self, function, **arguments):
        """The `value` of a function with one output, and the gradients of its `weighted_sum`."""
        leaves = self.leaves(arguments)
        with splatwise.use_backend(self.name):
            value = function(**leaves)
        weighted_sum(value).backward()
        return _on_cpu({"value": value} | gradients(leaves))

    def render(self, scene, loss=None, **options):
        """A render, with the gradients of `loss(*planes)`, by default their `weighted_sum`."""
        leaves = self.leaves(scene | options)
        with splatwise.use_backend(self.name):
            planes, meta = draw(leaves)
        means2d = meta["means2d"]
        means2d.retain_grad()
        (loss or weighted_sum)(*planes.values()).backward()
        kept = {name: meta[name] for name in ("means2d", "gradient_2dgs") if name in meta}
        results = planes | gradients(leaves | kept)
        if leaves.get("absgrad"):
            results["absgrad"] = means2d.absgrad
        return _on_cpu(results)


REFERENCE = Backend("reference")
EXACT = Backend("reference", dtype=torch.float64)


def draw(scene):
    """The planes by name, and `meta`, from `scene["function"]` or else from `rasterization`."""
    function = scene.get("function", splatwise.rasterization)
    image, alpha, *more, meta = function(**without(scene, "function"))
    planes = {"image": image, "alpha": alpha}
    if more:  # without the normals from depth, which magnify rounding and are tested on their own
        planes |= {"normals": more[0], "distortion": more[2], "median": more[3]}
    elif scene.get("return_normals"):
        planes["normals"] = meta["normals"]
    return planes, meta


def weights(shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def weighted_sum(*outputs):
    """A loss that gives every value a different gradient, and the same one in every call."""
    return sum((x * weights(x.shape, seed).to(x.device)).sum() for seed, x in enumerate(outputs))


def gradients(leaves):
    return {
        f"d_{name}": torch.zeros_like(x) if x.grad is None else x.grad
        for name, x in leaves.items()
        if isinstance(x, Tensor) and x.requires_grad
    }


def without_skew(results):
    """gsplat's PyTorch code multiplies by all of `Ks`. Its kernels and ours read four entries."""
    return results | {"d_Ks": results["d_Ks"] * torch.tensor([[1, 0, 1], [0, 1, 1], [0, 0, 0]])}


def without(results, *names):
    return {name: x for name, x in results.items() if name not in names}


def assert_close(got, want, tolerance=TOLERANCE):
    """Each result in `want` has its like in `got`."""
    assert {name: got[name].shape for name in want} == {name: x.shape for name, x in want.items()}
    errors = {name: relative_error(got[name], x) for name, x in want.items()}
    too_large = {name: f"{error:.1e}" for name, error in errors.items() if not error <= tolerance}
    assert not too_large, too_large


def assert_identical(got, want):
    different = [name for name, x in want.items() if not torch.equal(got[name], x)]
    assert not different, different


def _on_cpu(results):
    return {name: x.detach().cpu() for name, x in results.items()}

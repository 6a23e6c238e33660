import numpy as np
import pytest
import torch

from splatwise import spherical_harmonics
from splatwise.backends import backend_for
from tests.harness import EXACT, assert_close
from tests.scenes import Dice
from tests.support import require


def arguments(degree, leading=(37,), stored=25, channels=3):
    dice = Dice(degree)
    dirs, coeffs = 3 * dice.normal(*leading, 3), dice.normal(*leading, stored, channels)
    return {"degrees_to_use": degree, "dirs": dirs, "coeffs": coeffs}


@pytest.mark.parametrize("degree", range(5))
def test_values_and_gradients_are_gsplats(backend, degree):
    want = EXACT.call(require("gsplat.cuda._torch_impl")._spherical_harmonics, **arguments(degree))
    assert_close(backend.call(spherical_harmonics, **arguments(degree)), want, 1e-5)


@pytest.mark.parametrize("channels", [1, 2, 5, 33])
@pytest.mark.parametrize("leading", [(), (0,), (2, 3, 7), (3001,)], ids=str)
def test_any_shape_matches_the_reference(backend, leading, channels):
    inputs = arguments(2, leading, 10, channels)
    got = backend.call(spherical_harmonics, **inputs)
    assert got["value"].shape == (*leading, channels)
    assert_close(got, EXACT.call(spherical_harmonics, **inputs), 1e-5)


def test_masked_rows_are_zero_and_pass_no_gradient(backend):
    inputs, masks = arguments(3), Dice(0).normal(37) > 0
    whole = backend.call(spherical_harmonics, **inputs)
    inputs["coeffs"][~masks] = torch.nan
    for name, x in backend.call(spherical_harmonics, **inputs, masks=masks).items():
        assert not x[~masks].any(), name
        torch.testing.assert_close(x[masks], whole[name][masks])


def test_a_zero_direction_gives_finite_results(backend):
    results = backend.call(spherical_harmonics, **arguments(4) | {"dirs": torch.zeros(37, 3)})
    assert all(x.isfinite().all() for x in results.values())


def test_the_basis_is_orthonormal(backend):
    # Gauss-Legendre in z and even steps in azimuth integrate these products exactly.
    z, shares = (torch.tensor(x).float()[:, None] for x in np.polynomial.legendre.leggauss(5))
    azimuth, radius = torch.arange(10) * torch.pi / 5, (1 - z * z).sqrt()
    dirs = torch.stack([radius * azimuth.cos(), radius * azimuth.sin(), z.expand(5, 10)], -1)
    coeffs = torch.eye(25).expand(5, 10, 25, 25)
    basis = backend.call(spherical_harmonics, degrees_to_use=4, dirs=dirs, coeffs=coeffs)["value"]
    products = torch.einsum("z,zai,zaj->ij", shares[:, 0] * torch.pi / 5, basis, basis)
    torch.testing.assert_close(products, torch.eye(25))


def test_the_reference_passes_gradcheck():
    assert torch.autograd.gradcheck(
        spherical_harmonics, [*EXACT.leaves(arguments(4, (2,))).values()]
    )


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"degrees_to_use": 5}, "degrees_to_use is 5; expected 0 to 4"),
        ({"coeffs": torch.zeros(37, 4, 3)}, "coeffs has 4 .* expected at least 9"),
        ({"coeffs": torch.zeros(36, 9, 3)}, r"coeffs has shape \[36, 9, 3\]; expected \[37, K"),
        ({"dirs": torch.zeros(37, 2)}, r"dirs has shape \[37, 2\]; expected \[37, 3\]"),
        ({"masks": torch.ones(37)}, "masks has type torch.float32; expected torch.bool"),
    ],
)
def test_a_bad_argument_is_named(wrong, message):
    with pytest.raises((TypeError, ValueError), match=message):
        spherical_harmonics(**arguments(2) | wrong)


def test_eyes_are_found_for_any_matrix(backend):
    viewmats = torch.eye(4) + 0.2 * Dice(0).normal(2, 150, 4, 4)
    viewmats[0, 0] = 0
    want = viewmats.flatten(0, 1)[1:].double().inverse()[:, :3, 3].float()
    viewmats = viewmats.to(backend.device)
    locate = backend_for(viewmats).locate_eyes
    singular, others = locate(viewmats).cpu().flatten(0, 1).tensor_split([1])
    assert not singular.isfinite().all()
    torch.testing.assert_close(others, want)
    torch.testing.assert_close(locate(viewmats[1:]).cpu()[0], want[149:])

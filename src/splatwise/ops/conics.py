"""Between the conics (a, b, c) that callers see and the factors that the back ends work with.

Those are the LDL^T factors (a, b / a, c - b^2 / a), and both are [M, 3]. The last factor holds a
needle's length, which float32 loses in c. The conic's gradient likewise loses that of its width.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from splatwise.backends.interface import Gradients, Projected, Stage
from splatwise.core.buffers import new_empty
from splatwise.ops.stages import Fork, differentiable


def conics_of(factors: Tensor) -> Tensor:
    def pullback(d_conics: Tensor | None) -> Gradients:
        return [None if d_conics is None else _to_factors(factors, d_conics)]

    return differentiable(lambda: ([_multiplied(factors)], pullback), [factors])[0]


def factors_of(conics: Tensor) -> Tensor:
    a, b, c = conics.detach().double().unbind(1)
    rest = c - b * b / a
    # A long, thin splat's determinant can round to zero or just below; it is still a splat.
    rest = torch.where((rest <= 0) & (rest > -1e-6 * c), 1e-9 * c, rest)
    factors = torch.stack([a, b / a, rest], 1).to(conics.dtype)

    def pullback(d_factors: Tensor | None) -> Gradients:
        return [None if d_factors is None else _to_conics(factors, d_factors)]

    return differentiable(lambda: ([factors], pullback), [conics])[0]


def with_conics(projection: Stage, shown: Callable[[Tensor], Tensor]) -> Stage:
    """With one more result: room for the conics, in the layout of `shown`."""
    results, pullback = projection
    factors = Projected(*results).factors

    def pullback_with_conics(*gradients: Tensor | None) -> Gradients:
        *d_splats, d_factors, d_compensations, d_conics = gradients
        if d_conics is not None:
            more = _to_factors(factors, d_conics.view(-1, 3))
            d_factors = more if d_factors is None else d_factors + more
        return pullback(*d_splats, d_factors, d_compensations)

    return [*results, shown(new_empty(factors, *factors.shape))], pullback_with_conics


class Conics:
    """Those of a render. They lie on the path to the image, so they can keep their gradient.

    Until they are read they are the untouched room that `with_conics` made, and the gradient goes
    round them. After that it goes through them, and only what their rounding loses goes round.
    """

    def __init__(self, factors: Tensor, room: Tensor) -> None:
        self._factors, self._room, self._is_read = factors, room, False

    def read(self) -> Tensor:
        conics = _multiplied(self._factors.detach()).view_as(self._room)
        if not self._room.requires_grad:
            return conics
        self._is_read = True
        self._room.data.copy_(conics)  # unseen by autograd
        return self._room

    def fork(self) -> Fork:
        return Fork(self._room, self._share)

    def forked_factors(self) -> Tensor:
        """With a node of their own, for factors that do not go straight to the compositor."""
        factors = self._factors
        return differentiable(lambda: ([factors], self._share), (factors, self._room))[0]

    def _share(self, d_factors: Tensor | None) -> Gradients:
        if d_factors is None or not self._is_read:
            return d_factors, None
        d_conics = _to_conics(self._factors, d_factors)
        return d_factors - _to_factors(self._factors, d_conics), d_conics.view_as(self._room)


def _multiplied(factors: Tensor) -> Tensor:
    conics = new_empty(factors, *factors.shape).copy_(factors)
    a, b, c = conics.unbind(1)
    c.addcmul_(b.mul_(a), factors[:, 1])
    return conics


def _to_factors(factors: Tensor, d_conics: Tensor) -> Tensor:
    """The gradient of the factors, from that of the conics."""
    (a, shear, _), d_factors = factors.unbind(1), new_empty(factors, *factors.shape).copy_(d_conics)
    d_a, d_b, d_c = d_factors.unbind(1)
    d_a.addcmul_(shear, d_b.addcmul_(shear, d_c))
    d_b.addcmul_(shear, d_c).mul_(a)
    return d_factors


def _to_conics(factors: Tensor, d_factors: Tensor) -> Tensor:
    """The other way. Rows that were not drawn stay zero, whatever their factors."""
    (a, shear, _), (d_a, d_shear, d_rest) = factors.unbind(1), d_factors.unbind(1)
    slope = d_shear / a - shear * d_rest
    d_conics = torch.stack([d_a - shear * slope, slope - shear * d_rest, d_rest], 1)
    return d_conics.where(d_factors.any(1, keepdim=True), 0)

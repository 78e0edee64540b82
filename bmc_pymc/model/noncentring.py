"""Coordinates without the funnel that a hierarchical scale makes, whose neck NUTS misses."""

from dataclasses import dataclass

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.multivariate import ZeroSumNormalRV
from pymc.distributions.timeseries import RandomWalkRV
from pymc.logprob.transforms import Transform
from pytensor.graph import Variable
from pytensor.tensor import TensorVariable
from pytensor.tensor.random import basic

from bmc_pymc.backend.direct import evaluated_once

_LOCATION_SCALE = (basic.NormalRV, basic.StudentTRV, basic.CauchyRV, basic.LaplaceRV, basic.LogisticRV)


class _Steps(Transform):
    """A walk's start, then its steps."""

    def forward(self, value: TensorVariable, *inputs: Variable) -> TensorVariable:
        return pt.concatenate([value[:1], pt.diff(value)])

    def backward(self, value: TensorVariable, *inputs: Variable) -> TensorVariable:
        return pt.cumsum(value)

    def log_jac_det(self, value: TensorVariable, *inputs: Variable) -> TensorVariable:
        return pt.zeros(())


@dataclass(frozen=True)
class NonCentred(Transform):
    """The variable, after its ``base`` transform, is ``location + scale * z``."""

    location: TensorVariable | float
    scale: TensorVariable
    base: Transform | None

    def forward(self, value: TensorVariable, *inputs: Variable) -> TensorVariable:
        return ((self.base.forward(value, *inputs) if self.base else value) - self.location) / self.scale

    def backward(self, value: TensorVariable, *inputs: Variable) -> TensorVariable:
        centred = self.location + self.scale * value
        return self.base.backward(centred, *inputs) if self.base else centred

    def log_jac_det(self, value: TensorVariable, *inputs: Variable) -> TensorVariable:
        rest = self.base.log_jac_det(self.location + self.scale * value, *inputs).sum() if self.base else 0.0
        return pt.sum(pt.log(self.scale) + pt.zeros_like(value)) + rest


@dataclass(frozen=True)
class ScalesAndCorrelations(Transform):
    """A packed Cholesky factor, as the log of each row's length and the atanh of its partial correlations.

    In PyMC's coordinates, a row's entries all narrow as its length does. An LKJ prior makes the lengths
    and the partial correlations independent.
    """

    scale: TensorVariable
    """The factor itself, since it holds its own scales."""
    rows: int

    def forward(self, value: TensorVariable, *inputs: Variable) -> TensorVariable:
        factor = self._unpacked(value)
        squares_from = pt.cumsum(pt.sqr(factor)[:, ::-1], axis=1)[:, ::-1]
        row, column = np.tril_indices(self.rows, -1)
        correlations = pt.arcsinh(factor[row, column] / pt.sqrt(squares_from[row, column + 1]))
        return (
            value[self._is_diagonal].set(pt.log(squares_from[:, 0]) / 2)[~self._is_diagonal].set(correlations)
        )

    def backward(self, value: TensorVariable, *inputs: Variable) -> TensorVariable:
        return pt.exp(self._log_lengths(value)) * pt.switch(self._is_diagonal, 1.0, pt.tanh(value))

    def log_jac_det(self, value: TensorVariable, *inputs: Variable) -> TensorVariable:
        return self._log_lengths(value).sum()

    @property
    def _is_diagonal(self) -> np.ndarray:
        return np.equal(*np.tril_indices(self.rows))

    def _unpacked(self, value: TensorVariable) -> TensorVariable:
        return pt.zeros((self.rows, self.rows))[np.tril_indices(self.rows)].set(value)

    def _log_lengths(self, value: TensorVariable) -> TensorVariable:
        """Return the log of the length of each row from each of its entries onwards."""
        row, column = np.tril_indices(self.rows)
        log_cosh = value + pt.softplus(-2 * value) - np.log(2)
        used = pt.cumsum(self._unpacked(log_cosh), axis=1)[row, column - 1]
        return value[self._is_diagonal][row] - pt.switch(column > 0, used, 0.0)


def noncentred(rv: Variable, transform: Transform | None) -> NonCentred | ScalesAndCorrelations | None:
    """Return the transform that takes out a variable's location and scale, or None if it has no such form."""
    op, inputs = rv.owner.op, rv.owner.inputs
    if isinstance(op, _LOCATION_SCALE) and transform is None:
        return NonCentred(inputs[-2], inputs[-1], None)
    if isinstance(op, basic.LogNormalRV) and getattr(transform, "name", None) == "log":
        return NonCentred(inputs[-2], inputs[-1], transform)
    if isinstance(op, basic.MvNormalRV) and transform is None:
        return NonCentred(inputs[-2], pt.sqrt(pt.diagonal(inputs[-1], axis1=-2, axis2=-1)), None)
    if isinstance(op, ZeroSumNormalRV) and getattr(transform, "name", None) == "zerosum":
        return NonCentred(0.0, op.dist_params(rv.owner)[0], transform)
    if transform is not None and getattr(transform, "name", None) == "cholesky-cov-packed" and rv.ndim == 1:
        return ScalesAndCorrelations(rv, len(evaluated_once([transform.diag_idxs])[0]))
    if isinstance(op, RandomWalkRV) and transform is None and rv.ndim == 1:
        innovation, steps = inputs[1:3]
        if isinstance(innovation.owner.op, _LOCATION_SCALE):
            location, scale = (pt.broadcast_to(p, (steps,)) for p in innovation.owner.inputs[-2:])
            return NonCentred(pt.concatenate([[0.0], location]), pt.concatenate([[1.0], scale]), _Steps())
    return None

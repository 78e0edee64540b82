"""Likelihoods that are published as tables."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable
from scipy import interpolate, special

from bmc_pymc.backend.direct import evaluated_once
from bmc_pymc.cosmology.variables import Law
from bmc_pymc.hashing import content_hash
from bmc_pymc.model.protocol import RowSplit

MAX_KNOTS = 1000
CELLS = {1: 400, 2: 400, 3: 50}
"""By the number of axes: the cells along each, inside the table, for its integral and its draws."""


@dataclass(frozen=True)
class _Axis:
    """Evenly spaced knots, and the mean and the spread of the likelihood along them."""

    low: float
    high: float
    knots: int
    mean: float
    spread: float
    resolution: int

    def basis(self, inside: Any, xp: Any) -> Any:
        """Every cubic B-spline at each point: a dense row is quicker in a graph than a look-up."""
        steps = (inside - self.low) * ((self.knots - 1) / (self.high - self.low))
        gap = xp.abs(steps[..., None] - np.arange(-1.0, self.knots + 1))
        outer, inner = xp.maximum(2 - gap, 0), xp.maximum(1 - gap, 0)
        return (outer * outer * outer - 4 * inner * inner * inner) / 6

    def fall(self, position: Any, inside: Any) -> Any:
        """Past the edge, ln L drops as a Gaussian of the table's own mean and spread does."""
        return ((inside - self.mean) ** 2 - (position - self.mean) ** 2) / (2 * self.spread**2)

    def cells(self) -> tuple[np.ndarray, np.ndarray]:
        """Centres and widths that cover the table and both tails."""
        tail = 8 * self.spread * np.linspace(0, 1, self.resolution // 2)[1:] ** 2
        edges = np.concatenate(
            [self.low - tail[::-1], np.linspace(self.low, self.high, self.resolution), self.high + tail]
        )
        return (edges[1:] + edges[:-1]) / 2, np.diff(edges)


class Tabulated(Law):
    """A likelihood of one to three quantities: a cubic spline through its logarithm, normalised to 1.

    The datum is the position of the peak, and other data shift the table with them. So it can be simulated.
    """

    def __init__(self, axes: Sequence[np.ndarray], log_likelihood: np.ndarray) -> None:
        self.key = content_hash(*axes, log_likelihood)
        self.rows = len(axes)
        top = np.unravel_index(log_likelihood.argmax(), log_likelihood.shape)
        self.peak = np.array([axis[index] for axis, index in zip(axes, top, strict=True)])
        self._axes: list[_Axis] = []
        self._coefficients = log_likelihood - log_likelihood.max()
        for index, points in enumerate(axes):
            self._fit(index, points, np.exp(log_likelihood - log_likelihood.max()))
        self._coefficients -= special.logsumexp(self._log_masses())

    def _fit(self, index: int, points: np.ndarray, likelihood: np.ndarray) -> None:
        """Turn one axis of the coefficients from values into weights of B-splines."""
        steps, span = np.diff(points), points[-1] - points[0]
        weights = np.moveaxis(likelihood, index, 0).reshape(len(points), -1).sum(axis=1) * np.gradient(points)
        mean = float(np.average(points, weights=weights))
        spread = max(float(np.sqrt(np.average((points - mean) ** 2, weights=weights))), steps.min())
        even = np.allclose(steps, steps[0], rtol=1e-3)
        knots = len(points) if even else max(len(points), min(int(2 * span / steps.min()), MAX_KNOTS))
        axis = _Axis(points[0], points[-1], min(knots, 2 * MAX_KNOTS), mean, spread, CELLS[self.rows])
        samples = np.linspace(axis.low, axis.high, 2 * axis.knots)
        values = interpolate.make_interp_spline(points, np.moveaxis(self._coefficients, index, 0))(samples)
        basis = axis.basis(samples, np)
        fitted = np.tensordot(np.linalg.solve(basis.T @ basis, basis.T), values, axes=1)
        self._coefficients = np.moveaxis(fitted, 0, index)
        self._axes.append(axis)

    def _log_masses(self) -> np.ndarray:
        """The log of the likelihood's integral over each cell."""
        result = self._coefficients
        for index, axis in enumerate(self._axes):
            centres, widths = axis.cells()
            inside = centres.clip(axis.low, axis.high)
            # The B-splines sum to 1, so what is added here passes through the next axis unchanged.
            along = np.moveaxis(result, index, -1) @ axis.basis(inside, np).T
            result = np.moveaxis(along + axis.fall(centres, inside) + np.log(widths), -1, index)
        return result

    @cached_property
    def _cumulative(self) -> np.ndarray:
        return np.cumsum(np.exp(self._log_masses()))

    @cached_property
    def perfect_log_likelihood(self) -> float:
        """ln L at the table's peak."""
        return float(evaluated_once([self(pt.constant(self.peak))])[0])

    def __call__(self, prediction: TensorVariable) -> TensorVariable:
        """ln L of the published data."""
        rows, total = [], 0
        for index, axis in enumerate(self._axes):
            position = prediction[..., index]
            inside = pt.clip(position, np.float64(axis.low), np.float64(axis.high))
            rows.append(axis.basis(inside, pt))
            total += axis.fall(position, inside)
        weights = self._coefficients
        if self.rows > 1:
            weights = pt.dot(rows[0], weights.reshape(len(weights), -1))
        if self.rows > 2:
            plane = weights.reshape((*weights.shape[:-1], *self._coefficients.shape[1:]))
            weights = (plane * rows[1][..., None]).sum(axis=-2)
        return total + (weights * rows[-1]).sum(axis=-1)

    def logp(self, value: TensorVariable, prediction: TensorVariable) -> TensorVariable:
        """ln L of any value."""
        return self(prediction - (value - self.peak))

    def given(self, observed: np.ndarray) -> partial[TensorVariable]:
        """ln L of one value, as a function of the prediction."""
        return partial(self.logp, observed)

    def mean(self, predictions: np.ndarray) -> np.ndarray:
        """The data that would fit best."""
        return predictions

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...], predictions: np.ndarray) -> np.ndarray:
        """Simulated positions of the peak."""
        cells = [axis.cells() for axis in self._axes]
        flat = np.searchsorted(self._cumulative, rng.random(shape) * self._cumulative[-1])
        chosen = np.unravel_index(flat, [len(centres) for centres, _ in cells])
        points = [c[i] + w[i] * (rng.random(shape) - 0.5) for (c, w), i in zip(cells, chosen, strict=True)]
        return predictions + self.peak - np.stack(points, axis=-1)

    def split_rows(self, observed: np.ndarray, prediction: TensorVariable) -> RowSplit:
        """See `SplitsRows`. The table is integrated over the rows that are left out."""
        shifted = prediction - (observed - self.peak)
        masks = list(itertools.product([False, True], repeat=self.rows))
        choices = {mask: self._marginal(mask)(shifted[np.flatnonzero(mask)]) for mask in masks[1:]}
        choice = pt.dscalar("rows")
        total = sum(pt.switch(pt.eq(choice, masks.index(mask)), term, 0.0) for mask, term in choices.items())
        log_likelihood = pt.switch(pt.isnan(total), -np.inf, total)
        return RowSplit(log_likelihood=log_likelihood, inputs={"rows": choice}, bind=partial(_choose, masks))

    def _marginal(self, mask: tuple[bool, ...]) -> "Tabulated":
        if all(mask):
            return self
        density = special.logsumexp(self._log_masses(), axis=tuple(np.flatnonzero(np.logical_not(mask))))
        axes = []
        for index, axis in enumerate(itertools.compress(self._axes, mask)):
            centres, _ = axis.cells()
            # The cells inside the table are equally wide, and the new table is normalised again.
            inside = (centres > axis.low) & (centres < axis.high)
            density = density.compress(inside, axis=index)
            axes.append(centres[inside])
        return Tabulated(axes, density)


def _choose(masks: list[tuple[bool, ...]], mask: np.ndarray) -> dict[str, np.ndarray]:
    return {"rows": np.array(float(masks.index(tuple(mask))))}

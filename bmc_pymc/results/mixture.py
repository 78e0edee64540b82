"""A weighted mixture of draws and point masses of one scalar. Quantiles are never interpolated."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy.special import ndtri

from bmc_pymc.errors import UnreliableEstimateError
from bmc_pymc.numerics.diagnostics import RELIABLE_PARETO_K

_TAIL_DRAWS = 5
"""The fewest effective draws that must lie beyond a quantile."""
_ROUNDING = 1e-12


@dataclass(frozen=True, eq=False)
class Component:
    """One model's draws of a scalar, with weights that sum to 1. A single value is a point mass."""

    values: np.ndarray
    weights: np.ndarray
    variance_of_sum: Callable[[np.ndarray], float]

    @classmethod
    def exactly(cls, value: float) -> "Component":
        """Return a point mass."""
        return cls(np.array([value], float), np.ones(1), lambda terms: 0.0)

    @cached_property
    def ordered(self) -> tuple[np.ndarray, np.ndarray]:
        """The values in rising order, and their weights."""
        if (self.weights == self.weights[0]).all():
            return np.sort(self.values), self.weights
        order = np.argsort(self.values)
        return self.values[order], self.weights[order]

    @cached_property
    def at_atoms(self) -> np.ndarray:
        """Whether each draw lies on a point mass: infinity, or a value that the chain keeps returning to."""
        values = self.values
        if values.dtype.kind in "biu" or len(values) == 1:
            return np.ones(len(values), bool)
        ordered = self.ordered[0]
        if not (ordered[1:] == ordered[:-1]).any():
            return np.isinf(values)
        distinct, counts = np.unique(ordered, return_counts=True)
        neighbours = np.maximum(np.append(counts[1:], 0), np.append(0, counts[:-1]))
        few = 50 * len(distinct) <= len(values) and len(distinct) <= 50
        # A chain that sticks leaves one run of equal values; only a point mass is reached twice.
        arrivals = values[np.append(True, values[1:] != values[:-1])]
        common = distinct[few | (counts > 10 + 20 * neighbours)]
        atoms = [value for value in common if np.count_nonzero(arrivals == value) > 1]
        return np.isin(values, [*atoms, -np.inf, np.inf])


@dataclass(frozen=True, eq=False)
class Mixture:
    """The distribution of one scalar over several models.

    ``error_of(f)`` gives the error in ``probabilities @ f`` that comes from the errors of the probabilities.
    """

    name: str
    components: Sequence[Component]
    probabilities: np.ndarray
    error_of: Callable[[np.ndarray], float]
    _shares: dict[tuple[float, bool], tuple[np.ndarray, float]] = field(default_factory=dict)

    def point_masses(self) -> dict[float, float]:
        """Return the probability of each value that has one, in rising order of the values."""
        masses: dict[float, float] = defaultdict(float)
        for probability, part in zip(self.probabilities, self.components, strict=True):
            atoms, which = np.unique(part.values[part.at_atoms], return_inverse=True)
            for atom, mass in zip(atoms, np.bincount(which, part.weights[part.at_atoms]), strict=True):
                masses[float(atom) + 0.0] += float(probability * mass)
        return {atom: min(mass, 1.0) for atom, mass in sorted(masses.items()) if mass > 0}

    def quantile(self, prob: float) -> float:
        """Return a quantile, and refuse if too few effective draws lie beyond it."""
        value, tail = float(self._invert(np.array(prob))), min(prob, 1 - prob)
        resolution = self._resolution
        # Autocorrelation is measured only for a thin tail. A chain whose thousand draws were worth fewer
        # than five would have failed its convergence checks.
        if _TAIL_DRAWS * resolution <= tail < 1000 * resolution:
            resolution = max(resolution, self._share_below(value, inclusive=prob >= 0.5)[1] / tail)
        if tail < _TAIL_DRAWS * resolution * (1 - 1e-9):
            raise UnreliableEstimateError(
                f"The {prob:.10g} quantile of {self.name} has about {tail / resolution:.2g} effective draws "
                f"beyond it, and needs {_TAIL_DRAWS}. Ask for a lower probability, or sample at least "
                f"{np.ceil(_TAIL_DRAWS * resolution / tail):.3g} times as many draws."
            )
        return value

    def quantile_and_error(self, prob: float) -> tuple[float, float]:
        """Return a quantile, and its rms change under the distribution function's error (Woodruff 1952)."""
        value = self.quantile(prob)
        down, up = (self._combined(*self._share_below(value, inclusive=each))[1] for each in (False, True))
        steps = ndtri((np.arange(40) + 0.5) / 40)
        moved = self._invert(prob + steps / steps.std() * np.where(steps < 0, down, up))
        return value, float(np.hypot.reduce(moved[moved != value] - value, initial=0.0) / np.sqrt(len(steps)))

    def probability(self, holds: Callable[[np.ndarray], np.ndarray]) -> tuple[float, float]:
        """Return the probability of a condition, and its error, which is at least one draw's weight."""
        probability, error = self._combined(*self._sampling_variance(holds))
        return min(probability, 1.0), max(error, self._resolution)

    def moments(self) -> tuple[float, float]:
        """Return the mean and the standard deviation."""
        weighted = zip(self.probabilities, self.components, strict=True)
        parts = [(probability, part) for probability, part in weighted if probability > 0]
        infinite = np.unique(np.concatenate([part.values[np.isinf(part.values)] for _, part in parts]))
        if len(infinite) == 2:
            raise UnreliableEstimateError(
                f"{self.name} can be both -inf and inf, so it has no mean. Use quantiles."
            )
        if len(infinite):
            return float(infinite[0]), np.inf
        mean = float(self.probabilities @ self._deviations(_finite)[0])
        variance = float(
            sum(p * (part.weights @ np.square(part.values - np.float64(mean))) for p, part in parts)
        )
        for probability, part in parts:
            if _has_no_mean(part, variance / max(probability, 1e-100)):
                raise UnreliableEstimateError(
                    f"{self.name} has too heavy a tail for the draws to give its mean. Use quantiles."
                )
        return mean, variance**0.5

    def mean_error(self, mean: float) -> float:
        """Return the error of the mean that `moments` gave."""
        return 0.0 if np.isinf(mean) else self._combined(*self._sampling_variance(_finite))[1]

    @cached_property
    def _sorted(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """All values that have any weight, their weights, and the distribution function."""
        values = np.concatenate([part.ordered[0] for part in self.components], dtype=float)
        weights = np.concatenate(
            [p * part.ordered[1] for p, part in zip(self.probabilities, self.components, strict=True)]
        )
        # A stable sort merges the models' ordered runs.
        order = np.argsort(values, kind="stable")
        order = order if weights.all() else order[weights[order] > 0]
        cumulative = np.cumsum(weights := weights[order])
        return values[order], weights, cumulative / cumulative[-1]

    @cached_property
    def _resolution(self) -> float:
        """The probability that one draw stands for, in the model where that is largest."""
        shares = [part.weights @ part.weights if len(part.weights) > 1 else 0.0 for part in self.components]
        return float((self.probabilities * shares).max())

    def _invert(self, probs: np.ndarray) -> np.ndarray:
        """Return the values at which the distribution function reaches some probabilities.

        A probability that lies exactly on a step gets the value nearer the median, so that both tails are
        treated alike.
        """
        values, _, cumulative = self._sorted
        nudged = probs + np.where(probs < 0.5, _ROUNDING, -_ROUNDING)
        return values[np.searchsorted(cumulative, nudged).clip(max=len(values) - 1)]

    def _share_below(self, value: float, *, inclusive: bool) -> tuple[np.ndarray, float]:
        """Return `_sampling_variance` for the event of lying below a value, from a cache if possible.

        ``inclusive`` matters only if the value is a point mass or is repeated.
        """
        values = self._sorted[0]
        tied = np.searchsorted(values, value, "right") - np.searchsorted(values, value) > 1
        exact = any(len(part.values) == 1 and part.values[0] == value for part in self.components)
        key = value, inclusive or not (tied or exact)
        if key not in self._shares:
            self._shares[key] = self._sampling_variance(lambda x: x <= value if key[1] else x < value)
        return self._shares[key]

    def _combined(self, means: np.ndarray, variance: float) -> tuple[float, float]:
        """Return the average of the models' means, and its error from the draws and the probabilities."""
        return float(self.probabilities @ means), float(np.hypot(variance**0.5, self.error_of(means)))

    def _deviations(
        self, function: Callable[[np.ndarray], np.ndarray]
    ) -> tuple[np.ndarray, list[np.ndarray]]:
        """Return each model's mean of a function, and its draws' weighted deviations from that mean."""
        means, terms = [], []
        for part in self.components:
            values = function(part.values).astype(float)
            # Measured from the first value, the mean of a constant is exact.
            values, origin = values - values[0], values[0]
            shift = part.weights @ values
            means.append(origin + shift)
            terms.append(part.weights * (values - shift))
        return np.array(means), terms

    def _sampling_variance(self, function: Callable[[np.ndarray], np.ndarray]) -> tuple[np.ndarray, float]:
        """Return each model's mean of a function, and their average's variance at fixed probabilities."""
        means, terms = self._deviations(function)
        variances = self.probabilities**2 * [term @ term for term in terms]
        # Autocorrelation is the slow part, and cannot matter for a model with so small a share.
        for index in np.flatnonzero(variances > 1e-6 * variances.sum()).tolist():
            variances[index] = self.probabilities[index] ** 2 * self.components[index].variance_of_sum(
                terms[index]
            )
        return means, float(variances.sum())


def _finite(values: np.ndarray) -> np.ndarray:
    """Replace infinities, which a model of no probability may have, by zero."""
    return np.where(np.isfinite(values), values, 0.0)


def _has_no_mean(part: Component, variance: float) -> bool:
    """Return whether the tail is too heavy for a mean, by the estimator of Hill (1975).

    The tail is examined only if a single far draw makes up a noticeable part of ``variance``.
    """
    if np.max(part.weights * np.square(part.values - part.weights @ part.values)) <= 0.02 * variance:
        return False
    distances = np.abs(part.values - np.median(part.values.astype(float)))
    distances = distances[distances > 0]
    if len(distances) < 100 or distances.max() < 50 * np.median(distances):
        return False
    # Hill's estimate: the tail's logarithms are exponential, with the index as their mean.
    tail = np.log(np.sort(distances)[-int(2 * np.sqrt(len(distances))) :])
    return bool(tail[1:].mean() - tail[0] > RELIABLE_PARETO_K)

"""From ln Z and prior odds to model probabilities, with the errors carried through."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Real

import numpy as np
import pandas as pd
from scipy.special import logsumexp, ndtri, softmax
from scipy.stats import qmc

from bmc_pymc.arguments import brief
from bmc_pymc.errors import BMCError

type ModelPriors = Mapping[str, float] | Sequence[float] | np.ndarray | pd.Series | None

_LINEAR_ERROR = 0.1
"""Up to this error in ln B, first-order propagation is right to 1%."""
_SIMULATIONS = 4096


def numbers_by_model(argument: str, values: object, names: Sequence[str]) -> pd.Series:
    """Return one finite number for each model, from a mapping or a sequence in the models' order."""
    given = f"{argument}={brief(values)}"
    if isinstance(values, Mapping | pd.Series):
        known = set(names)
        unknown = [name for name in list(values.keys()) if name not in known]
        missing = [name for name in names if name not in values]
        if unknown or missing:
            fault = f"{brief(unknown)} are not models" if unknown else f"{brief(missing)} are missing"
            raise BMCError(f"{given}: {fault}. Give one number for each of {brief(list(names))}.")
        values = [values[name] for name in names]
    if isinstance(values, np.ndarray):
        values = values.tolist()
    if not isinstance(values, Sequence) or isinstance(values, str | bytes) or len(values) != len(names):
        raise BMCError(f"{given}: give a dict by model name, or {len(names)} numbers in the models' order.")
    for name, value in zip(names, values, strict=True):
        if isinstance(value, bool) or not isinstance(value, Real) or not np.isfinite(float(value)):
            raise BMCError(f"{given}: model {name!r} has {brief(value)}. Give a finite number.")
    return pd.Series(values, index=list(names), dtype=float)


def model_prior_series(model_priors: ModelPriors, names: Iterable[str]) -> pd.Series:
    """Return prior probabilities by model that sum to 1, from a dict, a sequence or None (all equal)."""
    names = list(names)
    if model_priors is None:
        return pd.Series(1.0, index=names) / len(names)
    priors = numbers_by_model("model_priors", model_priors, names)
    if priors.min() < 0 or not priors.max() > 0:
        raise BMCError(
            f"model_priors={brief(model_priors)}: prior probabilities cannot be negative or all zero. "
            "Give numbers of 0 or more, at least one above 0; they are scaled to sum to 1."
        )
    priors = priors / priors.max()
    return priors / priors.sum()


@dataclass(frozen=True, eq=False)
class Probabilities:
    """Posterior model probabilities as arrays. Errors are root mean square changes under those of ln Z."""

    log_z: np.ndarray
    covariance: np.ndarray
    priors: np.ndarray

    @cached_property
    def logs(self) -> np.ndarray:
        """ln of each probability."""
        with np.errstate(divide="ignore"):
            logs = self.log_z - self.log_z[self.priors > 0].max() + np.log(self.priors)
        return logs - logsumexp(logs)

    @property
    def values(self) -> np.ndarray:
        """The probabilities."""
        return np.exp(self.logs)

    @property
    def errors(self) -> np.ndarray:
        """The error of each probability."""
        scale, moments = self._second_moments
        errors = scale * np.sqrt(np.diag(moments).clip(0))
        errors[self._best] = self.error_of(np.arange(len(scale)) == self._best)
        return errors

    def error_of(self, coefficients: np.ndarray) -> float:
        """Return the error of ``coefficients @ values``."""
        scale, moments = self._second_moments
        # The probabilities sum to 1, so the best model's change is the others', which have no rounding error.
        terms = (coefficients - float(coefficients[self._best])) * scale
        size = np.abs(terms).max()
        return float(size * np.sqrt(max(terms / size @ moments @ (terms / size), 0))) if size else 0.0

    def log_bayes_factor(self, inside: np.ndarray) -> tuple[float, float]:
        """Return ln of the posterior odds on a mask of models over their prior odds, and its error."""
        prior_odds = np.log(self.priors[inside].sum()) - np.log(self.priors[~inside].sum())
        odds = logsumexp(self.logs[inside]) - logsumexp(self.logs[~inside])
        if self._simulated is None:
            gradient = np.empty(len(inside))
            gradient[inside], gradient[~inside] = softmax(self.logs[inside]), -softmax(self.logs[~inside])
            variance = max(gradient @ self._covariance @ gradient, 0)
        else:
            within, without = (logsumexp(self._simulated[:, side], axis=1) for side in (inside, ~inside))
            variance = np.mean((within - without - odds) ** 2)
        return float(odds - prior_odds), float(np.sqrt(variance))

    @cached_property
    def _best(self) -> int:
        return int(self.logs.argmax())

    @cached_property
    def _covariance(self) -> np.ndarray:
        """The covariance of the differences between each ln Z and that of the best model."""
        shifted = self.covariance - self.covariance[self._best]
        shifted -= shifted[:, [self._best]]
        return shifted

    @cached_property
    def _simulated(self) -> np.ndarray | None:
        """Quasi-random draws of the log weights under their errors, or None if the errors are linear."""
        if np.diag(self._covariance)[self.priors > 0].max() <= _LINEAR_ERROR**2:
            return None
        # The best models get the most even Sobol dimensions, whatever order the user gave them in.
        order = np.lexsort((np.diag(self._covariance), -self.logs))
        variances, axes = np.linalg.eigh(self._covariance[np.ix_(order, order)])
        root = (axes * np.sqrt(variances.clip(0))) @ axes.T
        # The cost grows as the square of the number of models, so a few can afford more points.
        uniform = qmc.Sobol(len(order), rng=0).random(_SIMULATIONS // 2 * (8 if len(order) <= 32 else 1))
        # At the centres of their cells, no point lies so far in a tail that it alone sets the result.
        uniform = (np.floor(uniform * len(uniform)) + 0.5) / len(uniform)
        moves = ndtri(uniform) @ root[:, np.argsort(order)]
        return self.logs + np.concatenate([moves, -moves])

    @cached_property
    def _second_moments(self) -> tuple[np.ndarray, np.ndarray]:
        """The scale of each probability's change, and the second moments of the scaled changes.

        The scaling lets a probability of 1e-300 be squared.
        """
        if self._simulated is None:
            pull = self._covariance @ self.values
            return self.values, self._covariance - pull - pull[:, None] + pull @ self.values
        changes = softmax(self._simulated, axis=1) - self.values
        scale = np.abs(changes).max(axis=0)
        changes /= np.where(scale > 0, scale, 1)
        return scale, changes.T @ changes / len(changes)

"""Normalising constants from ratios of a density to a proposal."""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.optimize import brentq

from bmc_pymc.numerics.diagnostics import (
    RELIABLE_PARETO_K,
    autocorrelation_time,
    log_add,
    log_mean,
    normalised_weights,
    pareto_k,
    weights_ess,
)


@dataclass(frozen=True, kw_only=True)
class Integral:
    log_z: float
    error: float
    pareto_k: float = -math.inf
    reliable: bool = True
    """Whether enough terms share the average for its error to be believed."""

    def over(self, other: "Integral") -> "Integral":
        """Return the ratio of two independent integrals."""
        return Integral(log_z=self.log_z - other.log_z, error=math.hypot(self.error, other.error))


def importance_integral(log_ratios: np.ndarray) -> Integral:
    """Return the mean of importance weights, for a proposal that is already known to cover the density.

    Where the proposal thins out too fast, about as much as its heaviest draws hold may lie beyond its reach,
    and half of that counts as error.
    """
    size = weights_ess(log_ratios)
    if size < 100:
        return Integral(log_z=math.nan, error=math.inf, pareto_k=math.inf, reliable=False)
    index, weights = pareto_k(log_ratios), normalised_weights(log_ratios)
    heaviest = float(weights[weights > 10 * np.exp(weights @ np.log(weights + 1e-300))].sum())
    return Integral(
        log_z=log_mean(log_ratios),
        error=math.sqrt(max(1 / size - 1 / len(log_ratios), 0) + (heaviest / 2 * (index > 0.5)) ** 2),
        pareto_k=index,
        # A fitted index means little when the weights that it describes are a speck of the total.
        reliable=heaviest < 0.01 or index < 0.5,
    )


@dataclass(frozen=True, kw_only=True)
class Bridge:
    """Meng & Wong's (1996) optimal bridge, with the posterior draws counted at their effective number."""

    integral: Integral
    proposal_terms: np.ndarray
    """Weights, summing to 1, that take the proposal's draws to the bridge's own distribution."""
    posterior_terms: np.ndarray
    chains: int
    log_odds: float
    """How much the posterior's side counts beside the proposal's."""

    @classmethod
    def between(
        cls,
        posterior_ratios: np.ndarray,
        proposal_ratios: np.ndarray,
        chains: int,
        log_odds: float | None = None,
    ) -> "Bridge":
        """Solve for ln Z, given ln(density / proposal) at the posterior's draws and at the proposal's.

        The posterior's chains lie end to end. By default, each side counts by its effective number of draws.
        """
        posterior_ratios = np.minimum(posterior_ratios, 1e300)
        centre = float(np.median(posterior_ratios))
        time = max(autocorrelation_time(np.tanh(posterior_ratios - centre), chains), 1.0)
        if log_odds is None:
            log_odds = math.log(len(posterior_ratios) / time / len(proposal_ratios))

        def log_terms(log_z: float) -> tuple[np.ndarray, np.ndarray]:
            return (
                -log_add(log_odds, log_z - proposal_ratios),
                -log_add(log_odds + posterior_ratios - log_z, 0),
            )

        @cache
        def imbalance(log_z: float) -> float:
            above, below = log_terms(log_z)
            return log_mean(above) - log_mean(below)

        reach = 1.0
        while imbalance(centre - reach) * imbalance(centre + reach) > 0 and reach < 1e6:
            reach *= 10
        log_z = centre if reach >= 1e6 else brentq(imbalance, centre - reach, centre + reach, xtol=1e-6)
        above, below = log_terms(log_z)
        if reach >= 1e6:
            above = np.where(np.arange(len(above)) == 0, 0.0, -np.inf)
        proposal_terms, posterior_terms = normalised_weights(above), normalised_weights(below)
        # Frühwirth-Schnatter's (2004) error, and Micaletto & Vehtari's (2025) check of both averages' tails.
        variance = len(above) * proposal_terms.var()
        variance += len(below) * posterior_terms.var() * autocorrelation_time(posterior_terms, chains)
        index = max(pareto_k(above), pareto_k(below))
        size = min(weights_ess(above), weights_ess(below) / time)
        integral = Integral(
            log_z=float(log_z),
            error=math.sqrt(variance),
            pareto_k=index,
            reliable=size >= (25 if index < RELIABLE_PARETO_K else 150),
        )
        return cls(
            integral=integral,
            proposal_terms=proposal_terms,
            posterior_terms=posterior_terms,
            chains=chains,
            log_odds=log_odds,
        )

    def discrepancy(self, at_posterior: np.ndarray, at_proposal: np.ndarray) -> float:
        """Return the largest gap, in standard errors, between the two sides' means of any bounded statistic.

        The means agree only if the posterior draws really follow the density. Each column is one statistic,
        and ``at_proposal`` may hold only the first of the proposal's draws.
        """
        means, variances = [], []
        some = self.proposal_terms[: len(at_proposal)]
        for terms, values in (
            (self.posterior_terms, at_posterior),
            (some / (some.sum() + 1e-300), at_proposal),
        ):
            means.append(terms @ values)
            variances.append(np.square(terms) @ np.square(values - means[-1]))
        gaps = np.abs(means[0] - means[1])
        scores = gaps / np.sqrt(variances[0] + variances[1] + 1e-300)
        for column in np.flatnonzero(scores > 3):
            centred = self.posterior_terms * (at_posterior[:, column] - means[0][column])
            time = max(autocorrelation_time(centred, self.chains), 1.0)
            scores[column] = gaps[column] / math.sqrt(
                time * variances[0][column] + variances[1][column] + 1e-300
            )
        return float(scores.max())

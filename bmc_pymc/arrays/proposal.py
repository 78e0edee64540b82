"""Mixtures of flows, and weighted draws of them."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bmc_pymc.arrays.bridge import Integral
from bmc_pymc.arrays.diagnostics import log_mean, normalised_weights, pareto_k, resample, weights_ess
from bmc_pymc.arrays.flow import Flow

type LogDensity = Callable[[np.ndarray], np.ndarray]

_OUTSIZED = 10.0


@dataclass(frozen=True)
class Proposal:
    flows: tuple[Flow, ...]
    """The first fits the density best; the others are wider."""
    shares: tuple[float, ...] = (1.0,)

    def sample(self, size: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Draws, and the log density at each."""
        if len(self.flows) == 1:
            return self.flows[0].sample(size, rng)
        counts = rng.multinomial(size, self.shares)
        points = rng.permutation(
            np.vstack([f.sample(n, rng)[0] for f, n in zip(self.flows, counts, strict=True)])
        )
        return points, self.log_density(points)

    def log_density(self, points: np.ndarray) -> np.ndarray:
        parts = zip(self.flows, self.shares, strict=True)
        return np.logaddexp.reduce([flow.log_density(points) + np.log(share) for flow, share in parts])


@dataclass(frozen=True)
class Weighted:
    """Draws of a proposal, with the density at each and its ratio to the proposal's, in logs."""

    points: np.ndarray
    log_density: np.ndarray
    log_ratios: np.ndarray

    @classmethod
    def drawn(
        cls, density: LogDensity, proposal: Proposal | Flow, size: int, rng: np.random.Generator
    ) -> "Weighted":
        points, log_proposal = proposal.sample(size, rng)
        log_density = density(points)
        with np.errstate(invalid="ignore"):
            ratios = log_density - log_proposal
        return cls(np.nan_to_num(points), log_density, np.where(np.isfinite(ratios), ratios, -np.inf))

    def __len__(self) -> int:
        return len(self.points)

    def joined(self, other: "Weighted") -> "Weighted":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Weighted(*map(np.concatenate, pairs))

    @property
    def efficiency(self) -> float:
        return weights_ess(self.log_ratios) / len(self)

    @property
    def exposure(self) -> float:
        """The share of the integral that comes from the rare draws with outsized weights.

        Where a proposal thins out too fast, about as much again may lie beyond its reach.
        """
        if not np.isfinite(self.log_ratios).any():
            return 1.0
        weights = normalised_weights(self.log_ratios)
        typical = np.exp(weights @ np.log(weights + 1e-300))
        return float(weights[weights > _OUTSIZED * typical].sum())

    def integral(self) -> Integral:
        """By importance sampling. Nothing bounds the weights, so part of the `exposure` counts as error."""
        size = weights_ess(self.log_ratios)
        if size < 100:
            return Integral(log_z=math.nan, error=math.inf, pareto_k=math.inf, reliable=False)
        index, exposure = pareto_k(self.log_ratios), self.exposure
        unseen = exposure / 2 if index > 0.5 else 0.0
        return Integral(
            log_z=log_mean(self.log_ratios),
            error=math.sqrt(max(1 / size - 1 / len(self), 0) + unseen**2),
            pareto_k=index,
            # A fitted index means little when the weights that it describes are a speck of the total.
            reliable=exposure < 0.01 or index < 0.5,
        )

    def metropolis_rows(self, rng: np.random.Generator) -> np.ndarray:
        """The states of an independence Metropolis chain that is offered these draws in turn."""
        thresholds = (self.log_ratios + rng.exponential(size=len(self))).tolist()
        ratios, rows, row = (
            self.log_ratios.tolist(),
            [],
            int(resample(normalised_weights(self.log_ratios), 1, rng)[0]),
        )
        for offer, threshold in enumerate(thresholds):
            row = offer if threshold > ratios[row] else row
            rows.append(row)
        return np.array(rows)

    def resampled(self, size: int, rng: np.random.Generator) -> np.ndarray:
        return self.points[rng.permutation(resample(normalised_weights(self.log_ratios), size, rng))]

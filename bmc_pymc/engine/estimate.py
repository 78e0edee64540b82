"""One estimate of an integral: a bridge between draws of a proposal and draws of the density."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

import numpy as np

from bmc_pymc.engine.bridge import Bridge, Integral
from bmc_pymc.engine.chains import Run
from bmc_pymc.engine.moves import wander
from bmc_pymc.engine.proposal import Proposal
from bmc_pymc.engine.proposal_fit import fit_proposal
from bmc_pymc.engine.thresholds import (
    AGREEMENT,
    GOOD_ERROR,
    LARGEST_ERROR,
    LONGEST_SECONDS,
    MANY_DIMENSIONS,
    MAX_NUMBERS,
    MAX_POSTERIOR_DRAWS,
    OUTSIZED,
    REFINING_SECONDS,
)
from bmc_pymc.engine.weights import Annealed, Direct, Link, Weighted
from bmc_pymc.model.density import Density
from bmc_pymc.numerics.diagnostics import log_add, normalised_weights, resample, weights_ess

_ANNEALED_AT_FIRST = 240
_WALKERS_WORTH = 2
"""All the walkers count as this many draws, so their shares can bias ln Z by much less than its error."""


@dataclass(frozen=True, kw_only=True)
class Estimate:
    link: Link
    sample: Weighted
    """The proposal's draws."""
    draws: Weighted
    """The density's draws, with the chains end to end."""
    chains: int = 0
    """The number of Markov chains, which have mixed.

    It is 0 if the draws are only walkers that have taken a few local moves. Their modes may then have the
    wrong shares, so they serve to show where the proposal's weights are outsized, and hardly count otherwise.
    """
    divergent: float = 0.0
    """The share of the chains' trajectories that diverged."""

    @classmethod
    def between(cls, link: Link, sample: Weighted, run: Run, rng: np.random.Generator) -> "Estimate":
        points = run.points[:, :: -(-len(run.flat) // MAX_POSTERIOR_DRAWS)]
        draws = link.backward(points.reshape(-1, points.shape[2]), rng)
        return cls(
            link=link,
            sample=sample,
            draws=draws,
            chains=len(points),
            divergent=float(np.mean(run.statistics.get("diverging", 0))),
        )

    @property
    def density(self) -> Density:
        return self.link.density

    @cached_property
    def typical_ratio(self) -> float:
        """The mean of the log importance weight under the density, as estimated from the proposal's draws."""
        ratios = self.sample.log_ratios[np.isfinite(self.sample.log_ratios)]
        return float(normalised_weights(ratios) @ ratios) if len(ratios) else -math.inf

    @cached_property
    def bridge(self) -> Bridge:
        if self.chains:
            return Bridge.between(self.draws.log_ratios, self.sample.log_ratios, self.chains)
        return Bridge.between(
            self.draws.log_ratios, self.sample.log_ratios, 1, math.log(_WALKERS_WORTH / len(self.sample))
        )

    @property
    def integral(self) -> Integral:
        return self.bridge.integral

    @property
    def usable(self) -> bool:
        return self.integral.reliable and self.integral.error < LARGEST_ERROR

    @property
    def unreached(self) -> float:
        """The share of the mass that the proposal fails to reach, so that its weights are far too large.

        Chains that have mixed need no proposal to reach that mass, so for them only divergences count.
        """
        if self.chains:
            return 3 * self.divergent
        ceiling, ratios = self.typical_ratio + math.log(OUTSIZED), self.sample.log_ratios
        proposed = normalised_weights(ratios)[ratios > ceiling].sum() if np.isfinite(ceiling) else 1.0
        return float(max(np.mean(self.draws.log_ratios > ceiling), proposed))

    @cached_property
    def consistent(self) -> bool:
        """Whether the chains follow the density, as far as bounded statistics of both sides can show."""
        # The flow's first coordinates shape the others, and the two logs stand for all the rest.
        columns = self.link.proposal.flow.order[:MANY_DIMENSIONS]
        sides = [
            np.c_[each.points[:, columns], each.log_density, each.log_ratios]
            for each in (self.draws, self.sample[:20_000])
        ]
        low, centre, high = np.quantile(sides[0], [0.16, 0.5, 0.84], axis=0)
        with np.errstate(all="ignore"):
            bounded = [np.nan_to_num(np.tanh((side - centre) / (high - low + 1e-9))) for side in sides]
        gaps = self.bridge.discrepancy(*bounded), self.bridge.discrepancy(*map(np.square, bounded))
        return max(gaps) < AGREEMENT

    def seconds_to(self, target: float) -> float:
        """Return the nominal time that it would take to reach this error, if the weights allow a forecast."""
        if weights_ess(np.log(self.bridge.proposal_terms + 1e-300)) < 30:
            return math.inf
        size = len(self.sample) * (self.integral.error / target) ** 2
        return size * self.link.cost if size * self.density.ndim < 2 * MAX_NUMBERS else math.inf

    def refined(
        self, target: float, least_ess: float, rng: np.random.Generator, *, allowed: float = 1.0
    ) -> "Estimate":
        """Add draws of the proposal until the error meets the target, or for as long as is reasonable.

        It stops early if more than the ``allowed`` share turns out to be unreached, since a new fit is then
        due.
        """
        estimate, earlier = self, math.inf
        while True:
            size, error = len(estimate.sample), estimate.integral.error
            need = max((error / target) ** 2, least_ess / max(weights_ess(estimate.sample.log_ratios), 1))
            seconds = LONGEST_SECONDS if error > GOOD_ERROR else REFINING_SECONDS
            limit = min(max(seconds / self.link.cost, 2 * len(self.sample)), MAX_NUMBERS / self.density.ndim)
            # Where the chains' side sets the error, more draws of the proposal stop helping.
            stalled = bool(self.chains) and size > 20 * len(self.sample) and error > 0.95 * earlier
            done = need <= 1 and estimate.integral.reliable
            if done or stalled or 1.1 * size > limit or estimate.unreached > allowed:
                return estimate
            growth = np.clip(1.1 * need, 1.2 if estimate.integral.reliable else 2.5, 8)
            more = self.link.forward(int(min(size * growth, limit)) - size, rng)
            estimate, earlier = replace(estimate, sample=estimate.sample.joined(more)), error

    def annealed(self, threads: int, rng: np.random.Generator) -> "Estimate":
        """Start again from the same proposal and draws, with annealing between them."""
        link = Annealed.tuned(self.density.fast(threads), self.link.proposal, rng)
        points = self.draws.points[:: max(len(self.draws) // _ANNEALED_AT_FIRST, 1)]
        sample = link.forward(_ANNEALED_AT_FIRST, rng)
        return replace(self, link=link, sample=sample, draws=link.backward(points, rng))

    def resampled(self, size: int, rng: np.random.Generator) -> np.ndarray:
        """Return equally weighted draws from both sides of the bridge, which give each mode its right share.

        The copies of one draw lie side by side, so that they show as autocorrelation.
        """
        ratios = np.r_[self.sample.log_ratios, self.draws.log_ratios] - self.integral.log_z
        log_weights = -log_add(0, -self.bridge.log_odds - ratios)
        log_weights[len(self.sample) :] += self.bridge.log_odds + math.log(len(self.sample) / len(self.draws))
        order = rng.permutation(len(ratios))
        rows = order[resample(normalised_weights(log_weights[order]), size, rng)]
        proposed = (rows < len(self.sample))[:, None]
        return np.where(
            proposed,
            self.sample.points[rows % len(self.sample)],
            self.draws.points[(rows - len(self.sample)) % len(self.draws)],
        )


def moved(
    density: Density, proposal: Proposal, points: np.ndarray, sweeps: int, rng: np.random.Generator
) -> np.ndarray:
    """Return the points after some sweeps of local moves, each in the coordinates of its own mode."""
    points = points.copy()
    for path, rows in zip(proposal.paths(density), proposal.members(density, points), strict=True):
        if rows.any():
            points[rows] = next(islice(wander(path, points[rows], rng), sweeps - 1, None))
    return points


def by_chains(density: Density, run: Run, size: int, rng: np.random.Generator, *, split: bool) -> Estimate:
    """Fit a proposal to the first half of each chain, and bridge from ``size`` of its draws to the second."""
    first, second = np.array_split(run.points, 2, axis=1)
    points = first.reshape(-1, density.ndim)
    link = Direct(
        density,
        fit_proposal(
            density, points[:: -(-len(points) // 8000)], min(len(points), 8000) / 2, rng, split=split
        ),
    )
    return Estimate.between(link, link.forward(size, rng), Run(second, run.statistics), rng)


def by_walkers(link: Link, sample: Weighted, points: np.ndarray, rng: np.random.Generator) -> Estimate:
    """Send walkers from ``points`` to see where the proposal thins out, which its own draws cannot."""
    sweeps = 2 if sample.efficiency > 0.5 else 4
    count = link.density.affordable(0.002 / max(sample.efficiency, 0.1), 200, 1000)
    walkers = moved(link.density, link.proposal, points[rng.permutation(len(points))[:count]], sweeps, rng)
    return Estimate(link=link, sample=sample, draws=link.backward(walkers, rng))

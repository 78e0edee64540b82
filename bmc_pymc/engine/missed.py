"""Holding an estimate against the search: what mass lies beyond the estimate's reach?"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import compress, islice

import numpy as np

from bmc_pymc.engine.basins import is_near
from bmc_pymc.engine.estimate import Estimate
from bmc_pymc.engine.flow import Flow
from bmc_pymc.engine.flow_fit import can_fit, fit_flow, fit_marginals
from bmc_pymc.engine.moves import Path, wander
from bmc_pymc.engine.sampler import Sampler
from bmc_pymc.engine.search import Search
from bmc_pymc.engine.symmetry import Symmetry, relabelled
from bmc_pymc.engine.thresholds import FEW_DIMENSIONS, HARMLESS_DOUBT, OUTSIZED, SEARCH_SECONDS
from bmc_pymc.engine.weights import Annealed, Direct
from bmc_pymc.model.density import Cut
from bmc_pymc.numerics.diagnostics import log_mean, weights_ess

type Mask = Callable[[np.ndarray], np.ndarray]

_FRONTIER = 48
_MAX_VISITED = 8
"""In each check, walkers set off from this many new peaks at most."""
_NEGLIGIBLE_SHARE = HARMLESS_DOUBT / 4


@dataclass(frozen=True, kw_only=True)
class Peak:
    point: np.ndarray
    height: float
    normal: Flow
    """The normal approximation around it."""
    log_mass: float


@dataclass(frozen=True, kw_only=True)
class Mode:
    peak: Peak
    draws: np.ndarray
    log_mass: float


@dataclass(kw_only=True)
class Lookout:
    """The check for missed modes. It remembers each that it finds, so that no later estimate can lose one."""

    search: Search
    sampler: Sampler
    symmetry: Symmetry | None
    """If there is one, the estimates are of one copy, and the search is of them all."""
    pending: np.ndarray
    """The peaks that are not known to lie within reach, and from which no walkers have set off."""
    zoomed: bool = False
    modes: list[Mode] = field(default_factory=list)
    """Those that some estimate had missed."""

    def missed(self, estimate: Estimate) -> tuple[float, np.ndarray]:
        """Return the mass beyond the estimate's reach, as a share of its integral, and draws of that mass."""
        search, log_z = self.search, estimate.integral.log_z
        known, beyond = estimate.draws.points[:: -(-len(estimate.draws) // 2000)], self._reach_of(estimate)
        suspects = self._suspects(estimate)
        climbed = search.climb(search.chosen(suspects[beyond(suspects)], 24))[0]
        peaks, self.pending, log_masses = np.vstack([self.pending, climbed]), climbed[:0], []
        for rank, peak in enumerate(self._new_peaks(peaks[beyond(peaks)], known)):
            if peak.log_mass > log_z + math.log(_NEGLIGIBLE_SHARE) and rank < _MAX_VISITED:
                self.modes += self._visited(peak, beyond)
            else:
                self.pending = np.vstack([self.pending, peak.point])
                log_masses.append(peak.log_mass)
        sets = [
            (mode.draws, math.exp(min(mode.log_mass - log_z, 700)))
            for mode in self.modes
            if beyond(mode.draws).mean() > 0.25
        ]
        lost = self._lost(beyond, log_z)
        if lost[1] > HARMLESS_DOUBT:
            # A population that was only a check is too small to fit a proposal to.
            search.temper()
            lost = self._lost(beyond, log_z)
        if isinstance(estimate.link, Annealed):
            # A mode that is not real only costs another round, unless that would have to anneal again.
            sets = [self._after_nuts(estimate, beyond, *each) for each in sets]
        lost = self._after_nuts(estimate, beyond, *lost)
        sets = [each for each in sets if len(each[0])] + [lost] * bool(lost[1] > _NEGLIGIBLE_SHARE)
        if sets and isinstance(estimate.link, Annealed):
            # Annealing reaches far beyond the proposal itself.
            some = np.vstack([search.rng.choice(each, 12) for each, _ in sets])
            back = estimate.link.backward(self._folded(some), search.rng).log_ratios.reshape(len(sets), -1)
            far = (back > np.median(estimate.draws.log_ratios) + math.log(OUTSIZED)).mean(axis=1)
            sets = list(compress(sets, far > 0.25))
        share = sum(share for _, share in sets) + np.exp(np.minimum(np.array(log_masses) - log_z, 700)).sum()
        found = [each for each, share in sets if share > _NEGLIGIBLE_SHARE]
        return float(share), self._folded(np.vstack([peaks[:0], *found]))

    def searched_at_length(self) -> np.ndarray:
        """Lengthen the search, and return the draws of its larger populations."""
        known = len(self.search.peaks)
        self.search.lengthen()
        self.pending = np.vstack([self.pending, self.search.peaks[known:]])
        return self._folded(self.search.draws())

    def past_the_frontier(self, estimate: Estimate) -> tuple[float, np.ndarray]:
        """Return the share of the mass whose weight is above that of every draw, and draws that lead to it.

        Walkers start from the heaviest draws and may not return to lighter ones, as in subset simulation (Au
        & Beck 2001). With moves that are tuned to them alone, they follow a filament that the others cannot
        enter.
        """
        link, sample, rng = estimate.link, estimate.sample, self.search.rng
        rows = np.argpartition(-sample.log_ratios, _FRONTIER)[:_FRONTIER]
        points, ratios = sample.points[rows], sample.log_ratios[rows]
        # Chains in many dimensions reach mass that no proposal does, and count it by themselves.
        needed = isinstance(link, Direct) and not (estimate.chains and link.density.ndim > FEW_DIMENSIONS)
        if self.search.brief or not (
            needed and estimate.usable and ratios.max() > estimate.typical_ratio + math.log(OUTSIZED) / 2
        ):
            return 0.0, points[:0]
        heavy = Cut.of(link.density, lambda at: link.backward(at, rng).log_ratios > ratios.min() - 1e-6)
        walk = wander(Path(heavy, fit_marginals(points, heavy.discrete)), points, rng)
        reached = np.vstack([*islice(walk, 4, 12)])
        past = link.backward(reached, rng).log_ratios > ratios.max()
        share = (
            np.exp(ratios - estimate.integral.log_z).sum() / len(sample) * past.sum() / (np.sum(~past) + 10)
        )
        return float(share), reached

    def _after_nuts(
        self, estimate: Estimate, beyond: Mask, points: np.ndarray, share: float
    ) -> tuple[np.ndarray, float]:
        """Return the draws that stay beyond reach when NUTS sets off from these, and their share of the mass.

        In many dimensions, walkers may lag in the tail or on the summit of a mode that the chains do cover.
        """
        if share <= HARMLESS_DOUBT or not estimate.chains or estimate.density.ndim <= FEW_DIMENSIONS:
            return points, share
        settled = self.sampler.settled(estimate.link.proposal, points)
        stayed = beyond(settled)
        return settled[stayed], share * stayed.mean()

    def _lost(self, beyond: Mask, log_z: float) -> tuple[np.ndarray, float]:
        """Return the tempered points that lie beyond reach, and a generous estimate of their share of the
        mass.

        Populations that fell behind, or never found the heaviest mode, have a low ln Z and so count for
        little.
        """
        if (tempered := self.search.tempered) is None:
            return self.pending[:0], 0.0
        lost, rough = tempered.points[beyond(tempered.points)], tempered.integral
        highest = rough.log_z + 2 * rough.error + 1 - (self.symmetry.log_copies if self.symmetry else 0)
        # A point or two lie that far out by chance.
        return lost, max(len(lost) - 2, 0) / len(tempered.points) * math.exp(min(highest - log_z, 0))

    def _folded(self, points: np.ndarray) -> np.ndarray:
        return points if self.symmetry is None else self.symmetry.fold(points)

    def _reach_of(self, estimate: Estimate) -> Mask:
        """Return the test for points whose weight would be well above that of the estimate's own draws."""
        link, rng = Direct(estimate.density, estimate.link.proposal), self.search.rng
        own = link.backward(estimate.draws.points[:: -(-len(estimate.draws) // 2000)], rng).log_ratios
        ceiling = np.quantile(own, 0.99) + 2
        if not estimate.chains and isinstance(estimate.link, Direct):
            # A large sample also reaches places of high weight, if a hundredth of the mass gets 30 draws.
            ceiling = max(
                ceiling, estimate.integral.log_z + math.log(min(len(estimate.sample) / 3000, OUTSIZED))
            )
        return lambda points: link.backward(self._folded(points), rng).log_ratios > ceiling

    def _suspects(self, estimate: Estimate) -> np.ndarray:
        """Return points from which a climb might reach a mode that the first climbs did not.

        They are the scan's best, the proposal's heaviest, relabelled draws and, once, a scan that zooms in on
        the proposal's centre. That finds a narrow peak on top of a broad one, which tempering would step
        over.
        """
        search, sample, flow = self.search, estimate.sample, estimate.link.proposal.flow
        suspects = [
            search.starts,
            search.best_scanned(200),
            sample.points[np.argpartition(-sample.log_ratios, 50)[:50]],
        ]
        if estimate.usable and not self.zoomed:
            z = flow.draw_base(
                search.density.affordable(search.seconds, 200, 1e6 / flow.ndim), search.rng, heavy=False
            )
            z[:, flow.discrete_count :] *= 10 ** search.rng.uniform(-0.7, 0.15, (len(z), 1))
            points, log_determinants = flow.forward(z)
            ratios = np.nan_to_num(
                search.density(points) + log_determinants - flow.log_base(z, heavy=True), nan=-np.inf
            )
            suspects, self.zoomed = [*suspects, points[np.argpartition(-ratios, 100)[:100]]], True
        return np.vstack([*suspects, relabelled(search.density, estimate.draws.points[0])])

    def _new_peaks(self, points: np.ndarray, known: np.ndarray) -> list[Peak]:
        """Return the distinct peaks among these ends of climbs, heaviest first, less those of known modes."""
        density, peaks = self.search.density, list[Peak]()
        heights, scale = density(points), known.std(axis=0) + 1e-300
        # One cell of whole numbers is only part of its mode, which is taken to be as wide as the known one.
        cells = np.log(scale[density.discrete].clip(0.4) / 0.4).sum()
        pending = np.argsort(-heights)
        for mode in self.modes:
            # The height tells a narrow peak from a broad one around it.
            same = is_near(mode.peak.normal, points[pending]) & (
                np.abs(heights[pending] - mode.peak.height) < 0.1
            )
            pending = pending[~same]
        while len(pending) and len(peaks) < density.affordable(SEARCH_SECONDS / 2 / density.ndim, 4, 60):
            point, height = points[pending[0]], heights[pending[0]]
            normal = self.search.laplace(point, scale)
            log_volume = normal.inverse(point[None])[1][0] + density.ndim * math.log(2 * math.pi) / 2 + cells
            peaks.append(Peak(point=point, height=height, normal=normal, log_mass=height + log_volume))
            pending = pending[1:][~is_near(normal, points[pending[1:]])]
        return sorted(peaks, key=lambda peak: -peak.log_mass)

    def _visited(self, peak: Peak, beyond: Mask) -> list[Mode]:
        """Return the peak's mode, or nothing if the walkers that start there arrive where the estimate is."""
        density, history, sweeps = self.search.density, [], min(16 + len(peak.point), 40)
        for walkers in islice(self.search.walk_from(peak.point, peak.normal), sweeps):
            history.append(walkers[beyond(walkers)])
            if len(history[-1]) < len(walkers) / 4:
                return []
        points = np.vstack(history[sweeps // 2 :])
        if density.ndim <= FEW_DIMENSIONS and can_fit(points):
            flow = fit_flow(points, len(points) / 4, discrete=density.discrete)
            drawn, levels = flow.sample(1000, self.search.rng)
            ratios = np.nan_to_num(np.where(beyond(drawn), density(drawn) - levels, -np.inf), nan=-np.inf)
            if weights_ess(ratios) > 20:
                return [Mode(peak=peak, draws=points, log_mass=log_mean(ratios))]
        # No distribution has more entropy than the normal one of the same spread, so this bounds the mass.
        z, log_determinants = peak.normal.inverse(points)
        entropy = np.log(z.std(axis=0) * math.sqrt(2 * math.pi * math.e) + 1e-300).sum()
        log_mass = float(np.mean(density(points) + log_determinants) + entropy)
        return [Mode(peak=peak, draws=points, log_mass=log_mass)]

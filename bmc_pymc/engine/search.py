"""The search from the prior, with which every fit begins and against which every answer is held."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice

import numpy as np

from bmc_pymc.backend.native import SPREAD
from bmc_pymc.engine.basins import Basins, is_near, most_isolated
from bmc_pymc.engine.flow import Flow
from bmc_pymc.engine.flow_fit import can_fit, fit_marginals
from bmc_pymc.engine.moves import Path, wander
from bmc_pymc.engine.optimise import climb, laplace_covariance
from bmc_pymc.engine.proposal import Proposal
from bmc_pymc.engine.student_mixture import StudentMixture
from bmc_pymc.engine.tempering import Tempered, temper
from bmc_pymc.engine.thresholds import (
    FEW_DIMENSIONS,
    GOOD_EFFICIENCY,
    MANY_DIMENSIONS,
    MAX_NUMBERS,
    RUGGED_PEAKS,
    RUGGED_SEARCH_SECONDS,
    SEARCH_SECONDS,
)
from bmc_pymc.engine.weights import Direct
from bmc_pymc.errors import BMCError
from bmc_pymc.model.density import Density
from bmc_pymc.numerics.diagnostics import log_mean

type Climbs = tuple[np.ndarray, np.ndarray, np.ndarray]
"""Where each climb ended, its height there, and whether it had converged."""

_POPULATIONS = 4
_WALKERS = 48
_UNEXPLAINED_CLIMBS = 8


@dataclass(kw_only=True)
class Search:
    """A scan of the prior, climbs from its points and tempered populations."""

    path: Path
    """It starts from a flow that is fitted to the prior's marginals."""
    rng: np.random.Generator
    z: np.ndarray
    """The scan, in that flow's coordinates."""
    levels: np.ndarray
    peaks: np.ndarray
    starts: np.ndarray
    brief: bool
    """Whether to search less, and not for filaments, because hundreds of similar integrals are needed."""
    trail: list[tuple[np.ndarray, np.ndarray]] = field(default_factory=list)
    """In few dimensions, the points that the climbs passed through, with their heights."""
    climbs: int = 0
    """The number that started from random points of the scan."""
    rugged: bool = False
    tempered: Tempered | None = None
    normal: tuple[Flow, float] | None = None
    """The normal approximation with its efficiency, if that gave the draws."""

    @classmethod
    def of(
        cls, density: Density, starts: np.ndarray, near: np.ndarray, rng: np.random.Generator, *, brief: bool
    ) -> "Search":
        """Scan and climb.

        ``starts`` are spread like the prior, and ``near`` are points that may lie near a mode.
        """
        path, nothing = Path(density, fit_marginals(starts, density.discrete)), starts[:0]
        search = cls(
            path=path, rng=rng, z=nothing, levels=np.zeros((0, 2)), peaks=nothing, starts=starts, brief=brief
        )
        heights = search._scan_and_climb(search.seconds, np.vstack([near, starts]))
        # The more peaks the climbs have met, the more there are likely to be.
        if len(heights) < RUGGED_PEAKS and heights.min(initial=0) < -0.5:
            heights = search._scan_and_climb(4 * search.seconds, starts)
        if len(heights) >= RUGGED_PEAKS or not density.differentiable:
            search.lengthen()
        return search

    def lengthen(self) -> None:
        """Search at length from now on, as a rugged density needs."""
        self.rugged = True
        self._scan_and_climb(RUGGED_SEARCH_SECONDS, self.starts)

    @property
    def seconds(self) -> float:
        return SEARCH_SECONDS / 6 if self.brief else SEARCH_SECONDS

    @property
    def density(self) -> Density:
        return self.path.density

    @property
    def scale(self) -> np.ndarray:
        """The prior's width along each coordinate."""
        return self.path.flow.table[np.argsort(self.path.flow.order), SPREAD]

    @property
    def resolution(self) -> float:
        """The share of the prior that a region needs to have been tried, with a probability of 95%.

        The scan follows the prior's marginals only, so this allows for how much thinner it may be in places.
        """
        flow = self.path.flow

        def log_excess(z: np.ndarray) -> np.ndarray:
            points, log_determinants = flow.forward(z)
            excess = (
                self.density.terms(points)[:, :2].sum(axis=1)
                + log_determinants
                - flow.log_base(z, heavy=False)
            )
            return np.nan_to_num(excess, nan=-1e300, posinf=1e300, neginf=-1e300)

        with np.errstate(invalid="ignore"):
            thinning = np.quantile(log_excess(flow.inverse(self.starts)[0]), 0.95) - log_mean(
                log_excess(self.z[:400])
            )
        return 3 / max(len(self.z) * math.exp(-max(thinning, 0)), len(self.starts))

    def draws(self) -> np.ndarray:
        """Return rough draws of the density, from the normal approximation if that is good enough."""
        density = self.density
        peak = self._polished(self.peaks[np.argmax(density(self.peaks))])
        normal = self.laplace(peak, self.scale)
        if not (self.rugged or density.discrete.any()):
            size = density.affordable(SEARCH_SECONDS / 5, 500, 3000)
            sample = Direct(density, Proposal((normal,))).forward(size, self.rng)
            # Tempering is cheap in few dimensions, and finds the tails that a merely fair fit would hide.
            if sample.efficiency > GOOD_EFFICIENCY * (
                2 if self._seeks_filaments else 0.4 if self.brief else 1
            ):
                self.normal = normal, sample.efficiency
                if not self.brief:
                    self.temper(as_check=True)
                return sample.resampled(size, self.rng)
        tempered = self.temper()
        # If next to none of the prior has any density, only the peak is known.
        return (
            np.vstack([*islice(self.walk_from(peak, normal), 20, 40)])
            if tempered is None
            else tempered.points
        )

    def temper(self, *, as_check: bool = False) -> Tempered | None:
        """Temper the populations, unless some as large have been tempered already.

        Small ones are enough ``as_check`` on a smooth density whose peak is known. They then only have to
        show any broad pedestal under that peak, to which no climb leads.
        """
        evaluations = 160 * (1 + math.sqrt(self.density.ndim))
        if self.rugged or self.density.discrete.any():
            seconds, least, most = 3 * RUGGED_SEARCH_SECONDS, 128, 6000
        else:
            seconds, least, most = (
                (3 * SEARCH_SECONDS, 32, 160) if as_check else (RUGGED_SEARCH_SECONDS, 128, 480)
            )
        size = self.density.affordable(seconds / evaluations, least, most) // _POPULATIONS
        if self.tempered is None or len(self.tempered.points) < size * _POPULATIONS:
            self.tempered = temper(self.path, self.z, self.levels, size, _POPULATIONS, self.rng)
        return self.tempered

    @cached_property
    def flattened(self) -> StudentMixture | None:
        """A mixture fitted to the populations midway through tempering, when thin tails were still broad."""
        if self.tempered is None or self.normal or self.density.ndim > FEW_DIMENSIONS:
            return None
        stages = [moves.guides for power, moves in self.tempered.stages if power < 0.6][-2:]
        points = self.path.flow.forward(np.vstack(stages))[0] if stages else self.tempered.points
        if not can_fit(points):
            return None
        return StudentMixture.fitted(points, self.density.bounded, 8, self.rng, self.density)

    def high_ground(self, draws: np.ndarray) -> np.ndarray:
        """Return the peaks, with some of the climbs' other points that are as high as these draws.

        A climb falls onto the nearest ridge and follows it, so it passes along filaments that have no peak.
        """
        floor = np.quantile(self.density(draws[:: -(-len(draws) // 300)]), 0.1)
        passed = np.vstack([self.peaks[:0], *(points[heights > floor] for points, heights in self.trail)])
        return np.vstack([self.peaks, passed[:: len(passed) // 1000 + 1]])

    def best_scanned(self, count: int) -> np.ndarray:
        """Return the points of the scan that have the highest likelihood."""
        return self.path.flow.forward(self.z[np.argpartition(-self.levels[:, 1], count)[:count]])[0]

    def climb(self, starts: np.ndarray, trail: list | None = None) -> Climbs:
        if not len(starts):
            return starts, np.zeros(0), np.zeros(0, dtype=bool)
        return climb(
            self.density.value_and_gradient,
            starts,
            scale=self.scale,
            iterations=100,
            tolerance=1e-4,
            trail=trail,
        )

    def chosen(self, points: np.ndarray, count: int) -> np.ndarray:
        """Return some of the points that have a density: the highest, and as many others at random."""
        heights = self.density(points)
        order = np.argsort(-heights)[: np.isfinite(heights).sum()]
        return points[np.r_[order[: count // 2], self.rng.permutation(order[count // 2 :])[: count // 2]]]

    def laplace(self, peak: np.ndarray, scale: np.ndarray) -> Flow:
        """Return the normal approximation at a peak.

        ``scale`` is its width wherever it cannot be measured.
        """
        if self.density.ndim > MANY_DIMENSIONS:
            return Flow.gaussian(peak, scale**2)
        # A normal density of this width has the height and the area of a whole number's cell.
        scale = np.where(self.density.discrete, 0.4, scale)
        return Flow.gaussian(peak, laplace_covariance(self.density.value_and_gradient, peak, scale))

    def walk_from(self, peak: np.ndarray, normal: Flow) -> Iterator[np.ndarray]:
        """Yield a few walkers after each sweep.

        They start from the normal approximation, where that holds.
        """
        density = self.density
        z, floor = self.rng.standard_normal((_WALKERS, density.ndim)), density(peak[None]) - 5 - density.ndim
        for _ in range(20):
            if not (far := ~(density(normal.forward(z)[0]) > floor)).any():
                break
            z[far] /= 3
        points = normal.forward(z)[0]
        frame = fit_marginals(points, density.discrete) if density.discrete.any() else normal
        return wander(Path(density, frame), points, self.rng)

    @property
    def _seeks_filaments(self) -> bool:
        return self.density.ndim <= FEW_DIMENSIONS and not self.brief

    def _scan_and_climb(self, seconds: float, more: np.ndarray) -> np.ndarray:
        """Climb from random and from promising points, and return the peaks' distinct relative heights."""
        density, flow = self.density, self.path.flow
        size = density.affordable(seconds, 800, MAX_NUMBERS / 3 / density.ndim)
        z = flow.draw_base(size, self.rng, heavy=False)
        levels = self.path.levels(z)
        self.z, self.levels = np.vstack([self.z, z]), np.vstack([self.levels, levels])
        count, finite = density.affordable(seconds / 600, 8, 600), np.flatnonzero(np.isfinite(levels[:, 1]))
        best = finite[np.argsort(-levels[finite, 1])[: min(size // 4, 3000)]]
        rows = np.r_[finite[:count], best[most_isolated(z[best], count // 2)]]
        starts = np.vstack([self.chosen(more, 4 + count // 8), flow.forward(z[rows])[0]])
        if not len(starts):
            raise BMCError(
                f"The model's logp is not finite at any of {size:,} points spread over its prior. "
                "Check it with model.debug(), or give its variables an initval."
            )
        climbs = [self.climb(starts, self.trail if self._seeks_filaments else None)]
        if density.differentiable and density.ndim <= MANY_DIMENSIONS and not self.brief:
            climbs += self._climbs_from_other_basins(Basins.of(self.path, z, levels), climbs[0][0])
        peaks, heights, converged = map(np.concatenate, zip(*climbs, strict=True))
        self.peaks, self.climbs = np.vstack([self.peaks, peaks]), self.climbs + len(finite[:count])
        distinct, first = np.unique(np.round(heights[converged] - heights.max(), 1), return_index=True)
        tried = slice(-3 * RUGGED_PEAKS, None)
        return distinct[tried][[self._is_peak(point) for point in peaks[converged][first][tried]]]

    def _climbs_from_other_basins(self, basins: Basins, reached: np.ndarray) -> Iterator[Climbs]:
        """Climb from the points that the known peaks explain least, for as long as that finds new peaks."""
        explained = 0
        while len(basins.normals) < RUGGED_PEAKS:
            for normal in basins.normals:
                reached = reached[~is_near(normal, reached)]
            if len(reached):
                peak = reached[np.argmax(heights := self.density(reached))]
                basins.add(self.laplace(peak, self.scale), heights.max())
                reached = reached[(reached != peak).any(axis=1)]
            elif explained < len(basins.normals):
                yield (climbs := self.climb(basins.least_explained(_UNEXPLAINED_CLIMBS)))
                reached, explained = climbs[0], len(basins.normals)
            else:
                return
        yield self.climb(basins.least_explained(_UNEXPLAINED_CLIMBS))

    def _polished(self, peak: np.ndarray) -> np.ndarray:
        """Take Newton steps, because where a climb stops depends on every rounding error on its way."""
        for _ in range(3 if self.density.ndim <= FEW_DIMENSIONS else 0):
            trial = peak + self._newton_step(peak)[0]
            if not self.density(trial[None]) > self.density(peak[None]) - 1e-9:
                break
            peak = trial
        return peak

    def _newton_step(self, point: np.ndarray) -> tuple[np.ndarray, float]:
        """Return the step, and twice the gain that it promises."""
        gradient = self.density.value_and_gradient(point[None])[1][0]
        step = laplace_covariance(self.density.value_and_gradient, point, self.scale) @ gradient
        return step, float(gradient @ step)

    def _is_peak(self, point: np.ndarray) -> bool:
        """Return whether a climb ended at a peak, and not on a ridge where a Newton step would gain."""
        return self.density.ndim > FEW_DIMENSIONS or self._newton_step(point)[1] < 0.02

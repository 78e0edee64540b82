"""The proposal of every integral: a flow for each mode and, in few dimensions, parts of any shape."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from bmc_pymc.engine.flow import Flow
from bmc_pymc.engine.flow_fit import can_fit, fit_flow, fit_marginals
from bmc_pymc.engine.gradient_fit import fit_flow_to_gradients
from bmc_pymc.engine.modes import MAX_MODES, Region, split_modes
from bmc_pymc.engine.moves import Path
from bmc_pymc.engine.sheet import EVALUATIONS, Sheet
from bmc_pymc.engine.student_mixture import StudentMixture
from bmc_pymc.engine.thresholds import FEW_DIMENSIONS, GOOD_EFFICIENCY, MANY_DIMENSIONS
from bmc_pymc.model.density import Density
from bmc_pymc.numerics.diagnostics import weights_ess

type Part = Flow | StudentMixture | Sheet

_PILOT_DRAWS = 1500


@dataclass(frozen=True)
class Proposal:
    parts: tuple[Part, ...]
    """The flows of the modes come first, beginning with the heaviest."""
    shares: tuple[float, ...] = (1.0,)
    regions: tuple[Region | None, ...] = (None,)
    """Where each mode lies. A mode that is alone has all of space."""

    @classmethod
    def fitted(
        cls,
        density: Density,
        points: np.ndarray,
        effective_size: float,
        rng: np.random.Generator,
        detail: int = 0,
        split: bool = True,
    ) -> "Proposal":
        """Fit to draws of the density.

        Each step of ``detail`` allows three times as many Student-t components.
        """
        modes = split_modes(points, density(points)) if split else []
        if 1 < len(modes) < MAX_MODES:
            flows = [
                _fit_mode(density, points[rows], effective_size * len(rows) / len(points))
                for _, rows in modes
            ]
            # For a small mode, too many draws do less harm than too few.
            shares = np.array([len(rows) for _, rows in modes]) ** 0.7
            proposal = cls(tuple(flows), tuple(shares / shares.sum()), tuple(region for region, _ in modes))
        elif len(modes) < 2:
            proposal = cls((_fit_mode(density, points, effective_size),))
        else:
            # These are too many to tell apart, so one smooth flow spans them all, as a start for annealing.
            proposal = cls((fit_marginals(points, density.discrete, effective_size=1.0),))
        if density.ndim > FEW_DIMENSIONS or not can_fit(points):
            return proposal
        count = np.clip(
            effective_size / (15 * density.ndim), 1, (len(modes) + 2 * min(density.ndim, 5)) * 3**detail
        )
        mixture = StudentMixture.fitted(points, density.bounded, int(count), rng, density)
        some = points[:: -(-len(points) // 1000)]
        mixed = proposal.widened(mixture, _best_share(proposal.lead_of(mixture, some)))
        if not (sheets := Sheet.candidates(density, points, rng)):
            return mixed
        # The mixture has fitted these very draws closely, so only fresh ones can show whether it suffices.
        # A sheet is slow, and has to be twice as efficient until mixtures have twice left some mass out.
        needed = mixed.efficiency(density, rng) * (2 if detail < 2 else 0.5)
        if needed > 2 * GOOD_EFFICIENCY:
            return mixed
        leads = [proposal.lead_of(sheet, some) for sheet in sheets]
        best = int(np.argmax([lead.clip(-5).mean() for lead in leads]))
        # If the sheet folds back, Newton's method finds only one of its layers, and misses the others' draws.
        if np.quantile(leads[best], 0.1) < -3:
            return mixed
        sheeted = mixed.widened(sheets[best], 0.8)
        return sheeted if sheeted.efficiency(density, rng) > needed else mixed

    def efficiency(self, density: Density, rng: np.random.Generator) -> float:
        """Return the effective size of a small importance sample, as a share of its size."""
        points, levels = self.sample(_PILOT_DRAWS, rng)
        with np.errstate(invalid="ignore"):
            ratios = density(points) - levels
        return weights_ess(np.where(np.isfinite(ratios), ratios, -np.inf)) / _PILOT_DRAWS

    def lead_of(self, part: Part, points: np.ndarray) -> np.ndarray:
        """Return by how much another part's log density is above this proposal's, at each point."""
        return np.clip(np.nan_to_num(part.log_density(points) - self.log_density(points)), -30, 30)

    @property
    def evaluations(self) -> int:
        """How often the density is evaluated for each weighted draw."""
        return 1 + EVALUATIONS * sum(isinstance(part, Sheet) for part in self.parts)

    @property
    def flow(self) -> Flow:
        """The flow of the heaviest mode."""
        assert isinstance(self.parts[0], Flow)
        return self.parts[0]

    def paths(self, density: Density) -> list[Path]:
        """Return the path from each mode's flow to the density in that mode."""
        modes = zip(self.parts, self.regions, strict=False)
        return [
            Path(density, flow, None if region is None else region.holds)
            for flow, region in modes
            if isinstance(flow, Flow)
        ]

    def members(self, density: Density, points: np.ndarray) -> list[np.ndarray]:
        """Return, for each mode, which of the points lie in it."""
        heights = density(points) if len(self.regions) > 1 else np.zeros(len(points))
        return [
            np.isfinite(heights) if each is None else each.holds(points, heights) for each in self.regions
        ]

    def widened(self, part: Part, share: float) -> "Proposal":
        return replace(
            self, parts=(*self.parts, part), shares=(*((1 - share) * s for s in self.shares), share)
        )

    def sample(self, size: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return draws, and the log density at each."""
        if len(self.parts) == 1:
            return self.flow.sample(size, rng)
        counts = rng.multinomial(size, self.shares)
        drawn = [part.sample(count, rng) for part, count in zip(self.parts, counts, strict=True)]
        points, ends = np.vstack([each for each, _ in drawn]), np.cumsum(counts)
        logs = np.empty((len(drawn), size))
        # Far out, a part may squeeze its draws closer than rounding can tell, so it cannot be asked about
        # them again.
        for row, part, (_, own), start, end in zip(logs, self.parts, drawn, ends - counts, ends, strict=True):
            row[:start], row[start:end], row[end:] = (
                part.log_density(points[:start]), own, part.log_density(points[end:])
            )
        order = rng.permutation(size)
        return points.take(order, axis=0), self._mixed(logs)[order]

    def log_density(self, points: np.ndarray) -> np.ndarray:
        return self._mixed(np.array([part.log_density(points) for part in self.parts]))

    def _mixed(self, logs: np.ndarray) -> np.ndarray:
        top = logs.max(axis=0).clip(-1e300)
        with np.errstate(all="ignore"):
            return top + np.log(np.array(self.shares) @ np.exp(logs - top))


def _best_share(lead: np.ndarray) -> float:
    """Return a new part's share by expectation–maximisation. Each side keeps enough to cover the other."""
    share = 0.5
    for _ in range(20):
        share = float(np.mean(share / (share + (1 - share) * np.exp(-lead))))
    return float(np.clip(share, 0.2, 0.8))


def _fit_mode(density: Density, points: np.ndarray, effective_size: float) -> Flow:
    """Fit a flow to one mode's draws.

    In many dimensions, the kind that best predicts held-out draws is used.
    """
    if not can_fit(points):
        return fit_marginals(points, density.discrete)
    if density.ndim <= FEW_DIMENSIONS:
        return fit_flow(points, effective_size, density.bounded, density.discrete)
    # The draws' four quarters are separate chains or populations, whose means show what the draws are worth.
    quarters = np.array([each.mean(axis=0) for each in np.array_split(points, 4)])
    effective_size = min(effective_size, 4 / np.mean(quarters.var(axis=0, ddof=1) / points.var(axis=0)))
    smooth = density.differentiable and not density.discrete.any()
    kinds = [partial(fit_flow_to_gradients, density, effective_size=effective_size)] * smooth
    if not smooth or density.ndim <= MANY_DIMENSIONS:
        kinds += [partial(fit_flow, effective_size=effective_size, discrete=density.discrete)]
        kinds += [partial(fit_marginals, discrete=density.discrete, effective_size=effective_size)]
    seen, unseen = np.split(points, [len(points) * 3 // 4])
    if len(kinds) > 1 and can_fit(seen):
        return max(
            kinds, key=lambda fit: fit(seen[:: -(-len(seen) // 1500)]).log_density(unseen).clip(-1e6).mean()
        )(points)
    return kinds[0](points)

"""The proposal of every integral: a flow for each mode and, in few dimensions, parts of any shape."""

from dataclasses import dataclass, replace

import numpy as np

from bmc_pymc.engine.flow import Flow
from bmc_pymc.engine.modes import Region
from bmc_pymc.engine.moves import Path
from bmc_pymc.engine.sheet import EVALUATIONS, Sheet
from bmc_pymc.engine.student_mixture import StudentMixture
from bmc_pymc.model.density import Density

type Part = Flow | StudentMixture | Sheet


@dataclass(frozen=True)
class Proposal:
    parts: tuple[Part, ...]
    """The flows of the modes come first, beginning with the heaviest."""
    shares: tuple[float, ...] = (1.0,)
    regions: tuple[Region | None, ...] = (None,)
    """Where each mode lies. A mode that is alone has all of space."""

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
                part.log_density(points[:start]),
                own,
                part.log_density(points[end:]),
            )
        order = rng.permutation(size)
        return points.take(order, axis=0), self._mixed(logs)[order]

    def log_density(self, points: np.ndarray) -> np.ndarray:
        return self._mixed(np.array([part.log_density(points) for part in self.parts]))

    def _mixed(self, logs: np.ndarray) -> np.ndarray:
        top = logs.max(axis=0).clip(-1e300)
        with np.errstate(all="ignore"):
            return top + np.log(np.array(self.shares) @ np.exp(logs - top))

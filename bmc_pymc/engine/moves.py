"""Markov moves for a whole population of points at once, anywhere between a flow and a density."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from bmc_pymc.engine.flow import Flow
from bmc_pymc.engine.thresholds import MANY_DIMENSIONS
from bmc_pymc.model.density import Density

_ACCEPTANCE = 0.7
_TUNING_DRAWS = 400


@dataclass(frozen=True)
class Path:
    """The densities base × (density / base)^power, in the coordinates of a flow with a normal base."""

    density: Density
    flow: Flow
    inside: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None
    """Given points and their log densities, this says which are in the mode that the path leads to."""

    def levels(self, z: np.ndarray) -> np.ndarray:
        """Return two columns: the log of the base, and the log ratio of the density to it."""
        points, log_determinant = self.flow.forward(z)
        heights, base = self.density(points), self.flow.log_base(z, heavy=False)
        with np.errstate(invalid="ignore"):
            if self.inside is not None:
                heights = np.where(self.inside(points, heights), heights, -np.inf)
            levels = np.column_stack([base, heights + log_determinant - base])
        return np.where(np.isfinite(levels), levels, -np.inf)

    def force(self, z: np.ndarray, power: float) -> np.ndarray:
        """Return the gradient at this power. Where there is none, the base's stands in, as any force may."""
        pulled = self.flow.pull_back(z, self.density.gradient(self.flow.forward(z)[0]))
        with np.errstate(all="ignore"):
            force = np.where(np.isfinite(pulled), power * (pulled + z), 0.0) - z
        force[:, : self.flow.discrete_count] = 0
        return force


def local_covariance(points: np.ndarray, gradients: np.ndarray) -> np.ndarray:
    """Return the shape of a density's features, which with several modes is far narrower than its spread.

    It is the harmonic mean of the points' covariance and of the inverse of the gradients' second moment,
    which are equal for a normal density. With too few points for a matrix, only the variances are returned.
    """
    size, ndim = points.shape
    spread = points.std(axis=0) + 1e-300
    scaled = np.nan_to_num(gradients * spread, posinf=0, neginf=0).clip(-1e100, 1e100)
    # The few points that sit against a steep wall would otherwise set the scale for all.
    lengths = np.linalg.norm(scaled, axis=1)
    scaled *= np.minimum(1, 2 * np.quantile(lengths, 0.8) / (lengths + 1e-300))[:, None]
    if size < 6 * ndim or ndim > MANY_DIMENSIONS:
        return 2 * spread**2 / (1 + np.square(scaled).mean(axis=0))
    standard = (points - points.mean(axis=0)) / spread
    precision = np.linalg.inv(standard.T @ standard / size + 1e-10 * np.eye(ndim)) + scaled.T @ scaled / size
    return 2 * np.linalg.inv(precision + 1e-10 * np.diag(np.diag(precision))) * np.outer(spread, spread)


@dataclass(frozen=True, kw_only=True)
class Moves:
    """A Hamiltonian move and some Metropolis moves, with settings that stay fixed once they are made."""

    guides: np.ndarray
    """A population, whose differences are the steps of differential evolution (ter Braak 2006)."""
    root: np.ndarray
    """A square root of the Hamiltonian move's metric, or its diagonal."""
    step: float
    leaps: int
    hops: int
    """The number of Metropolis moves."""

    @classmethod
    def tuned(cls, path: Path, z: np.ndarray, power: float, step: float | None, most_leaps: int) -> "Moves":
        """Suit the moves to a population at this power. ``step`` is from `next_step`, or None at first."""
        count, ndim = path.flow.discrete_count, path.flow.ndim
        smooth = path.density.differentiable and count < ndim
        hops = 2 + min(2 * (count if smooth else 2 * ndim), 40)
        if not smooth:
            return cls(guides=z.copy(), root=np.zeros(ndim), step=1.0, leaps=0, hops=hops)
        some = z[:: -(-len(z) // _TUNING_DRAWS)]
        local = local_covariance(some[:, count:], path.force(some, power)[:, count:])
        variances = local if local.ndim == 1 else np.diag(local)
        root = np.pad(np.sqrt(local) if local.ndim == 1 else _matrix_root(local), (count, 0))
        step = step or ndim**-0.25
        # A trajectory should cross the population, which may be many local widths across.
        length = 1.5 * math.sqrt(np.mean((some[:, count:].var(axis=0) + 1e-300) / (variances + 1e-300)))
        return cls(
            guides=z.copy(), root=root, step=step, leaps=int(np.clip(length / step, 2, most_leaps)), hops=hops
        )

    @property
    def evaluations(self) -> int:
        """The cost of one sweep for each point. A gradient counts as three evaluations."""
        return 3 * self.leaps + 1 + self.hops

    def next_step(self, acceptance: float) -> float:
        return min(self.step * math.exp(1.5 * (acceptance - _ACCEPTANCE)), 2.0)

    def sweep(
        self, path: Path, z: np.ndarray, levels: np.ndarray, power: float, rng: np.random.Generator
    ) -> float:
        """Move ``z`` and its ``levels`` in place, and return the Hamiltonian move's rate of acceptance.

        The moves come in a random order, which makes the sweep reversible, as annealing backwards needs.
        """
        acceptance = _ACCEPTANCE
        for hamiltonian in rng.permutation([True] * bool(self.leaps) + [False] * self.hops):
            with np.errstate(all="ignore"):
                trials, bonus, base_counts = (
                    self._leap(path, z, power, rng) if hamiltonian else self._hop(path, z, rng)
                )
                reached = path.levels(trials)
                gain = (
                    base_counts * (reached[:, 0] - levels[:, 0])
                    + power * (reached[:, 1] - levels[:, 1])
                    + bonus
                )
            taken = gain > -rng.exponential(size=len(z))
            z[taken], levels[taken] = trials[taken], reached[taken]
            acceptance = float(taken.mean()) if hamiltonian else acceptance
        return acceptance

    def _leap(self, path: Path, z: np.ndarray, power: float, rng: np.random.Generator) -> tuple:
        """Follow Hamilton's equations. Each point has its own step, since some lie where it is stiffer."""
        steps = self.step * 2 ** rng.uniform(-1.5, 0.5, (len(z), 1))
        times = np.multiply if self.root.ndim == 1 else np.matmul
        momenta, z = rng.standard_normal(z.shape), z.copy()
        kinetic = np.einsum("ij,ij->i", momenta, momenta)
        for leap in range(self.leaps):
            z += (1.0 if leap else 0.5) * steps * times(momenta, self.root.T)
            momenta += steps * times(path.force(z, power), self.root)
        z += 0.5 * steps * times(momenta, self.root.T)
        return z, (kinetic - np.einsum("ij,ij->i", momenta, momenta)) / 2, 1.0

    def _hop(self, path: Path, z: np.ndarray, rng: np.random.Generator) -> tuple:
        """Change a random subset of the coordinates, by the gap between two guides or by a draw of the base.

        A whole gap leads from one mode to another, and a draw of the base leads to modes that no point is in.
        """
        size, ndim = z.shape
        changed = rng.random(z.shape, dtype=np.float32) < ndim ** -rng.uniform(-0.3, 1.5, (size, 1))
        changed[np.arange(size), rng.integers(ndim, size=size)] = True
        lengths = 1.7 * 10 ** rng.uniform(-1.3, 0.2, size) / np.sqrt(changed.sum(axis=1))
        lengths[rng.random(size) < 0.25] = 1.0
        first, second = rng.integers(len(self.guides), size=(2, size))
        trials = z + lengths[:, None] * (self.guides[first] - self.guides[second])
        redrawn = rng.random(size) < 0.3
        trials[redrawn] = path.flow.draw_base(int(np.sum(redrawn)), rng, heavy=False)
        return np.where(changed, trials, z), 0.0, ~redrawn


def _matrix_root(covariance: np.ndarray) -> np.ndarray:
    spread = np.sqrt(np.abs(np.diag(covariance))) + 1e-300
    values, axes = np.linalg.eigh(np.nan_to_num(covariance / spread / spread[:, None]))
    return spread[:, None] * axes * np.sqrt(values.clip(1e-14))


def wander(path: Path, points: np.ndarray, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Yield the points after each sweep of moves that keep the density itself."""
    z, step = path.flow.inverse(points)[0], None
    levels = path.levels(z)
    # Far out in a flow's tails, a point may have no base coordinates. It then stays where it is.
    movable = np.isfinite(levels).all(axis=1)
    z, levels = z[movable], levels[movable]
    while True:
        if len(z) > 2:
            moves = Moves.tuned(path, z, 1.0, step, most_leaps=12)
            step = moves.next_step(moves.sweep(path, z, levels, 1.0, rng))
        points = points.copy()
        points[movable] = path.flow.forward(z)[0]
        yield points

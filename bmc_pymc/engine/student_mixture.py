"""A mixture of Student-t components, in which bounded variables keep their own scale.

A posterior's ridges tend to be straight on that scale, and a component that spills over a bound has the very
tail that a logit gives. So the mixture reaches where a flow, which works on the logits, thins out too soon.
"""

import math
import warnings
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from scipy.cluster.vq import kmeans2
from scipy.special import expit, gammaln

from bmc_pymc.engine.moves import local_covariance
from bmc_pymc.model.density import Density

_DOF = 7.0
_STEPS = 12
_BATCH = 2048


@dataclass(frozen=True, kw_only=True)
class StudentMixture:
    bounded: np.ndarray
    """Which coordinates are logits."""
    shares: np.ndarray
    centres: np.ndarray
    shapes: np.ndarray
    middle: np.ndarray
    root: np.ndarray
    """The centres and shapes are those of ``solve(root, values - middle)``."""

    @classmethod
    def fitted(
        cls,
        points: np.ndarray,
        bounded: np.ndarray,
        count: int,
        rng: np.random.Generator,
        density: Density | None = None,
    ) -> "StudentMixture":
        """Fit ``count`` components by expectation–maximisation (Peel & McLachlan 2000), from k-means.

        Given the ``density`` of the draws, distances are in units of its local width. In those units,
        separate peaks and the separate stretches of a thin sheet lie far apart.
        """
        points = points[:: -(-len(points) // max(4000, 150 * count))]
        # Beyond this a logit's variable has too few digits left.
        bounded = bounded & (np.abs(points).max(axis=0) < 25)
        values, some = np.where(bounded, expit(points), points), slice(None, None, -(-len(points) // 300))
        ndim, middle, u = values.shape[1], values.mean(axis=0), values[some]
        if density is None:
            local = values.var(axis=0) / 10
        else:
            slopes = density.value_and_gradient(points[some])[1]
            slopes[:, bounded] = (slopes + 2 * u - 1)[:, bounded] / (u * (1 - u))[:, bounded]
            local = local_covariance(u, slopes)
        root = np.linalg.cholesky(local if local.ndim == 2 else np.diag(local))
        # With the draws whitened and their products at hand, each half of a step is one matrix product.
        white = np.vstack([np.linalg.solve(root, (values - middle).T), np.ones(len(values))])
        products, places = _products(white), _pairs(ndim)[2]
        with warnings.catch_warnings(action="ignore"):
            labels = kmeans2(white[:-1].T, _far_flung(white[:-1].T, count, rng), iter=3, minit="matrix")[1]
        claims = pulls = (labels == np.unique(labels)[:, None]).astype(np.float32)
        for _ in range(_STEPS):
            sizes = claims.sum(axis=1, dtype=float) + 1e-9
            moments = (pulls @ products.T)[:, places]
            centres = moments[:, -1, :-1] / (moments[:, -1, -1:] + 1e-300)
            scatter = moments[:, :-1, :-1] - moments[:, :-1, -1:] * centres[:, None]
            # A component with few draws keeps something of the local shape.
            shapes = (scatter + np.eye(ndim)) / (sizes + 1)[:, None, None]
            logs, distances = _Students.of(sizes, centres, shapes).logs(products)
            claims = np.exp(np.maximum(logs - logs.max(axis=0), -50))
            claims /= claims.sum(axis=0)
            pulls = claims * (_DOF + ndim) / distances
        # The small components lie in the tails, where too many draws do less harm than too few.
        shares = sizes**0.7
        return cls(
            bounded=bounded,
            shares=shares / shares.sum(),
            centres=centres,
            shapes=1.15 * shapes,
            middle=middle,
            root=root,
        )

    def sample(self, size: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return draws, and the log density at each. Those that fall outside the bounds are not finite."""
        ndim, counts = self.centres.shape[1], rng.multinomial(size, self.shares)
        values = rng.standard_normal((ndim, size)) * np.sqrt(_DOF / rng.chisquare(_DOF, size))
        for part, centre, root in zip(
            np.split(values, np.cumsum(counts), axis=1), *self._unwhitened, strict=False
        ):
            part[:] = root @ part + centre[:, None]
        shares = values[self.bounded]
        with np.errstate(all="ignore"):
            values[self.bounded] = np.log(shares / (1 - shares))
        return values.T, self.log_density(values.T)

    def log_density(self, points: np.ndarray) -> np.ndarray:
        total = np.empty(len(points))
        with np.errstate(all="ignore"):
            for start in range(0, len(points), _BATCH):
                total[start : start + _BATCH] = self._log_density(points[start : start + _BATCH].T.copy())
        return np.where(np.isfinite(total), total, -np.inf)

    def _log_density(self, values: np.ndarray) -> np.ndarray:
        """Take a column for each point, because NumPy is slow along a short last axis. It is overwritten."""
        odds = np.exp(-values[self.bounded])
        shares = values[self.bounded] = 1 / (1 + odds)
        white = np.ones((len(values) + 1, values.shape[1]))
        np.matmul(self._whitener, values - self.middle[:, None], out=white[:-1])
        logs = self._students.logs(_products(white))[0]
        top = logs.max(axis=0)
        logs -= top
        mixed = np.log(np.exp(np.maximum(logs, -50, out=logs), out=logs).sum(axis=0))
        return np.log(odds * shares * shares).sum(axis=0) - np.log(np.diag(self.root)).sum() + top + mixed

    @cached_property
    def _whitener(self) -> np.ndarray:
        return np.linalg.inv(self.root)

    @cached_property
    def _unwhitened(self) -> tuple[np.ndarray, np.ndarray]:
        """The components' centres, and the square roots of their shapes, on the values' own scale."""
        return self.middle + self.centres @ self.root.T, self.root @ np.linalg.cholesky(self.shapes)

    @cached_property
    def _students(self) -> "_Students":
        return _Students.of(self.shares, self.centres, self.shapes)


def _far_flung(points: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Choose the starts of k-means++, which find the tails. SciPy's takes time quadratic in ``count``."""
    chosen, distances = [], np.full(len(points), 1e200)
    for _ in range(count):
        chosen.append(points[np.argmax(distances / rng.exponential(size=len(points)))])
        distances = np.minimum(distances, np.square(points - chosen[-1]).sum(axis=1))
    return np.array(chosen)


@cache
def _pairs(ndim: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the pairs among some coordinates and a constant 1, and the matrix of each pair's place."""
    first, second = np.triu_indices(ndim + 1)
    places = np.empty((ndim + 1, ndim + 1), dtype=int)
    places[first, second] = places[second, first] = np.arange(len(first))
    return first, second, places


def _products(white: np.ndarray) -> np.ndarray:
    """Return a row for each pair of these rows, with their product."""
    first, second, _ = _pairs(len(white) - 1)
    return white[first] * white[second]


@dataclass(frozen=True)
class _Students:
    """The components as linear functions of `_products`."""

    forms: np.ndarray
    levels: np.ndarray
    power: float

    @classmethod
    def of(cls, shares: np.ndarray, centres: np.ndarray, shapes: np.ndarray) -> "_Students":
        (count, ndim), roots = centres.shape, np.linalg.cholesky(shapes)
        whiteners = np.linalg.solve(
            roots, np.dstack([np.tile(np.eye(ndim), (count, 1, 1)), -centres[..., None]])
        )
        first, second, _ = _pairs(ndim)
        forms = (whiteners.mT @ whiteners)[:, first, second] * np.where(first == second, 1, 2)
        power = (_DOF + ndim) / 2
        levels = gammaln(power) - gammaln(_DOF / 2) + _DOF / 2 * math.log(_DOF) - ndim / 2 * math.log(math.pi)
        levels += np.log(shares) - np.log(np.diagonal(roots, axis1=1, axis2=2)).sum(axis=1)
        forms[:, -1] += _DOF
        return cls(forms, levels[:, None].astype(np.float32), power)

    def logs(self, products: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return ln(share × density) of each component, and `_DOF` plus the squared distance from it."""
        distances = (self.forms @ products).astype(np.float32)
        logs = np.log(distances)
        logs *= -self.power
        logs += self.levels
        return logs, distances

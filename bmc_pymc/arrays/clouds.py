"""A mixture of Student-t clouds, in which bounded variables keep their own scale.

A posterior's ridges tend to be straight on that scale, and a cloud that spills over a bound has the very tail
that a logit gives. So the clouds reach where a flow, which works on the logits, thins out too soon.
"""

import math
import warnings
from dataclasses import dataclass, replace

import numpy as np
from scipy.cluster.vq import kmeans2
from scipy.special import expit, gammaln, log_expit, logit

_DOF = 7.0
_MOST_DRAWS = 5000
_STEPS = 12


@dataclass(frozen=True, kw_only=True)
class Clouds:
    bounded: np.ndarray
    """Which coordinates are logits."""
    shares: np.ndarray
    centres: np.ndarray
    shapes: np.ndarray

    @classmethod
    def fitted(
        cls, points: np.ndarray, bounded: np.ndarray, count: int, rng: np.random.Generator
    ) -> "Clouds":
        """By expectation–maximisation from k-means, whose far-flung start finds the tails."""
        points = points[:: -(-len(points) // _MOST_DRAWS)]
        # Beyond this a logit's variable has too few digits left.
        bounded = bounded & (np.abs(points).max(axis=0) < 25)
        values = np.where(bounded, expit(points), points)
        ndim, spread = values.shape[1], values.std(axis=0)
        with warnings.catch_warnings(action="ignore"):
            labels = kmeans2(values / spread, count, iter=3, minit="++", rng=rng)[1]
        claims = (labels == np.unique(labels)[:, None]).astype(float)
        pulls = claims
        # A cloud with few draws keeps something of the shape of the whole.
        whole = np.atleast_2d(np.cov(values.T)) + 1e-12 * np.diag(spread**2)
        for _ in range(_STEPS):
            sizes = claims.sum(axis=1) + 1e-9
            centres = pulls @ values / (pulls.sum(axis=1, keepdims=True) + 1e-300)
            scatter = np.array(
                [((values - c).T * pull) @ (values - c) for c, pull in zip(centres, pulls, strict=True)]
            )
            shapes = (scatter + 0.3 * whole) / (sizes + 0.3)[:, None, None]
            clouds = cls(bounded=bounded, shares=sizes / sizes.sum(), centres=centres, shapes=shapes)
            logs, distances = clouds._log_terms(values)
            claims = np.exp(logs - logs.max(axis=0))
            claims /= claims.sum(axis=0)
            pulls = claims * (_DOF + ndim) / (_DOF + distances)
        # The small clouds lie in the tails, where too many draws do less harm than too few.
        shares = clouds.shares**0.7
        return replace(clouds, shares=shares / shares.sum(), shapes=1.15 * clouds.shapes)

    def draw(self, size: int, rng: np.random.Generator) -> np.ndarray:
        """Those that fall outside the bounds are not finite."""
        ndim, parts = self.centres.shape[1], []
        for count, centre, shape in zip(
            rng.multinomial(size, self.shares), self.centres, self.shapes, strict=True
        ):
            z = rng.standard_normal((count, ndim)) * np.sqrt(_DOF / rng.chisquare(_DOF, (count, 1)))
            parts.append(centre + z @ np.linalg.cholesky(shape).T)
        values = np.vstack(parts)
        return np.where(self.bounded, logit(values), values)

    def log_density(self, points: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            logs = self._log_terms(np.where(self.bounded, expit(points), points))[0]
            top, logits = logs.max(axis=0), points[:, self.bounded]
            total = (
                top + np.log(np.exp(logs - top).sum(axis=0)) + (2 * log_expit(logits) - logits).sum(axis=1)
            )
        return np.where(np.isfinite(total), total, -np.inf)

    def _log_terms(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each cloud's share times its density, and the squared distances from it."""
        ndim, roots = values.shape[1], np.linalg.cholesky(self.shapes)
        distances = np.empty((len(roots), len(values)))
        columns = np.ascontiguousarray(values.T)
        for row, centre, whitener in zip(distances, self.centres, np.linalg.inv(roots), strict=True):
            z = whitener @ (columns - centre[:, None])
            np.einsum("ij,ij->j", z, z, out=row)
        power = (_DOF + ndim) / 2
        levels = (
            gammaln(power) - gammaln(_DOF / 2) - ndim / 2 * math.log(_DOF * math.pi) + np.log(self.shares)
        )
        levels -= np.log(np.diagonal(roots, axis1=1, axis2=2)).sum(axis=1)
        return levels[:, None] - power * np.log1p(distances / _DOF), distances

"""An invertible map from a standard normal to the shape of a posterior.

It is the proposal of every integral here, and the coordinates in which NUTS runs. The map is triangular:
standardised coordinate i is ``mean_i + exp(log_scale_i) * shape_i(z_i)``. The mean and the log scale are sums of
products of features of the earlier coordinates, which follow bends and funnels; the shape is a monotone spline,
which follows skew and tails.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln

from bmc_pymc.arrays.native import (
    CENTRE,
    COLUMNS,
    END_TERM,
    FEATURES,
    FIRST_TERM,
    SHEAR_SOURCE,
    SPREAD,
    TARGET,
    transport_rows,
)

# A share of the proposal's draws is Student-t, which bounds the weights where the fit is too narrow.
_HEAVY_SHARE = 0.15
_HEAVY_DOF = 4.0


def _log_base_density(z: np.ndarray) -> np.ndarray:
    ndim, square = z.shape[1], np.einsum("ij,ij->i", z, z)
    normal = -0.5 * (square + ndim * math.log(2 * math.pi))
    power = (_HEAVY_DOF + ndim) / 2
    constant = gammaln(power) - gammaln(_HEAVY_DOF / 2) - ndim / 2 * math.log(_HEAVY_DOF * math.pi)
    heavy = constant - power * np.log1p(square / _HEAVY_DOF)
    return np.logaddexp(normal + math.log1p(-_HEAVY_SHARE), heavy + math.log(_HEAVY_SHARE))


@dataclass(frozen=True)
class Flow:
    table: np.ndarray
    terms: np.ndarray
    """Rows of (feature, feature, coefficient)."""

    @classmethod
    def gaussian(cls, mean: np.ndarray, covariance: np.ndarray) -> "Flow":
        """``covariance`` may be the variances alone."""
        ndim = len(mean)
        table = np.zeros((ndim, COLUMNS))
        table[:, TARGET], table[:, CENTRE] = np.arange(ndim), mean
        table[:, SPREAD] = np.sqrt(covariance if covariance.ndim == 1 else np.diag(covariance))
        if covariance.ndim == 1:
            return cls(table, np.zeros((0, 3)))
        whitener = np.linalg.inv(
            np.linalg.cholesky(covariance / np.outer(table[:, SPREAD], table[:, SPREAD]))
        )
        terms: list[tuple[float, float, float]] = []
        for i, row in enumerate(whitener):
            table[i, FIRST_TERM : END_TERM + 1] = len(terms), len(terms) + i, len(terms) + i + 1
            terms += [(0, 1 + j * FEATURES, -row[j] / row[i]) for j in range(i)]
            terms.append((0, 0, -math.log(row[i])))
        return cls(table, np.array(terms))

    @property
    def ndim(self) -> int:
        return len(self.table)

    def placed(self, coordinates: np.ndarray) -> "Flow":
        """For `transport` alone: the same map, onto these coordinates of a longer vector."""
        table = self.table.copy()
        table[:, [TARGET, SHEAR_SOURCE]] = coordinates[table[:, [TARGET, SHEAR_SOURCE]].astype(int)]
        return Flow(table, self.terms)

    def forward(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The points, and ln |dx/dz| at each."""
        x = np.empty(z.shape)
        return x, self._apply(np.array(z, dtype=float, order="C"), x, inverse=False)[0]

    def inverse(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        z = np.empty(x.shape)
        return z, self._apply(z, np.array(x, dtype=float, order="C"), inverse=True)[0]

    def features(self, x: np.ndarray, coordinates: int) -> np.ndarray:
        """The constant and the features of the first few coordinates, a row for each point."""
        return self._apply(np.empty(x.shape), np.array(x, order="C"), True, 1 + coordinates * FEATURES)[1]

    def sample(self, size: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Draws from the proposal, and its log density at each."""
        z = rng.standard_normal((size, self.ndim))
        heavy = rng.random(size) < _HEAVY_SHARE
        z[heavy] *= np.sqrt(_HEAVY_DOF / rng.chisquare(_HEAVY_DOF, (heavy.sum(), 1)))
        x, log_determinant = self.forward(z)
        return x, _log_base_density(z) - log_determinant

    def log_density(self, x: np.ndarray) -> np.ndarray:
        z, log_determinant = self.inverse(x)
        with np.errstate(all="ignore"):
            log_density = _log_base_density(z) - log_determinant
        return np.where(np.isfinite(log_density), log_density, -np.inf)

    def _apply(
        self, z: np.ndarray, x: np.ndarray, inverse: bool, kept_features: int = 0
    ) -> tuple[np.ndarray, np.ndarray]:
        log_determinants, features = np.empty(len(z)), np.empty((len(z), kept_features))
        work = np.zeros((4, 1 + FEATURES * self.ndim))
        transport_rows(self.table, self.terms, z, x, inverse, work, log_determinants, features)
        return log_determinants, features

"""An invertible map from a standard normal to the shape of a posterior.

It is the proposal of every integral here, and the coordinates in which NUTS runs. The map is triangular:
standardised coordinate i is ``mean_i + exp(log_scale_i) * shape_i(z_i)``. The mean and the log scale are sums
of products of features of the earlier coordinates, which follow bends and funnels; the shape is a monotone
spline, which follows skew and tails. Discrete coordinates come first and pass through unchanged, so the
continuous ones are conditional on them.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln

from bmc_pymc.backend.native import (
    CENTRE,
    COLUMNS,
    END_TERM,
    FEATURES,
    FIRST_TERM,
    IS_READ,
    SHEAR_SOURCE,
    SPREAD,
    TARGET,
    transport_rows,
    workspace,
)
from bmc_pymc.engine.cells import Cells
from bmc_pymc.numerics.diagnostics import log_add

# The proposal's base is normal, but in some draws one coordinate is far out and in others all are. That
# bounds the weights where the fit is too narrow.
_NORMAL, _ONE_HEAVY, _ALL_HEAVY = _BASE_SHARES = (0.8, 0.14, 0.06)
_ONE_HEAVY_SCALE = 2.0
_NUMBERS_IN_CACHE = 20_000
_DOF = 3.0
"""`_log_heavy_density` has the exponent that goes with it written out as a square."""


def _heavy_odds(ndim: int) -> np.ndarray:
    """Return each coordinate's chance of being the heavy-tailed one. The first set the others' scales."""
    odds = 1 / np.maximum(np.arange(ndim), 4)
    return odds / odds.sum()


def _log_student(square: np.ndarray, ndim: int) -> np.ndarray:
    power = (_DOF + ndim) / 2
    return (
        gammaln(power)
        - gammaln(_DOF / 2)
        - ndim / 2 * math.log(_DOF * math.pi)
        - power * np.log1p(square / _DOF)
    )


def _make_heavy(z: np.ndarray, rng: np.random.Generator) -> None:
    size, ndim = z.shape
    kinds = rng.choice(3, size, p=_BASE_SHARES)
    stretch = np.sqrt(_DOF / rng.chisquare(_DOF, size))
    one = np.flatnonzero(kinds == 1)
    z[one, rng.choice(ndim, len(one), p=_heavy_odds(ndim))] *= _ONE_HEAVY_SCALE * stretch[one]
    z[kinds == 2] *= stretch[kinds == 2, None]


def _log_heavy_density(z: np.ndarray) -> np.ndarray:
    # NumPy is slow along a short last axis, so each point is a column.
    ndim, squares = z.shape[1], np.square(z.T, order="C" if len(z) > z.shape[1] else "K")
    square, largest = squares.sum(axis=0), squares.max(axis=0)
    # Each coordinate's ratio of its heavy density to the normal one, less a factor that could overflow.
    ratios = np.exp((squares - largest) / 2) / np.square(1 + squares / (_DOF * _ONE_HEAVY_SCALE**2))
    at_zero = math.exp(_log_student(np.zeros(()), 1)) / _ONE_HEAVY_SCALE * math.sqrt(2 * math.pi)
    mixed = _NORMAL * np.exp(-largest / 2) + _ONE_HEAVY * at_zero * _heavy_odds(ndim) @ ratios
    light = np.log(mixed) - (square - largest + ndim * math.log(2 * math.pi)) / 2
    return log_add(light, math.log(_ALL_HEAVY) + _log_student(square, ndim))


@dataclass(frozen=True)
class Flow:
    table: np.ndarray
    terms: np.ndarray
    """Rows of (feature, feature, coefficient)."""
    cells: Cells | None = None
    """The base distribution of the discrete coordinates."""

    def __post_init__(self) -> None:
        features = self.terms[:, :2].astype(int)
        self.table[:, IS_READ] = np.isin(np.arange(self.ndim), (features - 1) // FEATURES)

    @classmethod
    def gaussian(cls, mean: np.ndarray, covariance: np.ndarray) -> "Flow":
        """Return the flow of a normal distribution. ``covariance`` may be a vector of variances."""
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

    @property
    def order(self) -> np.ndarray:
        """The coordinates, in the order in which the map makes them."""
        return self.table[:, TARGET].astype(int)

    def placed(self, coordinates: np.ndarray) -> "Flow":
        """Return the same map onto these coordinates of a longer vector.

        Only the sampler's callback can use the result.
        """
        table = self.table.copy()
        table[:, [TARGET, SHEAR_SOURCE]] = coordinates[table[:, [TARGET, SHEAR_SOURCE]].astype(int)]
        return Flow(table, self.terms)

    @property
    def discrete_count(self) -> int:
        return 0 if self.cells is None else len(self.cells.columns)

    def forward(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the points, and ln |dx/dz| at each."""
        x = np.empty(z.shape)
        log_determinant = self._apply(self._rounded(z, slice(self.discrete_count)), x, inverse=False)[0]
        x[:, self._discrete_columns] = z[:, : self.discrete_count]
        return x, log_determinant

    def inverse(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the base coordinates, and ln |dx/dz| at each."""
        z = np.empty(x.shape)
        log_determinant = self._apply(z, self._rounded(x, self._discrete_columns), inverse=True)[0]
        z[:, : self.discrete_count] = x[:, self._discrete_columns]
        return z, log_determinant

    def pull_back(self, z: np.ndarray, gradients: np.ndarray) -> np.ndarray:
        """Turn the gradients of ln p(x) into those of ln p(x(z)) + ln |dx/dz|."""
        pulled, rounded = np.empty(z.shape), self._rounded(z, slice(self.discrete_count))
        self._apply(
            rounded, np.empty(z.shape), False, gradients=(np.array(gradients, float, order="C"), pulled)
        )
        return pulled

    def features(self, x: np.ndarray, coordinates: int) -> np.ndarray:
        """Return the constant and the features of the first few coordinates, with a row for each point."""
        reading = Flow(self.table.copy(), self.terms)
        reading.table[:coordinates, IS_READ] = 1
        return reading._apply(np.empty(x.shape), np.array(x, order="C"), True, 1 + coordinates * FEATURES)[1]

    def draw_base(self, size: int, rng: np.random.Generator, *, heavy: bool) -> np.ndarray:
        """Draw base coordinates. The continuous ones are normal, with ``heavy`` tails if asked."""
        z = rng.standard_normal((size, self.ndim))
        if heavy and self.discrete_count < self.ndim:
            _make_heavy(z[:, self.discrete_count :], rng)
        if self.cells is not None:
            z[:, : self.discrete_count] = self.cells.draw(size, rng)
        return z

    def log_base(self, z: np.ndarray, *, heavy: bool) -> np.ndarray:
        smooth = z[:, self.discrete_count :]
        with np.errstate(all="ignore"):
            if heavy and smooth.shape[1]:
                pieces = np.array_split(smooth, smooth.size // _NUMBERS_IN_CACHE + 1)
                levels = np.concatenate([_log_heavy_density(piece) for piece in pieces])
            else:
                levels = (
                    -(np.einsum("ij,ij->i", smooth, smooth) + smooth.shape[1] * math.log(2 * math.pi)) / 2
                )
            return (
                levels if self.cells is None else levels + self.cells.log_density(z[:, : self.discrete_count])
            )

    def sample(self, size: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return draws of the flow as a proposal, and its log density at each."""
        z = self.draw_base(size, rng, heavy=True)
        x, log_determinant = self.forward(z)
        with np.errstate(invalid="ignore"):
            return x, self.log_base(z, heavy=True) - log_determinant

    def log_density(self, x: np.ndarray) -> np.ndarray:
        z, log_determinant = self.inverse(x)
        with np.errstate(invalid="ignore"):
            log_density = self.log_base(z, heavy=True) - log_determinant
        return np.where(np.isfinite(log_density), log_density, -np.inf)

    @property
    def _discrete_columns(self) -> np.ndarray:
        return np.zeros(0, dtype=int) if self.cells is None else self.cells.columns

    def _rounded(self, points: np.ndarray, columns: np.ndarray | slice) -> np.ndarray:
        if self.cells is None:
            return np.require(points, float, ["C", "W"])
        points = np.array(points, dtype=float, order="C")
        points[:, columns] = np.round(points[:, columns])
        return points

    def _apply(
        self,
        z: np.ndarray,
        x: np.ndarray,
        inverse: bool,
        kept_features: int = 0,
        gradients: tuple[np.ndarray, np.ndarray] | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        log_determinants, features = np.empty(len(z)), np.empty((len(z), kept_features))
        work, gradients = workspace(self.ndim), gradients or (z[:0], z[:0])
        transport_rows(self.table, self.terms, z, x, inverse, work, log_determinants, features, *gradients)
        return log_determinants, features

"""Gaussian likelihoods, reduced to as many numbers as the prediction has.

Each class here and in `tables` is the distribution of a data set given a vector that the background predicts.
"""

import math
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Apply, Op
from pytensor.tensor import TensorVariable
from scipy import linalg

from bmc_pymc.cosmology.data import Noise, Supernovae
from bmc_pymc.cosmology.data.noise import DiagonalNoise
from bmc_pymc.cosmology.data.rough_universe import MAGNITUDES_PER_E_FOLD
from bmc_pymc.cosmology.mesh import Mesh
from bmc_pymc.cosmology.variables import Law
from bmc_pymc.errors import BMCError
from bmc_pymc.hashing import content_hash
from bmc_pymc.model.protocol import RowSplit

MAX_DIRECT_REDSHIFTS = 64
"""With up to this many distinct redshifts, distances are worked out at the supernovae themselves."""
MAX_BASIS_ENTRIES = 200_000_000
LOG_TWO_PI = math.log(2 * math.pi)


@dataclass(frozen=True, eq=False)
class Quadratic:
    """ln L = constant − ½ |target − matrix @ prediction|². A vector stands for a diagonal matrix."""

    matrix: np.ndarray | TensorVariable
    target: np.ndarray | TensorVariable
    constant: float | TensorVariable

    def __call__(self, prediction: TensorVariable) -> TensorVariable:
        """Return ln L, for a prediction with any leading axes."""
        return self.constant - 0.5 * pt.sqr(self.target - _apply(self.matrix, prediction)).sum(axis=-1)


def _apply(matrix: np.ndarray | TensorVariable, vectors: TensorVariable) -> TensorVariable:
    if matrix.ndim == 1:
        return matrix * vectors
    return pt.dot(matrix, vectors) if vectors.ndim == 1 else pt.dot(vectors, matrix.T)


def _log_normalisation(noise: Noise) -> float:
    return -0.5 * (len(noise) * LOG_TWO_PI + noise.log_det)


def _split(law: "Gaussian | OffsetGaussian", observed: np.ndarray, prediction: TensorVariable) -> RowSplit:
    size = law.width
    shapes = {"matrix": (size, size), "target": (size,), "constant": (), "used": (size,)}
    inputs = {name: pt.tensor(name, shape=shape, dtype="float64") for name, shape in shapes.items()}
    quadratic = Quadratic(inputs["matrix"], inputs["target"], inputs["constant"])
    # A distance that is not positive matters only if one of the rows needs it.
    log_likelihood = quadratic(pt.switch(inputs["used"] > 0, prediction, 0.0))
    bind = partial(_bind, law, np.asarray(observed, dtype=float))
    return RowSplit(
        log_likelihood=pt.switch(pt.isnan(log_likelihood), -np.inf, log_likelihood), inputs=inputs, bind=bind
    )


def _bind(law: "Gaussian | OffsetGaussian", observed: np.ndarray, mask: np.ndarray) -> dict[str, np.ndarray]:
    rows, size = np.flatnonzero(mask), law.width
    matrix, target, constant, used = np.zeros((size, size)), np.zeros(size), 0.0, np.zeros(size)
    if len(rows):
        part, values, constant, needed = law.marginal(observed, rows)
        matrix[: len(part)], target[: len(part)], used[needed] = part, values, 1.0
    return {"matrix": matrix, "target": target, "constant": np.array(constant), "used": used}


class Gaussian(Law):
    """The distribution of data that are a prediction plus Gaussian noise."""

    def __init__(self, noise: Noise) -> None:
        self.noise, self.key = noise, noise.digest
        self.rows = self.width = len(noise)
        self.perfect_log_likelihood = _log_normalisation(noise)

    @cached_property
    def _whitening(self) -> np.ndarray:
        independent = isinstance(self.noise, DiagonalNoise)
        return 1 / self.noise.sigma if independent else self.noise.whiten(np.eye(self.rows))

    def logp(self, value: TensorVariable, prediction: TensorVariable) -> TensorVariable:
        """Return ln L of any value."""
        return Quadratic(self._whitening, np.zeros(()), _log_normalisation(self.noise))(prediction - value)

    def given(self, observed: np.ndarray) -> Quadratic:
        """Return ln L of one value, as a function of the prediction."""
        return Quadratic(self._whitening, self.noise.whiten(observed), _log_normalisation(self.noise))

    def mean(self, predictions: np.ndarray) -> np.ndarray:
        """Return the expected data."""
        return predictions

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...], predictions: np.ndarray) -> np.ndarray:
        """Return simulated data."""
        return self.mean(predictions) + _draw_noise(self.noise, rng, shape)

    def marginal(
        self, observed: np.ndarray, rows: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, float, np.ndarray]:
        """Return the parts of a `Quadratic` for some rows, and the entries of the prediction they need."""
        noise = self.noise.select(rows)
        matrix = noise.whiten(np.eye(self.rows)[rows])
        return matrix, noise.whiten(observed[rows]), _log_normalisation(noise), rows

    def split_rows(self, observed: np.ndarray, prediction: TensorVariable) -> RowSplit:
        """See `SplitsRows`."""
        return _split(self, observed, prediction)


def _draw_noise(noise: Noise, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    return noise.colour(rng.standard_normal((len(noise), math.prod(shape)))).T.reshape(*shape, len(noise))


class OffsetGaussian(Law):
    """magnitudes = known + basis @ prediction + free offsets + noise, with those offsets integrated out.

    Each has a flat prior of density 1 per magnitude; calibrated supernovae have none. The prediction is a
    `HubbleDiagram` on ``nodes``, so after one QR factorisation ln L costs the same for any number of rows.
    """

    def __init__(self, data: Supernovae, mesh: Mesh, *, calibrated: bool) -> None:
        x, hosted = np.log1p(data.z), data.is_calibrator
        extras = [*[np.ones(len(x))] * calibrated, *(() if data.offset_rows is None else data.offset_rows.T)]
        self.nodes, self._basis = _basis(data, mesh, extras)
        self._known = MAGNITUDES_PER_E_FOLD * np.log((1 + data.z_helio) * x)
        if data.host_modulus is not None:
            self._known[hosted] = data.host_modulus[hosted]
        if calibrated:
            data.require_apparent_magnitudes()
        samples = np.zeros(len(x)) if data.zero_point is None else data.zero_point
        self._free = (samples[:, None] == np.unique(samples)[: 0 if calibrated else None]).astype(float)
        self.noise, self.key = data.noise, content_hash(data.digest, self.nodes, calibrated)
        (self.rows, self.width), self._count = self._basis.shape, self._free.shape[1]
        self._separable = data.separable
        design = self.noise.whiten(np.column_stack([self._free, self._basis]))
        # The first directions are the offsets', and the others what the prediction can change beside them.
        self._directions, self._triangle = linalg.qr(design, mode="economic", overwrite_a=True)
        self._levels = self.noise.whiten(data.magnitude - self._known) @ self._directions[:, : self._count]
        self.perfect_log_likelihood = _offset_normalisation(
            self.noise, self._triangle.diagonal()[: self._count]
        )

    def reduce(self, magnitudes: np.ndarray) -> tuple[np.ndarray, float]:
        """Return the ``target`` and the ``constant`` of the `Quadratic` for these magnitudes."""
        if magnitudes.shape != (self.rows,):
            raise BMCError(
                f"{magnitudes.shape} magnitudes were given for {self.rows} supernovae. Give one each."
            )
        whitened = self.noise.whiten(magnitudes - self._known)
        along = self._directions.T @ whitened
        rest = whitened - self._directions @ along
        return along[self._count :], self.perfect_log_likelihood - 0.5 * float(rest @ rest)

    @property
    def matrix(self) -> np.ndarray:
        """The ``matrix`` of the `Quadratic`."""
        return np.ascontiguousarray(self._triangle[self._count :, self._count :])

    def logp(self, value: TensorVariable, prediction: TensorVariable) -> TensorVariable:
        """Return ln L of any value."""
        reduce = Reduction(self)
        target, constant = (reduce if value.ndim == 1 else pt.vectorize(reduce, reduce.gufunc_signature))(
            value
        )
        return Quadratic(self.matrix, target, constant)(prediction)

    def given(self, observed: np.ndarray) -> Quadratic:
        """Return ln L of one value, as a function of the prediction."""
        return Quadratic(self.matrix, *self.reduce(observed))

    def mean(self, predictions: np.ndarray) -> np.ndarray:
        """Return the expected magnitudes, with the free offsets that best fit the real data."""
        levels = self._levels - predictions @ self._triangle[: self._count, self._count :].T
        # With many draws the result is large, so it is made by one product and no temporary copies.
        shifts = self._shifts(np.eye(self._count))
        means = np.concatenate([predictions, levels], axis=-1) @ np.vstack([self._basis.T, shifts])
        means += self._known
        return means

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...], predictions: np.ndarray) -> np.ndarray:
        """Return simulated magnitudes, with free offsets from their posterior. ln L ignores those."""
        scatter = self._shifts(rng.standard_normal((*shape, self._count)))
        return self.mean(predictions) + scatter + _draw_noise(self.noise, rng, shape)

    def _shifts(self, levels: np.ndarray) -> np.ndarray:
        """Return each row's free offset, given the offsets in whitened coordinates."""
        return levels @ np.linalg.inv(self._triangle[: self._count, : self._count]).T @ self._free.T

    def marginal(
        self, observed: np.ndarray, rows: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, float, np.ndarray]:
        """Return the parts of a `Quadratic` for some rows, and the entries of the prediction they need."""
        noise, basis, free = self.noise.select(rows), self._basis[rows], self._free[rows]
        free = free[:, free.any(axis=0)]
        count = free.shape[1]
        columns = noise.whiten(np.column_stack([free, basis, (observed - self._known)[rows]]))
        triangle = np.linalg.qr(columns, mode="r")
        inner, rest = triangle[count : self.width + count], triangle[self.width + count :, -1]
        constant = _offset_normalisation(noise, triangle.diagonal()[:count]) - 0.5 * float(rest @ rest)
        return inner[:, count:-1], inner[:, -1], constant, basis.any(axis=0)

    def split_rows(self, observed: np.ndarray, prediction: TensorVariable) -> RowSplit:
        """See `SplitsRows`. The rows have an offset of their own, integrated out."""
        if not self._separable:
            raise BMCError(
                "These rows cannot be split: they are nodes of a spline fitted to all the supernovae at "
                "once. Use a set of single objects, such as 'pantheon_plus'."
            )
        return _split(self, observed, prediction)


def _basis(data: Supernovae, mesh: Mesh, extras: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return a few nodes, and the matrix from values on them to the supernovae, with ``extras`` beside it.

    Where a panel, or the whole set, has few redshifts, the nodes are those redshifts themselves.
    """
    x, flow = np.log1p(data.z), ~data.is_calibrator
    distinct = np.unique(x[flow])
    parts: list[tuple[np.ndarray, np.ndarray, Mesh | None]] = [(flow, distinct, None)]
    if len(distinct) > MAX_DIRECT_REDSHIFTS:
        mesh, parts = mesh.between(distinct[0], distinct[-1]), []
        owners, distinct_owners = (np.searchsorted(mesh.edges[1:-1], points) for points in (x, distinct))
        for index, (low, high, order) in enumerate(mesh.panels()):
            rows, own, panel = (
                flow & (owners == index),
                distinct[distinct_owners == index],
                Mesh((low, high), (order,)),
            )
            parts.append((rows, own, None) if len(own) <= order else (rows, panel.nodes, panel))
    nodes, start = np.concatenate([points for _, points, _ in parts]), 0
    if len(x) * len(nodes) > MAX_BASIS_ENTRIES:
        raise BMCError(
            f"{data!r} on the {len(nodes)} nodes that this dark energy needs is past the limit of "
            f"{MAX_BASIS_ENTRIES:,} entries. Bin the supernovae, or smooth the law."
        )
    basis = np.zeros((len(x), len(nodes) + len(extras)))
    basis[:, len(nodes) :] = np.transpose(extras)
    for rows, points, curve in parts:
        block = x[rows, None] == points if curve is None else curve.interpolation(x[rows])
        basis[rows, start : start + len(points)] = block
        start += len(points)
    return nodes, basis


def _offset_normalisation(noise: Noise, precisions: np.ndarray) -> float:
    return _log_normalisation(noise) + float(np.sum(LOG_TWO_PI / 2 - np.log(np.abs(precisions))))


class Reduction(Op):
    """`OffsetGaussian.reduce` in a graph. For constant magnitudes it is folded away before compilation."""

    __props__ = ("law",)
    gufunc_signature = "(n)->(k),()"

    def __init__(self, law: OffsetGaussian) -> None:
        self.law = law

    def make_node(self, magnitudes: TensorVariable) -> Apply:
        target = pt.tensor(shape=(len(self.law.matrix),), dtype="float64")
        return Apply(self, [pt.as_tensor(magnitudes)], [target, pt.dscalar()])

    def perform(self, node: Apply, inputs: list[np.ndarray], outputs: list[list[np.ndarray]]) -> None:
        outputs[0][0], outputs[1][0] = map(np.array, self.law.reduce(inputs[0]))

    def infer_shape(self, node: Apply, shapes: object) -> list[tuple[int, ...]]:
        return [(len(self.law.matrix),), ()]

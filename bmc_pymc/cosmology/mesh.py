"""Piecewise polynomials in x = ln(1 + z), through their values on Gauss–Legendre nodes.

Interpolation and integration are then products with constant matrices, which are cheap to differentiate.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import pairwise

import numpy as np
import pytensor.tensor as pt
from numpy.polynomial import legendre
from pytensor.tensor import TensorVariable

RECOMBINATION = (6.8, 7.15)
"""The panel, from z = 897 to 1273, that holds last scattering and the drag epoch."""
RECOMBINATION_ORDER = 5
GRADED_EDGES = (0.0, 1e-6, 1e-5, 1e-4, 1e-3, 0.006, 0.025, 0.08, 0.2, 0.35, 0.5, 0.65, 0.8, 1.0)
"""These resolve the layer of width 1 / Om0 at z = 0, steep dark energy, and a universe that nearly halts."""


@cache
def _rule(order: int) -> tuple[np.ndarray, np.ndarray]:
    """Nodes in (-1, 1), and the matrix from values on them to Legendre coefficients."""
    nodes, weights = legendre.leggauss(order)
    return nodes, (np.arange(order) + 0.5)[:, None] * legendre.legvander(nodes, order - 1).T * weights


@dataclass(frozen=True)
class Mesh:
    """Panels between ``edges``, each with as many nodes as its entry in ``orders``."""

    edges: tuple[float, ...]
    orders: tuple[int, ...]

    def panels(self) -> Iterator[tuple[float, float, int]]:
        """Each panel's two edges and order."""
        for (low, high), order in zip(pairwise(self.edges), self.orders, strict=True):
            yield low, high, order

    @cached_property
    def nodes(self) -> np.ndarray:
        """All the nodes, in increasing order."""
        return np.concatenate([low + (high - low) * (1 + _rule(n)[0]) / 2 for low, high, n in self.panels()])

    def interpolation(self, x: np.ndarray) -> np.ndarray:
        """The matrix from values on the nodes to values at ``x``."""
        owner = np.searchsorted(self.edges[1:-1], x)
        matrix, start = np.zeros((len(x), len(self.nodes))), 0
        for index, (low, high, order) in enumerate(self.panels()):
            local = 2 * (x[owner == index] - low) / (high - low) - 1
            block = legendre.legvander(local, order - 1) @ _rule(order)[1]
            matrix[owner == index, start : start + order] = block
            start += order
        return matrix

    def integral(self, x: np.ndarray) -> np.ndarray:
        """The matrix from values on the nodes to their integrals from the first edge to ``x``."""
        blocks = []
        for low, high, order in self.panels():
            reach = np.clip(x, low, high) - low
            means = legendre.legvander(2 * reach / (high - low) - 1, order - 1) @ _running_mean(order)
            blocks.append(reach[:, None] * means)
        return np.hstack(blocks)

    def between(self, low: float, high: float) -> "Mesh":
        """The panels that reach into an interval, cut to it."""
        kept = [(min(b, high), order) for a, b, order in self.panels() if b > low and a < high]
        return Mesh((low, *(edge for edge, _ in kept)), tuple(order for _, order in kept))

    def antiderivative(self, values: TensorVariable, x: TensorVariable) -> TensorVariable:
        """`integral` for a symbolic vector ``x``, on a mesh of one order, at a cost linear in its length."""
        [order] = set(self.orders)
        edges, widths = np.array(self.edges), np.diff(self.edges)
        columns = [np.pad(legendre.leg2poly(c), (0, order))[:order] for c in _running_mean(order).T]
        coefficients = values.reshape((len(widths), order)) @ np.array(columns)
        starts = pt.concatenate([np.zeros(1), pt.cumsum(coefficients[:-1].sum(axis=1) * widths[:-1])])
        panel = pt.gt(x[:, None], edges[1:-1]).sum(axis=1)
        reach = x - pt.constant(edges)[panel]
        local = 2 * reach / pt.constant(widths)[panel] - 1
        own = coefficients[panel]
        mean = own[:, 0] + (own[:, 1:] * local[:, None] ** np.arange(1.0, order)).sum(axis=1)
        return starts[panel] + reach * mean


@cache
def _running_mean(order: int) -> np.ndarray:
    """From values on the nodes to the Legendre coefficients of their mean over (-1, t).

    The integral is this times t + 1, which keeps its relative accuracy however close t is to -1.
    """
    nodes, analysis = _rule(order)
    inner = (nodes[:, None] + 1) * (nodes + 1) / 2 - 1
    return analysis @ (analysis[0] @ legendre.legvander(inner, order - 1)) @ analysis


def likelihood_mesh(highest: float, *, graded: bool) -> Mesh:
    """As few nodes as give distances up to x = ``highest``, and the CMB's scales, to about 1e-6."""
    top = max(highest, 1.0)
    start, order = (GRADED_EDGES, 8) if graded else ((0.0,), 20)
    count = math.ceil((top - start[-1]) / (0.5 if graded else 1.3))
    late = (*start[:-1], *np.linspace(start[-1], top, count + 1).tolist())
    orders = (*[order] * (len(late) - 1), 12, RECOMBINATION_ORDER, 7, 7)
    return Mesh((*late, *RECOMBINATION, 12.0, 24.0), orders)


def fine_mesh() -> Mesh:
    """For any redshift, to about 1e-10."""
    edges = (*GRADED_EDGES, 1.25, 1.5, 1.75, 2.0, 2.5, *map(float, [*range(3, 12), *range(12, 41, 2)]))
    return Mesh(edges, (12,) * (len(edges) - 1))

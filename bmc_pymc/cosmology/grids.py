"""Integrals over x = ln(1 + z), as graphs, of a function that is known on the nodes of a mesh."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pytensor.tensor as pt
from numpy.polynomial import legendre
from pytensor.tensor import TensorVariable

from bmc_pymc.cosmology.mesh import (
    NARROWEST_PANEL,
    RECOMBINATION,
    RECOMBINATION_ORDER,
    Mesh,
    growth_mesh,
    running_mean,
    unit_nodes,
)
from bmc_pymc.errors import BMCError

type Points = np.ndarray | TensorVariable

_CENTRE = sum(RECOMBINATION) / 2
_POWERS = np.arange(RECOMBINATION_ORDER + 1.0)


class FixedGrid:
    """A grid whose nodes do not move with the parameters, so that each integral is a fast matrix product.

    An integral may end at constant points, or at one symbolic point near recombination, where it is
    interpolated by a polynomial. If a vector of values is longer than the nodes, the rest is ignored.
    """

    def __init__(self, mesh: Mesh) -> None:
        self._mesh, self.nodes = mesh, mesh.nodes

    def for_growth(self) -> "FixedGrid":
        """Return the grid on which the growth of structure is solved."""
        return FixedGrid(growth_mesh(self._mesh))

    def integral(self, values: TensorVariable, x: Points) -> TensorVariable:
        """Return the integral from 0 to ``x``."""
        if isinstance(x, np.ndarray):
            return _product(self._mesh.integral(x), values)
        return _polynomial(self._up_to_recombination, values, x)

    def remainder(self, values: TensorVariable, x: Points) -> TensorVariable:
        """Return the integral from ``x`` to the Big Bang."""
        if isinstance(x, np.ndarray):
            return _product(self._mesh.integral(np.array([np.inf])) - self._mesh.integral(x), values)
        beyond = -self._up_to_recombination
        beyond[0] += self._mesh.integral(np.array([np.inf]))[0]
        return _polynomial(beyond, values, x)

    def total(self, values: TensorVariable) -> TensorVariable:
        """Return the integral from 0 to the Big Bang."""
        return _product(self._mesh.integral(np.array([np.inf])), values)[0]

    @cached_property
    def _up_to_recombination(self) -> np.ndarray:
        """The matrix from values to their integral from 0, as coefficients of the powers of x − centre."""
        if len(self._mesh.between(*RECOMBINATION).orders) > 1:
            raise BMCError(
                "The dark energy changes sharply during recombination (z = 900 to 1270), where the fits for "
                "z* and z_drag do not allow for it. Narrow its priors so that it is smooth or negligible "
                "there, or leave out the CMB and BBN."
            )
        offsets = (RECOMBINATION[1] - _CENTRE) * np.cos(np.pi * _POWERS / _POWERS[-1])
        # The common part is kept out of the solve, which would magnify its rounding error.
        common = self._mesh.integral(np.array([RECOMBINATION[0]]))
        matrix = np.linalg.solve(offsets[:, None] ** _POWERS, self._mesh.integral(_CENTRE + offsets) - common)
        matrix[0] += common[0]
        return matrix


def _product(matrix: np.ndarray, values: TensorVariable) -> TensorVariable:
    """Return a product that leaves out the columns of zeros beyond the farthest datum."""
    used = np.flatnonzero(matrix.any(axis=0)).max(initial=0) + 1
    return pt.dot(matrix[:, :used], values[:used])


def _polynomial(matrix: np.ndarray, values: TensorVariable, x: TensorVariable) -> TensorVariable:
    return (_product(matrix, values) * (x - _CENTRE) ** _POWERS).sum()


class PanelGrid:
    """A grid for integrals to any symbolic points, on a mesh whose panels have one order.

    Each of ``steps`` becomes an edge that moves with the parameters, so a jump there is integrated exactly.
    """

    def __init__(self, mesh: Mesh, steps: Sequence[TensorVariable] = ()) -> None:
        self._mesh, self._steps = mesh, steps
        [self._order] = set(mesh.orders)
        self._panels = len(mesh.orders) + len(steps)
        edges = np.array(mesh.edges)
        for step in steps:
            # Clipping a point to each panel in turn gives the edges with that point sorted in among them.
            edges = pt.concatenate(
                [edges[:1], pt.minimum(pt.maximum(step, edges[:-1]), edges[1:]), edges[-1:]]
            )
        starts, widths = edges[:-1], edges[1:] - edges[:-1]
        self.nodes = (starts[:, None] + widths[:, None] * unit_nodes(self._order)).reshape(
            (self._panels * self._order,)
        )
        self._starts, self._widths = pt.as_tensor(starts), pt.as_tensor(widths)
        columns = [np.pad(legendre.leg2poly(c), (0, self._order)) for c in running_mean(self._order).T]
        self._to_powers = np.array([column[: self._order] for column in columns])

    def for_growth(self) -> "PanelGrid":
        """Return the grid on which the growth of structure is solved."""
        return PanelGrid(growth_mesh(self._mesh), self._steps)

    def integral(self, values: TensorVariable, x: Points) -> TensorVariable:
        """Return the integral from 0 to ``x``, at a cost that is linear in its length."""
        before = pt.concatenate([np.zeros(1), pt.cumsum(self._areas(values)[:-1])])
        return self._from_edge(before, values, x)

    def remainder(self, values: TensorVariable, x: Points) -> TensorVariable:
        """Return the integral from ``x`` to the Big Bang.

        It is summed from that end, because it can be smaller than the rounding error of the total.
        """
        return -self._from_edge(-pt.cumsum(self._areas(values)[::-1])[::-1], values, x)

    def total(self, values: TensorVariable) -> TensorVariable:
        """Return the integral from 0 to the Big Bang."""
        return self._areas(values).sum()

    def _from_edge(self, at_edges: TensorVariable, values: TensorVariable, x: Points) -> TensorVariable:
        """Return the antiderivative at ``x``, given its value where each panel starts."""
        x = pt.as_tensor(x)
        if not x.ndim:
            return self._from_edge(at_edges, values, x[None])[0]
        panel = pt.gt(x[:, None], self._starts[1:]).sum(axis=1)
        reach = x - self._starts[panel]
        local = 2 * reach / pt.maximum(self._widths, NARROWEST_PANEL)[panel] - 1
        own = self._coefficients(values)[panel]
        mean = own[:, 0] + (own[:, 1:] * local[:, None] ** np.arange(1.0, self._order)).sum(axis=1)
        return pt.specify_shape(at_edges[panel] + reach * mean, x.type.shape)

    def _areas(self, values: TensorVariable) -> TensorVariable:
        return self._coefficients(values).sum(axis=1) * self._widths

    def _coefficients(self, values: TensorVariable) -> TensorVariable:
        """Return each panel's running mean as a polynomial in its own coordinate, from −1 to 1."""
        on_nodes = values[: self._panels * self._order]
        return pt.dot(on_nodes.reshape((self._panels, self._order)), self._to_powers)


type Grid = FixedGrid | PanelGrid

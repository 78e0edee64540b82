"""Refining a mesh until it resolves a user's dark-energy law, on draws from the law's priors."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bmc_pymc.cosmology.mesh import RECOMBINATION, Mesh
from bmc_pymc.errors import BMCError

TOLERANCE = 5e-6
"""On the relative error that one panel adds to a distance or a sound horizon."""
MAX_ADDED_NODES = 480
SPLIT_ORDER = 12
LARGEST_LOG_DENSITY = 300.0
"""Dark energy this dense has long dominated; more would overflow."""
_MATTER, _RADIATION, _DARK = 0.3, 9e-5, 0.7
_SOUND_HORIZON = 0.03
_ROUGH_HORIZON = 30.0
_ROUNDS = 4

type Curves = Callable[[np.ndarray], np.ndarray]
"""From a vector of ln(1 + z) to a row of w or of ρ/ρ0 for each draw."""


@dataclass(frozen=True)
class _Probe:
    """The law's draws, set in a flat universe like ours."""

    curves: Curves
    is_density: bool
    early: bool
    """Whether the sound horizon is needed. If not, times before recombination count only in the horizon."""

    def scale(self, x: np.ndarray | float) -> np.ndarray:
        """Roughly the smallest length, in Hubble distances, of which the stretch at ``x`` is a part."""
        before = _SOUND_HORIZON if self.early else _ROUGH_HORIZON
        return np.where(np.greater(x, RECOMBINATION[0] + 1e-9), before, np.clip(x, 0.01, 2.0))

    def rates(
        self, mesh: Mesh, x: np.ndarray, log_start: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """dχ/dx and ln ρ at ``x``, and χ there less ΛCDM's, each as the mesh gives it."""
        points = np.concatenate([mesh.nodes, x])
        if self.is_density:
            density = self.curves(points)
            log_density = np.zeros_like(density)
        else:
            log_density = log_start[:, None] + 3 * (1 + self.curves(mesh.nodes)) @ mesh.integral(points).T
            density = np.exp(np.minimum(log_density, LARGEST_LOG_DENSITY))
        rate, size = _rate(points, density), len(mesh.nodes)
        excess = (rate[:, :size] - _rate(mesh.nodes, 1.0)) @ mesh.integral(x).T
        return rate[:, size:], log_density[:, size:], excess


def _rate(x: np.ndarray, density: np.ndarray | float) -> np.ndarray:
    return np.exp(x) / np.sqrt(_MATTER * np.exp(3 * x) + _RADIATION * np.exp(4 * x) + _DARK * density)


def _survey(probe: _Probe, top: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Which draws have an expansion history, and at each x how much an error in ln ρ costs beyond it."""
    step = top / 4096
    x = step * (np.arange(4096) + 0.5)
    density = probe.curves(x)
    if not probe.is_density:
        density = np.exp(np.minimum(3 * step * np.cumsum(1 + density, axis=1), LARGEST_LOG_DENSITY))
    rate = _rate(x, density)
    usable = np.all(rate < 3 * _rate(x, 0.0).clip(max=_rate(x, 1.0) * 1.5), axis=1)
    cost = np.nan_to_num(_DARK * density * rate**3 * np.exp(-2 * x) / 2 * step / probe.scale(x))
    return usable, x, np.cumsum(cost[:, ::-1], axis=1)[:, ::-1]


def _panel_error(
    probe: _Probe, panel: Mesh, log_start: np.ndarray, later_cost: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each draw's error on one panel against a much finer mesh, and ln ρ at the panel's end."""
    low, high = panel.edges
    # Crowded towards the ends, where a step could otherwise hide.
    edges = low + (high - low) * np.sin(np.linspace(0, np.pi / 2, 65)) ** 2
    rate, log_density, distance = probe.rates(panel, edges[1:], log_start)
    true_rate, true_log, true_distance = probe.rates(Mesh(tuple(edges), (5,) * 64), edges[1:], log_start)
    errors = (
        np.abs(distance - true_distance).max(axis=1) / probe.scale(high),
        # H itself is measured only at low redshift, and less well than distances are.
        np.abs(rate - true_rate).max(axis=1) / 10,
        np.abs(log_density - true_log)[:, -1] * later_cost,
    )
    return np.max(errors, axis=0), true_log[:, -1]


def _split_point(curves: Curves, low: float, high: float) -> float:
    """A step or a kink that stays put from draw to draw, if the panel has one; else its middle."""
    start, end = low + 1e-6, high - 1e-6
    while end - start > 1e-7:
        x = np.linspace(start, end, 33)
        values = curves(x)
        size = np.abs(values).max(axis=1, keepdims=True) + 1e-300
        roughness = np.nan_to_num(np.abs(np.diff(values, 3)) / size)
        worst = int(roughness.sum(axis=0).argmax())
        start, end = x[max(worst - 1, 0)], x[min(worst + 4, 32)]
        if end - start <= 1e-7 and np.mean(roughness[:, worst] > 1e-12) > 0.25:
            # Beside a cusp that is an edge already, splitting would only shave slivers off the panel.
            return float(start + end) / 2 if low + 3e-6 < start < high - 3e-6 else (low + high) / 2
    return (low + high) / 2


def _refined(mesh: Mesh, probe: _Probe, tolerance: float, most: int) -> Mesh | float:
    """The refined mesh, or the x at which the nodes ran out."""
    usable, grid, costs = _survey(probe, mesh.edges[-1])
    if not usable.any():
        raise BMCError(
            "No draw from the dark-energy law's priors has an expansion history: the law is NaN, or its "
            "density far below 0, at some redshift. It must be defined for every z ≥ 0."
        )
    edges, orders = [mesh.edges[0]], list[int]()
    pending, log_start = list(mesh.panels())[::-1], np.zeros(len(usable))
    while pending:
        low, high, order = pending.pop()
        later_cost = costs[:, min(int(np.searchsorted(grid, high)), len(grid) - 1)]
        errors, log_end = _panel_error(probe, Mesh((low, high), (order,)), log_start, later_cost)
        if errors[usable].max() <= tolerance:
            edges.append(high)
            orders.append(order)
            log_start = log_end
        elif sum(orders) + sum(n for *_, n in pending) > most:
            return low
        else:
            middle, order = _split_point(probe.curves, low, high), min(order, SPLIT_ORDER)
            pending += [(middle, high, order), (low, middle, order)]
    return Mesh(tuple(edges), tuple(orders))


def refine(mesh: Mesh, draws: Callable[[int], Curves], *, is_density: bool, early: bool, name: str) -> Mesh:
    """Split panels until the law's ``draws`` for one seed are resolved, and those of the next nearly so."""
    most, trouble = len(mesh.nodes) + MAX_ADDED_NODES, 0.0
    with np.errstate(all="ignore"):
        for seed in range(_ROUNDS):
            probe = _Probe(draws(seed), is_density, early)
            if seed and _refined(mesh, probe, 10 * TOLERANCE, most=0) == mesh:
                return mesh
            result = _refined(mesh, probe, TOLERANCE, most)
            if not isinstance(result, Mesh):
                trouble = result
                break
            trouble, mesh = min(set(result.edges) - set(mesh.edges), default=0.0), result
    raise BMCError(
        f"The dark-energy law {name!r} changes too sharply near z = {np.expm1(trouble):.3g} to be integrated "
        f"to {10 * TOLERANCE:g} over its priors. Steps at fixed redshifts are fine; smooth one whose "
        "redshift is a parameter (with a tanh of width 0.05 or more, say), or narrow the priors."
    )

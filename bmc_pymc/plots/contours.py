"""The joint posterior of two variables."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.patches import Patch

from bmc_pymc.arguments import check_probability
from bmc_pymc.errors import BMCError
from bmc_pymc.plots import style
from bmc_pymc.plots.layers import Layer
from bmc_pymc.plots.smoothing import contour_map
from bmc_pymc.plots.text import number, probability, variable_label
from bmc_pymc.results.averaging import Average, average
from bmc_pymc.results.comparison import Comparison
from bmc_pymc.results.mixture import Component

type _Piece = tuple[np.ndarray, np.ndarray]
"""Some points, of shape (n, 2), and the probability of each."""
type _Place = tuple[float | None, float | None]
"""For each axis, the point mass that some draws sit on, or None where they vary."""

_SPREAD: _Place = (None, None)
_PIECES_DRAWN = 6


def plot_contours(
    result: xr.DataTree | Average,
    x: str,
    y: str,
    *,
    probs: Sequence[float] = (0.68, 0.95),
    labels: tuple[str | None, str | None] = (None, None),
    groups: Mapping[str, Sequence[str]] | None = None,
    color: Any = None,
    legend_label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the highest-density regions of two scalars in a trace or an average.

    Probability that sits on a point or a line is drawn as such, with its size in the legend; a line spans the
    largest of ``probs``. The regions hold ``probs`` of what is left.

    Parameters
    ----------
    result : DataTree or Average
        One model's trace, or what `average` returns.
    x, y : str
        The names of the two scalars.
    probs : sequence of float
        The probability inside each region.
    labels : pair of str
        Texts for the axes, in place of the variables' own.
    groups : dict, optional
        Lists of an average's models, by name. Each list is then drawn by itself, with its probability.
    color : color, optional
        The default is the next color that these axes have not yet used.
    legend_label : str, optional
        The name of this result in the legend.
    ax : Axes, optional
        The axes to draw on, which may already hold another result. The default is a new figure.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> x, y = np.random.default_rng(1).normal(size=(2, 4, 1000))
    >>> idata = az.from_dict({"posterior": {"a": x, "b": x + y}})
    >>> ax = bmc.plot_contours(idata, "a", "b")
    """
    probs = sorted({check_probability("probs", prob) for prob in np.atleast_1d(probs).tolist()})
    if not probs or not isinstance(labels, tuple | list) or len(labels) != 2:
        raise BMCError(f"probs={probs!r}, labels={labels!r}: give at least one probability, and two labels.")
    if isinstance(result, xr.DataTree):
        result = average(Comparison.from_log_z({"trace": 0.0}, traces={"trace": result}), var_names=[x, y])
    if not isinstance(result, Average):
        raise BMCError(f"result is a {type(result).__name__}. Pass a trace, or what bmc.average returns.")
    if groups is not None and not (isinstance(groups, Mapping) and groups):
        raise BMCError(f"groups={groups!r}: give a dict of lists of models, such as {{'flat': ['FW']}}.")
    parts = {"": result}
    if groups is not None:
        parts = {f"{name}: ": average(result.comparison, models=models) for name, models in groups.items()}
    pieces = {
        (prefix, place): (points, weights * result.weights[part.weights.index].sum())
        for prefix, part in parts.items()
        for place, (points, weights) in _pieces(part, x, y).items()
    }
    for key, (points, weights) in list(pieces.items()):
        if key[1] == _SPREAD and not (len(weights) >= 20 and np.ptp(points, axis=0).all()):
            if weights.sum() > 1 - probs[-1]:
                raise BMCError(f"Too few draws vary in both {x!r} and {y!r} to give contours. Sample more.")
            del pieces[key]
    layer = Layer(ax, color, legend_label, height=3.0)
    _draw(layer, pieces, probs)
    # A model that fixes a variable has no label for it.
    first = max(
        parts.values(), key=lambda part: len(part.variable(x).layout.attrs | part.variable(y).layout.attrs)
    )
    texts = [
        variable_label(n, first.variable(n).layout.attrs, t) for n, t in zip((x, y), labels, strict=True)
    ]
    style.label_axes(layer.ax, x=texts[0], y=texts[1])
    return layer.ax


def _draw(layer: Layer, pieces: Mapping[tuple[str, _Place], _Piece], probs: list[float]) -> None:
    """Draw the most probable pieces, and list them in the legend."""
    sizes = {key: weights.sum() for key, (_, weights) in pieces.items()}
    # A mass at infinity has no place on the axes.
    finite = [key for key, (points, _) in pieces.items() if np.isfinite(points).all()]
    order = sorted(finite, key=lambda key: (key != ("", _SPREAD), -sizes[key]))
    entries: dict[str, Any] = {}
    for index, key in enumerate(order[:_PIECES_DRAWN]):
        (prefix, place), size = key, probability(sizes[key])
        if place != _SPREAD:
            where = ", ".join("any" if value is None else number(value) for value in place)
            entries[f"{prefix}P({where}) = {size}"] = _mass(layer, place, pieces[key], probs[-1], index)
            continue
        if (curve := _curve(pieces[key], probs[-1])) is not None:
            entries[f"{prefix}P = {size}, on a line"] = layer.ax.plot(*curve.T, lw=1.8, **layer.line(index))[
                0
            ]
            continue
        patches = _regions(layer.ax, pieces[key], probs, layer.colour(index))
        if prefix:
            entries[f"{prefix}P = {size}"] = patches[0]
        else:
            of = f" of the other {size}" if len(pieces) > 1 else ""
            entries |= {f"{100 * p:g}%{of}": patch for p, patch in zip(probs, patches, strict=True)}
    if rest := [key for key in pieces if key not in order[:_PIECES_DRAWN]]:
        note = f"not drawn: P = {sum(sizes[key] for key in rest):.3g}"
        corner: dict[str, Any] = {
            "transform": layer.ax.transAxes,
            "ha": "right",
            "size": style.small_size(layer.ax),
        }
        layer.ax.text(0.98, 0.02 + 0.06 * layer.number, note, **corner)
    layer.legend(entries, summary=next(iter(entries.values())) if len(pieces) == len(order) == 1 else None)


def _pieces(averaged: Average, x: str, y: str) -> dict[_Place, _Piece]:
    """Split the joint posterior by the point mass, if any, that each of the two variables lies on."""
    first, second = averaged.mixture(x), averaged.mixture(y)
    found: dict[_Place, list[_Piece]] = defaultdict(list)
    for share, *parts in zip(first.probabilities, first.components, second.components, strict=True):
        points = np.column_stack(np.broadcast_arrays(*(part.values for part in parts))).astype(float)
        weights = share * max((part.weights for part in parts), key=len)
        (x_atoms, x_codes), (y_atoms, y_codes) = map(_numbered, parts)
        codes = np.broadcast_to(x_codes * len(y_atoms) + y_codes, weights.shape)
        for code in np.unique(codes[weights > 0]):
            rows = (codes == code) & (weights > 0)
            found[x_atoms[code // len(y_atoms)], y_atoms[code % len(y_atoms)]].append(
                (points[rows], weights[rows])
            )
    return {
        place: (np.concatenate([p for p, _ in parts]), np.concatenate([w for _, w in parts]))
        for place, parts in found.items()
    }


def _numbered(part: Component) -> tuple[list[float | None], np.ndarray]:
    """Return a list of the point masses followed by None, and each draw's position in that list."""
    atoms = np.unique(part.values[part.at_atoms]) + 0.0
    if len(atoms) > 100:
        raise BMCError(
            f"A variable takes {len(atoms)} separate values, so it has no contours. Use plot_average."
        )
    return [*map(float, atoms), None], np.where(
        part.at_atoms, np.searchsorted(atoms, part.values), len(atoms)
    )


def _curve(piece: _Piece, prob: float) -> np.ndarray | None:
    """Return the central ``prob`` of the points in order, if one variable is a function of the other."""
    order = np.argsort(piece[0][:, 0])
    points, weights = (each[order] for each in piece)
    # From point to point, scattered draws cross their range many times, and a plain curve at most twice.
    if np.abs(np.diff(points[:, 1])).sum() > 2 * np.ptp(points[:, 1]):
        return None
    return points[np.abs(2 * np.cumsum(weights) / weights.sum() - 1) <= prob]


def _regions(ax: Axes, piece: _Piece, probs: list[float], base: Any) -> list[Patch]:
    """Draw the highest-density regions of a piece, and return their patches for the legend."""
    points, weights = piece
    xs, ys, density, levels = contour_map(points, weights, probs)
    colours = [to_rgba(base, alpha) for alpha in np.linspace(0.6, 0.25, len(probs))]
    for level, top, colour in zip(levels, [2 * density.max(), *levels], colours, strict=False):
        if level < top:
            ax.contourf(xs, ys, density, [level, top], colors=[colour])
    ax.contour(xs, ys, density, np.unique(levels), colors=[base], linewidths=0.6)
    ax.use_sticky_edges = False
    return [Patch(facecolor=colour) for colour in colours]


def _mass(layer: Layer, place: _Place, piece: _Piece, prob: float, index: int) -> Any:
    """Draw a piece that lies on a point, or on a line parallel to an axis, and return its handle."""
    ax, (points, weights) = layer.ax, piece
    if None not in place:
        return ax.plot(*points[0], ms=4, mec="black", mew=0.5, zorder=4, **layer.point(index))[0]
    ends = np.quantile(
        points, [(1 - prob) / 2, (1 + prob) / 2], axis=0, weights=weights, method="inverted_cdf"
    )
    return ax.plot(*ends.T, lw=1.8, solid_capstyle="butt", zorder=3, **layer.line(index))[0]

"""The spread of a model's probability over partitions of the data."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from scipy.special import expit, logit

from bmc_pymc.arguments import check_choice, check_probability
from bmc_pymc.errors import BMCError
from bmc_pymc.plots import style
from bmc_pymc.results.two_step import TwoStep

_BINS = 25
_CIRCLE: dict[str, Any] = {"marker": "o", "ls": "none", "ms": 3.5, "mew": 0.8}


def plot_two_step(
    result: TwoStep,
    model: str | None = None,
    *,
    quantity: str = "probability",
    prior_probabilities: float | Sequence[float] | None = None,
    marked: TwoStep | None = None,
    ax: Axes | None = None,
) -> Axes:
    """A histogram over partitions of a model's "probability" or "delta_log_z" (Mortlock's Figure 2).

    ``model`` is by default the first that is not the reference. There is one histogram for each of its
    ``prior_probabilities``, which is shown as an open circle. The partitions of another result, ``marked``,
    such as the two that alternate, are shown as filled ones.
    """
    for argument, value in ("result", result), ("marked", marked or result):
        if not isinstance(value, TwoStep) or set(value.models) != set(result.models):
            raise BMCError(f"{argument}: pass what bmc.two_step returns, for the same models.")
    if len(result.models) < 2:
        raise BMCError("There is one model, and so nothing to compare it with. Give two_step at least two.")
    check_choice("quantity", quantity, ("probability", "delta_log_z"))
    first = next(name for name in result.models if name != result.reference)
    model = check_choice("model", first if model is None else model, result.models)
    if quantity == "delta_log_z":
        if prior_probabilities is not None:
            raise BMCError(
                "prior_probabilities has no effect on ln B. Leave it out, or plot the probability."
            )
        return _plot_factors(result, model, marked, style.axes(ax))
    priors = result.model_priors[model] if prior_probabilities is None else prior_probabilities
    priors = [check_probability("prior_probabilities", prior) for prior in np.atleast_1d(priors).tolist()]
    if not 0 < len(priors) <= len(style.COLOURS):
        raise BMCError(f"prior_probabilities={priors}: give 1 to {len(style.COLOURS)} of them.")
    ax = style.axes(ax)
    entries: dict[str, Any] = {}
    for row, (prior, colour) in enumerate(zip(priors, style.COLOURS, strict=False)):
        probabilities = expit(_log_odds(result, result, model) + logit(prior))
        density, edges = np.histogram(probabilities, _BINS, (0, 1), density=True)
        entries[f"prior {prior:g}"] = ax.stairs(density, edges, lw=1.1, **style.line(row))
        _mark(ax, np.array([prior]), row, colour, "white")
        if marked is not None:
            _mark(ax, expit(_log_odds(marked, result, model) + logit(prior)), row, colour, colour)
    entries["before the test"] = Line2D([], [], color="black", mfc="white", **_CIRCLE)
    if marked is not None:
        entries["marked partitions"] = Line2D([], [], color="black", **_CIRCLE)
    ax.set_xlim(-0.02, 1.02)
    ax.set_ylim(0, ax.get_ylim()[1] / (0.97 - 0.055 * len(priors)))
    style.legend(ax, entries)
    style.label_axes(
        ax, x=f"Pr({style.short_names(result.models)[model]} | test rows)", y="density over partitions"
    )
    return ax


def _log_odds(result: TwoStep, weighed_as: TwoStep, model: str) -> np.ndarray:
    """ln B of the model against all the others, which keep their prior odds among themselves."""
    others = weighed_as.model_priors.drop(model)
    with np.errstate(divide="ignore"):
        rest = result.log_z[others.index].to_numpy() + np.log(others.to_numpy() / others.sum())
    return result.log_z[model].to_numpy() - np.logaddexp.reduce(rest, axis=1)


def _mark(ax: Axes, places: np.ndarray, row: int, colour: str, fill: str) -> None:
    heights = np.full(len(places), 0.95 - 0.055 * row)
    ax.plot(places, heights, color=colour, mfc=fill, transform=ax.get_xaxis_transform(), **_CIRCLE)


def _plot_factors(result: TwoStep, model: str, marked: TwoStep | None, ax: Axes) -> Axes:
    ax.stairs(*np.histogram(result.delta_log_z[model], _BINS, density=True), color=style.BLUE, lw=1)
    ax.axvline(0, color=style.GREY, lw=0.6)
    ax.set_ylim(0, ax.get_ylim()[1] / 0.92)
    if marked is not None:
        _mark(
            ax,
            marked.with_reference(result.reference).delta_log_z[model].to_numpy(),
            0,
            style.BLUE,
            style.BLUE,
        )
    names = style.short_names(result.models, 16)
    against = f"ln B, {names[model]} against {names[result.reference]}"
    style.label_axes(ax, x=against, y="density over partitions")
    return ax

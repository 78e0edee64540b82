"""A comparison's results against the prior."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy.special import expit, logit

from bmc_pymc.arguments import check_choice, check_probability
from bmc_pymc.errors import BMCError
from bmc_pymc.plots import style
from bmc_pymc.results.sensitivity import Sensitivity

type Lines = dict[str, tuple[pd.Series, pd.Series]]

_DASHES = ("-", "--", ":")
_MOST_LINES = len(_DASHES) * len(style.COLOURS)


def plot_sensitivity(
    result: Sensitivity,
    models: str | Sequence[str] | None = None,
    *,
    quantity: str = "delta_log_z",
    prior_probabilities: float | Sequence[float] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The models' "delta_log_z", "log_z" or "probability" under each prior, with its error.

    With ``prior_probabilities``, the probability of one model or group is drawn for each of those instead, as
    in Mortlock's Figure 1.
    """
    _require_result(result)
    check_choice("quantity", quantity, ("delta_log_z", "log_z", "probability"))
    chosen = result.models if models is None else result.points[0].expand(models)
    if prior_probabilities is not None:
        if not isinstance(models, str):
            raise BMCError(f"models={models!r}: with prior_probabilities, name one model or group.")
        label = f"Pr({style.shortened(models)} | data)"
        return _draw(result, _by_prior_probability(result, models, prior_probabilities), label, ax)
    if quantity == "delta_log_z" and len(result.models) == 1:
        quantity = "log_z"
    if quantity == "delta_log_z" and models is None:
        chosen.remove(result.reference)
    values = getattr(result, quantity)
    errors = getattr(result, "error" if quantity == "delta_log_z" else f"{quantity}_error")
    labels = {"delta_log_z": f"ln B against {style.shortened(result.reference)}", "log_z": "ln Z"}
    return _draw(
        result, {name: (values[name], errors[name]) for name in chosen}, labels.get(quantity, quantity), ax
    )


def plot_sensitivity_limits(
    result: Sensitivity, name: str, prob: float = 0.95, *, ax: Axes | None = None, **options: Any
) -> Axes:
    """A scalar's model-averaged limits under each prior. ``options`` go to `Sensitivity.limits`."""
    _require_result(result)
    table = result.limits(name, prob, **options)
    ends = [end for end in ("upper", "lower") if end in table]
    lines = {f"{end}, {100 * prob:g}%": (table[end], table[f"{end}_error"]) for end in ends}
    return _draw(result, lines, name, ax)


def _require_result(result: object) -> None:
    if not isinstance(result, Sensitivity):
        raise BMCError(f"result is a {type(result).__name__}. Pass what bmc.prior_sensitivity returns.")


def _by_prior_probability(result: Sensitivity, model: str, priors: float | Sequence[float]) -> Lines:
    factors, errors = np.transpose([point.inclusion_log_bayes_factor(model) for point in result.points])
    lines = {}
    for prior in np.atleast_1d(priors).tolist():
        probability = pd.Series(expit(factors + logit(check_probability("prior_probabilities", prior))))
        lines[f"prior {prior:g}"] = probability, probability * (1 - probability) * errors
    return lines


def _draw(result: Sensitivity, lines: Lines, label: str, ax: Axes | None) -> Axes:
    if not 0 < len(lines) <= _MOST_LINES:
        raise BMCError(f"There are {len(lines)} lines to draw. Choose from 1 to {_MOST_LINES}, with models=.")
    ax, entries = style.axes(ax), {}
    numeric = pd.api.types.is_numeric_dtype(result.values)
    places = result.values.to_numpy(float) if numeric else np.arange(len(result.values), dtype=float)
    order = np.argsort(places)
    for number, (name, pair) in enumerate(lines.items()):
        # A limit may be infinite, which leaves a gap.
        y, error = (np.where(np.isfinite(each), each, np.nan)[order] for each in pair)
        dash, colour = _DASHES[number // len(style.COLOURS)], style.COLOURS[number % len(style.COLOURS)]
        if numeric and len(places) > 1:
            ax.fill_between(places[order], y - error, y + error, color=colour, alpha=0.3, lw=0)
            [artist] = ax.plot(places[order], y, dash, color=colour, lw=1)
        else:
            marker = "os^"[number // len(style.COLOURS)]
            artist = ax.errorbar(places, y, error, fmt=marker, ms=3, lw=1, color=colour).lines[0]
        entries[style.shortened(name)] = artist
    if not numeric:
        names = [style.shortened(str(value)) for value in result.values]
        ax.set_xticks(places, names, rotation=30, ha="right", **style.PLAIN)
    elif places.min() > 0 and places.max() >= 100 * places.min():
        ax.set_xscale("log")
    style.legend(ax, entries, columns=4 if max(map(len, entries)) < 11 else 2)
    style.label_axes(ax, x=str(result.values.name), y=label)
    return ax

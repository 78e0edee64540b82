"""The look that all the plots share: one journal column wide, and safe for colour-blind readers."""

from collections.abc import Mapping
from typing import Any

import matplotlib.pyplot as plt
from matplotlib.axes import Axes

from bmc_pymc.errors import BMCError

COLUMN_WIDTH = 3.4
"""Inches."""
FONT_SIZE = 8
BLUE, VERMILION, GREEN, ORANGE, PURPLE, SKY = "#0072B2", "#D55E00", "#009E73", "#E69F00", "#CC79A7", "#56B4E9"
COLOURS = (BLUE, VERMILION, GREEN, ORANGE, PURPLE, SKY)
"""Okabe and Ito's palette."""
GREY = "#666666"
PLAIN: Mapping[str, Any] = {"parse_math": False, "usetex": False}
"""Text properties under which a name is drawn as it is spelt."""


def axes(ax: Axes | None, *, height: float = 2.5) -> Axes:
    """The user's axes, or new ones in a figure ``height`` inches tall."""
    if ax is None:
        ax = plt.figure(figsize=(COLUMN_WIDTH, height), dpi=150, layout="constrained").add_subplot()
        style_axes(ax)
    if not isinstance(ax, Axes):
        raise BMCError(f"ax is a {type(ax).__name__}. Pass one matplotlib Axes, or None for a new figure.")
    return ax


def style_axes(ax: Axes) -> None:
    """Size the text of axes that we made for one column."""
    ax.tick_params(labelsize=FONT_SIZE - 1)
    ax.locator_params(nbins=5, steps=[1, 2, 5, 10])
    for axis in (ax.xaxis, ax.yaxis):
        axis.label.set_fontsize(FONT_SIZE)
        axis.get_offset_text().set_fontsize(FONT_SIZE - 1)


def label_axes(ax: Axes, *, x: str | None = None, y: str | None = None) -> None:
    """Label the axes with plain text."""
    if x is not None:
        ax.set_xlabel(x, **PLAIN)
    if y is not None:
        ax.set_ylabel(y, **PLAIN)


def legend(ax: Axes, entries: Mapping[str, Any], *, columns: int = 2) -> None:
    """A legend above the axes, where it hides nothing, from plain text to the artist that it describes."""
    box = ax.legend(
        entries.values(),
        entries.keys(),
        loc="lower right",
        bbox_to_anchor=(1, 1),
        borderaxespad=0.1,
        ncols=columns,
        columnspacing=1,
        handlelength=1.6,
        handletextpad=0.5,
        fontsize=FONT_SIZE - 1,
        frameon=False,
    )
    for text in box.get_texts():
        text.set(**PLAIN)


def variable_label(name: str, attrs: Mapping[Any, Any], label: str | None = None) -> str:
    """``label`` if it is given; otherwise the variable's "label" or name, with its "units"."""
    if label is not None:
        return str(label)
    element = name[name.index("[") :] if name.endswith("]") and "[" in name else ""
    text = f"{attrs['label']}{element}" if attrs.get("label") else name
    return f"{text} [{attrs['units']}]" if attrs.get("units") else text


def shortened(name: str, length: int = 22) -> str:
    """A name cut in the middle, so that it leaves room for the plot."""
    return name if len(name) <= length else f"{name[: length // 2]}…{name[1 - length // 2 :]}"


def number(value: float) -> str:
    """A value for a legend, with a true minus sign and infinity."""
    return f"{value:g}".replace("inf", "∞").replace("-", "−")

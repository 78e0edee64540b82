"""One view of a DataTree's posterior, whether it came from PyMC or from a weighted chain file."""

import re
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from pandas.errors import InvalidIndexError

from bmc_pymc.errors import BMCError
from bmc_pymc.numerics.diagnostics import autocorrelation_time

WEIGHT = "weight"
"""The variable of ``sample_stats`` that holds the draws' weights, if they have any."""
INDEPENDENT = "independent_draws"
"""The attribute of ``posterior`` that is 1 if the rows are not a Markov chain, as in a nested run."""
INTERFACE = "modeling_interface"
"""The attribute of ``posterior`` that is "bambi" if the variables mean what they do in Bambi's traces."""
_LONGEST_SERIES = 10_000
"""Longer chains are summed in blocks, as this many points give a sum's variance to a few per cent."""

type Axes = Mapping[Hashable, np.ndarray]
"""The coordinates along each dimension of a variable, other than chain and draw."""


def split_element(name: str) -> tuple[str, tuple[str, ...]]:
    """Split a name such as ``"b[2, x]"`` into its variable and labels, ``("b", ("2", "x"))``."""
    match = re.fullmatch(r"(.+?)\[(.+)\]", name)
    return (match[1], tuple(part.strip() for part in match[2].split(","))) if match else (name, ())


@dataclass(frozen=True, eq=False)
class Elements:
    """The names and indices of a variable's elements. Keep one to look up many elements of a long vector."""

    variable: str
    axes: Axes

    @cached_property
    def names(self) -> list[str]:
        """A name such as ``"b[x]"`` for each element, in C order."""
        labels = product(*self._positions)
        return [f"{self.variable}[{', '.join(each)}]" for each in labels] if self.axes else [self.variable]

    def index(self, name: str) -> tuple[int, ...]:
        """Return the index in ``"b"`` of an element such as ``"b[2]"`` or ``"b[label]"``."""
        variable, axes = self.variable, self.axes
        if name == variable:
            return ()
        # With one dimension, a comma is part of the label.
        labels = [name[len(variable) + 1 : -1].strip()] if len(axes) == 1 else split_element(name)[1]
        if len(labels) != len(axes):
            raise BMCError(f"{name!r}: {variable!r} has {len(axes)} dimensions, so give that many indices.")
        return tuple(_position(name, *each) for each in zip(labels, axes, self._positions, strict=True))

    @cached_property
    def _positions(self) -> list[dict[str, int]]:
        return [{label: place for place, label in enumerate(_labels(axis))} for axis in self.axes.values()]


def element_names(variable: str, axes: Axes) -> list[str]:
    """Return the name of each element of a variable."""
    return Elements(variable, axes).names


def element_index(name: str, variable: str, axes: Axes) -> tuple[int, ...]:
    """Return the index of one element of a variable."""
    return Elements(variable, axes).index(name)


def _labels(axis: np.ndarray) -> list[str]:
    """Return the coordinates as text, or the positions if coordinates repeat and so are ambiguous."""
    labels = list(map(str, axis))
    return labels if len(set(labels)) == len(labels) else list(map(str, range(len(labels))))


def _position(name: str, label: str, dim: Hashable, known: dict[str, int]) -> int:
    """Return the position along one dimension that a label, or else a number, stands for."""
    for spelling in label, label.strip("'\""):
        if spelling in known:
            return known[spelling]
    numbers = {str(number): number for number in range(-len(known), len(known) + 1)}
    # Among labels such as 1, 2, 3, "b[0]" by position and "b[1]" by label would be one element.
    confusable = any(numbers.get(each, place) != place for each, place in known.items())
    if not confusable and numbers.get(label, len(known)) < len(known):
        return numbers[label] % len(known)
    labels = list(known)
    listed = ", ".join(labels if len(labels) <= 20 else [*labels[:19], "...", labels[-1]])
    raise BMCError(f"{name!r}: {label!r} is not along {dim!r}. Choose from its labels, {listed}.")


def by_element(values: Mapping[str, Any]) -> dict[str, Any]:
    """Expand values that carry labels, so that ``{"b": {"x": 0}}`` becomes ``{"b[x]": 0}``."""
    spread = {}
    for name, given in values.items():
        value = given.to_series() if isinstance(given, xr.DataArray) and given.indexes else given
        numbered = isinstance(value, pd.Series) and value.index.equals(pd.RangeIndex(len(value)))
        if numbered or not isinstance(value, pd.Series | Mapping):
            spread[name] = given
            continue
        for label, each in value.items():
            spread[f"{name}[{', '.join(map(str, label if isinstance(label, tuple) else [label]))}]"] = each
    return spread


def element(draws: np.ndarray, index: tuple[int, ...]) -> np.ndarray:
    """Return a view of one element of an array that has its draws along the first axis."""
    place: tuple[Any, ...] = (slice(None), *index)
    return draws[place]


@dataclass(frozen=True)
class Draws:
    """The posterior draws of a DataTree, with the chains laid end to end."""

    idata: xr.DataTree

    def __post_init__(self) -> None:
        if not isinstance(self.idata, xr.DataTree):
            raise BMCError(
                f"Expected a DataTree with a posterior group, not {type(self.idata).__name__}. Pass the "
                "whole of what pm.sample, bmc.read_chain or az.from_dict({'posterior': ...}) returns. A "
                "model goes in model=, and a comparison keeps its draws in .traces."
            )
        if "posterior" not in self.idata.children:
            raise BMCError(
                f"Expected a DataTree with a posterior group, and this one has {list(self.idata.children)}. "
                "Pass the whole of what pm.sample returns, not idata.posterior or prior draws."
            )
        if not {"chain", "draw"} <= set(self.posterior.dims) or self.size == 0:
            raise BMCError(
                "The posterior holds no draws along the dimensions 'chain' and 'draw'. Keep both when you "
                "select, as idata.sel(chain=[0]) does."
            )

    @cached_property
    def posterior(self) -> xr.Dataset:
        return self.idata["posterior"].to_dataset()

    @property
    def names(self) -> list[str]:
        return [str(name) for name in self.posterior.data_vars]

    @property
    def chains(self) -> int:
        return self.posterior.sizes["chain"]

    @property
    def size(self) -> int:
        return self.chains * self.posterior.sizes["draw"]

    @property
    def independent(self) -> bool:
        """Whether the rows are not a Markov chain, and so have no autocorrelation."""
        return bool(self.posterior.attrs.get(INDEPENDENT, 0))

    @cached_property
    def weights(self) -> np.ndarray:
        """The weight of each draw. The weights sum to 1, and are equal unless ``sample_stats`` has some."""
        weights = self.statistic(WEIGHT)
        if weights is None:
            return np.full(self.size, 1 / self.size)
        if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.max() > 0):
            raise BMCError("The draws' weights must be finite, not negative and not all zero.")
        return weights / weights.sum()

    @cached_property
    def shrinkage(self) -> float:
        """The mean fall in ln(prior volume) from row to row of a nested sampling run, or 0 for other draws.

        It is one over the number of live points (Skilling 2006). A nested run is recognised by its rising
        likelihood, and each of its weights is the likelihood times a volume.
        """
        names = ("log_likelihood", "log_posterior", "log_kernel")
        recorded = (self.statistic(name) for name in names if self.independent)
        levels = next((values for values in recorded if values is not None), None)
        rows = self.weights > 0
        if levels is None or rows.sum() < 2 or np.mean(np.diff(levels[rows]) >= 0) < 0.8:
            return 0.0
        return abs(float(np.median(np.diff(np.log(self.weights[rows]) - levels[rows]))))

    def statistic(self, name: str) -> np.ndarray | None:
        """Return a variable of ``sample_stats``, or None if it is absent or belongs to other draws."""
        if "sample_stats" not in self.idata.children or name not in self.idata["sample_stats"].data_vars:
            return None
        statistic = self.idata["sample_stats"].to_dataset()[name]
        if not {"chain", "draw"} <= set(statistic.dims):
            return None
        wanted = {dim: self.posterior[dim].values for dim in ("chain", "draw")}
        try:
            moved = {dim: at for dim, at in wanted.items() if not np.array_equal(at, statistic[dim])}
            return self._flatten(statistic.sel(moved).variable)
        except (KeyError, IndexError, InvalidIndexError):
            return None

    def axes(self, variable: str) -> Axes:
        """Return the coordinates along each dimension of a variable, other than chain and draw."""
        known = self.posterior.variables
        return {
            dim: known[dim].values if dim in known else np.arange(size)
            for dim, size in known[variable].sizes.items()
            if dim not in ("chain", "draw")
        }

    def elements(self, variable: str) -> Elements:
        """Return the names and indices of a variable's elements."""
        if variable not in self._elements:
            self._elements[variable] = Elements(variable, self.axes(variable))
        return self._elements[variable]

    @cached_property
    def _elements(self) -> dict[str, Elements]:
        return {}

    def locate(self, name: str) -> tuple[str, tuple[int, ...]]:
        """Return the variable and the index that ``"b"``, ``"b[2]"`` or ``"b[label]"`` refers to."""
        variable = name if name in self.posterior.data_vars else split_element(str(name))[0]
        if variable not in self.posterior.data_vars:
            raise BMCError(
                f"The posterior has no variable {variable!r}. It has {', '.join(self.names[:40])}."
            )
        return variable, self.elements(variable).index(str(name))

    def __getitem__(self, name: str) -> np.ndarray:
        """Return the draws of a variable or of one element, along the first axis."""
        variable, index = self.locate(name)
        return element(self._flatten(self.posterior.variables[variable]), index)

    def variance_of_sum(self, terms: np.ndarray) -> float:
        """Return the Monte Carlo variance of ``terms.sum()``, allowing for autocorrelation.

        There is one term for each draw: its weight times the deviation of some quantity from its mean.
        """
        if self.independent:
            # Each fall in a nested run's volume is random, and its error rescales all later rows' weights.
            drift = self.shrinkage**2 * np.square(np.cumsum(terms)).sum() if self.shrinkage else 0.0
            return float(terms @ terms + drift)
        length = len(terms) // self.chains
        if (block := length // _LONGEST_SERIES) > 1:
            # Summing in blocks leaves the total unchanged, and shortens the series.
            chains = terms[: self.chains * length].reshape(self.chains, length)
            terms = np.add.reduceat(chains, np.arange(0, length, block), axis=1).ravel()
        return float(terms @ terms * autocorrelation_time(terms, self.chains))

    def mean(self, values: np.ndarray) -> tuple[float, float]:
        """Return the posterior mean of a quantity that is given at each draw, and its Monte Carlo error."""
        mean = float(self.weights @ values)
        return mean, self.variance_of_sum(self.weights * (values - mean)) ** 0.5

    def _flatten(self, array: xr.Variable) -> np.ndarray:
        values = array.transpose("chain", "draw", ...).values
        return values.reshape(self.size, *values.shape[2:])

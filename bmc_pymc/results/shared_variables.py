"""Matching a variable across models that sample it, fix it, or fix some of its elements."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bmc_pymc.arguments import brief
from bmc_pymc.draws import INDEPENDENT, WEIGHT, Axes, Draws, Elements, element_names, split_element
from bmc_pymc.errors import BMCError
from bmc_pymc.results.mixture import Component

type Fixed = Mapping[str, Mapping[str, Any]]


def draws_of(model: str, idata: xr.DataTree, group: str) -> Draws:
    """Return one group of a model's trace as draws, with the posterior's weights."""
    if not isinstance(idata, xr.DataTree) or group not in idata.children:
        raise BMCError(
            f"The trace of model {model!r} has no group {group!r}. For predictions, add it with "
            "pm.sample_posterior_predictive(trace, model=..., extend_inferencedata=True)."
        )
    if group == "posterior":
        return Draws(idata)
    independent = "posterior" in idata.children and idata["posterior"].attrs.get(INDEPENDENT, 0)
    groups = {"posterior": idata[group].to_dataset().assign_attrs({INDEPENDENT: independent})}
    if "sample_stats" in idata.children and WEIGHT in idata["sample_stats"].data_vars:
        groups["sample_stats"] = idata["sample_stats"].to_dataset()[[WEIGHT]]
    draws = Draws(xr.DataTree.from_dict(groups))
    if "sample_stats" in groups and draws.statistic(WEIGHT) is None:
        raise BMCError(
            f"In model {model!r}, give {group!r} the chain and draw labels of the weighted posterior."
        )
    return draws


def fixed_array(model: str, name: str, value: object) -> np.ndarray:
    """Return a fixed value as an array of floats, which may be infinite but not NaN."""
    try:
        array = np.asarray(value)
    except ValueError:
        array = np.asarray(None)
    if array.dtype.kind not in "biuf" or np.isnan(array).any():
        raise BMCError(f"fixed[{model!r}][{name!r}]={brief(value)}: give a number or an array of numbers.")
    return array.astype(float)


@dataclass(frozen=True, eq=False)
class Source:
    """What one model says about each element of a variable, the elements being counted in C order."""

    fixed: np.ndarray
    """The value of each element, or NaN where the model does not fix it."""
    draws: Draws | None = None
    table: np.ndarray = field(default_factory=lambda: np.empty((0, 0)))
    """The draws, with a column for each element that the model's trace holds."""
    columns: np.ndarray = field(default_factory=lambda: np.empty(0, int))
    """The column of each element, or -1 if it has none."""

    def covers(self, elements: np.ndarray) -> np.ndarray:
        """Return whether the model samples or fixes each of some elements."""
        fixed = ~np.isnan(self.fixed[elements])
        return fixed if self.draws is None else fixed | (self.columns[elements] >= 0)

    def component(self, element: int) -> Component:
        """Return the model's distribution of one element."""
        if self.draws is None or not np.isnan(self.fixed[element]):
            return Component.exactly(self.fixed[element])
        values, weights = np.ascontiguousarray(self.table[:, self.columns[element]]), self.draws.weights
        if not weights.all():
            # Rows of no weight may hold anything, but must stay in place for the autocorrelation.
            values = np.where(weights > 0, values, values[weights.argmax()])
        if (values == values[0]).all() and len(values) > 1:
            return Component.exactly(values[0])
        if len(values) == 1:
            raise BMCError("A model has a single draw. Sample more, or declare its value in fixed=.")
        return Component(values, weights, self.draws.variance_of_sum)

    def rows(self, rows: np.ndarray, elements: np.ndarray) -> np.ndarray:
        """Return some draws of some elements, with the fixed ones filled in."""
        fixed = self.fixed[elements]
        if self.draws is None:
            return np.tile(fixed, (len(rows), 1))
        sampled = self.table[np.ix_(rows, self.columns[elements])]
        return sampled if np.isnan(fixed).all() else np.where(np.isnan(fixed), sampled, fixed)


@dataclass(frozen=True, eq=False)
class SharedVariable:
    """A variable, or a part of one, for which every model gives draws or a value."""

    name: str
    layout: xr.DataArray
    """An array with the variable's dimensions, coordinates and attributes that numbers its elements."""
    sources: dict[str, Source]

    @property
    def elements(self) -> np.ndarray:
        """The elements' numbers, in C order."""
        return self.layout.to_numpy().ravel()

    @property
    def labels(self) -> list[str]:
        """A name such as ``"b[2]"`` for each element."""
        return element_names(self.name, _axes(self.layout))

    def components(self, element: int) -> list[Component]:
        """Return each model's distribution of one element."""
        components = [source.component(element) for source in self.sources.values()]
        for model, component in zip(self.sources, components, strict=True):
            if np.isnan(component.values).any():
                raise BMCError(
                    f"Model {model!r} has NaN among its draws of {self.name!r}. Mend or leave it out."
                )
        return components


@dataclass(frozen=True, eq=False)
class Variables:
    """The variables of a set of models. ``draws`` lacks the models that have no trace."""

    models: list[str]
    draws: dict[str, Draws]
    fixed: Fixed
    definitions: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """By model, a key for each variable whose meaning is its own, such as a dark-energy law's."""
    _found: dict[str, SharedVariable] = field(default_factory=dict)

    @cached_property
    def shared_names(self) -> list[str]:
        """The variables that can be averaged, and the elements of those that can be only in part."""
        names: list[str] = []
        for name in self._all_names:
            if split_element(name)[0] not in names and self._is_shared(name):
                names.append(name)
        return names

    @property
    def unshared_names(self) -> list[str]:
        """The others that some model samples or fixes."""
        shared = set(self.shared_names)
        return [name for name in self._all_names if shared.isdisjoint([name, split_element(name)[0]])]

    def __getitem__(self, name: str) -> SharedVariable:
        if not isinstance(name, str):
            raise BMCError(
                f"name={brief(name)}: give the name of a variable or element, such as 'b' or 'b[2]'."
            )
        if name not in self._found:
            self._found[name] = self._line_up(name)
        return self._found[name]

    @cached_property
    def _all_names(self) -> list[str]:
        sampled = [name for name in self._holders if not name.endswith("__")]
        return list(dict.fromkeys([*sampled, *(name for values in self.fixed.values() for name in values)]))

    @cached_property
    def _holders(self) -> dict[str, list[str]]:
        """For each variable, the models whose traces hold it."""
        holders: dict[str, list[str]] = {}
        for model, draws in self.draws.items():
            for name in draws.names:
                holders.setdefault(name, []).append(model)
        return holders

    def _is_shared(self, name: str) -> bool:
        # Most of a large model space's variables belong to a few models, and this finds them at no cost.
        stem = split_element(name)[0]
        holders = {*self._holders.get(name, ()), *self._holders.get(stem, ())}
        for model in self.models:
            if model not in holders and all(
                split_element(key)[0] != stem for key in self.fixed.get(model, ())
            ):
                return False
        try:
            self[name]
        except BMCError:
            return False
        return True

    def _line_up(self, name: str) -> SharedVariable:
        """Match a variable or an element across the models, and refuse if any model lacks it."""
        stem = split_element(name)[0]
        variable = name if name in self._holders or not self._whole(stem) else stem
        self._require_one_meaning(variable)
        layout = self._layout(variable)
        whole = Elements(variable, _axes(layout))
        sources = {model: self._source(model, whole, layout.attrs) for model in self.models}
        shared = SharedVariable(name, layout[whole.index(name)], sources)
        elements = shared.elements
        for model, source in sources.items():
            if not (covered := source.covers(elements)).all():
                lacking = (
                    name if source.draws is None and not covered.any() else shared.labels[covered.argmin()]
                )
                raise BMCError(
                    f"Model {model!r} neither has draws of {lacking!r} nor fixes it. Give its value with "
                    f"fixed={{{model!r}: {{{lacking!r}: ...}}}}, or leave the model out with models=."
                )
        return shared

    def _require_one_meaning(self, variable: str) -> None:
        holders = self._holders.get(variable, [])
        meanings = {self.definitions.get(model, {}).get(variable): model for model in reversed(holders)}
        if len(meanings) > 1:
            first, second = sorted(meanings.values(), key=holders.index)[:2]
            raise BMCError(
                f"{variable!r} means different things in the models {first!r} and {second!r}, so it has no "
                "average over both. Keep one of them with models=, or average a quantity that they share."
            )

    def _whole(self, variable: str) -> bool:
        """Return whether any model samples or fixes the whole of a variable."""
        return variable in self._holders or any(variable in values for values in self.fixed.values())

    def _layout(self, variable: str) -> xr.DataArray:
        """Return the variable at its full size, as an array that numbers its elements."""
        if variable in self._holders:
            holders = [self.draws[model] for model in self._holders[variable]]
            holders.sort(key=lambda draws: -draws.posterior.variables[variable].size / draws.size)
            axes = _union([draws.axes(variable) for draws in holders])
            attrs = holders[0].posterior.variables[variable].attrs
        elif values := [
            fixed_array(m, variable, v[variable]) for m, v in self.fixed.items() if variable in v
        ]:
            sizes = enumerate(max(values, key=np.ndim).shape)
            axes, attrs = {f"{variable}_dim_{axis}": np.arange(size) for axis, size in sizes}, {}
        else:
            raise BMCError(
                f"No model has or fixes {variable!r}. Their variables are {list(self._holders)[:40]}."
            )
        shape = [len(axis) for axis in axes.values()]
        return xr.DataArray(np.arange(math.prod(shape)).reshape(shape), axes, list(axes), variable, attrs)

    def _source(self, model: str, whole: Elements, attrs: Mapping[str, Any]) -> Source:
        variable, axes = whole.variable, whole.axes
        fixed = np.full([len(axis) for axis in axes.values()], np.nan)
        for key, value in sorted(self.fixed.get(model, {}).items(), key=lambda item: item[0] != variable):
            if variable in (key, split_element(key)[0]):
                index, array = whole.index(key), fixed_array(model, key, value)
                if array.shape not in ((), fixed[index].shape):
                    raise BMCError(
                        f"fixed[{model!r}][{key!r}] has shape {array.shape}. "
                        f"Give one number, or an array of shape {fixed[index].shape}."
                    )
                fixed[index] = array
        draws, free = self.draws.get(model), np.isnan(fixed).ravel()
        if draws is None or variable not in draws.posterior.data_vars or not free.any():
            return Source(fixed.ravel())
        where = f"{variable!r} in model {model!r}"
        _require_alike(where, draws.posterior.variables[variable], attrs)
        columns = _columns(where, draws.axes(variable), axes, free)
        return Source(fixed.ravel(), draws, draws[variable].reshape(draws.size, -1), columns)


def _axes(layout: xr.DataArray) -> Axes:
    return {dim: layout[dim].to_numpy() for dim in layout.dims}


def _is_numbered(axis: np.ndarray) -> bool:
    """Return whether coordinates are 0, 1, 2, ..., which are the default and so identify nothing."""
    return np.array_equal(axis, np.arange(len(axis)))


def _union(models: list[Axes]) -> Axes:
    """Return the first model's coordinates, followed by the labels that only other models have."""
    union = dict(models[0])
    for axes in models[1:]:
        for dim in set(axes) & set(union):
            if not (np.array_equal(axes[dim], union[dim]) or _is_numbered(axes[dim])):
                new = pd.Index(axes[dim]).difference(pd.Index(union[dim]), sort=False)
                union[dim] = pd.Index(union[dim]).append(new).to_numpy() if len(new) else union[dim]
    return union


def _require_alike(where: str, array: xr.Variable, attrs: Mapping[str, Any]) -> None:
    if array.dtype.kind not in "biuf" or not {"chain", "draw"} <= set(array.dims):
        raise BMCError(f"{where} is not a number for each draw, so it cannot be averaged.")
    units = {array.attrs.get("units"), attrs.get("units")} - {None}
    if len(units) > 1:
        raise BMCError(
            f"{where} is in other units than elsewhere: {sorted(map(str, units))}. Convert it first."
        )


def _columns(where: str, own: Axes, wanted: Axes, free: np.ndarray) -> np.ndarray:
    """Return the column of a model's draws that holds each element, or -1 if there is none.

    Elements are matched by their labels. A vector may also simply leave out the elements that the model
    fixes.
    """
    pairs = list(zip(own.values(), wanted.values(), strict=True)) if len(own) == len(wanted) else None
    transposed = list(own) != list(wanted) and set(own) == set(wanted)
    if pairs is not None and not transposed and all(np.array_equal(*pair) for pair in pairs):
        return np.arange(len(free))
    if pairs and len(pairs) == 1 and len(pairs[0][0]) == free.sum():
        held, whole = pairs[0]
        if (_is_numbered(held) and _is_numbered(whole)) or np.array_equal(held, whole[free]):
            return np.cumsum(free) - 1
    differing = [dim for dim in own if dim not in wanted or not np.array_equal(own[dim], wanted[dim])]
    if set(own) == set(wanted) and all(
        not _is_numbered(own[dim]) and pd.Index(own[dim]).is_unique for dim in differing
    ):
        shape = [len(axis) for axis in own.values()]
        places = xr.DataArray(np.arange(math.prod(shape)).reshape(shape), own, list(own))
        places = places.reindex({dim: wanted[dim] for dim in differing}, fill_value=-1)
        return places.transpose(*wanted).to_numpy().ravel()
    found, expected = (brief({dim: axis.tolist() for dim, axis in axes.items()}) for axes in (own, wanted))
    raise BMCError(
        f"{where} has the shape or coordinates {found}, but another model has {expected}. Say with fixed= "
        "which elements a model leaves out, or name them along the same dims: 0, 1, ... are not names."
    )

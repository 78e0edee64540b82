"""Lining up a variable across models that sample it, fix it, or fix some of its elements."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from reprlib import repr as brief
from typing import Any

import numpy as np
import xarray as xr

from bmc_pymc.arrays.mixture import Component
from bmc_pymc.draws import INDEPENDENT, WEIGHT, Draws, split_element
from bmc_pymc.errors import BMCError

type Fixed = Mapping[str, Mapping[str, Any]]

_SAMPLE_DIMS = ("chain", "draw")


def draws_of(model: str, tree: xr.DataTree, group: str) -> Draws:
    """One group of a model's trace, with the posterior's weights."""
    if not isinstance(tree, xr.DataTree) or group not in tree.children:
        raise BMCError(
            f"The trace of model {model!r} has no group {group!r}. For predictions, add it with "
            "pm.sample_posterior_predictive(trace, model=..., extend_inferencedata=True)."
        )
    if group == "posterior":
        return Draws(tree)
    independent = "posterior" in tree.children and tree["posterior"].attrs.get(INDEPENDENT, 0)
    groups = {"posterior": tree[group].to_dataset().assign_attrs({INDEPENDENT: independent})}
    if "sample_stats" in tree.children and WEIGHT in tree["sample_stats"].data_vars:
        groups["sample_stats"] = tree["sample_stats"].to_dataset()[[WEIGHT]]
    draws = Draws(xr.DataTree.from_dict(groups))
    if "sample_stats" in groups and draws.statistic(WEIGHT) is None:
        raise BMCError(
            f"In model {model!r}, give {group!r} the chain and draw labels of the weighted posterior."
        )
    return draws


def fixed_array(model: str, name: str, value: object) -> np.ndarray:
    """A fixed value as floats, which may be infinite."""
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
    """NaN where the element is not fixed."""
    draws: Draws | None = None
    table: np.ndarray = field(default_factory=lambda: np.empty((0, 0)))
    """Draws by column."""
    columns: np.ndarray = field(default_factory=lambda: np.empty(0, int))
    """The column of each element."""

    def component(self, element: int) -> Component:
        """The model's distribution of one element."""
        if self.draws is None or not np.isnan(self.fixed[element]):
            return Component.exactly(self.fixed[element])
        values, weights = self.table[:, self.columns[element]], self.draws.weights
        if not weights.all():
            # Rows of no weight may hold anything, but must stay in place for the autocorrelation.
            values = np.where(weights > 0, values, values[weights.argmax()])
        if (values == values[0]).all() and len(values) > 1:
            return Component.exactly(values[0])
        if len(values) == 1:
            raise BMCError("A model has a single draw. Sample more, or declare its value in fixed=.")
        return Component(values, weights, self.draws.variance_of_sum)

    def rows(self, rows: np.ndarray, elements: np.ndarray) -> np.ndarray:
        """Some draws of some elements, with the fixed ones filled in."""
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
    """Has the variable's dimensions, coordinates and attributes, and holds the number of each element."""
    sources: dict[str, Source]

    @property
    def elements(self) -> np.ndarray:
        """The elements' numbers, in C order."""
        return self.layout.to_numpy().ravel()

    @property
    def labels(self) -> list[str]:
        """A name such as ``"b[2]"`` for each element."""
        axes = [map(str, self.layout[dim].to_numpy()) for dim in self.layout.dims]
        return [f"{self.name}[{', '.join(index)}]" for index in product(*axes)] if axes else [self.name]

    def components(self, element: int) -> list[Component]:
        """Each model's distribution of one element."""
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
    _found: dict[str, SharedVariable] = field(default_factory=dict)

    @cached_property
    def shared_names(self) -> list[str]:
        """The variables that can be averaged, and the elements of those that can be only in part."""
        sampled = [name for draws in self.draws.values() for name in draws.names if not name.endswith("__")]
        fixed = [name for values in self.fixed.values() for name in values]
        names: list[str] = []
        for name in dict.fromkeys([*sampled, *fixed]):
            if split_element(name)[0] not in names and self._is_shared(name):
                names.append(name)
        return names

    def __getitem__(self, name: str) -> SharedVariable:
        if not isinstance(name, str):
            raise BMCError(
                f"name={brief(name)}: give the name of a variable or element, such as 'b' or 'b[2]'."
            )
        if name not in self._found:
            self._found[name] = self._line_up(name)
        return self._found[name]

    @cached_property
    def _holders(self) -> dict[str, list[str]]:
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
        stem = split_element(name)[0]
        variable = name if name in self._holders or not self._whole(stem) else stem
        template = self._template(variable)
        layout = _layout(template.posterior[variable])
        sources = {model: self._source(model, variable, template, layout) for model in self.models}
        shared = SharedVariable(name, layout[template.locate(name)[1]], sources)
        for model, source in sources.items():
            if source.draws is None and np.isnan(source.fixed[shared.elements]).any():
                raise BMCError(
                    f"Model {model!r} neither has draws of {name!r} nor fixes it. Give its value with "
                    f"fixed={{{model!r}: {{{name!r}: ...}}}}, or leave the model out with models=."
                )
        return shared

    def _whole(self, variable: str) -> bool:
        return variable in self._holders or any(variable in values for values in self.fixed.values())

    def _template(self, variable: str) -> Draws:
        """Draws that hold the variable at its full size."""
        if variable in self._holders:
            candidates = [self.draws[model] for model in self._holders[variable]]
            return max(candidates, key=lambda draws: draws.posterior.variables[variable].size / draws.size)
        values = [fixed_array(m, variable, v[variable]) for m, v in self.fixed.items() if variable in v]
        if not values:
            raise BMCError(
                f"No model has or fixes {variable!r}. Their variables are {list(self._holders)[:40]}."
            )
        largest = max(values, key=np.ndim)
        dims = [*_SAMPLE_DIMS, *(f"{variable}_dim_{axis}" for axis in range(largest.ndim))]
        return Draws(
            xr.DataTree.from_dict({"posterior": xr.Dataset({variable: (dims, largest[None, None])})})
        )

    def _source(self, model: str, variable: str, template: Draws, layout: xr.DataArray) -> Source:
        fixed = np.full(layout.shape, np.nan)
        for key, value in sorted(self.fixed.get(model, {}).items(), key=lambda item: item[0] != variable):
            if variable in (key, split_element(key)[0]):
                index, array = template.locate(key)[1], fixed_array(model, key, value)
                if array.shape not in ((), fixed[index].shape):
                    raise BMCError(
                        f"fixed[{model!r}][{key!r}] has shape {array.shape}. "
                        f"Give one number, or an array of shape {fixed[index].shape}."
                    )
                fixed[index] = array
        draws, free = self.draws.get(model), np.isnan(fixed).ravel()
        if draws is None or variable not in draws.posterior.data_vars or not free.any():
            return Source(fixed.ravel())
        columns = _columns(model, draws.posterior[variable], layout, free)
        return Source(fixed.ravel(), draws, draws[variable].reshape(draws.size, -1), columns)


def _layout(array: xr.DataArray) -> xr.DataArray:
    dims = [dim for dim in array.dims if dim not in _SAMPLE_DIMS]
    shape = [array.sizes[dim] for dim in dims]
    coords = {dim: array[dim].to_numpy() for dim in dims}
    return xr.DataArray(np.arange(math.prod(shape)).reshape(shape), coords, dims, array.name, array.attrs)


def _columns(model: str, array: xr.DataArray, layout: xr.DataArray, free: np.ndarray) -> np.ndarray:
    """Where a model keeps each element. A vector may leave out the elements that the model fixes."""
    where = f"{array.name!r} in model {model!r}"
    if array.dtype.kind not in "biuf" or not set(_SAMPLE_DIMS) <= set(array.dims):
        raise BMCError(f"{where} is not a number for each draw, so it cannot be averaged.")
    units = {array.attrs.get("units"), layout.attrs.get("units")} - {None}
    if len(units) > 1:
        raise BMCError(
            f"{where} is in other units than elsewhere: {sorted(map(str, units))}. Convert it first."
        )
    dims = [dim for dim in array.dims if dim not in _SAMPLE_DIMS]
    own = [array[dim].to_numpy() for dim in dims]
    wanted = [layout[dim].to_numpy() for dim in layout.dims]
    transposed = dims != list(layout.dims) and set(dims) == set(layout.dims)
    if len(own) == len(wanted) and all(map(np.array_equal, own, wanted)) and not transposed:
        return np.arange(layout.size)
    if len(own) == len(wanted) == 1 and len(own[0]) == free.sum():
        unlabelled = all(np.array_equal(axis, np.arange(len(axis))) for axis in own + wanted)
        if unlabelled or np.array_equal(own[0], wanted[0][free]):
            return np.cumsum(free) - 1
    found, expected = (
        brief({dim: axis.tolist() for dim, axis in zip(names, axes, strict=True)})
        for names, axes in ((dims, own), (layout.dims, wanted))
    )
    raise BMCError(
        f"{where} has the shape or coordinates {found}, but another model has {expected}. "
        "Give it the same ones in every model, or leave the model out with models=."
    )

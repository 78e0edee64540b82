"""What a cosmological model predicts at each of many draws, without compilation."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from numpy.typing import ArrayLike
from pytensor.graph import ancestors, graph_replace
from pytensor.tensor import TensorVariable

from bmc_pymc.arguments import check_choice
from bmc_pymc.backend.batching import BatchedFunction, simplify
from bmc_pymc.backend.precision import double_precision, wide_dtype
from bmc_pymc.cosmology.data import DataSet
from bmc_pymc.cosmology.data.checks import real_array
from bmc_pymc.cosmology.recipes import background_of, recipes_of, terms_of
from bmc_pymc.errors import BMCError

QUANTITIES = (
    "equation_of_state",
    "dark_energy_density",
    "deceleration_parameter",
    "expansion_rate",
    "hubble_parameter",
    "comoving_distance",
    "transverse_distance",
    "angular_diameter_distance",
    "luminosity_distance",
    "distance_modulus",
    "volume_distance",
    "sound_horizon",
    "growth_factor",
    "growth_rate",
    "sigma8",
    "fsigma8",
)
MAX_VALUES = 200_000_000

type Sample = xr.DataTree | xr.Dataset | Mapping[str, ArrayLike]


@double_precision()
def predict(model: pm.Model, draws: Sample, quantity: str, z: ArrayLike) -> np.ndarray:
    """Evaluate a function of redshift at each draw.

    Parameters
    ----------
    model : Model
        From the factory, or any model to which `add_likelihood` has added data, or a copy of either.
    draws : DataTree, Dataset or dict
        A trace, one of its groups, or arrays for the model's free variables.
    quantity : str
        A method of `Background`, such as "equation_of_state", "dark_energy_density",
        "deceleration_parameter", "hubble_parameter", "luminosity_distance" or "fsigma8".
    z : array_like
        The redshifts.

    Returns
    -------
    ndarray
        Its shape is that of the draws, followed by that of ``z``.

    Examples
    --------
    >>> model = cosmology.build_model("union3")
    >>> cosmology.predict(model, {"Om0": [0.2, 0.4]}, "deceleration_parameter", [0, 1]).round(1)
    array([[-0.7,  0. ],
           [-0.4,  0.3]])
    """
    background, z = background_of(model), real_array("z", z)
    graph = getattr(background, check_choice("quantity", quantity, QUANTITIES))(z.ravel())
    [values] = _evaluate(model, draws, [graph], z.size, also=list(background.given.values()))
    return values.reshape(values.shape[:-1] + z.shape)


def predict_data(model: pm.Model, draws: Sample) -> dict[str, np.ndarray]:
    """Evaluate each data set's expected values at each draw.

    Supernova magnitudes that are not calibrated include the offset that fits best at that draw.

    Parameters
    ----------
    model, draws
        As in `predict`.

    Returns
    -------
    dict
        For each observed variable, an array with the rows of the data along its last axis.

    Examples
    --------
    >>> model = cosmology.build_model("desi_dr2")
    >>> cosmology.predict_data(model, {"Om0": [0.29, 0.31], "h_rd": 101.5})["desi_dr2"].shape
    (2, 13)
    """
    terms = terms_of(model)
    graphs = [rv.owner.inputs[-1] for rv in terms]
    values = _evaluate(model, draws, graphs, sum(len(term.data) for term in terms.values()))
    return {rv.name: term.law.mean(value) for (rv, term), value in zip(terms.items(), values, strict=True)}


@double_precision()
def predict_variables(model: pm.Model, draws: Sample, names: Sequence[str]) -> dict[str, np.ndarray]:
    """Return derived variables at each draw."""
    values = _evaluate(model, draws, [model[name] for name in names], len(names)) if names else []
    return dict(zip(names, values, strict=True))


def data_of(model: pm.Model) -> dict[str, DataSet]:
    """Return the cosmological data sets of a model.

    Parameters
    ----------
    model : Model
        As in `predict`.

    Returns
    -------
    dict
        The sets that it was built on, by the names of their observed variables.

    Examples
    --------
    >>> cosmology.data_of(cosmology.build_model("union3"))
    {'union3': Supernovae('union3', 22 rows)}
    """
    return {rv.name: term.data for rv, term in terms_of(model).items()}


@double_precision()
def check_posterior(model: pm.Model, draws: Mapping[str, np.ndarray]) -> None:
    """Refuse draws that mostly lie where the model's compressed data or its recombination fits fail."""
    for recipe, observed in recipes_of(model).items():
        needed, holds = recipe.conditions
        if needed:
            values = _evaluate(model, draws, list(recipe.values(observed).values()), len(recipe.names))
            for condition, at_draws in zip(needed, holds(*map(np.ravel, values)), strict=True):
                condition.require(at_draws)


def _evaluate(
    model: pm.Model,
    draws: Sample,
    graphs: Sequence[TensorVariable],
    width: int,
    also: Sequence[TensorVariable] = (),
) -> list[np.ndarray]:
    """Evaluate graphs at draws of the free variables that they, or the graphs in ``also``, depend on."""
    read = set(ancestors([*graphs, *also], blockers=model.free_RVs))
    free = [rv for rv in model.free_RVs if rv in read]
    shape, columns = _columns(draws, free)
    if not 0 < math.prod(shape) * width <= MAX_VALUES:
        raise BMCError(
            f"{math.prod(shape):,} draws of {width:,} values each: give at least one and at most "
            f"{MAX_VALUES:,} in all. Thin the draws if there are too many."
        )
    placeholders = [
        pt.tensor(rv.name, dtype=c.dtype, shape=c.shape[1:]) for rv, c in zip(free, columns, strict=True)
    ]
    values = {rv: value.astype(rv.dtype) for rv, value in zip(free, placeholders, strict=True)}
    outputs = graph_replace(list(graphs), values, strict=False)
    # The spare column sets the number of rows where nothing is free.
    function = BatchedFunction([*placeholders, pt.dscalar()], [], simplify(outputs))
    return [
        result.reshape(shape + result.shape[1:]) for result in function(*columns, np.zeros(math.prod(shape)))
    ]


def _columns(draws: Sample, free: Sequence[TensorVariable]) -> tuple[tuple[int, ...], list[np.ndarray]]:
    """Return the shape of the draws, and each variable's values with one draw to a row."""
    names = [rv.name for rv in free]
    if isinstance(draws, xr.DataTree):
        draws = draws.children.get("posterior", draws).to_dataset()
    if not isinstance(draws, Mapping):
        raise BMCError(f"draws is a {type(draws).__name__}. Give a trace, or a dict of arrays for {names}.")
    if missing := [name for name in names if name not in draws]:
        raise BMCError(f"draws has no {missing}, which the model samples. Give this model's own trace.")
    arrays = [real_array(f"draws[{rv.name!r}]", draws[rv.name]).astype(wide_dtype(rv.dtype)) for rv in free]
    cores = [array.shape[array.ndim - rv.ndim :] for rv, array in zip(free, arrays, strict=True)]
    try:
        shape = np.broadcast_shapes(
            *(a.shape[: a.ndim - len(core)] for a, core in zip(arrays, cores, strict=True))
        )
    except ValueError:
        shapes = {name: array.shape for name, array in zip(names, arrays, strict=True)}
        raise BMCError(
            f"draws has the shapes {shapes}. Give each variable the same number of draws."
        ) from None
    return shape, [
        np.broadcast_to(array, shape + core).reshape(math.prod(shape), *core)
        for array, core in zip(arrays, cores, strict=True)
    ]

"""A PyMC model taken apart into its terms."""

import math
import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.initial_point import make_initial_point_expression
from pymc.logprob.basic import conditional_logp
from pymc.logprob.transforms import CircularTransform
from pymc.logprob.utils import replace_rvs_by_values
from pymc.pytensorf import resolve_shapes, rvs_in_graph
from pytensor.compile import SharedVariable
from pytensor.graph import Variable, ancestors, graph_replace, rewrite_graph
from pytensor.tensor import TensorVariable

from bmc_pymc.backend.batching import BatchedFunction, evaluating, numpy_function, simplify
from bmc_pymc.backend.direct import evaluated_once
from bmc_pymc.backend.precision import own_precision, wide_array, wide_dtype
from bmc_pymc.errors import BMCError
from bmc_pymc.model.custom_likelihood import has_own_logp, normalisation_of
from bmc_pymc.model.forward import ForwardSampler
from bmc_pymc.model.noncentring import noncentred
from bmc_pymc.model.protocol import HasChiSquared, snapshot
from bmc_pymc.numerics.total_probability import Normalisation

MAX_PARAMETERS = 5000
_SETTINGS = 12
_ELEMENTWISE_TRANSFORMS = ("log", "interval", "logodds", "circular")


def as_tensor(variable: Any) -> TensorVariable:
    return pt.as_tensor(variable, allow_xtensor_conversion=True)


def total(terms: Iterable[Variable]) -> TensorVariable:
    return sum((as_tensor(term).sum(dtype="float64") for term in terms), pt.constant(np.float64(0)))


class ModelGraph:
    """Each term's log density as a graph of placeholders for the variables, on their own scale."""

    def __init__(self, model: pm.Model) -> None:
        self.snapshot = snapshot(model)
        self.free = {rv.name: rv for rv in model.free_RVs}
        self.observed = {rv.name: rv for rv in model.observed_RVs}
        self.transforms = {name: model.rvs_to_transforms.get(rv) for name, rv in self.free.items()}
        self.potentials = {term.name: term for term in model.potentials}
        self._deterministics = {term.name: term for term in model.deterministics}
        self._initial_strategies = dict(model.rvs_to_initial_values)
        self.observations = [as_tensor(model.rvs_to_values[rv]) for rv in model.observed_RVs]
        self.programs: dict[object, Any] = {}
        """Whatever was built from this graph, kept for as long as the model is unchanged."""

    def substitute(self, replacements: Mapping[Variable, Variable]) -> None:
        """Put other variables in the place of some constants or data. Nothing may have been built yet."""
        groups = self.free, self.observed, self.potentials, self._deterministics
        old = [variable for group in groups for variable in group.values()]
        new = dict(zip(old, graph_replace(old, replacements), strict=True))
        for group in groups:
            group.update({name: new[variable] for name, variable in group.items()})
        self._initial_strategies = {new.get(rv, rv): each for rv, each in self._initial_strategies.items()}

    @cached_property
    def data(self) -> dict[str, np.ndarray]:
        """The observed values."""
        if all(isinstance(value, pt.TensorConstant) for value in self.observations):
            values = [value.data for value in self.observations]
        else:
            values = numpy_function([], self.observations)()
        return dict(zip(self.observed, map(wide_array, values), strict=True))

    @cached_property
    def initial(self) -> dict[str, np.ndarray]:
        """PyMC's starting values."""
        start = dict(zip(self.free, ForwardSampler(self._starts(jittered=False)).draw(1, 0), strict=True))
        return {name: wide_array(value[0]) for name, value in start.items()}

    @cached_property
    def placeholders(self) -> dict[str, TensorVariable]:
        shapes = {name: value.shape for name, value in self.data.items()}
        # Working out the starting values takes a compilation, which static shapes make needless.
        shapes |= {
            name: self.initial[name].shape if None in rv.type.shape else rv.type.shape
            for name, rv in self.free.items()
        }
        if (size := sum(math.prod(shapes[name]) for name in self.free)) > MAX_PARAMETERS:
            raise BMCError(
                f"The model has {size:,} parameters, and the limit is {MAX_PARAMETERS:,}. "
                "Integrate latent variables out by hand, or compare predictions with az.loo."
            )
        # pt.tensor would take a name such as "half" or "1|g" for a dtype.
        return {
            name: pt.TensorType(wide_dtype(rv.dtype), shapes[name])(name) for name, rv in self._rvs.items()
        }

    @cached_property
    def terms(self) -> dict[str, TensorVariable]:
        """The elementwise log density of each random variable, and each Potential.

        A likelihood that lacks only its normalising constant has it added.
        """
        terms = dict(self._written_terms)
        for name, found in self.normalisations.items():
            if np.ndim(found.log_constant):
                terms[name] -= found.log_constant
            elif found.log_constant:
                terms[name] -= np.float64(found.log_constant) / terms[name].size
        return terms

    @cached_property
    def normalisations(self) -> dict[str, Normalisation]:
        """The integral over the observed values of each likelihood that the user wrote."""
        found = {}
        for name in (name for name, rv in self.observed.items() if has_own_logp(rv.owner.op)):
            others = {self.placeholders[n]: pt.constant(v) for n, v in self.data.items() if n != name}
            [term] = substituted([self._written_terms[name]], others)
            settings = {self.placeholders[n]: self.settings[n] for n in sorted(self.parents(term))}
            found[name] = normalisation_of(term, self.placeholders[name], self.data[name], settings)
        return found

    @cached_property
    def settings(self) -> dict[str, np.ndarray]:
        """Varied values of the free variables, drawn in turn from near PyMC's start and from the prior."""
        near = ForwardSampler(self._starts(jittered=True)).draw(_SETTINGS, 0)
        for values, rv in zip(near, self.free.values(), strict=True):
            with suppress(NotImplementedError, ValueError, TypeError, ArithmeticError):
                [values[1::2]] = ForwardSampler([rv]).draw(_SETTINGS // 2, 0)
        return dict(zip(self.free, map(wide_array, near), strict=True))

    def _starts(self, *, jittered: bool) -> list[TensorVariable]:
        with warnings.catch_warnings(action="ignore"), own_precision(self.free.values()):
            return make_initial_point_expression(
                free_rvs=list(self.free.values()),
                rvs_to_transforms={self.free[name]: transform for name, transform in self.transforms.items()},
                initval_strategies=self._initial_strategies,
                jitter_rvs={rv for name, rv in self.free.items() if jittered and name not in self.discrete},
            )

    @cached_property
    def _written_terms(self) -> dict[str, TensorVariable]:
        with evaluating():
            self._require_shapes_of_data()
            logps = conditional_logp(self.stand_ins, warn_rvs=False)
        terms = {name: as_tensor(logps[self.stand_ins[rv]]) for name, rv in self._rvs.items()}
        terms |= dict(zip(self.potentials, self.of_placeholders(self.potentials.values()), strict=True))
        if noisy := [name for name, term in terms.items() if rvs_in_graph([term])]:
            raise BMCError(
                f"The logp of {noisy} is random, because it reads a .dist() or a variable of another model. "
                "Make that a named variable of this one."
            )
        return terms

    @cached_property
    def deterministics(self) -> dict[str, TensorVariable]:
        return dict(
            zip(self._deterministics, self.of_placeholders(self._deterministics.values()), strict=True)
        )

    def of_placeholders(self, graphs: Iterable[Variable]) -> list[TensorVariable]:
        """Return graphs of the model's random variables with each replaced by its placeholder."""
        tensors = [as_tensor(graph) for graph in graphs]
        return replace_rvs_by_values(tensors, rvs_to_values=self.stand_ins) if tensors else []

    def term_at(self, name: str, draws: Mapping[str, np.ndarray]) -> np.ndarray:
        """Return one term, elementwise, at draws of some variables.

        The others have their starting values or data.
        """
        rest = {
            self.placeholders[n]: pt.constant(v)
            for n, v in (self.initial | self.data).items()
            if n not in draws
        }
        term = simplify(substituted([self.terms[name]], rest))
        if not draws:
            return evaluated_once(term)[0][None]
        function = BatchedFunction([self.placeholders[each] for each in draws], [], term)
        return function(*(stack.astype(self.placeholders[each].dtype) for each, stack in draws.items()))[0]

    def chi_squared_at(self, names: Sequence[str], values: Mapping[str, np.ndarray]) -> dict[str, float]:
        """Return each term's own χ², or else −2 ln L, at one value of every free variable."""
        point = {name: wide_array(np.asarray(values[name])) for name in self.free} | self.data
        graphs, known = [], {self.placeholders[name]: value for name, value in point.items()}
        for name in names:
            if name in self.observed and isinstance(self.observed[name].owner.op, HasChiSquared):
                node = self.observed[name].owner
                own = node.op.chi_squared(self.data[name], *node.op.dist_params(node))
                graphs.append(own)
            else:
                graphs.append(
                    rewrite_graph(-2 * total([self.terms[name]]), include=["minimum_compile"], clone=True)
                )
        # A term's own χ² is a graph of the random variables themselves.
        known |= {self._rvs[name]: value for name, value in point.items()}
        return dict(zip(names, map(float, evaluated_once(graphs, known)), strict=True))

    def parents(self, graph: Variable) -> set[str]:
        """Return the free variables that a graph of placeholders reads."""
        reached = set(ancestors([graph]))
        return {name for name in self.free if self.placeholders[name] in reached}

    def is_elementwise(self, name: str) -> bool:
        """Return whether each of the variable's coordinates moves just one of its elements."""
        transform = self.transforms[name]
        return not self.free[name].ndim or transform is None or transform.name in _ELEMENTWISE_TRANSFORMS

    @cached_property
    def discrete(self) -> list[str]:
        return [name for name, rv in self.free.items() if not rv.dtype.startswith("float")]

    @cached_property
    def periodic(self) -> list[str]:
        return [
            name for name, transform in self.transforms.items() if isinstance(transform, CircularTransform)
        ]

    @cached_property
    def funnels(self) -> list[str]:
        """The variables that have a non-centred form, and whose scale is not fixed."""
        forms = {name: noncentred(rv, self.transforms[name]) for name, rv in self.free.items()}
        return [
            name
            for name, form in forms.items()
            if form and self.parents(self.of_placeholders([form.scale])[0])
        ]

    @cached_property
    def _rvs(self) -> dict[str, Variable]:
        return self.free | self.observed

    @cached_property
    def stand_ins(self) -> dict[Variable, Variable]:
        """The placeholder of each random variable, in that variable's own type."""
        return {rv: like(self.placeholders[name], rv) for name, rv in self._rvs.items()}

    def _require_shapes_of_data(self) -> None:
        varying = {name: rv for name, rv in self.observed.items() if None in rv.type.shape}
        shapes = resolve_shapes([as_tensor(rv).shape for rv in varying.values()]) if varying else []
        for name, shape in zip(varying, self.evaluate(self.of_placeholders(shapes)), strict=True):
            if math.prod(shape) != self.data[name].size:
                raise ValueError(
                    f"{name!r} has shape {tuple(shape.tolist())} and its data {self.data[name].shape}"
                )

    def evaluate(self, graphs: list[Variable]) -> list[np.ndarray]:
        """Return graphs of placeholders at the starting values and the data."""
        values = {
            self.placeholders[name]: pt.constant(value) for name, value in (self.initial | self.data).items()
        }
        return numpy_function([], substituted(graphs, values))()


def like(tensor: TensorVariable, rv: Variable) -> Variable:
    """Give a tensor a variable's dtype and, for a variable of ``pymc.dims``, the names of its axes."""
    tensor = tensor.astype(rv.dtype)
    if isinstance(rv, TensorVariable):
        return tensor
    from pytensor.xtensor import as_xtensor

    return as_xtensor(tensor, dims=rv.type.dims)


def substituted(graphs: list[Variable], known: Mapping[Variable, Variable]) -> list[Variable]:
    """Replace placeholders, and freeze every other data variable at its present value."""
    replacements = {
        variable: known[variable] if variable in known else variable.type.make_constant(variable.get_value())
        for variable in ancestors(graphs)
        if variable in known or (isinstance(variable, SharedVariable) and hasattr(variable, "ndim"))
    }
    return list(graph_replace(graphs, replacements)) if replacements else graphs


_graphs: WeakKeyDictionary[pm.Model, ModelGraph] = WeakKeyDictionary()


def graph_of(model: pm.Model) -> ModelGraph:
    """Return the graph of the model as it is now."""
    if model not in _graphs or _graphs[model].snapshot != snapshot(model):
        _graphs[model] = ModelGraph(model)
    return _graphs[model]

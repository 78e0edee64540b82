"""A program with its data: the one object that samplers and integrators evaluate."""

from collections import OrderedDict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from weakref import WeakValueDictionary

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import NullTypeGradError

from bmc_pymc.backend.batching import BatchedFunction, evaluating, simplify
from bmc_pymc.backend.cost import nominal_seconds
from bmc_pymc.backend.hoisting import Hoisted
from bmc_pymc.backend.jit import TERMS
from bmc_pymc.backend.kernel import Code, Codes, Kernel, codes_for
from bmc_pymc.model.assembly import Assembly, assemble
from bmc_pymc.model.graph import ModelGraph
from bmc_pymc.model.protocol import Program, SharedDensity

_KEPT_PROGRAMS = 16
_COST_WORTH_COMPILING = 1e-4
"""For a density this slow, leaving out the gradient saves more time in one fit than a compilation takes."""


class Evaluators:
    """The callable forms of one program, each made when it is first needed."""

    def __init__(self, program: Program, *, in_bulk: bool = False) -> None:
        """With ``in_bulk``, the program serves many fits, which repays compiling the values by themselves."""
        self.program, self.in_bulk = program, in_bulk
        self._codes: dict[pt.TensorVariable, Codes] = {}
        """By each graph's own data variable, since comparing two graphs takes far longer."""
        self._variables: dict[tuple[str, ...], BatchedFunction] = {}

    def _batched(self, outputs: list[pt.TensorVariable]) -> BatchedFunction:
        return BatchedFunction([self.program.point], list(self.program.inputs.values()), outputs)

    @cached_property
    def simplified(self) -> list[pt.TensorVariable]:
        return simplify([self.program.log_prior, self.program.log_jacobian, self.program.log_likelihood])

    @cached_property
    def terms(self) -> BatchedFunction:
        return self._batched(self.simplified)

    @cached_property
    def cost(self) -> float:
        return nominal_seconds(self.simplified)

    @cached_property
    def _gradient(self) -> pt.TensorVariable | None:
        try:
            return pt.grad(pt.add(*self.simplified), self.program.point, disconnected_inputs="ignore")
        except (NullTypeGradError, NotImplementedError):
            return None

    @property
    def has_gradient(self) -> bool:
        return self._gradient is not None

    @cached_property
    def value_and_gradient(self) -> BatchedFunction:
        return self._batched([pt.add(*self.simplified), self._gradient])

    @evaluating()
    def codes_with(self, data: Mapping[str, np.ndarray]) -> tuple[Codes, np.ndarray]:
        """Return the code that serves these data, and the vector in which it takes them."""
        graph, packed = self._hoisted.split(data)
        if graph.data not in self._codes:
            self._codes[graph.data] = codes_for(graph)
        return self._codes[graph.data], packed

    @cached_property
    def _hoisted(self) -> Hoisted:
        return Hoisted(self.program, self.simplified, scalars=not self.in_bulk)

    def variables(self, names: tuple[str, ...]) -> BatchedFunction:
        if names not in self._variables:
            self._variables[names] = self._batched(simplify([self.program.variables[name] for name in names]))
        return self._variables[names]

    @cached_property
    def unconstrained(self) -> BatchedFunction:
        values, inputs = list(self.program.values.values()), list(self.program.inputs.values())
        return BatchedFunction(values, inputs, simplify([self.program.unconstrained]))


@dataclass(frozen=True, kw_only=True)
class Density:
    """Every method takes points as rows, and gives -inf outside the support."""

    evaluators: Evaluators
    owners: tuple[str, ...]
    """The variable that each coordinate belongs to."""
    coordinates: np.ndarray
    """Their places in the program's point."""
    data: Mapping[str, np.ndarray] = field(default_factory=dict)
    compiled: bool = False
    """Whether to compile what cannot be played from a tape. That takes seconds, but NUTS needs it."""
    threads: int = 1
    """For the machine code."""

    @property
    def ndim(self) -> int:
        return len(self.owners)

    @property
    def cost(self) -> float:
        """The nominal seconds that one point takes, with the engine's own work on each coordinate."""
        return self.evaluators.cost + 1e-6 + 5e-8 * self.ndim

    def affordable(self, seconds: float, least: int, most: float) -> int:
        """Return how many evaluations take this long, kept within the limits."""
        return int(max(least, min(seconds / self.cost, most)))

    @property
    def suits_nuts(self) -> bool:
        return self.ndim > 0 and not self.discrete.any() and self.differentiable

    @cached_property
    def discrete(self) -> np.ndarray:
        values = self.evaluators.program.values
        return np.array([not values[name].dtype.startswith("float") for name in self.owners], dtype=bool)

    @cached_property
    def bounded(self) -> np.ndarray:
        """Which coordinates are logits, as their Jacobian shows by falling off like e^-|x| at both ends."""
        if not 0 < self.ndim <= 50:
            return np.zeros(self.ndim, dtype=bool)
        probes = np.array([-12, -10, 10, 12])[:, None, None] * np.eye(self.ndim)
        with np.errstate(invalid="ignore"):
            far_low, low, high, far_high = self.terms(np.vstack(probes))[:, 1].reshape(4, -1)
            return np.isclose(low - far_low, 2, atol=1e-3) & np.isclose(high - far_high, 2, atol=1e-3)

    @property
    def differentiable(self) -> bool:
        return self._taped(gradient=True) is not None or self.evaluators.has_gradient

    @cached_property
    def kernel(self) -> Kernel | None:
        """The machine code for the terms and the gradient, unless it would have to be compiled unasked."""
        return self._kernel_of(self._taped(gradient=True) or self._compiled(gradient=True))

    @cached_property
    def _terms_kernel(self) -> Kernel | None:
        repays = self.evaluators.in_bulk or self.cost > _COST_WORTH_COMPILING
        return self._kernel_of(self._taped(gradient=False) or self._compiled(gradient=not repays))

    def _taped(self, *, gradient: bool) -> Code | None:
        return self._codes_and_data[0].taped(gradient=gradient) if self.ndim else None

    def _compiled(self, *, gradient: bool) -> Code | None:
        return self._codes_and_data[0].compiled(gradient=gradient) if self.compiled else None

    def _kernel_of(self, code: Code | None) -> Kernel | None:
        return None if code is None else Kernel(code, self._codes_and_data[1])

    @cached_property
    def _codes_and_data(self) -> tuple[Codes, np.ndarray]:
        return self.evaluators.codes_with(self.data)

    def fast(self, threads: int) -> "Density":
        """Return the density as machine code. One with no gradient may call Python, and so stays as it is."""
        return replace(self, compiled=True, threads=threads) if self.ndim and self.differentiable else self

    def with_data(self, data: Mapping[str, np.ndarray]) -> "Density":
        return replace(self, data={**self.data, **data})

    def terms(self, points: np.ndarray) -> np.ndarray:
        """Return three columns: the log prior, the log Jacobian and the log likelihood."""
        terms = self._terms(points)
        return np.where(np.isfinite(terms), terms, -np.inf)

    def __call__(self, points: np.ndarray) -> np.ndarray:
        return _total(self._terms(points))

    def value_and_gradient(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the log density and its gradient, which is 0 if the model cannot be differentiated."""
        if self.kernel is not None:
            results = self.kernel(self._whole(points))
            columns = slice(TERMS, None) if self._is_whole else TERMS + self.coordinates
            return _total(results), results[:, columns]
        if not self.differentiable:
            return self(points), np.zeros(points.shape)
        values, gradients = self.evaluators.value_and_gradient(self._whole(points), *self._inputs)
        return np.where(np.isfinite(values), values, -np.inf), gradients[:, self.coordinates]

    def gradient(self, points: np.ndarray) -> np.ndarray:
        return self.value_and_gradient(points)[1]

    def _terms(self, points: np.ndarray) -> np.ndarray:
        if not np.isfinite(points).all() or not len(points):
            terms, finite = np.full((len(points), TERMS), -np.inf), np.isfinite(points).all(axis=1)
            if finite.any():
                terms[finite] = self._terms(points[finite])
            return terms
        if self._terms_kernel is None:
            return np.column_stack(self.evaluators.terms(self._whole(points), *self._inputs))
        return self._terms_kernel(self._whole(points), self.threads)[:, :TERMS]

    def values(self, points: np.ndarray) -> dict[str, np.ndarray]:
        """Return the free variables, on their own scale."""
        return self.variables(points, self.evaluators.program.values)

    def variables(self, points: np.ndarray, names: Collection[str] | None = None) -> dict[str, np.ndarray]:
        """Return the named free and deterministic variables, or by default all that the program has."""
        wanted = tuple(name for name in self.evaluators.program.variables if names is None or name in names)
        values = self.evaluators.variables(wanted)(self._whole(points), *self._inputs) if wanted else []
        return dict(zip(wanted, values, strict=True))

    def unconstrain(self, values: Mapping[str, np.ndarray]) -> np.ndarray:
        """Return the points at which the free variables take these values.

        Outside the support they are not finite.
        """
        size = len(next(iter(values.values())))
        if not self.ndim:
            return np.zeros((size, 0))
        stacks = [
            np.asarray(values[name], dtype=core.dtype)
            if name in values
            else np.zeros((size, *core.type.shape))
            for name, core in self.evaluators.program.values.items()
        ]
        return self.evaluators.unconstrained(*stacks, *self._inputs)[0][:, self.coordinates]

    def terms_at(self, values: Mapping[str, np.ndarray]) -> np.ndarray:
        return self.terms(self.unconstrain(values))

    @property
    def _inputs(self) -> list[np.ndarray]:
        return [
            np.asarray(self.data[name], dtype=v.dtype) for name, v in self.evaluators.program.inputs.items()
        ]

    @cached_property
    def _is_whole(self) -> bool:
        return np.array_equal(self.coordinates, np.arange(self.evaluators.program.point.type.shape[0]))

    def _whole(self, points: np.ndarray) -> np.ndarray:
        if self._is_whole:
            return points.astype(float, copy=False)
        whole = np.zeros((len(points), self.evaluators.program.point.type.shape[0]))
        whole[:, self.coordinates] = points
        return whole


@dataclass(frozen=True, kw_only=True)
class Cut(Density):
    """A density that is 0 outside a region. The machine code that NUTS calls does not see the cut."""

    whole: Density
    inside: Callable[[np.ndarray], np.ndarray]

    @classmethod
    def of(cls, density: Density, inside: Callable[[np.ndarray], np.ndarray]) -> "Cut":
        return cls(
            **{f.name: getattr(density, f.name) for f in fields(Density)}, whole=density, inside=inside
        )

    @property
    def suits_nuts(self) -> bool:
        return False

    def fast(self, threads: int) -> "Cut":
        return Cut.of(self.whole.fast(threads), self.inside)

    def __call__(self, points: np.ndarray) -> np.ndarray:
        return self._cut(self.whole(points), points)

    def value_and_gradient(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values, gradients = self.whole.value_and_gradient(points)
        return self._cut(values, points), gradients

    def gradient(self, points: np.ndarray) -> np.ndarray:
        return self.whole.gradient(points)

    def _cut(self, levels: np.ndarray, points: np.ndarray) -> np.ndarray:
        rows = np.flatnonzero(np.isfinite(levels))
        if len(rows):
            levels[rows[~self.inside(points[rows])]] = -np.inf
        return levels


def _total(terms: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore", over="ignore"):
        total = terms[:, 0] + terms[:, 1] + terms[:, 2]
    return np.where(np.isfinite(total), total, -np.inf)


def assembled_density(graph: ModelGraph, key: object, assembly: Callable[[], Assembly]) -> Density:
    """Return an assembly's density. ``key`` identifies it, so that it is built and compiled only once."""
    if key not in graph.programs:
        program, owners = assemble(graph, assembly())
        graph.programs[key] = Density(
            evaluators=Evaluators(program), owners=tuple(owners), coordinates=np.arange(len(owners))
        )
    return graph.programs[key]


_shared_programs: OrderedDict[str, Evaluators] = OrderedDict()
_programs_in_use: WeakValueDictionary[str, Evaluators] = WeakValueDictionary()
"""A large study holds more programs than are kept afterwards, and must not build any of them twice."""


def shared_density(shared: SharedDensity) -> Density:
    evaluators = _programs_in_use.get(shared.key) or Evaluators(shared.build(), in_bulk=True)
    _shared_programs[shared.key] = _programs_in_use[shared.key] = evaluators
    _shared_programs.move_to_end(shared.key)
    if len(_shared_programs) > _KEPT_PROGRAMS:
        _shared_programs.popitem(last=False)
    return Density(
        evaluators=evaluators,
        owners=tuple(shared.coordinates),
        coordinates=np.array(list(shared.coordinates.values())),
        data=shared.data,
    )

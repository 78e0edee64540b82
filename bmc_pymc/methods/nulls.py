"""A point null, resolved into the scalars that it fixes and their positions within their priors."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from bmc_pymc.arguments import brief
from bmc_pymc.chains.stated_priors import StatedPriors
from bmc_pymc.draws import Draws, by_element, element, element_names, split_element
from bmc_pymc.engine.traces import free_values
from bmc_pymc.errors import BMCError
from bmc_pymc.model.audit import has_default_transform
from bmc_pymc.model.subject import Subject
from bmc_pymc.numerics.kde import DensityEstimate, log_density_at, log_density_bound

type NullValues = Mapping[str, ArrayLike]

NUDGE = 1e-7
"""A null on a prior's bound is moved inwards by this fraction of its distance from the posterior mean."""


@dataclass(frozen=True, kw_only=True)
class Pin:
    """One scalar that a null fixes: a variable or one of its elements, its value, and its prior's bounds."""

    variable: str
    index: tuple[int, ...]
    label: str
    value: float
    lower: float = -np.inf
    upper: float = np.inf
    log_scale: bool = False
    """Whether the prior is log-uniform, so that the density is best estimated in the logarithm."""
    inward: float = 0.0
    """For a value on a bound, the signed distance to the posterior mean. It is 0 for any other value."""

    def column(self, draws: Draws) -> np.ndarray:
        """Return the draws of this scalar."""
        return element(draws[self.variable], self.index)

    def within(self, support: tuple[float, float], draws: Draws) -> "Pin":
        """Return the pin with its prior's bounds, and refuse a value that lies outside them."""
        lower, upper = support
        centre = float(draws.weights @ self.column(draws))
        for bound in (lower, upper):
            if np.isfinite(bound) and abs(self.value - bound) <= 1e-9 * abs(centre - bound):
                return replace(self, value=bound, lower=lower, upper=upper, inward=centre - bound)
        if not lower < self.value < upper:
            raise BMCError(
                f"The null {self.label} = {self.value:g} lies outside its prior, which runs from {lower:g} "
                f"to {upper:g}. Test a value in that range, or fit the null as a model of its own for "
                "bmc.compare."
            )
        return replace(self, lower=lower, upper=upper)


def check_null(null: object) -> dict[str, np.ndarray]:
    """Return a null as float arrays by name, and refuse anything but finite numbers."""
    try:
        values = {name: np.asarray(value, dtype=float) for name, value in by_element(null).items()}  # type: ignore[arg-type]
    except (AttributeError, TypeError, ValueError):
        values = {}
    if not values or not all(isinstance(name, str) and not np.isnan(v).any() for name, v in values.items()):
        raise BMCError(
            f"null={brief(null)}: give a dict from variables' names to finite values, such as {{'b': 0.0}}."
        )
    if any(np.isinf(value).any() for value in values.values()):
        raise BMCError(
            f"null={brief(null)}: only finite values have a density. Write the limit as a model of its own, "
            "for bmc.compare without nested=; fixed= takes infinite values."
        )
    return values


def is_derived(subject: Subject, null: NullValues) -> bool:
    """Return whether the null names a Deterministic, and refuse a name that the model does not have."""
    known = {*subject.graph.free, *(term.name for term in subject.model.deterministics)}
    variables = [name if name in known else split_element(name)[0] for name in check_null(null)]
    if unknown := [name for name in variables if name not in known]:
        raise BMCError(
            f"The null names {unknown[0]!r}, but the model's free variables are {list(subject.graph.free)}."
        )
    return not set(variables) <= set(subject.graph.free)


def require_free(subject: Subject, null: NullValues) -> None:
    """Refuse a null that names anything but the model's free variables."""
    if is_derived(subject, null):
        raise BMCError(
            f"The null {list(null)} names a variable that is derived from others. Test it with "
            "bmc.savage_dickey and no null_model=, or compare the two models without nested=."
        )


def named_pins(draws: Draws, null: NullValues) -> list[Pin]:
    """Return a pin for each scalar that the null fixes, without the bounds of its prior."""
    pins: dict[tuple[str, tuple[int, ...]], Pin] = {}
    for name, value in check_null(null).items():
        variable, index = draws.locate(name)
        shape = draws[name].shape[1:]
        if value.shape not in ((), shape):
            raise BMCError(
                f"The null for {name!r} has shape {value.shape}, but the variable has {shape}. Give one "
                "value, or one for each element; for an interval, use bmc.hypothesis."
            )
        labels = [name] if index else element_names(variable, draws.axes(variable))
        for rest, label in zip(np.ndindex(shape), labels, strict=True):
            if (variable, index + rest) in pins:
                raise BMCError(f"The null names {label!r} twice.")
            scalar = float(np.broadcast_to(value, shape)[rest])
            pins[variable, index + rest] = Pin(
                variable=variable, index=index + rest, label=label, value=scalar
            )
    return list(pins.values())


def stated_pins(stated: StatedPriors, null: NullValues) -> list[Pin]:
    """Return the pins of a null, with the bounds of the priors that a chain or the user states."""
    return [
        replace(pin, log_scale=stated.log_scale(pin.label)).within(
            stated.distribution(pin.label).support(), stated.draws
        )
        for pin in named_pins(stated.draws, null)
    ]


def model_pins(subject: Subject, draws: Draws, null: NullValues, *, joint: bool = True) -> list[Pin]:
    """Return the pins of a null, with the bounds of the model's priors.

    With ``joint``, an element is refused if it cannot be fixed while the rest of its variable stays free, as
    in a simplex.
    """
    require_free(subject, null)
    graph, values = subject.graph, free_values(subject, draws)
    pins = named_pins(draws, null)
    for number, pin in enumerate(pins):
        transform, shape = graph.transforms[pin.variable], values[pin.variable].shape[1:]
        if pin.variable in graph.discrete and pin.value != round(pin.value):
            raise BMCError(f"The null {pin.label} = {pin.value:g} is not a whole number, as its variable is.")
        elementwise = graph.is_elementwise(pin.variable)
        whole = sum(other.variable == pin.variable for other in pins) == np.prod(shape)
        if joint and not whole and not (elementwise and has_default_transform(graph, pin.variable)):
            raise BMCError(
                f"The elements of {pin.variable!r} constrain each other, so one cannot be fixed alone. Make "
                f"{pin.label} a variable of its own, or fit the null as a model of its own for bmc.compare."
            )
        if transform is not None and elementwise:
            pin = pin.within(_support(subject, pin, shape), draws)
        pins[number] = replace(pin, log_scale=pin.variable in subject.description.log_scale)
    return pins


def _support(subject: Subject, pin: Pin, shape: tuple[int, ...]) -> tuple[float, float]:
    """Return the widest bounds of a scalar, which are the limits of its transform.

    The bounds may depend on other variables, so they are probed at many points. A limit is finite if the
    transform gives the same value at two very distant coordinates.
    """
    density = subject.density
    points = subject.starts(density, np.random.default_rng(0))
    coordinate = density.owners.index(pin.variable) + (np.ravel_multi_index(pin.index, shape) if shape else 0)
    probes = np.stack([points] * 4)
    probes[:, :, coordinate] = [[-700], [700], [-350], [350]]
    far, near = element(density.values(np.concatenate(probes))[pin.variable], pin.index).reshape(2, -1)
    ends = np.where(
        np.isclose(far, near, atol=1e-100), far * (np.abs(far) > 1e-290), np.copysign(np.inf, far)
    )
    return np.nanmin(ends[~np.isnan(far)]), np.nanmax(ends[~np.isnan(far)])


def pinned_masks(pins: list[Pin], values: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return a mask of the fixed elements of each variable. ``values`` holds one draw, for the shapes."""
    masks = {pin.variable: np.zeros(values[pin.variable].shape, dtype=bool) for pin in pins}
    for pin in pins:
        masks[pin.variable][pin.index] = True
    return masks


def with_pins(
    pins: list[Pin], values: Mapping[str, np.ndarray], nudge: float = NUDGE
) -> dict[str, np.ndarray]:
    """Return draws, along the first axis, with the null's values written in."""
    changed = {pin.variable: np.array(values[pin.variable]) for pin in pins}
    for pin in pins:
        element(changed[pin.variable], pin.index)[...] = pin.value + nudge * pin.inward
    return {**values, **changed}


def _kde_problem(draws: Draws, pins: list[Pin]) -> tuple[tuple[np.ndarray, np.ndarray], dict, float]:
    """Return the arguments and keywords of the density estimators, and a log Jacobian to add.

    Scalars with a log-uniform prior are estimated in their logarithm, which is what the Jacobian undoes.
    """
    points = np.column_stack([pin.column(draws) for pin in pins]).astype(float)
    marks = np.array([[pin.value, pin.lower, pin.upper] for pin in pins]).T
    logged = np.array([pin.log_scale for pin in pins])
    points[:, logged], marks[:, logged] = np.log(np.abs(points[:, logged])), np.log(np.abs(marks[:, logged]))
    options = {
        "lower": marks[1:].min(axis=0),
        "upper": marks[1:].max(axis=0),
        "weights": draws.weights,
        "variance_of_sum": draws.variance_of_sum,
    }
    return (points, marks[0]), options, -float(marks[0, logged].sum())


def posterior_density(draws: Draws, pins: list[Pin]) -> DensityEstimate:
    """Return the kernel estimate of the marginal posterior density at the null."""
    arguments, options, log_jacobian = _kde_problem(draws, pins)
    estimate = log_density_at(*arguments, **options)
    return replace(estimate, log_density=estimate.log_density + log_jacobian)


def posterior_density_bound(draws: Draws, pins: list[Pin]) -> float:
    """Return a 95% upper bound on ln of the marginal posterior density at the null."""
    arguments, options, log_jacobian = _kde_problem(draws, pins)
    return log_density_bound(*arguments, **options) + log_jacobian

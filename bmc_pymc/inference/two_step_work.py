"""The integrals behind partial Bayes factors, in pieces that can each be done anywhere."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from reprlib import repr as brief

import numpy as np
import pymc as pm

from bmc_pymc.arrays.optimise import climb
from bmc_pymc.errors import BMCError, ImproperError, UnreliableEstimateError, naming
from bmc_pymc.inference.integration import Integration
from bmc_pymc.inference.modes import require_finite_integral
from bmc_pymc.inference.nesting import require_same_data
from bmc_pymc.inference.partitions_pool import Pool, Stages
from bmc_pymc.inference.solver import Solver
from bmc_pymc.models.density import Density
from bmc_pymc.models.rows import row_density
from bmc_pymc.models.subject import PriorPotentials, Subject, subjects_of
from bmc_pymc.results.two_step import Integrals

type Builder = Callable[[np.ndarray | slice], Mapping[str, pm.Model]]

_LEAST_POOLED = 8
"""Fewer training sets than this are each fitted."""
_MOST_RANKED = 300
_PLATEAU_DECADES = 9


def checked_integral(solver: Solver, forms: list[Density]) -> Integration:
    """The integral of a posterior whose prior may be improper."""
    _require_full_rank(solver, forms[0])
    try:
        found = solver.integrate(forms)
    except UnreliableEstimateError:
        # The usual cause is a plateau, which can be seen from the best of the starting points.
        starts = solver.starts(forms[0])
        levels = forms[0].terms(starts)
        best = np.argsort(-np.where(np.isfinite(levels[:, 0]), levels[:, 2], -np.inf))[: len(starts) // 10]
        require_finite_integral(solver.subject, forms[0], starts[best], float(levels[best[0]].sum()))
        raise
    _require_off_plateau(solver.subject, found)
    return found


def _require_off_plateau(subject: Subject, found: Integration) -> None:
    """Refuse mass that has run up a plateau until the arithmetic gave out, and so looks bounded from there.

    The sign is a likelihood that has its features, at much the same height, many decades below the draws.
    """
    density, draws = found.density, found.points[:: max(len(found.points) // 16, 1)][:16]
    decades = np.concatenate([[0], np.arange(_PLATEAU_DECADES, 30), np.arange(30, 310, 4)])
    for name in sorted(subject.possibly_improper):
        if subject.graph.transforms[name] is None:
            continue
        for column in np.flatnonzero(np.equal(density.owners, name)):
            probes = np.tile(draws, (len(decades), 1, 1))
            probes[..., column] -= np.log(10) * decades[:, None]
            levels = density.terms(np.vstack(probes))[:, 2].reshape(len(decades), -1)
            with np.errstate(invalid="ignore"):
                changes = np.abs(np.diff(levels[1:], axis=0))
            if ((levels[1:-1] > levels[0] - 10) & (changes > 0.05) & np.isfinite(changes)).any():
                raise ImproperError(
                    f"The posterior is improper in practice: the likelihood levels off as {name!r} grows, so "
                    "the mass lies wherever its range is made to end."
                )


def _require_full_rank(solver: Solver, density: Density) -> None:
    """Refuse a density that stays level along a line of improper variables, however oblique."""
    subject = solver.subject
    columns = np.flatnonzero(np.isin(density.owners, list(subject.possibly_improper)) & ~density.discrete)
    if not 0 < len(columns) <= _MOST_RANKED or not density.evaluators.differentiable:
        return
    starts = solver.starts(density)
    best = starts[np.argsort(-density(starts))[:1]]
    [point], [height] = climb(
        density.value_and_gradient, best, scale=np.ones(density.ndim), iterations=30, tolerance=1e-3
    )
    # A ridge is at right angles to every gradient. Unlike curvature, that can be seen without a step size.
    nearby = np.tile(point, (2 * len(columns) + 8, 1))
    nearby[:, columns] += solver.rng.standard_normal((len(nearby), len(columns)))
    values, gradients = density.value_and_gradient(nearby)
    gradients = gradients[np.isfinite(values) & np.isfinite(gradients).all(axis=1)][:, columns]
    if not np.isfinite(height) or len(gradients) <= len(columns):
        return
    gradients /= np.abs(gradients).max(axis=1, keepdims=True) + 1e-300
    units = np.abs(gradients).max(axis=0)
    units[units == 0] = 1
    _, sizes, axes = np.linalg.svd(gradients / units, full_matrices=False)
    if sizes[-1] > 1e-12 * sizes[0]:
        return
    # Very unequal units make the gradients look parallel too, so the ridge is confirmed by walking along it.
    step = np.zeros(density.ndim)
    step[columns] = axes[-1] / units
    far = point + np.array([[-1e5], [1e5]]) * step / np.abs(step).max() * (1 + np.abs(point[columns]).max())
    if np.abs(density(far) - height).max() < 1e-3:
        names = list(dict.fromkeys(density.owners[j] for j in columns[np.abs(axes[-1]) > 1e-6]))
        raise ImproperError(
            f"The posterior is improper: these rows leave a combination of {brief(names)} undetermined (they "
            "are rank-deficient), and its prior does not confine it."
        )


@contextmanager
def _training_on(mask: np.ndarray) -> Iterator[None]:
    """Say which training set a refusal is about."""
    try:
        yield
    except BMCError as error:
        if not mask.all():
            rows = brief(np.flatnonzero(mask).tolist())
            remedy = "Train on more rows, or put those that pin the parameters down in always=."
            error.args = (f"Trained on the {mask.sum()} rows {rows}: {error} {remedy}",)
        raise


@dataclass(frozen=True, kw_only=True)
class MaskedWork:
    """One model's integrals, given each of several sets of rows."""

    name: str
    model: pm.Model
    prior_potentials: Sequence[str]
    observed: Sequence[str]
    masks: np.ndarray
    target_error: float
    rng: np.random.Generator

    def __call__(self) -> Integrals:
        subject = Subject(self.model, self.prior_potentials)
        solver = Solver(subject=subject, rng=self.rng, target_error=self.target_error)
        rows = row_density(subject, self.observed)
        pool = None
        if len(self.masks) >= _LEAST_POOLED and rows.unbound.ndim:
            key = ("stages", rows.unbound.evaluators)
            if key not in subject.graph.programs:
                subject.graph.programs[key] = Stages(rows.unbound)
            pool = Pool(
                solver=solver,
                density=rows.given(np.flatnonzero(self.masks[0])),
                stages=subject.graph.programs[key],
            )
        results = []
        for mask in self.masks:
            with naming(self.name), _training_on(mask):
                density = rows.given(np.flatnonzero(mask))
                integral = pool.integral(density) if pool else None
                fitted = integral is None
                if integral is None:
                    found = checked_integral(solver, [density])
                    integral = found.integral
                    if pool:
                        pool.enlarge(found.proposal, found.points)
            results.append((integral.log_z, integral.error, fitted))
        return _collected(results)


@dataclass(frozen=True, kw_only=True)
class RebuiltWork:
    """Every model's integral given one set of rows, from models that are built for it."""

    builder: Builder
    rows: np.ndarray | slice
    mask: np.ndarray
    names: Sequence[str]
    prior_potentials: PriorPotentials
    target_error: float
    rng: np.random.Generator

    def subjects(self) -> dict[str, Subject]:
        subjects = subjects_of(self.builder(self.rows), self.prior_potentials)
        if set(subjects) != set(self.names):
            raise BMCError(
                f"The function gave the models {brief(list(subjects))} for some rows and "
                f"{brief(list(self.names))} for all. Return the same names each time."
            )
        require_same_data(subjects)
        return subjects

    def __call__(self) -> Integrals:
        subjects, results = self.subjects(), []
        for name in self.names:
            solver = Solver(subject=subjects[name], rng=self.rng, target_error=self.target_error)
            with naming(name), _training_on(self.mask):
                integral = checked_integral(solver, subjects[name].forms()).integral
            results.append((integral.log_z, integral.error, True))
        return _collected(results)


def _collected(results: list[tuple[float, float, bool]]) -> Integrals:
    log_z, error, fitted = map(np.array, zip(*results, strict=True))
    return Integrals(log_z=log_z, error=error, fitted=fitted)

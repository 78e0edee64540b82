"""The two kinds of thing that can be compared, PyMC models and chains, behind one set of questions."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from bmc_pymc.arrays.diagnostics import RELIABLE_PARETO_K, log_mean, pareto_k
from bmc_pymc.draws import Draws
from bmc_pymc.errors import BMCError, UnreliableEstimateError, naming
from bmc_pymc.inference.chain_record import Priors
from bmc_pymc.inference.jobs import Job, stream
from bmc_pymc.inference.nesting import (
    AGREEMENT,
    Nesting,
    NotNestedError,
    cancelled_variables,
    compare_at_null,
    implied_nestings,
    require_same_data,
)
from bmc_pymc.inference.nulls import model_pins, require_free, stated_pins, with_pins
from bmc_pymc.inference.outcomes import ModelWork, chain_outcome
from bmc_pymc.inference.posterior import require_proper
from bmc_pymc.inference.routes import Edge, unlinked
from bmc_pymc.inference.sampling import Settings
from bmc_pymc.inference.solver import Solver
from bmc_pymc.inference.stated_priors import StatedPriors, stated_priors
from bmc_pymc.inference.traces import free_values, verify_trace
from bmc_pymc.models.identity import digest, identity_of
from bmc_pymc.models.subject import Subject
from bmc_pymc.results.outcome import Outcome


@dataclass(kw_only=True)
class Models:
    subjects: dict[str, Subject]
    traces: Mapping[str, xr.DataTree]
    settings: Settings
    target_error: float
    kde_target: float | None
    root: np.random.SeedSequence
    cancelled: set[str] = field(default_factory=set)
    route = "bridge"

    def __post_init__(self) -> None:
        require_same_data(self.subjects)
        if not isinstance(self.traces, Mapping) or not set(self.traces) <= set(self.subjects):
            raise BMCError(
                f"traces must be a dict whose keys are among the models, {list(self.subjects)[:30]}."
            )
        for name, trace in self.traces.items():
            with naming(name):
                verify_trace(self.subjects[name], Draws(trace))

    @property
    def fixed(self) -> dict[str, dict[str, Any]]:
        return {name: dict(subject.description.fixed) for name, subject in self.subjects.items()}

    @property
    def groups(self) -> dict[str, list[str]]:
        groups: dict[str, list[str]] = {}
        for name, subject in self.subjects.items():
            for group in subject.description.groups:
                groups.setdefault(group, []).append(name)
        return groups

    @property
    def metadata(self) -> dict[str, Any]:
        names = (name for subject in self.subjects.values() for name in subject.description.data_names)
        return {
            "data": list(dict.fromkeys(names)),
            "priors": {n: s.prior_text() for n, s in self.subjects.items()},
        }

    def nestings(self, declared: list[Nesting]) -> list[Nesting]:
        """The declared ones, checked, and those that the models' maker implies."""
        for nesting in declared:
            if nesting.null not in self.subjects:
                raise BMCError(
                    f"nested names {nesting.null!r}, which is not among the models. Make it with pm.do."
                )
            with naming(nesting.larger):
                require_free(self.subjects[nesting.larger], nesting.values)
        families: dict[str | None, dict[str, set[str]]] = {}
        for name, subject in self.subjects.items():
            families.setdefault(subject.description.family, {})[name] = set(subject.graph.free)
        families.pop(None, None)
        pairs, fixed = {(nesting.null, nesting.larger) for nesting in declared}, self.fixed
        implied = [
            n
            for free in families.values()
            for n in implied_nestings(free, fixed)
            if (n.null, n.larger) not in pairs
        ]
        return declared + [nesting for nesting in implied if self._reaches(nesting)]

    def jobs(self, nestings: list[Nesting], nulls: Mapping[str, list[Nesting]], seed: object) -> list[Job]:
        if nestings and not unlinked(list(self.subjects), [(n.null, n.larger) for n in nestings]):
            self.cancelled = cancelled_variables(self.subjects.values())
        jobs = []
        for name, subject in self.subjects.items():
            with naming(name):
                require_proper(subject, set(subject.doubtful_terms) - self.cancelled)
            work = ModelWork(
                name=name,
                model=subject.model,
                prior_potentials=subject.audit.prior_potentials,
                trace=self.traces.get(name),
                nulls=[self._tested(nesting) for nesting in nulls[name]],
                cancelled=sorted(self.cancelled),
                settings=self.settings,
                target_error=self.target_error,
                kde_target=self.kde_target,
                rng=stream(self.root, name),
            )
            jobs.append(Job(work, partial(_identity, work, subject, seed)))
        return jobs

    def edge(self, nesting: Nesting, slot: int | None, outcomes: Mapping[str, Outcome]) -> Edge | None:
        """The kernel ratio, over the mean ratio of the two models' densities at the null.

        That mean is the prior density at the null where the priors agree, and otherwise holds Verdinelli &
        Wasserman's correction too, and the step from a stand-in to the null itself.
        """
        null, larger = self.subjects[nesting.null], self.subjects[nesting.larger]
        below, above = outcomes[nesting.null], outcomes[nesting.larger]
        draws, spare = Draws(below.trace), free_values(larger, Draws(above.trace))
        tested = self._tested(nesting)
        try:
            with naming(nesting.null):
                pins = model_pins(larger, Draws(above.trace), tested, joint=False)
                values, stand_in = free_values(null, draws), tested is not nesting.values
                ratios = compare_at_null(null, larger, pins, values, spare, stand_in=stand_in)
        except NotNestedError:
            if nesting.declared:
                raise
            return None
        if slot is None or ratios is None or np.isnan(above.log_densities[slot]) or np.isnan(ratios).any():
            return None
        mean = log_mean(ratios)
        relative = np.exp(ratios - mean)
        if relative.std() > 0.3 and pareto_k(ratios) > RELIABLE_PARETO_K - 0.2:
            return None
        # The mean misses whatever the larger model holds at the null where the null model's prior holds nothing.
        at_null = with_pins(
            pins, {name: value[:: max(len(value) // 500, 1)] for name, value in spare.items()}
        )
        if relative.std() > 1e-3 or not (null.shared and larger.shared):
            if all(at_null[name].shape[1:] == value.shape[1:] for name, value in values.items()) and values:
                lost = np.isneginf(null.density.terms_at({name: at_null[name] for name in values})[:, 0])
                if np.mean(lost & np.isfinite(larger.density.terms_at(at_null)[:, 0])) > 0.002:
                    return None
        error = relative.std() * math.sqrt(max(1 / len(relative), 1 / max(below.details["ess"], 1)))
        return Edge(
            null=nesting.null,
            larger=nesting.larger,
            log_b01=above.log_densities[slot] - mean + above.log_prior_mass - below.log_prior_mass,
            method="kde, corrected" if relative.std() > 1e-3 else "kde",
            slot=slot,
            own_error=math.hypot(error, above.prior_mass_error, below.prior_mass_error),
        )

    def testable(self, nesting: Nesting) -> bool:
        """Whether a kernel estimate can be tried: whole numbers and constrained elements have no density."""
        larger = self.subjects[nesting.larger].graph
        variables = {name.partition("[")[0] for name in nesting.values} & set(larger.free)
        return all(name not in larger.discrete and larger.is_elementwise(name) for name in variables)

    def settle(self, edge: Edge, gap: float, outcomes: Mapping[str, Outcome]) -> None:
        """Returns if a third, independent estimate sides with the bridge against the kernel."""
        for name in (edge.null, edge.larger):
            subject, outcome = self.subjects[name], outcomes[name]
            assert outcome.evidence is not None
            solver = Solver(subject=subject, rng=stream(self.root, name, "check"), target_error=0.01)
            with naming(name):
                again = solver.integrate(
                    subject.forms(), free_values(subject, Draws(outcome.trace)) or None
                ).integral
            miss = abs(again.log_z - outcome.log_prior_mass - outcome.evidence.log_z)
            if miss > AGREEMENT * math.hypot(again.error, outcome.evidence.error) + 1e-9:
                raise _unsettled(edge, gap, "Sample more draws, or reparameterise.")

    def _tested(self, nesting: Nesting) -> Mapping[str, Any]:
        stand_ins = self.subjects[nesting.larger].description.stand_ins
        replaced = {
            name: stand_ins[name]
            for name, value in nesting.values.items()
            if name in stand_ins and value == 0
        }
        return {**nesting.values, **replaced} if replaced else nesting.values

    def _reaches(self, nesting: Nesting) -> bool:
        """Whether the larger model's prior comes up to the null; the user may have given one that does not."""
        density = self.subjects[nesting.larger].density
        if not self.testable(nesting):
            return False
        ends = density.values(
            np.vstack(
                [
                    np.full(density.ndim, -40.0),
                    np.full(density.ndim, 40.0),
                    40 * (2 * np.eye(density.ndim) - 1),
                ]
            )
        )
        tested = self._tested(nesting).items()
        return all(
            np.nanmin(ends[name]) - 1e-12 <= value <= np.nanmax(ends[name]) + 1e-12 for name, value in tested
        )


def _identity(work: ModelWork, subject: Subject, seed: object) -> object:
    draws = None if work.trace is None else digest(*free_values(subject, Draws(work.trace)).values())
    nulls = [{name: np.asarray(value).tolist() for name, value in null.items()} for null in work.nulls]
    options = replace(work.settings, cores=None), work.target_error, work.kde_target, work.cancelled
    return work.name, identity_of(subject), draws, nulls, options, seed


def _unsettled(edge: Edge, gap: float, remedy: str) -> UnreliableEstimateError:
    return UnreliableEstimateError(
        f"For {edge.null!r} against {edge.larger!r}, the Savage–Dickey ratio and the evidences differ by {gap:.2f} in "
        f"ln B, far more than their errors allow. {remedy}"
    )


class Chains:
    route = "evidence"

    def __init__(self, trees: Mapping[str, xr.DataTree], priors: Any, root: np.random.SeedSequence) -> None:
        self.root = root
        self.priors = priors_by_chain(trees, priors)
        self.stated: dict[str, StatedPriors] = {}
        for name, tree in trees.items():
            with naming(name):
                self.stated[name] = stated_priors(tree, self.priors[name])
        self.fixed = {name: stated.fixed for name, stated in self.stated.items()}
        self.groups: dict[str, list[str]] = {}
        self.cancelled: set[str] = set()
        self.metadata = {
            "priors": {
                name: {key: f"{d.dist.name}{d.args}{d.kwds or ''}" for key, d in stated.distributions.items()}
                for name, stated in self.stated.items()
            }
        }

    def nestings(self, declared: list[Nesting]) -> list[Nesting]:
        return declared

    def testable(self, nesting: Nesting) -> bool:
        return True

    def jobs(self, nestings: list[Nesting], nulls: Mapping[str, list[Nesting]], seed: object) -> list[Job]:
        jobs = []
        for name, stated in self.stated.items():
            values = [nesting.values for nesting in nulls[name]]
            work = partial(chain_outcome, name, stated, values, self.priors[name], stream(self.root, name))
            jobs.append(Job(work, partial(self._identity, name, values, seed)))
        return jobs

    def edge(self, nesting: Nesting, slot: int | None, outcomes: Mapping[str, Outcome]) -> Edge | None:
        """None where the two runs state different priors for what they share, so that the plain ratio fails."""
        larger = self.stated[nesting.larger]
        if slot is None:
            return None
        if nesting.null in self.stated:
            for name, prior in self.stated[nesting.null].distributions.items():
                levels = np.linspace(0.05, 0.95, 7)
                if name in larger.distributions and not np.allclose(
                    prior.ppf(levels), larger.distributions[name].ppf(levels), atol=0
                ):
                    return None
        with naming(nesting.larger):
            log_prior = larger.log_density(
                {pin.label: pin.value for pin in stated_pins(larger, nesting.values)}
            )
        log_b01 = outcomes[nesting.larger].log_densities[slot] - log_prior
        if not math.isfinite(log_b01):
            return None
        return Edge(null=nesting.null, larger=nesting.larger, log_b01=log_b01, method="kde", slot=slot)

    def settle(self, edge: Edge, gap: float, outcomes: Mapping[str, Outcome]) -> None:
        raise _unsettled(
            edge, gap, "Check that the runs share their data, likelihood constants and other priors."
        )

    def _identity(self, name: str, nulls: object, seed: object) -> object:
        tree = self.stated[name].draws.tree
        arrays = [variable.values for node in tree.subtree for variable in node.data_vars.values()]
        return name, digest(*arrays), tree["posterior"].attrs, self.metadata["priors"][name], nulls, seed


def priors_by_chain(trees: Mapping[str, xr.DataTree], priors: Any) -> dict[str, Priors | None]:
    """From ``{chain: {parameter: prior}}``, or from one ``{parameter: prior}`` for whichever chains have them."""
    if priors is None or not isinstance(priors, Mapping):
        return dict.fromkeys(trees, priors)
    if all(isinstance(entry, Mapping) for entry in priors.values()):
        shares, unused = {name: priors.get(name) for name in trees}, set(priors) - set(trees)
    else:
        names = {name: Draws(tree).names for name, tree in trees.items()}
        shares = {
            n: {k: p for k, p in priors.items() if k in has or k.partition("[")[0] in has}
            for n, has in names.items()
        }
        unused = set(priors).difference(*shares.values())
    if unused:
        raise BMCError(f"priors names {sorted(unused)}, which is not among the chains or their parameters.")
    return shares

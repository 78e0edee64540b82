"""Comparing any set of models."""

import math
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any

import pymc as pm
import xarray as xr

from bmc_pymc.arguments import RandomSeed, brief, check_choice, check_positive, check_reference, seed_sequence
from bmc_pymc.backend.runtime import quiet
from bmc_pymc.engine.chains import Settings
from bmc_pymc.errors import BMCError
from bmc_pymc.methods.compare.best_fits import nested_pairs
from bmc_pymc.methods.compare.chains import Chains, priors_by_chain
from bmc_pymc.methods.compare.estimates import NETWORK, checked_edges, details_table, estimate_fields
from bmc_pymc.methods.compare.models import Models
from bmc_pymc.methods.compare.routes import (
    unlinked,
)
from bmc_pymc.methods.jobs import Folder, Job, run_jobs, seed_identity
from bmc_pymc.methods.nesting import Nested, Nesting, declared_nestings, fixed_by_nesting
from bmc_pymc.methods.partial_results import (
    reference_and_priors,
    refusals_among,
    result_or_raise,
    run_without_refused,
)
from bmc_pymc.model.members import subject_of
from bmc_pymc.model.subject import PriorPotentials, Subject, subjects_of
from bmc_pymc.model.subsets import Subset, Subsets
from bmc_pymc.progress import progress
from bmc_pymc.results.comparison import MAX_MODELS, Comparison
from bmc_pymc.results.mixing import checked_fixed
from bmc_pymc.results.outcome import Outcome
from bmc_pymc.results.probabilities import ModelPriors, model_prior_series
from bmc_pymc.unsaved import Unsaved

_BRIDGE_TARGET = 0.005
"""The default errors in ln B: by bridge sampling, in a large family of subsets, and by kernel ratios."""
_BULK_TARGET = 0.015
_KDE_TARGET = 0.02


def compare(
    models: Mapping[str, pm.Model] | Mapping[str, xr.DataTree],
    *,
    method: str | None = None,
    reference: str | None = None,
    model_priors: ModelPriors = None,
    nested: Nested | None = None,
    fixed: Mapping[str, Mapping[str, Any]] | None = None,
    traces: Mapping[str, xr.DataTree] | None = None,
    prior_potentials: PriorPotentials = None,
    priors: Mapping[str, Any] | None = None,
    same_data: bool = False,
    target_error: float | None = None,
    draws: int = 1000,
    tune: int | None = None,
    chains: int = 4,
    cores: int | None = None,
    target_accept: float = 0.8,
    executor: Executor | None = None,
    checkpoint: Folder = None,
    random_seed: RandomSeed = None,
    progressbar: bool = True,
) -> Comparison:
    """Return the Bayes factors and posterior probabilities of several models of the same data.

    Each model is checked, searched for modes, sampled as in `sample`, and integrated.

    Parameters
    ----------
    models : dict
        By name, either PyMC or Bambi models, or chains from `read_chain`. It may be the result of `subsets`
        or of `cosmology.model_space`.
    method : {None, "bridge", "savage_dickey"}
        ``"bridge"`` finds each model's evidence by bridge sampling (Meng & Wong 1996). ``"savage_dickey"``
        combines kernel density ratios over the nested pairs. It samples until each is precise, and integrates
        the model where a null lies beyond the draws. The default does both and reports the more precise. If
        they disagree, a third estimate decides or the call refuses.
    reference : str, optional
        The model that the others are measured against. The default is the first.
    model_priors : dict or sequence of float, optional
        The prior probability of each model. The default is that all are equal.
    nested : dict, optional
        Which models are special cases of others, as ``{null: (larger, {variable: value})}``, or with a list
        of such pairs for each null. Cosmological models and subsets know their own nesting.
    fixed : dict, optional
        The values of variables that a model lacks, as ``{model: {variable: value}}``, for `average`. Nesting
        implies them, and a term that a Bambi model lacks counts as 0.
    traces : dict, optional
        Posterior draws that you already have, by model. They are used if they pass the checks.
    prior_potentials : list of str or dict, optional
        The Potentials that belong to the prior, as one list or as a list for each model. It is required if
        the models have any Potentials.
    priors : dict, optional
        For chains, the priors that their files do not state: one dict for all, or one for each chain.
    same_data : bool
        Whether to accept chains whose files list different likelihoods as fits to the same data.
    target_error : float, optional
        The error in each ln B to work towards. The default is 0.005, or 0.015 among more than 32 subsets, or
        0.02 with ``method="savage_dickey"``.
    draws : int
        The least number of draws in each chain.
    tune : int, optional
        The least number of tuning steps in each chain.
    chains : int
        The number of chains for each model.
    cores : int, optional
        The number of cores to use. The default is all of them.
    target_accept : float
        The mean acceptance probability to which NUTS tunes its step size.
    executor : concurrent.futures.Executor, optional
        Where to run the models' fits, such as a process pool or a Dask cluster.
    checkpoint : str or path, optional
        A folder in which each finished fit is kept. A later call reuses a fit if nothing that it depends on
        has changed.
    random_seed : int or Generator, optional
        The same seed gives the same result.
    progressbar : bool
        Whether to show the progress of the work.

    Returns
    -------
    Comparison
        The evidences, probabilities, best fits and draws of the models.

    Raises
    ------
    BMCError
        If any model is refused. The others are still fitted: the error holds their comparison as ``partial``,
        and the reason for each refusal in ``failures``.

    Examples
    --------
    >>> with pm.Model() as null:
    ...     y = pm.Normal("y", 0, 1, observed=[0.5, 1.5, 2.0])
    >>> with pm.Model() as full:
    ...     y = pm.Normal("y", pm.Normal("mu", 0, 1), 1, observed=[0.5, 1.5, 2.0])
    >>> result = bmc.compare({"null": null, "full": full})
    >>> result.log_bayes_factor("full", "null"), result.probability("full")
    (1.3, 0.79)
    """
    with progress("Checking models", 1, shown=progressbar) as advance:
        plan = plan_comparison(
            models,
            method=method,
            reference=reference,
            model_priors=model_priors,
            nested=nested,
            fixed=fixed,
            traces=traces,
            prior_potentials=prior_potentials,
            priors=priors,
            same_data=same_data,
            target_error=target_error,
            random_seed=random_seed,
            draws=draws,
            tune=tune,
            chains=chains,
            cores=cores,
            target_accept=target_accept,
        )
        advance()
    finished = run_jobs(
        plan.jobs,
        "Fitting models",
        executor=executor,
        checkpoint=checkpoint,
        progressbar=progressbar,
        cores=cores,
    )
    return plan.finish(finished)


@dataclass(frozen=True)
class Plan:
    """The fits that a comparison needs, and the function that makes the comparison of their results."""

    jobs: list[Job]
    finish: Callable[[list[Any]], Comparison]


def plan_comparison(
    models: Mapping[str, Any],
    *,
    method: str | None = None,
    reference: str | None = None,
    model_priors: ModelPriors = None,
    nested: Nested | None = None,
    fixed: Mapping[str, Mapping[str, Any]] | None = None,
    traces: Mapping[str, xr.DataTree] | None = None,
    prior_potentials: PriorPotentials = None,
    priors: Mapping[str, Any] | None = None,
    same_data: bool = False,
    target_error: float | None = None,
    random_seed: RandomSeed = None,
    **sampling: Any,
) -> Plan:
    """Check the arguments of `compare` and the models, and fit nothing yet."""
    check_choice("method", method, (None, "bridge", NETWORK))
    target = check_positive("target_error", target_error) if target_error is not None else None
    settings = Settings(**sampling)
    if not isinstance(models, Mapping) or not 0 < len(models) <= MAX_MODELS:
        raise BMCError(f"models={brief(models)}: give a dict of 1 to {MAX_MODELS} named models or chains.")
    among_members: list[Nesting] = []
    if isinstance(models, Subsets):
        models, nested, among_members, target = _family(
            models, nested, target, apart=bool(method == NETWORK or traces)
        )
    declared = declared_nestings(nested, models)
    names = list(dict.fromkeys([*models, *(nesting.null for nesting in declared)]))
    reference = check_reference(reference, names)
    prior_series = model_prior_series(model_priors, names)
    checked_fixed(fixed, names)
    root = seed_sequence(random_seed)
    kde_target = (target or _KDE_TARGET) if method == NETWORK else None

    are_chains = _are_chains(models, traces, prior_potentials, priors, same_data)
    if (
        not are_chains
        and traces is not None
        and not (isinstance(traces, Mapping) and set(traces) <= set(models))
    ):
        raise BMCError(f"traces must be a dict whose keys are among the models, {list(models)[:30]}.")
    refusals: dict[str, BMCError] = {}

    def prepare() -> tuple[Models | Chains, list[Nesting], dict[str, list[Nesting]], list[Job]]:
        candidates: Models | Chains
        if are_chains:
            own_priors = _without(refusals, priors_by_chain(models, priors))
            own_priors = {name: each for name, each in own_priors.items() if each is not None}
            candidates = Chains(_without(refusals, models), own_priors, root, same_data)
        else:
            candidates = Models(
                subjects=_without(refusals, subjects),
                traces=_without(refusals, traces or {}),
                settings=settings,
                target_error=(kde_target / 2 if kde_target else target or _BRIDGE_TARGET) / math.sqrt(2),
                kde_target=kde_target,
                root=root,
            )
        nestings = candidates.nestings(_between_others(refusals, declared))
        if method == NETWORK and not refusals:
            _require_nested(names, nestings)
        tested = [n for n in nestings if method != "bridge" and candidates.testable(n)]
        nulls = {name: [nesting for nesting in tested if nesting.larger == name] for name in models}
        return candidates, nestings, nulls, candidates.jobs(nestings, nulls, seed_identity(random_seed, root))

    def conclude(outcomes: Mapping[str, Outcome]) -> Comparison:
        kept, links = _without(refusals, outcomes), _between_others(refusals, nestings)
        # A null that has no chain of its own is kept as long as a model that contains it is kept.
        rest = [name for name in names if name in kept or any(name == link.null for link in links)]
        # A refused model may have been the link between the others, which their evidences then replace.
        severed = refusals and unlinked(rest, [(link.null, link.larger) for link in links])
        edges = checked_edges(candidates, links, nulls, kept, kde_target)
        estimates = estimate_fields(rest, kept, edges, None if severed else method, candidates.route)
        carried, stated = candidates.fixed, fixed or {}
        all_fixed = fixed_by_nesting(
            {name: {**carried.get(name, {}), **stated.get(name, {})} for name in names}, declared
        )
        groups = {
            group: [name for name in members if name in rest] for group, members in candidates.groups.items()
        }
        metadata = {"random_seed": root.entropy, "method": method or "default", **candidates.metadata}
        if refusals:
            metadata["failures"] = {name: str(error) for name, error in refusals.items()}
        odds = reference_and_priors(rest, reference, prior_series)
        return Comparison(
            **estimates,
            **odds,
            best_fits={name: outcome.best_fit for name, outcome in kept.items() if outcome.best_fit},
            nested_pairs=nested_pairs(subjects, kept, links + among_members, odds["reference"]),
            traces={name: outcome.trace for name, outcome in kept.items()},
            fixed={name: all_fixed[name] for name in rest},
            groups={group: members for group, members in groups.items() if members},
            details=details_table(kept, absolute=not candidates.cancelled),
            metadata=metadata,
            sources=Unsaved({name: subject.model for name, subject in subjects.items()}),
        )

    def finish(finished: list[Any]) -> Comparison:
        outcomes = dict(zip(_without(refusals, models), finished, strict=True))
        refusals.update(refusals_among(outcomes.items()))
        with quiet():
            result = run_without_refused(refusals, models, lambda: conclude(outcomes))
        return result_or_raise(refusals, lambda: result)

    with quiet():
        subjects = {} if are_chains else _subjects(models, prior_potentials, refusals)
        candidates, nestings, nulls, jobs = run_without_refused(refusals, models, prepare)
    return Plan(jobs, finish)


def _family(
    family: Subsets, nested: Any, target: float | None, *, apart: bool
) -> tuple[Mapping[str, Any], Nested | None, list[Nesting], float | None]:
    """Return a family's models, their ``nested=``, any nestings for Wilks's theorem alone, and the target.

    The members share one compiled program, unless they are needed ``apart``, each as a PyMC model.
    """
    if apart or nested:
        return family, {**family.nested, **(nested or {})}, [], target
    members = family.members
    if next(iter(members.values())).in_bulk:
        return members, None, [], target or _BULK_TARGET
    return members, None, declared_nestings(family.nested, members), target


def _are_chains(
    models: Mapping[str, Any], traces: object, prior_potentials: object, priors: object, same_data: bool
) -> bool:
    """Return whether these are chains and not PyMC models, and refuse the other kind's arguments."""
    chains = [isinstance(model, xr.DataTree) for model in models.values()]
    if all(chains):
        if traces is not None or prior_potentials is not None:
            raise BMCError("traces= and prior_potentials= are for PyMC models, and these are chains.")
    elif any(chains):
        raise BMCError(
            "models mixes PyMC models with chains or traces. Give only models, with any traces of theirs "
            "in traces=, or only chains."
        )
    elif priors is not None or same_data:
        raise BMCError("priors= is for chains, as is same_data=: a PyMC model holds its own priors and data.")
    return all(chains)


def _subjects(
    models: Mapping[str, Any], prior_potentials: Any, refusals: dict[str, BMCError]
) -> dict[str, Subject]:
    if all(isinstance(model, Subset) for model in models.values()):
        return {name: subject_of(model, prior_potentials) for name, model in models.items()}
    return subjects_of(models, prior_potentials, refusals)


def _without[Value](refused: Collection[str], by_model: Mapping[str, Value]) -> dict[str, Value]:
    return {name: value for name, value in by_model.items() if name not in refused}


def _between_others(refused: Collection[str], nestings: list[Nesting]) -> list[Nesting]:
    return [nesting for nesting in nestings if nesting.null not in refused and nesting.larger not in refused]


def _require_nested(names: list[str], nestings: list[Nesting]) -> None:
    if apart := unlinked(names, [(nesting.null, nesting.larger) for nesting in nestings]):
        raise BMCError(
            f"method='savage_dickey' needs nested models, but nothing links {apart[:10]} to {names[0]!r}. "
            "Say how they nest with nested=, add a model that they share, or leave out method=."
        )

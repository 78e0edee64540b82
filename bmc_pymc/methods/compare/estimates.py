"""From the models' outcomes to the estimates that a comparison reports."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from bmc_pymc.errors import UnreliableEstimateError, naming
from bmc_pymc.methods.compare.chains import Chains
from bmc_pymc.methods.compare.models import Models
from bmc_pymc.methods.compare.routes import (
    Edge,
    disagreement,
    edge_covariance,
    evidence_route,
    exact_edge,
    most_precise,
    network_route,
    unlinked,
)
from bmc_pymc.methods.nesting import Nesting
from bmc_pymc.results.outcome import Outcome

NETWORK = "savage_dickey"


def checked_edges(
    candidates: Models | Chains,
    nestings: list[Nesting],
    nulls: Mapping[str, list[Nesting]],
    outcomes: Mapping[str, Outcome],
    kde_target: float | None,
) -> list[Edge]:
    """Return a Savage–Dickey ratio for each nesting that has one, after checking it against the evidences.

    With a ``kde_target``, the difference of the evidences replaces any kernel ratio whose error is over twice
    that target.
    """
    edges = []
    for nesting in nestings:
        slot = next((n for n, each in enumerate(nulls[nesting.larger]) if each is nesting), None)
        if slot is None and not nesting.declared and kde_target is None:
            continue
        edge = candidates.edge(nesting, slot, outcomes)
        if edge is not None and (gap := disagreement(edge, outcomes)):
            with naming(nesting.larger):
                candidates.settle(edge, gap, outcomes)
            edge = None
        vague = edge is None or edge_covariance([edge], outcomes)[0, 0] > (2 * (kde_target or 0)) ** 2
        if vague and kde_target is not None and isinstance(candidates, Models):
            edge = exact_edge(nesting.null, nesting.larger, outcomes)
        if edge is not None:
            edges.append(edge)
    return edges


def estimate_fields(
    names: list[str], outcomes: Mapping[str, Outcome], edges: list[Edge], method: str | None, route: str
) -> dict[str, Any]:
    """Return the fields of the `Comparison` that hold ln Z, by each route and as it is reported."""
    fields: dict[str, Any] = {}
    network = None
    if edges:
        network, fields["edges"], fields["loops"] = network_route(names, edges, outcomes)
    whole = evidence_route({} if method == NETWORK else outcomes)
    with_evidence = list(whole.log_z.index)
    links = [(edge.null, edge.larger) for edge in edges] + [
        (with_evidence[0], name) for name in with_evidence
    ]
    anchor = (with_evidence or names)[0]
    if apart := unlinked([anchor, *(name for name in names if name != anchor)], links):
        reasons = " ".join(reason for outcome in outcomes.values() for reason in outcome.refusals)
        with naming(apart[0]):
            raise UnreliableEstimateError(
                f"Neither evidences nor Savage–Dickey ratios link {apart[:10]} to {anchor!r}. "
                + (reasons or "Their runs must state the same priors for the parameters that they share.")
            )
    log_z, covariance, taken = most_precise(names, whole, network)
    methods = {name: o.evidence.method for name, o in outcomes.items() if o.evidence} | dict.fromkeys(
        taken, NETWORK
    )
    routes = {NETWORK: network, route: whole if with_evidence else None}
    routes = {name: each for name, each in routes.items() if each is not None}
    return fields | {"log_z": log_z, "covariance": covariance, "methods": methods, "routes": routes}


def details_table(outcomes: Mapping[str, Outcome], *, absolute: bool) -> pd.DataFrame:
    """Return each model's diagnostics. Unless ``absolute``, ln Z is arbitrary and is left out."""
    rows = {}
    for name, outcome in outcomes.items():
        evidence = asdict(outcome.evidence) if outcome.evidence else {}
        evidence["log_z_error"] = evidence.get("error", np.nan)
        kept = ["mean_log_likelihood", "effective_parameters", "search_resolution", "basin_resolution"]
        if absolute:
            kept += ["log_z", "log_z_error", "kl_divergence"]
        rows[name] = {key: evidence[key] for key in kept if key in evidence} | outcome.details
    return pd.DataFrame.from_dict(rows, orient="index", dtype=float)

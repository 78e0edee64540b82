"""The result of comparing models."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import chdtrc, logsumexp

from bmc_pymc.arguments import brief, check_choice
from bmc_pymc.errors import BMCError
from bmc_pymc.results import journal
from bmc_pymc.results.frequentist import BestFit, fit_table
from bmc_pymc.results.probabilities import (
    ModelPriors,
    Probabilities,
    model_prior_series,
    numbers_by_model,
)
from bmc_pymc.results.tables import ROWS_SHOWN, Displayed, TextTable, data_scaled_note, with_error
from bmc_pymc.unsaved import Unsaved

JEFFREYS = {"weak": 1.0, "moderate": 2.5, "strong": 5.0}
"""The size of ln B at which each grade of evidence starts (Trotta 2008)."""
MAX_MODELS = 5000
"""The covariance is dense, so memory grows as the square of the number of models."""


def jeffreys_label(log_bayes_factor: float) -> str:
    """Return the Jeffreys grade of a ln B, such as "inconclusive", "weak for" or "strong against"."""
    if math.isnan(log_bayes_factor):
        return ""
    grades = [grade for grade, start in JEFFREYS.items() if abs(log_bayes_factor) >= start]
    return f"{grades[-1]} {'for' if log_bayes_factor > 0 else 'against'}" if grades else "inconclusive"


@dataclass(frozen=True, kw_only=True, eq=False)
class Route:
    """The values of ln Z that one method found by itself. It need not reach every model."""

    log_z: pd.Series
    covariance: np.ndarray
    component: pd.Series
    """Differences in ln Z are defined only between models with the same value here."""

    def relative_to(self, reference: str) -> pd.DataFrame:
        """Return ``delta_log_z`` and ``error`` for the models that this route links to the reference."""
        if reference not in self.log_z.index:
            return pd.DataFrame(columns=["delta_log_z", "error"], dtype=float)
        linked = self.component[self.log_z.index] == self.component[reference]
        return _differences(self.log_z, self.covariance, reference)[linked]


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Comparison(Displayed):
    """The Bayes factors and posterior probabilities of a set of models, as `compare` returns them.

    Errors are one standard deviation. `table` has the main results.

    Attributes
    ----------
    log_z : Series
        ln Z by model, up to a constant that all the models share.
    covariance : ndarray
        The covariance of ``log_z``, which may be singular.
    reference : str
        The model that the others are measured against.
    model_priors : Series
        The prior probabilities of the models, which sum to 1.
    traces : dict
        The posterior draws of each model.
    fixed : dict
        For each model, the values of the variables or elements that it does not vary.
    groups : dict
        The models that make up each hypothesis, such as "flat".
    methods : dict
        The method behind each model's ln Z.
    routes : dict
        What each method found by itself.
    details : DataFrame
        By model, where they are known: its own ln Z, the mean ln L, the Kullback–Leibler divergence and the
        sampler's diagnostics.
    edges : DataFrame
        The Savage–Dickey ratios, with a row for each nested pair.
    loops : dict
        The ``chi2`` and ``dof`` of the disagreement between different paths through ``edges``.
    best_fits : dict
        The `BestFit` of each model.
    nested_pairs : DataFrame
        Each ``null`` inside a ``larger`` model, their ``dof``, and any ``obstacle`` to Wilks's theorem.
    metadata : dict
        The seed, the names of the data and the priors.
    sources : Unsaved
        The PyMC models by name, for `Average.predict`. No file or pickle holds them.

    Examples
    --------
    >>> result = bmc.Comparison.from_log_z({"null": 0.0, "full": 1.5}, errors=0.01)
    >>> result.table["jeffreys"].to_dict()
    {'null': 'reference', 'full': 'weak for'}
    """

    log_z: pd.Series
    covariance: np.ndarray
    reference: str
    model_priors: pd.Series
    traces: dict[str, xr.DataTree] = field(default_factory=dict)
    fixed: dict[str, dict[str, Any]] = field(default_factory=dict)
    groups: dict[str, list[str]] = field(default_factory=dict)
    methods: dict[str, str] = field(default_factory=dict)
    routes: dict[str, Route] = field(default_factory=dict)
    details: pd.DataFrame = field(default_factory=pd.DataFrame)
    edges: pd.DataFrame = field(
        default_factory=lambda: pd.DataFrame(columns=["null", "larger", "log_b01", "error", "method"])
    )
    loops: dict[str, float] = field(default_factory=dict)
    best_fits: dict[str, BestFit] = field(default_factory=dict)
    nested_pairs: pd.DataFrame = field(default_factory=pd.DataFrame)
    metadata: dict[str, Any] = field(default_factory=dict)
    sources: Unsaved = field(default_factory=Unsaved)

    def __post_init__(self) -> None:
        names = self.models
        _check_names(names)
        numbers_by_model("log_z", self.log_z, names)
        if np.shape(self.covariance) != (len(names),) * 2 or not np.isfinite(self.covariance).all():
            raise BMCError(f"covariance: give a finite {len(names)} × {len(names)} matrix.")
        check_choice("reference", self.reference, names)
        if list(self.model_priors.index) != names or not math.isclose(self.model_priors.sum(), 1):
            object.__setattr__(self, "model_priors", model_prior_series(self.model_priors, names))
        for group, members in self.groups.items():
            if unknown := set(members).difference(names):
                raise BMCError(f"groups[{group!r}]: {brief(unknown)} are not among {brief(names)}.")

    @classmethod
    def from_log_z(
        cls,
        log_z: Mapping[str, float] | pd.Series,
        *,
        errors: Mapping[str, float] | Sequence[float] | float = 0.0,
        reference: str | None = None,
        model_priors: ModelPriors = None,
        **fields: Any,
    ) -> Self:
        """Make a comparison from values of ln Z that were found elsewhere.

        Parameters
        ----------
        log_z : dict or Series
            ln Z by model.
        errors : float, dict or sequence of float
            The independent errors of ln Z, as one for all the models or one for each.
        reference : str, optional
            The model that the others are measured against. The default is the first.
        model_priors : dict or sequence of float, optional
            The prior probability of each model. The default is that all are equal.
        **fields
            Any other attributes, such as ``traces``, ``fixed`` and ``groups``.

        Returns
        -------
        Comparison
            The comparison of those models.

        Examples
        --------
        >>> bmc.Comparison.from_log_z({"null": -12.0, "full": -10.5}).log_bayes_factor("full", "null")
        1.5
        """
        if not isinstance(log_z, Mapping | pd.Series):
            raise BMCError(f"log_z={brief(log_z)}: give a dict from model name to ln Z.")
        names = list(log_z.keys())
        _check_names(names)
        spread = numbers_by_model("errors", [errors] * len(names) if np.isscalar(errors) else errors, names)
        if spread.min() < 0:
            raise BMCError(f"errors={brief(errors)}: a standard deviation cannot be negative.")
        return cls(
            log_z=numbers_by_model("log_z", log_z, names),
            covariance=np.diag(spread.to_numpy() ** 2),
            reference=names[0] if reference is None else reference,
            model_priors=model_prior_series(model_priors, names),
            **fields,
        )

    @property
    def models(self) -> list[str]:
        """The models' names, in the order given."""
        return list(self.log_z.index)

    @cached_property
    def probabilities(self) -> Probabilities:
        """The posterior probabilities as arrays, in the order of `models`."""
        return Probabilities(self.log_z.to_numpy(float), self.covariance, self.model_priors.to_numpy(float))

    @property
    def table(self) -> pd.DataFrame:
        """The main results, with a row for each model. ``delta_log_z`` is ln Z less the reference's."""
        table = _differences(self.log_z, self.covariance, self.reference)
        table["probability"] = self.probabilities.values
        table["probability_error"] = self.probabilities.errors
        table["prior"] = self.model_priors
        table["jeffreys"] = table["delta_log_z"].map(jeffreys_label)
        table.loc[self.reference, "jeffreys"] = "reference"
        table["method"] = [self.methods.get(name, "") for name in table.index]
        if len(self.routes) > 1:
            for name, route in self.routes.items():
                table = table.join(route.relative_to(self.reference).add_prefix(f"{name}_"))
        if "max_log_likelihood" in self.details:
            table = table.join(self.fit_table[["delta_chi2", "sigma"]])
        return table.rename_axis("model")

    @property
    def fit_table(self) -> pd.DataFrame:
        """The frequentist view: one row for each model, from its global best fit within its prior.

        ``chi2`` is followed by that of each data set. ``delta_chi2``, ``delta_aic`` and ``delta_dic`` are
        measured from the reference. ``dof``, ``p_value`` and ``sigma`` are for a model that is nested in the
        reference or holds it. Where Wilks's theorem fails they are NaN, and ``note`` says why.
        """
        return fit_table(self.models, self.reference, self.best_fits, self.details, self.nested_pairs)

    @property
    def display_names(self) -> dict[str, str]:
        """How figures and LaTeX write those models and data sets that have a typeset name."""
        return dict(self.metadata.get("display_names", {}))

    def has_variable(self, model: str, name: str) -> bool:
        """Return whether a model samples, derives or fixes a variable.

        Parameters
        ----------
        model : str
            The model.
        name : str
            The variable. For an element such as ``"b[2]"``, having the whole array counts.

        Returns
        -------
        bool
            Whether the model's trace or its fixed values have that name.

        Examples
        --------
        >>> bmc.Comparison.from_log_z({"null": 0.0}, fixed={"null": {"b": 0.0}}).has_variable("null", "b")
        True
        """
        trace = self.traces.get(model)
        known = [*(trace["posterior"].data_vars if trace else ()), *self.fixed.get(model, {})]
        return name in known or name.partition("[")[0] in known

    @property
    def group_table(self) -> pd.DataFrame:
        """A row for each group, with its inclusion ln B, which is NaN if no model lies outside it."""
        rows = []
        for members in self.groups.values():
            inside = self.log_z.index.isin(members)
            factor, error = self._inclusion(inside)
            probability = math.exp(self._log_probability(inside)), self.probabilities.error_of(inside)
            rows.append(
                (*probability, self.model_priors[inside].sum(), factor, error, jeffreys_label(factor))
            )
        columns = ["probability", "probability_error", "prior", "log_bayes_factor", "error", "jeffreys"]
        return pd.DataFrame(rows, index=pd.Index(list(self.groups), name="group"), columns=columns)

    def probability(self, models: str | Iterable[str]) -> float:
        """Return the posterior probability that the true model is among some models.

        Parameters
        ----------
        models : str or list of str
            A model, a group, or a list of either.

        Returns
        -------
        float
            The sum of their probabilities.

        Examples
        --------
        >>> result = bmc.Comparison.from_log_z({"null": 0.0, "full": 1.5}, errors=0.01)
        >>> result.probability("full")
        0.818
        """
        return math.exp(self.log_probability(models))

    def log_probability(self, models: str | Iterable[str]) -> float:
        """Return ln of `probability`, which stays finite where that rounds to 0.

        Parameters
        ----------
        models : str or list of str
            A model, a group, or a list of either.

        Returns
        -------
        float
            The natural logarithm of their probability.

        Examples
        --------
        >>> bmc.Comparison.from_log_z({"null": 0.0, "full": 1000.0}).log_probability("null")
        -1000.0
        """
        return self._log_probability(self._mask(models))

    def probability_error(self, models: str | Iterable[str]) -> float:
        """Return the error of `probability`.

        Parameters
        ----------
        models : str or list of str
            A model, a group, or a list of either.

        Returns
        -------
        float
            The error that follows from those of ln Z.

        Examples
        --------
        >>> result = bmc.Comparison.from_log_z({"null": 0.0, "full": 1.5}, errors=0.01)
        >>> result.probability_error("full")
        0.0021
        """
        return self.probabilities.error_of(self._mask(models))

    def log_bayes_factor(self, a: str, b: str) -> float:
        """Return ln of the Bayes factor of one model over another.

        Parameters
        ----------
        a, b : str
            The two models.

        Returns
        -------
        float
            ln Z(a) − ln Z(b), which is positive if the data favour ``a``.

        Examples
        --------
        >>> result = bmc.Comparison.from_log_z({"null": 0.0, "full": 1.5}, errors=0.01)
        >>> result.log_bayes_factor("full", "null")
        1.5
        """
        names = self.models
        return float(self.log_z[check_choice("a", a, names)] - self.log_z[check_choice("b", b, names)])

    def log_bayes_factor_error(self, a: str, b: str) -> float:
        """Return the error of `log_bayes_factor`.

        Parameters
        ----------
        a, b : str
            The two models.

        Returns
        -------
        float
            The error, allowing for the correlation between the two values of ln Z.

        Examples
        --------
        >>> result = bmc.Comparison.from_log_z({"null": 0.0, "full": 1.5}, errors=0.01)
        >>> result.log_bayes_factor_error("full", "null")
        0.014
        """
        errors = _differences(self.log_z, self.covariance, check_choice("b", b, self.models))["error"]
        return float(errors[check_choice("a", a, self.models)])

    def inclusion_log_bayes_factor(
        self, models: str | Iterable[str], *, matched: bool = False
    ) -> tuple[float, float]:
        """Return ln of the posterior odds on some models against the rest, over their prior odds.

        Parameters
        ----------
        models : str or list of str
            A model, a group such as a term of `subsets`, or a list of either.
        matched : bool
            Whether to count only pairs of models that differ in this one group. A main effect then gets no
            credit for the interactions that need it.

        Returns
        -------
        tuple of float
            The inclusion ln B and its error.

        Examples
        --------
        >>> result = bmc.Comparison.from_log_z({"flat": 0.0, "open": -2.0, "closed": -2.0})
        >>> result.inclusion_log_bayes_factor(["open", "closed"])
        (-2.0, 0.0)
        """
        result = (self._matched(models) if matched else self)._inclusion(self._mask(models))
        if math.isnan(result[0]):
            raise BMCError(
                f"models={brief(models)} hold all or none of the prior probability, so there are no odds. "
                "Leave some on each side."
            )
        return result

    def expand(self, models: str | Iterable[str]) -> list[str]:
        """Return the models that some names of models and groups stand for.

        Parameters
        ----------
        models : str or list of str
            A model, a group, or a list of either.

        Returns
        -------
        list of str
            The models, each once.

        Examples
        --------
        >>> groups = {"curved": ["open", "closed"]}
        >>> bmc.Comparison.from_log_z({"flat": 0, "open": -2, "closed": -2}, groups=groups).expand("curved")
        ['open', 'closed']
        """
        known = set(self.log_z.index)
        chosen: list[str] = []
        for name in [models] if isinstance(models, str) or not isinstance(models, Iterable) else models:
            if not isinstance(name, str) or (name not in known and name not in self.groups):
                check_choice("models", name, [*self.groups, *self.models])
            members = self.groups.get(name, [name])
            if name in known and list(members) != [name]:
                raise BMCError(f"models={name!r} names both a model and a group. Rename one of them.")
            chosen.extend(members)
        return list(dict.fromkeys(chosen))

    def reweight(self, model_priors: ModelPriors) -> Self:
        """Return the same comparison under other prior model probabilities.

        Parameters
        ----------
        model_priors : dict or sequence of float
            A number for each model. They are scaled to sum to 1, and None makes them equal.

        Returns
        -------
        Comparison
            A new result. Nothing is fitted again.

        Examples
        --------
        >>> result = bmc.Comparison.from_log_z({"null": 0.0, "full": 1.5}, errors=0.01)
        >>> result.reweight({"null": 9, "full": 1}).probability("full")
        0.332
        """
        return replace(self, model_priors=model_prior_series(model_priors, self.models))

    def with_reference(self, reference: str) -> Self:
        """Return the same comparison with ``delta_log_z`` measured from another model.

        Parameters
        ----------
        reference : str
            The new reference model.

        Returns
        -------
        Comparison
            A new result.

        Examples
        --------
        >>> result = bmc.Comparison.from_log_z({"null": 0.0, "full": 1.5}, errors=0.01)
        >>> result.with_reference("full").table["delta_log_z"].to_dict()
        {'null': -1.5, 'full': 0.0}
        """
        return replace(self, reference=reference)

    def to_latex(self) -> str:
        """Return the table of models as LaTeX, rounded as a journal would print it.

        Returns
        -------
        str
            A ``tabular`` that needs no package.

        Examples
        --------
        >>> result = bmc.Comparison.from_log_z({"null": 0.0, "full": 1.5}, errors=0.01)
        >>> result.to_latex().startswith(r"\\begin{tabular}")
        True
        """
        table, names = self.table, self.display_names
        columns = {
            "model": [names.get(name, name) for name in table.index],
            "Δln Z": map(journal.log_factor, table["delta_log_z"], table["error"]),
            "probability": map(journal.probability, table["probability"]),
        }
        return self._model_cells(table, columns, methods=False).latex()

    def _mask(self, models: str | Iterable[str]) -> np.ndarray:
        return self.log_z.index.isin(self.expand(models))

    def _matched(self, group: str | Iterable[str]) -> Self:
        """Return the comparison with no prior probability for any model that lacks a match."""
        group = str(check_choice("models", group, list(self.groups)))
        others = [set(members) for name, members in self.groups.items() if name != group]
        rest = {name: tuple(name in members for members in others) for name in self.models}
        inside = set(self.groups[group])
        paired = {rest[name] for name in inside} & {rest[name] for name in rest if name not in inside}
        priors = self.model_priors * [rest[name] in paired for name in self.models]
        if not priors.any():
            raise BMCError(f"No two models differ in {group!r} alone, so there are no matched models.")
        return self.reweight(priors)

    def _log_probability(self, inside: np.ndarray) -> float:
        return min(float(logsumexp(self.probabilities.logs[inside])), 0.0)

    def _inclusion(self, inside: np.ndarray) -> tuple[float, float]:
        """Return the inclusion ln B of a mask of models and its error, or NaN if one side has no prior."""
        contested = self.model_priors[inside].any() and self.model_priors[~inside].any()
        return self.probabilities.log_bayes_factor(inside) if contested else (math.nan, math.nan)

    def _report(self) -> list[TextTable | str]:
        table = self.table
        title = f"Δln Z is ln Z less that of {self.reference}."
        if len(table) > ROWS_SHOWN:
            title += f" These are the {ROWS_SHOWN} most probable of {len(table):,} models; see .table."
            table = table.iloc[np.argsort(-self.probabilities.logs, kind="stable")[:ROWS_SHOWN]]
        first = {
            "model": table.index,
            "Δln Z": map(with_error, table["delta_log_z"], table["error"]),
            "probability": map(with_error, table["probability"], table["probability_error"]),
        }
        parts: list[TextTable | str] = [title, self._model_cells(table, first, methods=bool(self.methods))]
        notes = self.fit_table["note"][table.index] if self.best_fits else pd.Series()
        parts += [f"{', '.join(each.index)}: {note}" for note, each in notes.groupby(notes) if note]
        if len(self.routes) > 1:
            columns = [map(with_error, table[f"{r}_delta_log_z"], table[f"{r}_error"]) for r in self.routes]
            header = ["model", *(f"Δln Z, {route}" for route in self.routes)]
            parts.append(TextTable(header, list(zip(table.index, *columns, strict=True))))
        if len(self.groups) > ROWS_SHOWN:
            parts.append(
                f"These are the first {ROWS_SHOWN} of {len(self.groups):,} groups; see .group_table."
            )
        if self.groups:
            parts.append(self._group_cells())
        if dof := self.loops.get("dof"):
            chi2 = self.loops["chi2"]
            closure = f"χ² = {chi2:.1f} on {dof:g} degrees of freedom (p = {chdtrc(dof, chi2):.2g})"
            parts.append(f"Savage–Dickey loops close with {closure}.")
        if scaled := self.metadata.get("data_scaled"):
            parts.append(data_scaled_note(scaled))
        return parts

    def _model_cells(self, table: pd.DataFrame, first: Mapping[str, Any], *, methods: bool) -> TextTable:
        columns = {
            **first,
            "prior": map("{:.3g}".format, table["prior"]),
            "evidence": table["jeffreys"],
        }
        for heading, name in ("Δχ²", "delta_chi2"), ("σ", "sigma"):
            if name in table and table[name].notna().any():
                columns[heading] = map(journal.fixed, table[name])
        if methods:
            columns["method"] = table["method"]
        return TextTable(list(columns), list(zip(*columns.values(), strict=True)))

    def _group_cells(self) -> TextTable:
        rows = [
            (name, with_error(probability, spread), f"{prior:.3g}", with_error(factor, error), label)
            for name, probability, spread, prior, factor, error, label in self.group_table.itertuples()
        ]
        return TextTable(["group", "probability", "prior", "inclusion ln B", "evidence"], rows[:ROWS_SHOWN])


def _check_names(names: list[str]) -> None:
    if not 0 < len(names) <= MAX_MODELS:
        raise BMCError(f"There are {len(names):,} models. Give from 1 to {MAX_MODELS:,}.")
    if len(set(names)) < len(names) or not all(isinstance(name, str) for name in names):
        raise BMCError(f"The models are named {brief(names)}. Give each a string of its own.")


def _differences(log_z: pd.Series, covariance: np.ndarray, reference: str) -> pd.DataFrame:
    at = log_z.index.get_loc(reference)
    variances = (np.diag(covariance) - covariance[at]) - (covariance[:, at] - covariance[at, at])
    return pd.DataFrame({"delta_log_z": log_z - log_z[reference], "error": np.sqrt(variances.clip(0))})

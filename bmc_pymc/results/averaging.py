"""Posteriors averaged over models (Vardanyan, Trotta & Silk 2011, eqs. 5 and 13)."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bmc_pymc.arguments import RandomSeed, brief, check_names, check_probability, seed_sequence
from bmc_pymc.draws import Draws
from bmc_pymc.errors import BMCError, UnreliableEstimateError
from bmc_pymc.results.comparison import Comparison
from bmc_pymc.results.mixing import curve_components, mixed_idata, restrict
from bmc_pymc.results.mixture import Component, Mixture
from bmc_pymc.results.probabilities import ModelPriors
from bmc_pymc.results.shared_variables import Fixed, SharedVariable, Variables, draws_of
from bmc_pymc.results.tables import Displayed, TextTable, with_error

type Value = float | xr.DataArray
type Names = str | Sequence[str] | None

_SUMMARY = [
    "mean",
    "mean_error",
    "sd",
    "median",
    "lower",
    "lower_error",
    "upper",
    "upper_error",
    "point_mass",
    "note",
]
_ROWS_SHOWN = 20


def average(
    result: Comparison,
    *,
    models: Names = None,
    fixed: Fixed | None = None,
    model_priors: ModelPriors = None,
    var_names: Names = None,
    group: str = "posterior",
) -> "Average":
    """Average the models' posteriors, each weighted by its posterior probability.

    A model that fixes a variable contributes a point mass at that value (Vardanyan, Trotta & Silk 2011, eqs.
    5 and 13).

    Parameters
    ----------
    result : Comparison
        What `compare` returns.
    models : str or list of str, optional
        The models or groups to average over. The default is all of them.
    fixed : dict, optional
        The values of variables that a model lacks, as ``{model: {variable: value}}``, in addition to those
        that the comparison knows.
    model_priors : dict or sequence of float, optional
        Prior model probabilities, in place of the comparison's.
    var_names : str or list of str, optional
        The variables to average. The default is every one that each model either has or fixes.
    group : str
        The group of the traces to average, such as "posterior_predictive" or "predictions".

    Returns
    -------
    Average
        The averaged posterior.

    Examples
    --------
    >>> idata = az.from_dict({"posterior": {"mu": np.random.default_rng(1).normal(1, 0.5, (4, 2000))}})
    >>> result = bmc.Comparison.from_log_z(
    ...     {"null": 0.0, "full": 1.3}, traces={"full": idata}, fixed={"null": {"mu": 0.0}}
    ... )
    >>> averaged = bmc.average(result)
    >>> averaged.mean("mu"), averaged.point_masses("mu")
    (0.8, {0.0: 0.214})
    """
    if not isinstance(result, Comparison):
        raise BMCError(
            f"result is a {type(result).__name__}. Pass what bmc.compare(models) returns; it takes the draws "
            "that you already have as traces=."
        )
    if not isinstance(group, str):
        raise BMCError(f"group={brief(group)}: name a group of the traces, such as 'posterior_predictive'.")
    comparison = restrict(result, models, model_priors, fixed, parameters=group == "posterior")
    averaged = Average(comparison=comparison, var_names=_listed(var_names), group=group)
    for name in averaged.names:
        averaged.variable(name)
    return averaged


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Average(Displayed):
    """A model-averaged posterior, with exact weights and point masses, as `average` returns it.

    Errors are one standard deviation. They come from the draws, with their autocorrelation, and from the
    errors of ln Z.

    Attributes
    ----------
    comparison : Comparison
        The models that are averaged over.
    var_names : list of str or None
        The variables that were asked for, if any were.
    group : str
        The group of the traces that is averaged.

    Examples
    --------
    >>> fixed = {"low": {"b": 0.0}, "high": {"b": 2.0}}
    >>> averaged = bmc.average(bmc.Comparison.from_log_z({"low": 0.0, "high": 0.0}, fixed=fixed))
    >>> averaged.weights.to_dict()
    {'low': 0.5, 'high': 0.5}
    """

    comparison: Comparison
    var_names: list[str] | None = None
    group: str = "posterior"

    @property
    def weights(self) -> pd.Series:
        """Each model's probability among those averaged."""
        return pd.Series(self.comparison.probabilities.values, self.comparison.log_z.index, name="weight")

    @property
    def names(self) -> list[str]:
        """The variables that `summary` and `to_datatree` cover by default."""
        return list(self._variables.shared_names if self.var_names is None else self.var_names)

    def variable(self, name: str) -> SharedVariable:
        """Return a variable with its elements matched across the models.

        Parameters
        ----------
        name : str
            A variable, or an element such as ``"b[2]"``.

        Returns
        -------
        SharedVariable
            Its ``layout`` is a DataArray with the variable's dimensions, coordinates and attributes.

        Examples
        --------
        >>> fixed = {"low": {"b": 0.0}, "high": {"b": 2.0}}
        >>> averaged = bmc.average(bmc.Comparison.from_log_z({"low": 0.0, "high": 0.0}, fixed=fixed))
        >>> averaged.variable("b").labels
        ['b']
        """
        return self._variables[name]

    def mixture(self, name: str) -> Mixture:
        """Return the averaged distribution of one scalar.

        Parameters
        ----------
        name : str
            A scalar, or an element such as ``"b[2]"``.

        Returns
        -------
        Mixture
            It has each model's ``values`` and ``weights`` in ``components``, and the models'
            ``probabilities``.

        Examples
        --------
        >>> fixed = {"low": {"b": 0.0}, "high": {"b": 2.0}}
        >>> averaged = bmc.average(bmc.Comparison.from_log_z({"low": 0.0, "high": 0.0}, fixed=fixed))
        >>> averaged.mixture("b").probabilities.tolist()
        [0.5, 0.5]
        """
        variable = self.variable(name)
        if variable.layout.ndim:
            raise BMCError(f"name={name!r} has several elements. Name one, such as {variable.labels[0]!r}.")
        return next(self._mixtures(name))

    def point_masses(self, name: str) -> dict[float, float]:
        """Return the values of a scalar that have a probability of their own.

        Parameters
        ----------
        name : str
            A scalar, or an element such as ``"b[2]"``.

        Returns
        -------
        dict
            The probability of each such value, in rising order of the values.

        Examples
        --------
        >>> fixed = {"low": {"b": 0.0}, "high": {"b": 2.0}}
        >>> averaged = bmc.average(bmc.Comparison.from_log_z({"low": 0.0, "high": 0.0}, fixed=fixed))
        >>> averaged.point_masses("b")
        {0.0: 0.5, 2.0: 0.5}
        """
        return self.mixture(name).point_masses()

    def mean(self, name: str) -> Value:
        """Return the mean, which is infinite if the variable has a point mass at infinity.

        Parameters
        ----------
        name : str
            A variable, or an element such as ``"b[2]"``.

        Returns
        -------
        float or DataArray
            A float for a scalar, and otherwise one value for each element.

        Examples
        --------
        >>> fixed = {"low": {"b": 0.0}, "high": {"b": 2.0}}
        >>> averaged = bmc.average(bmc.Comparison.from_log_z({"low": 0.0, "high": 0.0}, fixed=fixed))
        >>> averaged.mean("b")
        1.0
        """
        return self._each(name, lambda mixture: mixture.moments()[0])

    def mean_error(self, name: str) -> Value:
        """Return the error of `mean`.

        Parameters
        ----------
        name : str
            A variable, or an element such as ``"b[2]"``.

        Returns
        -------
        float or DataArray
            A float for a scalar, and otherwise one value for each element.

        Examples
        --------
        >>> idata = az.from_dict({"posterior": {"mu": np.random.default_rng(1).normal(1, 0.5, (4, 2000))}})
        >>> result = bmc.Comparison.from_log_z(
        ...     {"null": 0.0, "full": 1.3}, traces={"full": idata}, fixed={"null": {"mu": 0.0}}
        ... )
        >>> bmc.average(result).mean_error("mu")
        0.004
        """
        return self._each(name, lambda mixture: mixture.mean_error(mixture.moments()[0]))

    def quantile(self, name: str, prob: float) -> Value:
        """Return a quantile. It is always a draw or a point mass, and is never interpolated.

        Parameters
        ----------
        name : str
            A variable, or an element such as ``"b[2]"``.
        prob : float
            The probability below the quantile.

        Returns
        -------
        float or DataArray
            A float for a scalar, and otherwise one value for each element.

        Examples
        --------
        >>> fixed = {"low": {"b": 0.0}, "high": {"b": 2.0}}
        >>> averaged = bmc.average(bmc.Comparison.from_log_z({"low": 0.0, "high": 0.0}, fixed=fixed))
        >>> averaged.quantile("b", 0.9)
        2.0
        """
        return self._each(name, partial(Mixture.quantile, prob=check_probability("prob", prob)))

    def quantile_error(self, name: str, prob: float) -> Value:
        """Return the error of `quantile`.

        It is 0 well inside a point mass, and infinite next to a point mass at infinity.

        Parameters
        ----------
        name, prob
            As in `quantile`.

        Returns
        -------
        float or DataArray
            A float for a scalar, and otherwise one value for each element.

        Examples
        --------
        >>> fixed = {"low": {"b": 0.0}, "high": {"b": 2.0}}
        >>> averaged = bmc.average(bmc.Comparison.from_log_z({"low": 0.0, "high": 0.0}, fixed=fixed))
        >>> averaged.quantile_error("b", 0.9)
        0.0
        """
        prob = check_probability("prob", prob)
        return self._each(name, lambda mixture: mixture.quantile_and_error(prob)[1])

    def interval(self, name: str, prob: float = 0.95) -> tuple[Value, Value]:
        """Return the equal-tailed credible interval.

        Parameters
        ----------
        name : str
            A variable, or an element such as ``"b[2]"``.
        prob : float
            The least probability that the interval holds. A point mass on an end can make it more.

        Returns
        -------
        tuple
            The lower and the upper end, each a float or a DataArray.

        Examples
        --------
        >>> fixed = {"low": {"b": 0.0}, "high": {"b": 2.0}}
        >>> averaged = bmc.average(bmc.Comparison.from_log_z({"low": 0.0, "high": 0.0}, fixed=fixed))
        >>> averaged.interval("b", 0.68)
        (0.0, 2.0)
        """
        return self._at_tails(name, prob, Mixture.quantile)

    def interval_error(self, name: str, prob: float = 0.95) -> tuple[Value, Value]:
        """Return the errors of the two ends of `interval`.

        Parameters
        ----------
        name, prob
            As in `interval`.

        Returns
        -------
        tuple
            The errors of the lower and the upper end.

        Examples
        --------
        >>> fixed = {"low": {"b": 0.0}, "high": {"b": 2.0}}
        >>> averaged = bmc.average(bmc.Comparison.from_log_z({"low": 0.0, "high": 0.0}, fixed=fixed))
        >>> averaged.interval_error("b")
        (0.0, 0.0)
        """
        return self._at_tails(name, prob, lambda mixture, tail: mixture.quantile_and_error(tail)[1])

    def lower_limit(self, name: str, prob: float = 0.95) -> Value:
        """Return a one-sided lower limit.

        Parameters
        ----------
        name : str
            A variable, or an element such as ``"b[2]"``.
        prob : float
            The least probability that the variable is at or above the limit.

        Returns
        -------
        float or DataArray
            A float for a scalar, and otherwise one value for each element.

        Examples
        --------
        >>> fixed = {"low": {"b": 0.0}, "high": {"b": 2.0}}
        >>> averaged = bmc.average(bmc.Comparison.from_log_z({"low": 0.0, "high": 0.0}, fixed=fixed))
        >>> averaged.lower_limit("b")
        0.0
        """
        return self.quantile(name, 1 - check_probability("prob", prob))

    def lower_limit_error(self, name: str, prob: float = 0.95) -> Value:
        """Return the error of `lower_limit`.

        Parameters
        ----------
        name, prob
            As in `lower_limit`.

        Returns
        -------
        float or DataArray
            A float for a scalar, and otherwise one value for each element.

        Examples
        --------
        >>> fixed = {"low": {"b": 0.0}, "high": {"b": 2.0}}
        >>> averaged = bmc.average(bmc.Comparison.from_log_z({"low": 0.0, "high": 0.0}, fixed=fixed))
        >>> averaged.lower_limit_error("b")
        0.0
        """
        return self.quantile_error(name, 1 - check_probability("prob", prob))

    def upper_limit(self, name: str, prob: float = 0.95) -> Value:
        """Return a one-sided upper limit.

        Parameters
        ----------
        name : str
            A variable, or an element such as ``"b[2]"``.
        prob : float
            The least probability that the variable is at or below the limit.

        Returns
        -------
        float or DataArray
            A float for a scalar, and otherwise one value for each element.

        Examples
        --------
        >>> fixed = {"low": {"b": 0.0}, "high": {"b": 2.0}}
        >>> averaged = bmc.average(bmc.Comparison.from_log_z({"low": 0.0, "high": 0.0}, fixed=fixed))
        >>> averaged.upper_limit("b")
        2.0
        """
        return self.quantile(name, prob)

    def upper_limit_error(self, name: str, prob: float = 0.95) -> Value:
        """Return the error of `upper_limit`.

        Parameters
        ----------
        name, prob
            As in `upper_limit`.

        Returns
        -------
        float or DataArray
            A float for a scalar, and otherwise one value for each element.

        Examples
        --------
        >>> fixed = {"low": {"b": 0.0}, "high": {"b": 2.0}}
        >>> averaged = bmc.average(bmc.Comparison.from_log_z({"low": 0.0, "high": 0.0}, fixed=fixed))
        >>> averaged.upper_limit_error("b")
        0.0
        """
        return self.quantile_error(name, prob)

    def probability(
        self, name: str, above: float | None = None, below: float | None = None, *, inclusive: bool = False
    ) -> Value:
        """Return the probability that a variable lies in a range.

        Parameters
        ----------
        name : str
            A variable, or an element such as ``"b[2]"``.
        above, below : float, optional
            The ends of the range. At least one is required.
        inclusive : bool
            Whether a point mass on either end counts as inside.

        Returns
        -------
        float or DataArray
            A float for a scalar, and otherwise one value for each element.

        Examples
        --------
        >>> fixed = {"low": {"b": 0.0}, "high": {"b": 2.0}}
        >>> averaged = bmc.average(bmc.Comparison.from_log_z({"low": 0.0, "high": 0.0}, fixed=fixed))
        >>> averaged.probability("b", above=0), averaged.probability("b", above=0, inclusive=True)
        (0.5, 1.0)
        """
        within = _range(above, below, inclusive)
        return self._each(name, lambda mixture: mixture.probability(within)[0])

    def probability_error(
        self, name: str, above: float | None = None, below: float | None = None, *, inclusive: bool = False
    ) -> Value:
        """Return the error of `probability`.

        Parameters
        ----------
        name, above, below, inclusive
            As in `probability`.

        Returns
        -------
        float or DataArray
            A float for a scalar, and otherwise one value for each element.

        Examples
        --------
        >>> idata = az.from_dict({"posterior": {"mu": np.random.default_rng(1).normal(1, 0.5, (4, 2000))}})
        >>> result = bmc.Comparison.from_log_z(
        ...     {"null": 0.0, "full": 1.3}, traces={"full": idata}, fixed={"null": {"mu": 0.0}}
        ... )
        >>> bmc.average(result).probability_error("mu", above=1)
        0.004
        """
        within = _range(above, below, inclusive)
        return self._each(name, lambda mixture: mixture.probability(within)[1])

    def summary(self, var_names: Names = None, *, prob: float = 0.95) -> pd.DataFrame:
        """Return the mean, spread and interval of each scalar.

        Parameters
        ----------
        var_names : str or list of str, optional
            The variables to cover. The default is `names`.
        prob : float
            The probability of the equal-tailed interval from ``lower`` to ``upper``.

        Returns
        -------
        DataFrame
            A row for each scalar, with the errors, the total ``point_mass``, and a ``note``.

        Examples
        --------
        >>> fixed = {"low": {"b": 0.0}, "high": {"b": 2.0}}
        >>> averaged = bmc.average(bmc.Comparison.from_log_z({"low": 0.0, "high": 0.0}, fixed=fixed))
        >>> averaged.summary().loc["b", ["mean", "lower", "upper"]].tolist()
        [1.0, 0.0, 2.0]
        """
        rows = {
            mixture.name: _summarise(mixture, prob)
            for name in self._chosen(var_names)
            for mixture in self._mixtures(name)
        }
        return pd.DataFrame(list(rows.values()), index=list(rows), columns=_SUMMARY)

    def band(self, curves: Mapping[str, np.ndarray], quantiles: Sequence[float]) -> np.ndarray:
        """Return model-averaged quantiles of a curve, at each point of a grid.

        Parameters
        ----------
        curves : dict
            By model, an array (draw, grid). Its rows are the trace's draws with the chains end to end, or any
            sample of an unweighted trace. A curve that does not vary may be given as (grid,).
        quantiles : sequence of float
            The probability below each quantile.

        Returns
        -------
        ndarray
            An array (quantile, grid).

        Examples
        --------
        >>> fixed = {"low": {"b": 0.0}, "high": {"b": 2.0}}
        >>> averaged = bmc.average(bmc.Comparison.from_log_z({"low": 0.0, "high": 0.0}, fixed=fixed))
        >>> x = np.array([1.0, 2.0])
        >>> averaged.band({"low": 0 * x, "high": 2 * x}, [0.16, 0.84]).tolist()
        [[0.0, 0.0], [2.0, 4.0]]
        """
        probs = [check_probability("quantiles", prob) for prob in np.atleast_1d(quantiles).tolist()]
        columns = curve_components(curves, self.comparison.models, self._variables.draws)
        mixtures = (self._mix("the curves", components) for components in columns)
        return np.array([[mixture.quantile(prob) for prob in probs] for mixture in mixtures]).T

    def to_datatree(self, *, draws: int | None = None, random_seed: RandomSeed = None) -> xr.DataTree:
        """Return equally weighted draws of the average, for ArviZ and other tools.

        Parameters
        ----------
        draws : int, optional
            The number of draws, which form one chain. Each model gives its share, to within one. The default
            is the size of the largest trace.
        random_seed : int or Generator, optional
            Without a seed, the choice of draws is deterministic.

        Returns
        -------
        DataTree
            The draws. Its ``sample_stats["model"]`` names the model that each came from.

        Examples
        --------
        >>> fixed = {"low": {"b": 0.0}, "high": {"b": 2.0}}
        >>> averaged = bmc.average(bmc.Comparison.from_log_z({"low": 0.0, "high": 0.0}, fixed=fixed))
        >>> float(averaged.to_datatree(draws=100).posterior["b"].mean())
        1.0
        """
        variables = [self.variable(name) for name in self._chosen(None)]
        idata = mixed_idata(variables, self.weights, self._variables.draws, self.group, draws, random_seed)
        return self._with_observations(idata)

    def predict(
        self,
        data: Mapping[str, Any] | pd.DataFrame | None = None,
        *,
        draws: int = 4000,
        models: Any = None,
        random_seed: RandomSeed = None,
        **options: Any,
    ) -> xr.DataTree:
        """Draw from the model-averaged posterior predictive distribution.

        Parameters
        ----------
        data : dict or DataFrame, optional
            New values of the models' ``pm.Data`` by name or, for Bambi, the new table. Each model reads those
            that it has. Without it, the observed data are replicated.
        draws : int
            The number of draws, which form one chain. Each model makes its share, to within one.
        models : dict or Model, optional
            The models by name, or the full model of a family of subsets. They are needed only for a result
            that was loaded from a file, or that `compare` did not make.
        random_seed : int or Generator, optional
            The same seed gives the same result.
        **options
            Keywords for Bambi's ``predict``, such as ``include_group_specific=False``.

        Returns
        -------
        DataTree
            Its group ``predictions``, or without ``data`` ``posterior_predictive``, holds the observed
            variables. It also holds those Deterministics of all the models that depend on the new data, such
            as Bambi's ``mu``. ``sample_stats["model"]`` names the model that each draw came from.

        Examples
        --------
        >>> with pm.Model() as null:
        ...     y = pm.Normal("y", 0, 1, observed=[0.5, 1.5, 2.0])
        >>> with pm.Model() as full:
        ...     y = pm.Normal("y", pm.Normal("mu", 0, 1), 1, observed=[0.5, 1.5, 2.0])
        >>> replicated = bmc.average(bmc.compare({"null": null, "full": full})).predict()
        >>> replicated.posterior_predictive["y"].shape
        (1, 4000, 3)
        """
        # PyMC takes seconds to import, and nothing else here needs it.
        from bmc_pymc.results.prediction import predicted_idata

        known = self.comparison.sources.value if models is None else models
        if known is not None and not isinstance(known, Mapping):
            known = dict.fromkeys(self.comparison.models, known)
        if lacking := [name for name in self.comparison.models if name not in (known or {})]:
            raise BMCError(
                f"Predictions need the models {brief(lacking)}, which neither a file nor a chain holds. Pass "
                "them as models={name: model}."
            )
        traces = {name: Draws(idata) for name, idata in self.comparison.traces.items()}
        rng = np.random.default_rng(seed_sequence(random_seed))
        idata = predicted_idata(known, self.weights, traces, data, draws=draws, rng=rng, options=options)
        return self._with_observations(idata) if data is None else idata

    def _with_observations(self, idata: xr.DataTree) -> xr.DataTree:
        best = self.comparison.traces.get(str(self.weights.idxmax()))
        if best is not None and "observed_data" in best.children:
            # ArviZ's predictive checks read it.
            idata["observed_data"] = best["observed_data"].to_dataset()
        return idata

    @cached_property
    def _variables(self) -> Variables:
        draws = {model: draws_of(model, idata, self.group) for model, idata in self.comparison.traces.items()}
        definitions = self.comparison.metadata.get("definitions", {})
        return Variables(self.comparison.models, draws, self.comparison.fixed, definitions)

    def _chosen(self, var_names: Names) -> list[str]:
        names = _listed(var_names) or self.names
        if not names:
            raise BMCError(
                f"No variable in {self.group} is shared or fixed by all of {brief(self.comparison.models)}. "
                "Declare values with fixed=, or keep fewer models with models=."
            )
        return names

    def _mix(self, label: str, components: list[Component]) -> Mixture:
        probabilities = self.comparison.probabilities
        return Mixture(label, components, probabilities.values, probabilities.error_of)

    def _mixtures(self, name: str) -> Iterator[Mixture]:
        variable = self.variable(name)
        for label, element in zip(variable.labels, variable.elements, strict=True):
            yield self._mix(label, variable.components(element))

    def _each(self, name: str, statistic: Callable[[Mixture], float]) -> Value:
        """Apply a statistic to each element of a variable, and return the values in the variable's shape."""
        return self._shaped(name, [statistic(mixture) for mixture in self._mixtures(name)])

    def _at_tails(
        self, name: str, prob: float, statistic: Callable[[Mixture, float], float]
    ) -> tuple[Value, Value]:
        """Apply a statistic at both ends of an interval, sorting each element's draws only once."""
        tails = _tails(prob)
        ends = [[statistic(mixture, tail) for tail in tails] for mixture in self._mixtures(name)]
        return self._shaped(name, [low for low, _ in ends]), self._shaped(name, [high for _, high in ends])

    def _shaped(self, name: str, values: list[float]) -> Value:
        layout = self.variable(name).layout
        return layout.copy(data=np.reshape(values, layout.shape)) if layout.ndim else values[0]

    def _report(self) -> list[TextTable | str]:
        weights = self.weights.nlargest(5)
        listed = ", ".join(f"{name} {weight:.3g}" for name, weight in weights.items())
        count = f"{len(self.weights):,} model{'s' * (len(self.weights) > 1)}"
        title = f"Average over {count}; the largest weights are {listed}."
        sizes = np.cumsum([self.variable(name).layout.size for name in self.names])
        shown = [name for name, size in zip(self.names, sizes, strict=True) if size <= _ROWS_SHOWN]
        parts: list[TextTable | str] = [title]
        try:
            parts += _summary_report(self.summary(shown)) if shown else []
        except BMCError as refusal:
            parts.append(str(refusal))
        if len(shown) < len(sizes):
            parts.append(f"See .summary() for {brief(self.names[len(shown) :])}.")
        if self.var_names is None and (left_out := self._variables.unshared_names):
            parts.append(
                f"Left out, as not every model has or fixes them alike (see fixed=): {brief(left_out)}."
            )
        return parts


def _listed(var_names: Names) -> list[str] | None:
    return None if var_names is None else check_names("var_names", var_names, minimum=1)


def _tails(prob: float) -> tuple[float, float]:
    prob = check_probability("prob", prob)
    return (1 - prob) / 2, (1 + prob) / 2


def _range(above: float | None, below: float | None, inclusive: bool) -> Callable[[np.ndarray], np.ndarray]:
    """Return the test of whether values lie between two ends."""
    ends = [end for end in (above, below) if end is not None]
    if not ends or not all(isinstance(end, Real) and end == end for end in ends) or ends[0] > ends[-1]:
        raise BMCError(f"above={above!r}, below={below!r}: give one number, or two with above <= below.")
    before = np.less_equal if inclusive else np.less
    return lambda x: np.logical_and(above is None or before(above, x), below is None or before(x, below))


def _summarise(mixture: Mixture, prob: float) -> list[float | str]:
    """Return one row of `Average.summary`."""
    masses, notes = mixture.point_masses(), []
    ends = [mixture.quantile_and_error(tail) for tail in _tails(prob)]
    if ends[0][0] == ends[1][0] and ends[0][0] in masses:
        notes.append(f"the {100 * prob:g}% interval lies inside the point mass at {ends[0][0]:g}")
    elif masses:
        largest = max(masses, key=masses.__getitem__)
        notes.append(
            f"point mass at {largest:g}" + (f" and {len(masses) - 1} more" if len(masses) > 1 else "")
        )
    try:
        mean, deviation = mixture.moments()
        moments = mean, mixture.mean_error(mean), deviation
    except UnreliableEstimateError:
        moments = (math.nan,) * 3
        notes.append("tails too heavy for a mean")
    total = min(sum(masses.values(), 0.0), 1.0)
    return [*moments, mixture.quantile(0.5), *ends[0], *ends[1], total, "; ".join(notes)]


def _summary_report(summary: pd.DataFrame) -> list[TextTable | str]:
    def cell(column: str) -> Iterator[str]:
        return map(with_error, summary[column], summary[f"{column}_error"])

    masses = [
        f"{mass:.3g}" + ("*" if "inside" in note else "") if mass else ""
        for mass, note in zip(summary["point_mass"], summary["note"], strict=True)
    ]
    deviations = ["" if math.isnan(sd) else f"{sd:.3g}" for sd in summary["sd"]]
    rows = zip(summary.index, cell("mean"), deviations, cell("lower"), cell("upper"), masses, strict=True)
    table = TextTable(["", "mean", "sd", "2.5%", "97.5%", "point mass"], list(rows))
    starred = any(mass.endswith("*") for mass in masses)
    return [table, "* The 95% interval lies inside a point mass."] if starred else [table]

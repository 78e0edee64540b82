"""Partial Bayes factors, one for each way of parting the data into training and test rows."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import logsumexp, softmax

from bmc_pymc.arguments import check_choice, check_count, check_probability
from bmc_pymc.results.comparison import Comparison
from bmc_pymc.results.probabilities import ModelPriors, model_prior_series
from bmc_pymc.results.tables import ROWS_SHOWN, Displayed, TextTable, with_error

_LEVELS = (0.16, 0.5, 0.84)
_PARTITIONS_SHOWN = 10


@dataclass(frozen=True, kw_only=True, eq=False)
class Integrals:
    """Some of the integrals behind a `TwoStep`, as they come back from a worker or out of a checkpoint."""

    log_z: np.ndarray
    error: np.ndarray
    fitted: np.ndarray


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class TwoStep(Displayed):
    """What `two_step` returns. Each table has a row for each partition and a column for each model."""

    log_z: pd.DataFrame
    """ln of the probability of the test rows, given the training rows."""
    log_z_error: pd.DataFrame
    """One standard deviation. Models' errors are independent; partitions' are not."""
    fitted: pd.DataFrame
    """Whether the training set had a fit of its own, and not reweighted points."""
    training: np.ndarray
    """A boolean mask of the training rows, for each partition."""
    reference: str
    model_priors: pd.Series
    metadata: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        check_choice("reference", self.reference, self.models)

    @property
    def models(self) -> list[str]:
        """The models' names, in the order given."""
        return list(self.log_z.columns)

    @property
    def delta_log_z(self) -> pd.DataFrame:
        """ln of each partial Bayes factor against the reference."""
        return self.log_z.sub(self.log_z[self.reference], axis=0)

    @property
    def error(self) -> pd.DataFrame:
        """The error of `delta_log_z`."""
        error = (self.log_z_error**2).add(self.log_z_error[self.reference] ** 2, axis=0) ** 0.5
        error[self.reference] = 0.0
        return error

    def probabilities(self, model_priors: ModelPriors = None) -> pd.DataFrame:
        """The models' posterior probabilities, by default under the result's own prior ones."""
        priors = self.model_priors if model_priors is None else model_prior_series(model_priors, self.models)
        with np.errstate(divide="ignore"):
            values = softmax(self.log_z.to_numpy() + np.log(priors.to_numpy()), axis=1)
        return pd.DataFrame(values, index=self.log_z.index, columns=self.log_z.columns)

    def quantiles(
        self, levels: float | Sequence[float] = _LEVELS, *, model_priors: ModelPriors = None
    ) -> pd.DataFrame:
        """The spread over partitions: a row for each level, with "delta_log_z" and "probability" by model."""
        chosen = [check_probability("levels", level) for level in np.atleast_1d(levels).tolist()]
        tables = {"delta_log_z": self.delta_log_z, "probability": self.probabilities(model_priors)}
        return pd.concat(tables, axis=1).quantile(chosen).rename_axis("level")

    def intrinsic(self, average: str = "geometric") -> pd.DataFrame:
        """ln of an intrinsic Bayes factor (Berger & Pericchi 1996): the partitions' factors, averaged.

        ``average`` is "geometric", "median" or "arithmetic". The last depends on which model is the
        reference, and for nested models that should be the simpler. ``error`` bounds the integrals' part in
        the result, and ``partition_error`` is the standard error that comes from having drawn only so many
        partitions.

        Mortlock warns that such an average has no rigorous motivation. Each partition's factor follows from
        Bayes's theorem and their average does not, so report their spread too.
        """
        check_choice("average", average, ("geometric", "median", "arithmetic"))
        factors, errors = self.delta_log_z, self.error
        count = len(factors)
        if average == "geometric":
            columns = factors.mean(), errors.mean(), factors.sem()
        elif average == "median":
            below, above = (factors.quantile(0.5 + side * 0.5 / count**0.5) for side in (-1, 1))
            columns = factors.median(), errors.mean(), (above - below) / 2 if count > 1 else factors.sem()
        else:
            level = logsumexp(factors, axis=0) - np.log(count)
            ratios = np.exp(factors - level)
            columns = pd.Series(level, self.models), (ratios * errors).mean(), ratios.sem()
        names = "delta_log_z", "error", "partition_error"
        return pd.DataFrame(dict(zip(names, columns, strict=True))).rename_axis("model")

    def comparison(self, partition: int = 0) -> Comparison:
        """One partition's Bayes factors, with probabilities and their errors."""
        row = check_count("partition", partition, minimum=0, maximum=len(self.log_z) - 1)
        return Comparison.from_log_z(
            self.log_z.iloc[row],
            errors=self.log_z_error.iloc[row].to_dict(),
            reference=self.reference,
            model_priors=self.model_priors,
        )

    def with_reference(self, reference: str) -> Self:
        """The same result with ``delta_log_z`` measured from another model."""
        return replace(self, reference=reference)

    def _report(self) -> list[TextTable | str]:
        count, sizes = len(self.log_z), self.training.sum(axis=1)
        size = f"{sizes.min()}" if sizes.min() == sizes.max() else f"{sizes.min()} to {sizes.max()}"
        title = (
            f"{count:,} partition{'s' * (count > 1)}, training on {size} of {self.training.shape[1]} rows. "
            f"ln B is against {self.reference}."
        )
        if count <= _PARTITIONS_SHOWN and count * len(self.models) <= ROWS_SHOWN:
            rows = [
                (
                    str(number),
                    name,
                    with_error(row.delta_log_z, row.error),
                    with_error(row.probability, row.probability_error),
                )
                for number in range(count)
                for name, row in self.comparison(number).table.iterrows()
            ]
            return [title, TextTable(["partition", "model", "ln B", "probability"], rows)]
        spread, errors = self.quantiles(), self.error.max()
        shown = spread["probability"].loc[0.5].nlargest(ROWS_SHOWN).index
        if len(shown) < len(self.models):
            title += (
                f" These are the {len(shown)} most probable of {len(self.models):,} models; see .quantiles()."
            )
        header = [f"{kind} {level:.0%}" for kind in ("ln B", "Pr") for level in _LEVELS]
        cells = [
            [
                name,
                *(f"{value:z.2f}" for value in spread["delta_log_z", name]),
                *(f"{value:.2g}" for value in spread["probability", name]),
                f"{errors[name]:.2g}",
            ]
            for name in self.models
            if name in shown
        ]
        return [
            f"{title} Percentages are quantiles over partitions.",
            TextTable(["model", *header, "largest error"], cells),
        ]

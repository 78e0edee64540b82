"""One view of a DataTree's posterior, whether it came from PyMC or from a weighted chain file."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr
from pandas.errors import InvalidIndexError

from bmc_pymc.arrays.diagnostics import autocorrelation_time
from bmc_pymc.errors import BMCError

WEIGHT = "weight"
"""The variable of ``sample_stats`` that holds the draws' weights, if they have any."""
INDEPENDENT = "independent_draws"
"""The attribute of ``posterior`` that is 1 if the rows are not a Markov chain, as in a nested run."""


def split_element(name: str) -> tuple[str, tuple[str, ...]]:
    """``"b[2, x]"`` gives ``("b", ("2", "x"))``."""
    match = re.fullmatch(r"(.+?)\[(.+)\]", name)
    return (match[1], tuple(part.strip() for part in match[2].split(","))) if match else (name, ())


def element(draws: np.ndarray, index: tuple[int, ...]) -> np.ndarray:
    """A view of one element's draws, which lie along the first axis."""
    place: tuple[Any, ...] = (slice(None), *index)
    return draws[place]


@dataclass(frozen=True)
class Draws:
    """Posterior draws with the chains laid end to end."""

    tree: xr.DataTree

    def __post_init__(self) -> None:
        if not isinstance(self.tree, xr.DataTree) or "posterior" not in self.tree.children:
            raise BMCError(
                f"Expected a DataTree with a posterior group, not {type(self.tree).__name__}. Pass what "
                "pm.sample, bmc.read_chain or az.from_dict({'posterior': ...}) returns."
            )
        if not {"chain", "draw"} <= set(self.posterior.dims) or self.size == 0:
            raise BMCError("The posterior holds no draws along the dimensions 'chain' and 'draw'.")

    @cached_property
    def posterior(self) -> xr.Dataset:
        return self.tree["posterior"].to_dataset()

    @property
    def names(self) -> list[str]:
        return [str(name) for name in self.posterior.data_vars]

    @property
    def chains(self) -> int:
        return self.posterior.sizes["chain"]

    @property
    def size(self) -> int:
        return self.chains * self.posterior.sizes["draw"]

    @property
    def independent(self) -> bool:
        return bool(self.posterior.attrs.get(INDEPENDENT, 0))

    @cached_property
    def weights(self) -> np.ndarray:
        """They sum to 1."""
        weights = self.statistic(WEIGHT)
        if weights is None:
            return np.full(self.size, 1 / self.size)
        if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.max() > 0):
            raise BMCError("The draws' weights must be finite, not negative and not all zero.")
        return weights / weights.sum()

    @cached_property
    def shrinkage(self) -> float:
        """One over the number of live points if the rows are a nested run's dead points, or else 0."""
        recorded = (self.statistic(name) for name in ("log_likelihood", "log_posterior") if self.independent)
        levels = next((values for values in recorded if values is not None), None)
        rows = self.weights > 0
        if levels is None or rows.sum() < 2 or np.mean(np.diff(levels[rows]) >= 0) < 0.8:
            return 0.0
        return abs(float(np.median(np.diff(np.log(self.weights[rows]) - levels[rows]))))

    def statistic(self, name: str) -> np.ndarray | None:
        """A variable of ``sample_stats``, or None if it is absent or belongs to other draws."""
        if "sample_stats" not in self.tree.children or name not in self.tree["sample_stats"].data_vars:
            return None
        statistic = self.tree["sample_stats"].to_dataset()[name]
        if not {"chain", "draw"} <= set(statistic.dims):
            return None
        wanted = {dim: self.posterior[dim].values for dim in ("chain", "draw")}
        try:
            moved = {dim: at for dim, at in wanted.items() if not np.array_equal(at, statistic[dim])}
            return self._flatten(statistic.sel(moved))
        except (KeyError, IndexError, InvalidIndexError):
            return None

    def locate(self, name: str) -> tuple[str, tuple[int, ...]]:
        """The variable and index of ``"b"``, ``"b[2]"`` or ``"b[label]"``. Labels come before positions."""
        variable, labels = (name, ()) if name in self.posterior.data_vars else split_element(str(name))
        if variable not in self.posterior.data_vars:
            raise BMCError(
                f"The posterior has no variable {variable!r}. It has {', '.join(self.names[:40])}."
            )
        dims = [dim for dim in self.posterior[variable].dims if dim not in ("chain", "draw")]
        if labels and len(labels) != len(dims):
            raise BMCError(f"{name!r}: {variable!r} has {len(dims)} dimensions, so give that many indices.")
        index = []
        for dim, label in zip(dims, labels, strict=False):
            known = [str(value) for value in self.posterior[dim].values]
            if label not in known and not (label.isdecimal() and int(label) < len(known)):
                raise BMCError(
                    f"{name!r}: {label!r} is not along {dim!r}, which has {', '.join(known[:20])}."
                )
            index.append(known.index(label) if label in known else int(label))
        return variable, tuple(index)

    def __getitem__(self, name: str) -> np.ndarray:
        """The draws of a variable or of one element, along the first axis."""
        variable, index = self.locate(name)
        return element(self._flatten(self.posterior[variable]), index)

    def variance_of_sum(self, terms: np.ndarray) -> float:
        """Monte Carlo variance of ``terms.sum()``, for weighted, centred terms, one for each draw."""
        time = 1.0 if self.independent else autocorrelation_time(terms, self.chains)
        # Each fall in a nested run's volume is random, and its error rescales the weights of all later rows.
        drift = self.shrinkage**2 * np.square(np.cumsum(terms)).sum() if self.shrinkage else 0.0
        return float(terms @ terms * time + drift)

    def mean(self, values: np.ndarray) -> tuple[float, float]:
        """The posterior mean of one number for each draw, and its Monte Carlo error."""
        mean = float(self.weights @ values)
        return mean, self.variance_of_sum(self.weights * (values - mean)) ** 0.5

    def _flatten(self, array: xr.DataArray) -> np.ndarray:
        values = array.transpose("chain", "draw", ...).values
        return values.reshape(self.size, *values.shape[2:])

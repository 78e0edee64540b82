"""The priors of draws that come with no model: what the files state, and what the user does.

A prior is never inferred from the draws. They serve only to contradict a statement.
"""

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations

import numpy as np
import xarray as xr

from bmc_pymc.arguments import check_positive
from bmc_pymc.chains.cuts import dark_energy_cut, lies_beyond
from bmc_pymc.chains.edges import oblique_wall, representative_rows, stops_at_line, stops_short
from bmc_pymc.chains.flux import cut_parameters
from bmc_pymc.chains.log_density import log_posterior_at_draws
from bmc_pymc.chains.record import PRIOR_MASS, ChainRecord, Coupling, Priors, decode_priors
from bmc_pymc.draws import Draws
from bmc_pymc.errors import BMCError, ImproperError
from bmc_pymc.priors.parsing import Distribution, as_distribution, is_log_uniform

_NEGLIGIBLE_CUT = 1e-3
"""A cut that takes less of the prior than this moves ln Z by far less than any chain's error."""
_STATE_MASS = (
    "State the prior's integral (for a cut, the fraction that it leaves) with read_chain(..., prior_mass=) "
    "or idata.posterior.attrs['prior_mass']; 1 counts the factor as part of the likelihood."
)


@dataclass(frozen=True, kw_only=True)
class StatedPriors:
    """One-dimensional priors by parameter, and whatever else is known to shape the joint prior."""

    draws: Draws
    record: ChainRecord
    from_file: dict[str, Distribution]
    from_user: dict[str, Distribution]
    stated_mass: float | None

    @cached_property
    def distributions(self) -> dict[str, Distribution]:
        """Every proper prior that is stated. The user's take precedence over the files'."""
        return self.from_file | self.from_user

    @cached_property
    def sampled(self) -> tuple[str, ...]:
        """The scalars that were sampled. In draws that `read_chain` did not make, that is all of them."""
        return self.record.sampled or tuple(
            element for name in self.draws.names for element in scalar_names(self.draws, name)
        )

    @cached_property
    def couplings(self) -> tuple[Coupling, ...]:
        """The factors beyond the one-dimensional priors, less any cut that takes nothing from them."""
        listed = list(self.record.couplings)
        if not self.record.format and (cut := dark_energy_cut(self.sampled, {})):
            beyond = lies_beyond(cut, {name: self.draws[name] for name in cut.parameters})
            listed += [] if beyond.any() else [cut]
        return tuple(found for each in listed if (found := self._resolved(each)))

    @property
    def has_unknown_factor(self) -> bool:
        """Whether the prior has a factor of unknown shape, so that it cannot be evaluated at the draws."""
        return any(each.kind in ("cut", "density") for each in self.record.couplings)

    @property
    def fixed(self) -> dict[str, float]:
        """The values that the run held fixed."""
        return dict(self.record.fixed)

    def distribution(self, name: str) -> Distribution:
        """Return the frozen SciPy distribution of one scalar, before any cut. See `log_density`."""
        name = self._scalar(name)
        if name in self.distributions:
            return self.distributions[name]
        remedy = f"pass priors={{{name!r}: (low, high)}}, or a frozen scipy.stats distribution"
        if name not in self.sampled:
            raise BMCError(
                f"{name!r} is a derived parameter, whose prior follows from the others' and is not stated. "
                f"If you know that prior, {remedy}."
            )
        if name in self.record.bounds:
            low, high = self.record.bounds[name]
            raise ImproperError(
                f"The prior of {name!r} is improper: it is flat from {low:g} to {high:g}. Choose a proper "
                f"one that holds the whole posterior, and {remedy}."
            )
        raise BMCError(f"No prior is stated for {name!r}, and the draws cannot reveal it: {remedy}.")

    def log_scale(self, name: str) -> bool:
        """Return whether a scalar's prior is uniform in the logarithm."""
        return is_log_uniform(self.distribution(name))

    def require_separable(self, names: Collection[str]) -> None:
        """Refuse unless the product of these parameters' distributions is their marginal prior."""
        for coupling in self._couplings_of([self._scalar(name) for name in names]):
            raise self._not_marginal(coupling)

    def log_density(self, point: Mapping[str, float]) -> float:
        """Return ln of the marginal prior density at a point, with cuts renormalised where possible.

        Wherever `require_separable` passes, this is the sum of the distributions' ``logpdf``.
        """
        point = {self._scalar(name): float(value) for name, value in point.items()}
        total = sum(float(self.distribution(name).logpdf(value)) for name, value in point.items())
        couplings = self._couplings_of(list(point))
        if not couplings:
            return total
        cut = couplings[0]
        if len(couplings) > 1 or (self.stated_mass and len({cut, *self.couplings}) > 1):
            raise self._not_marginal(cut)
        if cut.kind == "sum":
            allowed = self._mass_below(cut, point)
            if allowed == 0:
                raise BMCError(f"{point} is not inside the prior, which has {cut.description}.")
            return total + math.log(allowed / (self.stated_mass or self._mass_below(cut, {})))
        if cut.kind == "cut" and self.stated_mass and set(cut.parameters) <= set(point):
            return total - math.log(self.stated_mass)
        raise self._not_marginal(cut)

    def sample(self, names: Collection[str], size: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """Draw ``size`` times from the priors of some scalars, and return the draws that obey the cuts."""
        cuts = self._couplings_of(list(names))
        for cut in cuts:
            if cut.kind != "sum":
                raise self._not_marginal(cut)
        needed = dict.fromkeys([*names, *(name for cut in cuts for name in cut.parameters)])
        drawn = {name: self.distribution(name).rvs(size, random_state=rng) for name in needed}
        allowed = np.ones(size, dtype=bool)
        for cut in cuts:
            allowed &= sum(drawn[name] for name in cut.parameters) < cut.limit
        return {name: drawn[name][allowed] for name in names}

    def log_mass(self) -> float:
        """Return ln of the integral of the prior as the run used it, with its cuts and external factors."""
        if self.stated_mass:
            return math.log(self.stated_mass)
        known = {name for each in self.couplings for name in each.parameters}
        couplings = self.couplings + self._walls([name for name in self._free if name not in known])
        if unknown := next((each for each in couplings if each.kind != "sum"), None):
            if unknown.kind == "suspected sum":
                raise self._suspected(unknown)
            causes = " and ".join(each.description for each in couplings[:6])
            raise BMCError(f"The prior's normalisation is unknown, because of {causes}. {_STATE_MASS}")
        return sum(math.log(self._mass_below(cut, {})) for cut in couplings)

    def log_prior(self, name: str, prior: Distribution) -> np.ndarray:
        """Return ``prior.logpdf`` at the draws, allowing for those that were rounded just out of range."""
        low, high = prior.support()
        return prior.logpdf(np.clip(self.draws[name], np.nextafter(low, high), np.nextafter(high, low)))

    @cached_property
    def _free(self) -> list[str]:
        names = self.record.sampled or self.distributions
        return [name for name in names if name in self.distributions or name in self.draws.names]

    def _scalar(self, name: str) -> str:
        if name in self.record.fixed and name not in self.draws.names:
            raise BMCError(f"{name!r} was fixed at {self.record.fixed[name]:g} in this run, not sampled.")
        elements = scalar_names(self.draws, name)
        if len(elements) > 1:
            raise BMCError(f"{name!r} is an array: name one element, such as {elements[0]!r}.")
        return elements[0]

    def _couplings_of(self, names: list[str]) -> list[Coupling]:
        """Return the factors that keep the stated distributions from being these marginal priors."""
        for name in names:
            self.distribution(name)
        derived = [name for name in names if name not in self.sampled]
        if derived and len(names) > 1:
            description = f"the derived parameter {derived[0]!r}, which depends on others"
            return [Coupling(description=description, parameters=tuple(names), kind="density")]
        known = [each for each in self.couplings if set(each.parameters) & set(names)]
        found = known or self._walls([name for name in names if name in self._free])
        return [each for each in found if not self._is_waived(each, names)]

    def _resolved(self, coupling: Coupling) -> Coupling | None:
        """Return what a cut on a sum is, given the priors and any stated mass, or None if it is harmless."""
        if coupling.kind not in ("sum", "suspected sum") or not self._has_priors(coupling):
            return coupling
        mass = self._mass_below(coupling, {})
        if mass > 1 - _NEGLIGIBLE_CUT:
            return None
        if coupling.kind == "sum" or self.stated_mass in (None, 1):
            return coupling
        return replace(
            coupling, kind="sum" if math.isclose(self.stated_mass or 1, mass, rel_tol=0.01) else "cut"
        )

    def _has_priors(self, coupling: Coupling) -> bool:
        return all(name in self.distributions for name in coupling.parameters)

    def _suspected(self, cut: Coupling) -> BMCError:
        mass = f"{self._mass_below(cut, {}):.4g}" if self._has_priors(cut) else "the fraction that it leaves"
        remedy = f"Set idata.posterior.attrs['prior_mass'] to {mass} if it did, and to 1 if not."
        if self.record.format:
            remedy = (
                f"Pass w0wa_cut=True or False to read_chain (or prior_mass: {mass} with the cut, else 1)."
            )
        return BMCError(
            f"Nothing shows whether the run had {cut.description}, which CAMB and CLASS impose. No draw lies "
            f"beyond it, but the stated priors may, so it changes their normalisation. {remedy}"
        )

    def _is_waived(self, coupling: Coupling, names: list[str]) -> bool:
        """Return whether the user's statements make a coupling irrelevant to these parameters."""
        if coupling.kind != "density" and self.stated_mass == 1:
            return True
        # One parameter's marginal prior is something that the user can state.
        involved = set(coupling.parameters) & set(names)
        return len(involved) == 1 and involved <= self.marginals

    @cached_property
    def marginals(self) -> set[str]:
        """The parameters for which the user's statement is the marginal of a prior of unknown shape."""
        unknown = [each for each in self.record.couplings if each.kind in ("cut", "density")]
        return {name for each in unknown for name in each.parameters if name in self.from_user}

    def _walls(self, names: list[str]) -> tuple[Coupling, ...]:
        """Return the first unstated cut at which the draws of these parameters visibly stop, if any."""
        if not names:
            return ()
        rows = np.unique(representative_rows(self.draws.weights))
        points = np.column_stack([self.draws[name][rows] for name in self._free])
        points = points[np.r_[True, np.diff(points, axis=0).any(axis=1)]]
        for column, name in enumerate(self._free):
            prior = self.distributions.get(name)
            if name in names and prior is not None and stops_short(points, column, prior.support()):
                description = f"an unstated cut, at which the draws of {name!r} stop inside its prior"
                return (Coupling(description=description, parameters=(name,), kind="cut"),)
        for (i, first), (j, second) in combinations(enumerate(self._free), 2):
            if (first in names or second in names) and stops_at_line(points[:, [i, j]]):
                description = f"an unstated cut, at which the draws of {first!r} and {second!r} stop"
                return (Coupling(description=description, parameters=(first, second), kind="cut"),)
        crossed = tuple(self._free[column] for column in oblique_wall(points))
        if not set(crossed) & set(names):
            crossed = self._cut_by_any_shape
        if set(crossed) & set(names):
            description = f"an unstated cut, at which the draws of {', '.join(map(repr, crossed))} stop"
            return (Coupling(description=description, parameters=crossed, kind="cut"),)
        return ()

    @cached_property
    def _cut_by_any_shape(self) -> tuple[str, ...]:
        """The parameters of any unstated cut that the log density reveals, if the chain has that."""
        try:
            log_density = log_posterior_at_draws(self)
        except BMCError:
            return ()
        known = {name for each in self.couplings for name in each.parameters}
        supports = {
            name: self.distributions[name].support()
            for name in self.sampled
            if name in self.distributions and name not in known
        }
        return tuple(cut_parameters(self.draws, log_density, self.sampled, supports))

    def _mass_below(self, cut: Coupling, point: Mapping[str, float]) -> float:
        """Return the prior probability of obeying a cut on a sum, given the values in ``point``."""
        room = cut.limit - sum(point.get(name, 0.0) for name in cut.parameters)
        free = [self.distribution(name) for name in cut.parameters if name not in point]
        if not free:
            return float(room > 0)
        others = free[1].ppf((np.arange(4000) + 0.5) / 4000) if len(free) > 1 else 0.0
        return float(np.mean(free[0].cdf(room - others)))

    def _not_marginal(self, coupling: Coupling) -> BMCError:
        if coupling.kind == "suspected sum":
            return self._suspected(coupling)
        remedy = "To test one of them, pass its marginal prior as priors=."
        if coupling.kind != "density":
            remedy = f"{_STATE_MASS} Unless it is 1, test all the parameters of the cut together."
        return BMCError(
            f"The stated priors of {', '.join(coupling.parameters[:12])} are not their marginal prior, "
            f"because of {coupling.description}. {remedy}"
        )


def stated_priors(idata: xr.DataTree, priors: Priors | None = None) -> StatedPriors:
    """Merge the priors that a chain's files state with the user's, and check them against the draws.

    ``priors`` maps a name such as ``"w"`` or ``"b[2]"`` to a frozen ``scipy.stats`` distribution or to
    ``(low, high)``. The name of an array gives each of its elements that prior.
    """
    draws, record = Draws(idata), ChainRecord.of(idata)
    if priors is not None and not isinstance(priors, Mapping):
        raise BMCError(f"priors={priors!r}: give a dict from parameter names to priors.")
    given = {name: prior for name, prior in decode_priors(record.user_priors).items() if name in draws.names}
    # Whole arrays go first, so that an element's own entry wins.
    for name in sorted(priors or {}, key=lambda name: name not in draws.names):
        given |= dict.fromkeys(scalar_names(draws, name), as_distribution(name, (priors or {})[name]))
    mass = draws.posterior.attrs.get(PRIOR_MASS)
    stated = StatedPriors(
        draws=draws,
        record=record,
        from_file=decode_priors(record.priors),
        from_user=given,
        stated_mass=None if mass is None else check_positive(PRIOR_MASS, mass),
    )
    for name, prior in given.items():
        require_inside(draws, name, prior.support())
        if name not in stated.marginals:
            _require_same_posterior(stated, name, prior)
    return stated


def require_inside(draws: Draws, name: str, support: Iterable[float]) -> None:
    """Refuse draws that a prior with this support could not have given."""
    low, high = support
    values = draws[name]
    # Chain files keep as few as six digits.
    outside = ~((values >= low - 1e-5 * abs(low)) & (values <= high + 1e-5 * abs(high)))
    # A nested run keeps rows of next to no weight from all over its prior.
    if draws.weights[outside].sum() > (1e-4 if draws.independent else 0):
        raise BMCError(
            f"The prior of {name!r} runs from {low:g} to {high:g}, but {draws.weights[outside].sum():.2g} of "
            f"the posterior lies outside it, such as the draw {values[outside][0]:g}. State the prior that "
            "the run used. SciPy's uniform takes (low, width)."
        )


def _require_same_posterior(stated: StatedPriors, name: str, prior: Distribution) -> None:
    """Refuse a user's prior in place of the file's, unless the draws are a posterior sample under both."""
    original, weights = stated.from_file.get(name), stated.draws.weights
    limits = stated.record.bounds.get(name) if original is None else original.support()
    if limits is None:
        return
    remedy = "Leave it out of priors=, or use prior_sensitivity, which reweights the draws."
    if original is not None and not stated.record.priors_assumed:
        rows = representative_rows(weights)
        if not (stated.log_prior(name, prior) - stated.log_prior(name, original))[rows].std() < 0.01:
            raise BMCError(
                f"priors[{name!r}] differs in shape from the {original.dist.name} prior that the run used, "
                f"so these draws are not its posterior. {remedy}"
            )
    values = stated.draws[name]
    spread = math.sqrt(weights @ (values - weights @ values) ** 2)
    for limit, new, sign in zip(limits, prior.support(), (-1, 1), strict=True):
        if sign * new > sign * limit + 1e-3 * spread and weights[abs(values - limit) < spread].sum() > 0.01:
            raise BMCError(
                f"priors[{name!r}] reaches past {limit:g}, where the run's own prior cut the posterior off, "
                "so the draws beyond are missing. State a prior that ends there too."
            )


def scalar_names(draws: Draws, name: str) -> list[str]:
    """Return the standard name of each scalar that a name covers."""
    variable, index = draws.locate(name)
    elements = draws.elements(variable)
    shape = [len(axis) for axis in elements.axes.values()]
    return [elements.names[np.ravel_multi_index(index, shape)]] if index else list(elements.names)

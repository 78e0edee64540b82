"""From rough draws to a checked integral. What one round turns out to have missed, the next is fitted to."""

import math
from dataclasses import dataclass

import numpy as np

from bmc_pymc.engine.chains import Run
from bmc_pymc.engine.estimate import Estimate, by_chains, by_walkers
from bmc_pymc.engine.missed import Lookout
from bmc_pymc.engine.proposal import Proposal
from bmc_pymc.engine.proposal_fit import fit_proposal
from bmc_pymc.engine.sampler import Sampler
from bmc_pymc.engine.thresholds import (
    AGREEMENT,
    FEW_DIMENSIONS,
    GOOD_EFFICIENCY,
    GOOD_ERROR,
    HARMLESS_DOUBT,
    LONGEST_SECONDS,
    MAX_DOUBT,
    MAX_NUMBERS,
    MIN_ESS,
    MIXED_R_HAT,
    POOR_EFFICIENCY,
    ROUNDS,
    TOLERABLE_DOUBT,
)
from bmc_pymc.engine.weights import Direct
from bmc_pymc.errors import UnreliableEstimateError
from bmc_pymc.model.density import Density
from bmc_pymc.numerics.diagnostics import normalised_weights, resample
from bmc_pymc.progress import stage


@dataclass(frozen=True, kw_only=True)
class Checked:
    estimate: Estimate
    missed: float
    """The share of the mass that the search found beyond the estimate's reach."""
    tails: float
    """The share that walkers found beyond it, in its own tails."""
    unseen: float
    """The part of that which is heavier than every draw."""
    found: np.ndarray
    """Draws of all this mass."""
    fault: str | None
    """The check that failed, if one did."""

    @property
    def error(self) -> float:
        """The bridge's error with the mass in doubt.

        The tails count double, as walkers find only their near edge.
        """
        return math.hypot(self.estimate.integral.error, self.missed + 2 * self.tails)


@dataclass(kw_only=True)
class Rounds:
    density: Density
    lookout: Lookout
    sampler: Sampler
    rng: np.random.Generator
    target: float
    contradicted: bool = False
    """Whether the caller's chains had mixed, and yet did not follow the density."""

    def solve(self, points: np.ndarray) -> Checked:
        """Return an estimate that has passed every check, starting from rough draws of the density."""
        efficiency, best = 0.0, None
        for number in range(ROUNDS):
            estimate, late = self._rough(points, number), number >= ROUNDS // 2
            if late or not self._worth_refitting(estimate, efficiency, number):
                checked = self._precise(estimate, late=late, insist=number == ROUNDS - 2)
                if self._settled(checked, late) and not self._worth_sharpening(checked):
                    return checked
                if checked.fault is None and (best is None or checked.error < best.error):
                    best = checked
            else:
                checked = self._checked(estimate, with_frontier=False)
            # Beside a mode that is new, this round's efficiency is no standard for the next.
            efficiency = estimate.sample.efficiency * (checked.missed < TOLERABLE_DOUBT)
            points = _next_draws(checked, points, number, self.rng)
            # What two fits in few dimensions cannot follow is a sheet, and takes large populations to cover.
            poor = self.density.ndim <= FEW_DIMENSIONS and estimate.sample.efficiency < GOOD_EFFICIENCY / 2
            if number == 1 and poor and not self.lookout.search.rugged:
                points = np.vstack([points, self.lookout.searched_at_length()])
        # The later rounds may have found a mode that the best estimate knows nothing of.
        if best is not None and (checked := self._checked(best.estimate)).fault is None:
            return checked
        raise UnreliableEstimateError(
            f"After {ROUNDS} rounds no integral of this density can be trusted: {checked.fault}. Split "
            "the prior of the parameter that has many modes into ranges and compare those as models, sum "
            "discrete variables out of the likelihood, or sample the combinations that the data measure."
        )

    def from_chains(self, run: Run) -> Checked | None:
        """Return the estimate from the caller's own chains, if they pass every check."""
        if not run.diagnostics.mixed:
            return None
        estimate = by_chains(self.density, run, self._count(0), self.rng, split=True)
        self.contradicted = not (estimate.usable and estimate.consistent)
        if estimate.usable and self.contradicted:
            return None
        self.lookout.search.temper(as_check=True)
        checked = self._precise(estimate, late=False, insist=False)
        return checked if self._settled(checked, late=False) else None

    def _count(self, number: int) -> int:
        most = min(4000 * 3**number, MAX_NUMBERS / 4 / self.density.ndim)
        return self.density.affordable(0.04 * 3**number, 3000, most)

    def _rough(self, points: np.ndarray, number: int) -> Estimate:
        """Fit a proposal to the draws, and bridge to walkers or, in many dimensions, to the draws of NUTS."""
        link = Direct(self.density, self._proposal(points, number))
        sample = link.forward(max(self._count(number) // link.proposal.evaluations, 3000), self.rng)
        if (run := self._refining_run(link.proposal, sample.efficiency, points)) is None:
            return by_walkers(link, sample, points, self.rng)
        self.density = self.density.fast(self.sampler.settings.threads)
        diagnostics = run.diagnostics
        # Valleys that the chains have crossed often enough to mix do not separate modes.
        estimate = by_chains(self.density, run, len(sample), self.rng, split=diagnostics.r_hat > MIXED_R_HAT)
        if estimate.usable:
            trusted = diagnostics.mixed and estimate.consistent
        else:
            # Annealing will follow, and is so slow that it needs the chains even if a few of them diverged.
            trusted = diagnostics.r_hat <= MIXED_R_HAT and estimate.unreached <= TOLERABLE_DOUBT
        return estimate if trusted else by_walkers(estimate.link, estimate.sample, run.flat, self.rng)

    def _refining_run(self, proposal: Proposal, efficiency: float, points: np.ndarray) -> Run | None:
        """Run NUTS if there are too many dimensions for a better proposal to be had in any other way."""
        # Draws of NUTS that are wanted anyway are worth using even for a fair proposal.
        enough = GOOD_EFFICIENCY * (1 + self.sampler.wanted)
        if self.density.ndim <= FEW_DIMENSIONS or efficiency >= enough or not self.sampler.can_run:
            return None
        if len(proposal.regions) > 1 and efficiency < POOR_EFFICIENCY:
            # Draws that are this rough may be clumps within one mode, and chains that mix will show it. The
            # chains may also all start in one of several true modes, so each is listed for the checks.
            members = proposal.members(self.density, points)
            seeds = np.vstack([self.lookout.search.chosen(points[rows], 2) for rows in members if rows.any()])
            self.lookout.pending = np.vstack([self.lookout.pending, self.lookout.search.climb(seeds)[0]])
            proposal = fit_proposal(self.density, points, _worth(points), self.rng, split=False)
        return self.sampler.nuts(proposal, points, adapted=efficiency > POOR_EFFICIENCY)

    def _proposal(self, points: np.ndarray, number: int) -> Proposal:
        search = self.lookout.search
        if search.normal and not number and self.lookout.symmetry is None:
            normal, efficiency = search.normal
            # No fit is needed if the first draws of the normal approximation will meet the target.
            if efficiency > max(2 * GOOD_EFFICIENCY, 1 / (1 + self._count(0) * self.target**2)):
                return Proposal((normal,))
        stage("fitting a proposal")
        proposal = fit_proposal(self.density, points, _worth(points), self.rng, detail=min(number, 3))
        if search.flattened is not None and self.lookout.symmetry is None:
            proposal = proposal.widened(search.flattened, 0.1)
        # Draws of the prior bound the weights in the countless low peaks that no fit follows.
        return proposal.widened(search.path.flow, 0.1) if search.rugged else proposal

    def _within_reach(self, estimate: Estimate) -> bool:
        return estimate.seconds_to(max(self.target, GOOD_ERROR)) < LONGEST_SECONDS

    def _worth_refitting(self, estimate: Estimate, earlier_efficiency: float, number: int) -> bool:
        if estimate.chains:
            return False
        # In few dimensions, a better fit is nearly always to be had, and is far cheaper than annealing.
        if self.density.ndim <= FEW_DIMENSIONS and not self._within_reach(estimate):
            return True
        slow = estimate.seconds_to(self.target) > 0.5 * 3**number
        return 1.3 * earlier_efficiency < estimate.sample.efficiency < (1 + slow) * GOOD_EFFICIENCY

    def _worth_sharpening(self, checked: Checked) -> bool:
        """Return whether mass in doubt spoils a good error, where another round is cheap and may reach it."""
        estimate = checked.estimate
        is_cheap = isinstance(estimate.link, Direct) and not estimate.chains
        return is_cheap and estimate.integral.error < max(self.target, GOOD_ERROR) < checked.error

    def _precise(self, estimate: Estimate, *, late: bool, insist: bool) -> Checked:
        """Work towards the target, unless the checks already call for another round.

        Annealing is used if the direct weights cannot give a good error or, to ``insist``, leave too much
        doubt.
        """
        if self._within_reach(estimate):
            checked = self._checked(estimate)
            if self._settled(checked, late) or not estimate.usable:
                stage("bridging")
                least_ess = 0 if estimate.chains else 4 * MIN_ESS
                refined = estimate.refined(self.target, least_ess, self.rng, allowed=self._allowed(late))
                checked, estimate = checked if refined is estimate else self._checked(refined), refined
            good = estimate.usable and estimate.integral.error < 1.5 * max(self.target, GOOD_ERROR)
            if good if self._settled(checked, late) else not insist:
                return checked
        stage("annealing")
        annealed = estimate.annealed(self.sampler.settings.threads, self.rng)
        least_ess = 0 if estimate.chains else MIN_ESS
        return self._checked(annealed.refined(self.target, least_ess, self.rng, allowed=MAX_DOUBT / 2))

    def _checked(self, estimate: Estimate, *, with_frontier: bool = True) -> Checked:
        missed, found = self.lookout.missed(estimate)
        unseen, frontier = self.lookout.past_the_frontier(estimate) if with_frontier else (0.0, found[:0])
        tails = max(unseen, estimate.unreached)
        fault = self._fault(estimate, missed + tails)
        return Checked(
            estimate=estimate,
            missed=missed,
            tails=tails,
            unseen=unseen,
            found=np.vstack([found, frontier]),
            fault=fault,
        )

    def _allowed(self, late: bool) -> float:
        """Return the share of the mass in doubt that is not worth another round."""
        return TOLERABLE_DOUBT if late else min(max(self.target / 2, HARMLESS_DOUBT), TOLERABLE_DOUBT)

    def _settled(self, checked: Checked, late: bool) -> bool:
        """Return whether the estimate has passed, and another round would not be worth its time."""
        if checked.fault is not None:
            return False
        if not isinstance(checked.estimate.link, Direct):
            return checked.missed + checked.tails <= max(checked.estimate.integral.error / 2, TOLERABLE_DOUBT)
        if checked.missed + checked.tails > self._allowed(late):
            return False
        # A known mode belongs among the draws, however rough the target. And while rounds are cheap, so does
        # a filament, of which the walkers may have seen only the first tenth.
        return late or (checked.missed <= HARMLESS_DOUBT and 10 * checked.unseen <= self._allowed(late))

    def _fault(self, estimate: Estimate, doubt: float) -> str | None:
        integral, tempered, symmetry = estimate.integral, self.lookout.search.tempered, self.lookout.symmetry
        if not estimate.usable:
            return f"a few draws carry all of it (error {min(integral.error, 99):.2g})"
        if doubt > MAX_DOUBT:
            return (
                f"the search still finds mass that the proposal does not reach ({min(doubt, 1):.0%} or more)"
            )
        if estimate.chains and not estimate.consistent:
            return "the two sides of the bridge disagree on the shape of the density"
        if tempered is None:
            return None
        # A tempered population can lose mass but seldom gains it, so only an excess counts as a fault.
        excess = tempered.integral.over(integral)
        if (gap := excess.log_z - (symmetry.log_copies if symmetry else 0)) > AGREEMENT * excess.error + 1:
            return f"the populations tempered from the prior give an ln Z that is higher by {gap:.1f}"
        return None


def _worth(points: np.ndarray) -> float:
    """Return roughly how many independent draws these are worth, some being copies of others."""
    return len(np.unique(points[:, -1])) / 2


def _next_draws(checked: Checked, earlier: np.ndarray, number: int, rng: np.random.Generator) -> np.ndarray:
    """Return the estimate's own draws, as far as those are worth many, with the draws of what it missed."""
    estimate, size = checked.estimate, 4000 * 2 ** min(number, 3)
    count, ratios = (
        int(min(2 / np.square(estimate.bridge.proposal_terms).sum() + 20, size)),
        estimate.sample.log_ratios,
    )
    # The heavier draws mark the regions to learn about, so they get more than their share, up to a limit.
    boosted = ratios + np.clip(np.nan_to_num(ratios - estimate.typical_ratio), 0, 2) / 2
    capped = np.minimum(boosted, estimate.integral.log_z + math.log(len(ratios) * 10 / count))
    rows = resample(normalised_weights(capped), count, rng) if estimate.usable else slice(0)
    own = np.vstack([estimate.sample.points[rows], estimate.draws.points[: size // 2]])
    return np.vstack([own, earlier[: max(size - count, 0)], checked.found])

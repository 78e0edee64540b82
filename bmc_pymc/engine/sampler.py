"""The draws of a density: by NUTS wherever it passes its checks, and otherwise by resampling."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from bmc_pymc.backend.nutpie_run import sample_nuts
from bmc_pymc.engine.chains import Run, Settings
from bmc_pymc.engine.estimate import Estimate, moved
from bmc_pymc.engine.integration import NUTS, RESAMPLING
from bmc_pymc.engine.proposal import Proposal
from bmc_pymc.engine.proposal_fit import pilot_efficiency
from bmc_pymc.engine.thresholds import FEW_DIMENSIONS, POOR_EFFICIENCY, REFINING_SECONDS
from bmc_pymc.engine.weights import Direct
from bmc_pymc.errors import UnreliableEstimateError
from bmc_pymc.model.density import Density
from bmc_pymc.numerics.diagnostics import weights_ess
from bmc_pymc.progress import stage

_MAX_RUNS = 2
_SHORT_CHAINS = 16
_TUNE = 100
"""This is enough where the flow has done most of the adaptation already."""


@dataclass(kw_only=True)
class Sampler:
    density: Density
    settings: Settings
    rng: np.random.Generator
    wanted: bool
    """Whether the draws are wanted for their own sake. If not, no further work is spent on them."""
    runs: int = 0
    latest: Run | None = None

    @property
    def can_run(self) -> bool:
        return self.density.suits_nuts and self.runs < _MAX_RUNS

    def nuts(self, proposal: Proposal, starts: np.ndarray, *, adapted: bool = True) -> Run | None:
        """Run NUTS in the coordinates of the proposal's flow, unless it is unsuited or has had its turns.

        It cannot pass between modes. A second run takes smaller steps, and an ill ``adapted`` flow more
        tuning.
        """
        if not self.can_run or len(proposal.regions) > 1:
            return None
        stage("sampling with NUTS")
        if self.runs:
            self.settings = replace(self.settings, target_accept=max(self.settings.target_accept, 0.92))
        settings = (
            self.settings if adapted else replace(self.settings, tune=max(self.settings.tune or 0, 4 * _TUNE))
        )
        self.runs, self.latest = self.runs + 1, self._run(proposal, starts, settings)
        return self.latest

    def settled(self, proposal: Proposal, points: np.ndarray) -> np.ndarray:
        """Return the draws of many short chains from these points, or the points if NUTS cannot run."""
        if self.density.suits_nuts:
            with suppress(UnreliableEstimateError):
                return self._run(proposal, points, replace(self.settings, chains=_SHORT_CHAINS, draws=1)).flat
        return points

    def draws(self, estimate: Estimate) -> tuple[Run, str, Callable[[int], Run]]:
        """Return draws, what made them, and the function that makes more for each chain."""
        run = self.latest if estimate.chains else None
        if self.wanted and (run is None or not run.diagnostics.passed):
            run = self._agreeing_run(estimate) if isinstance(estimate.link, Direct) else None
        if run is None:
            return (
                self._resampled(estimate, self.settings.length, self.wanted),
                RESAMPLING,
                lambda length: self._resampled(self._fresh(estimate), length, True),
            )
        proposal, starts = estimate.link.proposal, run.flat
        return run, NUTS, lambda length: self._run(proposal, starts, replace(self.settings, draws=length))

    def _run(self, proposal: Proposal, starts: np.ndarray, settings: Settings) -> Run:
        density, flow = self.density.fast(settings.threads), proposal.flow
        assert density.kernel is not None
        placed = flow.placed(density.coordinates)
        # A density that needs longer trajectories than this is integrated sooner by other means.
        most_steps = density.affordable(
            2 * REFINING_SECONDS / 4000, 64, 64 if flow.ndim <= FEW_DIMENSIONS else 1024
        )
        z, statistics = sample_nuts(
            density.kernel,
            placed.table,
            placed.terms,
            flow.inverse(starts[self.rng.integers(len(starts), size=64)])[0],
            settings.length,
            tune=max(_TUNE, settings.tune or 0),
            chains=settings.chains,
            cores=min(settings.chains, settings.threads),
            seed=int(self.rng.integers(2**62)),
            target_accept=settings.target_accept,
            maxdepth=round(math.log2(most_steps)),
        )
        return Run(flow.forward(z)[0].reshape(settings.chains, settings.length, -1), statistics)

    def _agreeing_run(self, estimate: Estimate) -> Run | None:
        """Return a run of NUTS, if it passes its diagnostics and agrees with the proposal's draws."""
        proposal = estimate.link.proposal
        # In few dimensions resampling is cheap, so NUTS is not tried where its flow fits the density badly.
        if self.density.ndim <= FEW_DIMENSIONS and (
            proposal.evaluations > 1 or self._flow_efficiency(estimate) < 3 * POOR_EFFICIENCY
        ):
            return None
        run = self.nuts(proposal, estimate.resampled(64, self.rng))
        if run is None or not run.diagnostics.passed:
            return None
        return (
            run
            if Estimate.between(estimate.link, estimate.sample[:20_000], run, self.rng).consistent
            else None
        )

    def _flow_efficiency(self, estimate: Estimate) -> float:
        if len((proposal := estimate.link.proposal).parts) == 1:
            return estimate.sample.efficiency
        return pilot_efficiency(estimate.density, Proposal((proposal.flow,)), self.rng)

    def _fresh(self, estimate: Estimate) -> Estimate:
        return replace(estimate, sample=estimate.link.forward(len(estimate.draws), self.rng))

    def _resampled(self, estimate: Estimate, length: int, wanted: bool) -> Run:
        """Resample by the weights.

        Where many draws are then copies of each other, local moves spread them.
        """
        shape = self.settings.chains, length
        size = math.prod(shape)
        if wanted and isinstance(estimate.link, Direct):
            estimate = estimate.refined(math.inf, size, self.rng)
        points = estimate.resampled(size, self.rng)
        if wanted and weights_ess(estimate.sample.log_ratios) < size / 2:
            points = moved(estimate.density, estimate.link.proposal, points, 3, self.rng)
        return Run(points.reshape(*shape, -1), {"diverging": np.zeros(shape, dtype=bool)})

"""One pool of points that serves the integrals of many training sets.

The points come from a mixture of the proposals of a few real fits and of widened copies of them. All of the
density that does not depend on the rows is worked out once for each point.
"""

import math
from dataclasses import dataclass, field

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable, graph_replace
from pytensor.graph.traversal import toposort

from bmc_pymc.backend.batching import BatchedFunction
from bmc_pymc.engine.bridge import Integral, importance_integral
from bmc_pymc.engine.flow import Flow
from bmc_pymc.engine.flow_fit import can_fit, fit_flow
from bmc_pymc.engine.improper import require_finite_integral
from bmc_pymc.engine.proposal import Proposal
from bmc_pymc.engine.proposal_fit import fit_proposal
from bmc_pymc.engine.solver import Solver
from bmc_pymc.engine.weights import Weighted
from bmc_pymc.model.density import Density
from bmc_pymc.numerics.diagnostics import log_mean, normalised_weights, resample, weights_ess

_MAX_PROPOSALS = 16
_MAX_NUMBERS = 2e7
"""Kept for the pool's points, which bounds the memory."""
_WIDE_SHARE = 0.35
_PROBES = 200
"""Of each of their three kinds."""
_HEAVIEST_PROBE = 0.03


class Stages:
    """A density as two functions: of the point alone, then of those results and the density's inputs."""

    def __init__(self, density: Density) -> None:
        program = density.evaluators.program
        prior, jacobian, likelihood = density.evaluators.simplified
        output = (prior + jacobian) + likelihood
        between = _frontier(output, program.point, set(program.inputs.values()))
        stand_ins = [variable.type() for variable in between]
        rest = graph_replace(output, dict(zip(between, stand_ins, strict=True)), strict=False)
        self.first = BatchedFunction([program.point], [], between)
        self._second = BatchedFunction(stand_ins, list(program.inputs.values()), [rest])
        self._names = list(program.inputs)

    def second(self, staged: list[np.ndarray], density: Density) -> np.ndarray:
        [values] = self._second(*staged, *(density.data[name] for name in self._names))
        return np.where(np.isfinite(values), values, -np.inf)


def _frontier(output: Variable, point: Variable, inputs: set[Variable]) -> list[Variable]:
    """Return the last variables that depend on the point and on no input. Shapes stay in the second stage."""
    moving, late, frontier = {point}, set(inputs), {}
    for node in toposort([output]):
        reads_point = not moving.isdisjoint(node.inputs)
        if reads_point:
            moving.update(node.outputs)
        batchable = all(
            isinstance(each, pt.TensorVariable) and not each.dtype.startswith("int") for each in node.outputs
        )
        if not late.isdisjoint(node.inputs) or (reads_point and not batchable):
            late.update(node.outputs)
            frontier.update(
                dict.fromkeys(each for each in node.inputs if each in moving and each not in late)
            )
    return list(frontier)


@dataclass(kw_only=True)
class Pool:
    solver: Solver
    density: Density
    """Given any of the sets of rows, for its coordinates."""
    stages: Stages
    proposals: list[Proposal] = field(default_factory=list)
    size: int = 0
    """The number of draws, of which each proposal gave as many as any other."""
    points: np.ndarray = field(init=False)
    """First the probes, which only look for what the mixture misses; then its draws."""
    staged: list[np.ndarray] = field(init=False)
    log_mixture: np.ndarray = field(init=False)

    def integral(self, density: Density) -> Integral | None:
        """Return the integral by importance sampling, or None if the pool cannot give it well enough."""
        rng = self.solver.rng
        for last in (False, True):
            if not self.proposals or (sample := self._covered(density)) is None:
                break
            integral = importance_integral(sample.log_ratios)
            if not integral.reliable:
                break
            if integral.error <= self.solver.target_error:
                require_finite_integral(
                    self.solver.subject, density, sample.resampled(256, rng), integral.log_z
                )
                return integral
            # The mixture covers this posterior, only too thinly, and so its own draws show where to add more.
            points = sample.resampled(3000, rng)
            if last or not can_fit(points):
                break
            size = min(weights_ess(sample.log_ratios), 1500)
            self.enlarge(fit_proposal(density, points, size, rng), points)
        return None

    def _covered(self, density: Density) -> Weighted | None:
        """Return the pool's draws, weighted for this density, or None if a probe finds mass beyond them."""
        levels = self.stages.second(self.staged, density)
        with np.errstate(invalid="ignore"):
            ratios = np.nan_to_num(levels - self.log_mixture, nan=-np.inf, neginf=-np.inf)
        probes = len(self.points) - self.size
        sample = Weighted(self.points[probes:], levels[probes:], ratios[probes:])
        if not np.isfinite(sample.log_ratios).any():
            return None
        # The sign is a probe as high as the posterior's own draws, where the mixture all but never goes.
        rows = resample(normalised_weights(sample.log_ratios), 256, self.solver.rng)
        high = levels[:probes] > sample.log_density[rows].min() - 2
        heaviest = log_mean(sample.log_ratios) + math.log(_HEAVIEST_PROBE * self.size)
        return None if (ratios[:probes][high] > heaviest).any() else sample

    def enlarge(self, proposal: Proposal, draws: np.ndarray) -> None:
        """Add points from the proposal for one posterior, of which these are draws, while there is room."""
        rng, size = self.solver.rng, int(max(1.5 / self.solver.target_error**2, 1000))
        width = sum(part.size for part in self.stages.first(draws[:1])) + draws.shape[1]
        if len(self.proposals) == _MAX_PROPOSALS or width * (self.size + size) > _MAX_NUMBERS:
            return
        proposal = proposal.widened(_widened(proposal.flow, rng), _WIDE_SHARE)
        points = np.nan_to_num(proposal.sample(size, rng)[0], posinf=0, neginf=0)
        if self.proposals:
            staged = zip(self.staged, self.stages.first(points), strict=True)
            self.points, self.staged = np.vstack([self.points, points]), list(map(np.concatenate, staged))
        else:
            self.points = np.vstack([self._probes(draws), points])
            self.staged = self.stages.first(self.points)
        self.proposals.append(proposal)
        self.size += size
        parts = [each.log_density(self.points) for each in self.proposals]
        self.log_mixture = np.logaddexp.reduce(parts) - math.log(len(parts))

    def _probes(self, draws: np.ndarray) -> np.ndarray:
        """Return points from all over the prior, and draws moved 3 and 10 times as far from the centre."""
        rng, centre = self.solver.rng, np.median(draws, axis=0)
        offsets = draws[rng.integers(len(draws), size=(2, _PROBES))] - centre
        spread = self.solver.subject.starts(self.density, rng)[:_PROBES]
        return np.vstack([spread, centre + 3 * offsets[0], centre + 10 * offsets[1]])


def _widened(flow: Flow, rng: np.random.Generator) -> Flow:
    """Return a flow twice as wide, as two training sets' posteriors lie about √2 widths apart."""
    points = flow.forward(2 * rng.standard_normal((1000 + 20 * flow.ndim, flow.ndim)))[0]
    return fit_flow(points, len(points) / 4) if can_fit(points) else flow

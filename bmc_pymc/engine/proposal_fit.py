"""Choosing a proposal's parts, and fitting them to draws of the density."""

from functools import partial

import numpy as np

from bmc_pymc.engine.flow import Flow
from bmc_pymc.engine.flow_fit import can_fit, fit_flow, fit_marginals
from bmc_pymc.engine.gradient_fit import fit_flow_to_gradients
from bmc_pymc.engine.modes import MAX_MODES, split_modes
from bmc_pymc.engine.proposal import Part, Proposal
from bmc_pymc.engine.sheet import Sheet
from bmc_pymc.engine.student_mixture import StudentMixture
from bmc_pymc.engine.thresholds import FEW_DIMENSIONS, GOOD_EFFICIENCY, MANY_DIMENSIONS
from bmc_pymc.engine.weights import Direct
from bmc_pymc.model.density import Density

_PILOT_DRAWS = 1500


def fit_proposal(
    density: Density,
    points: np.ndarray,
    effective_size: float,
    rng: np.random.Generator,
    detail: int = 0,
    split: bool = True,
) -> Proposal:
    """Fit to draws of the density. Each step of ``detail`` triples the Student-t components allowed."""
    modes = split_modes(points, density(points)) if split else []
    if 1 < len(modes) < MAX_MODES:
        flows = [
            _fit_mode(density, points[rows], effective_size * len(rows) / len(points)) for _, rows in modes
        ]
        # For a small mode, too many draws do less harm than too few.
        shares = np.array([len(rows) for _, rows in modes]) ** 0.7
        proposal = Proposal(tuple(flows), tuple(shares / shares.sum()), tuple(region for region, _ in modes))
    elif len(modes) < 2:
        proposal = Proposal((_fit_mode(density, points, effective_size),))
    else:
        # These are too many to tell apart, so one smooth flow spans them all, as a start for annealing.
        proposal = Proposal((fit_marginals(points, density.discrete, effective_size=1.0),))
    if density.ndim > FEW_DIMENSIONS or not can_fit(points):
        return proposal
    count = np.clip(
        effective_size / (15 * density.ndim), 1, (len(modes) + 2 * min(density.ndim, 5)) * 3**detail
    )
    mixture = StudentMixture.fitted(points, density.bounded, int(count), rng, density)
    some = points[:: -(-len(points) // 1000)]
    mixed = proposal.widened(mixture, _best_share(_lead(mixture, proposal, some)))
    if not (sheets := Sheet.candidates(density, points, rng)):
        return mixed
    # The mixture has fitted these very draws closely, so only fresh ones can show whether it suffices.
    # A sheet is slow, and has to be twice as efficient until mixtures have twice left some mass out.
    needed = pilot_efficiency(density, mixed, rng) * (2 if detail < 2 else 0.5)
    if needed > 2 * GOOD_EFFICIENCY:
        return mixed
    leads = [_lead(sheet, proposal, some) for sheet in sheets]
    best = int(np.argmax([lead.clip(-5).mean() for lead in leads]))
    # If the sheet folds back, Newton's method finds only one of its layers, and misses the others' draws.
    if np.quantile(leads[best], 0.1) < -3:
        return mixed
    sheeted = mixed.widened(sheets[best], 0.8)
    return sheeted if pilot_efficiency(density, sheeted, rng) > needed else mixed


def pilot_efficiency(density: Density, proposal: Proposal, rng: np.random.Generator) -> float:
    return Direct(density, proposal).forward(_PILOT_DRAWS, rng).efficiency


def _lead(part: Part, proposal: Proposal, points: np.ndarray) -> np.ndarray:
    """Return by how much a new part's log density is above the proposal's, at each point."""
    return np.clip(np.nan_to_num(part.log_density(points) - proposal.log_density(points)), -30, 30)


def _best_share(lead: np.ndarray) -> float:
    """Return a new part's share by expectation–maximisation. Each side keeps enough to cover the other."""
    share = 0.5
    for _ in range(20):
        share = float(np.mean(share / (share + (1 - share) * np.exp(-lead))))
    return float(np.clip(share, 0.2, 0.8))


def _fit_mode(density: Density, points: np.ndarray, effective_size: float) -> Flow:
    """Fit a flow to one mode's draws.

    In many dimensions, the kind that best predicts held-out draws is used.
    """
    if not can_fit(points):
        return fit_marginals(points, density.discrete)
    if density.ndim <= FEW_DIMENSIONS:
        return fit_flow(points, effective_size, density.bounded, density.discrete)
    # The draws' four quarters are separate chains or populations, whose means show what the draws are worth.
    quarters = np.array([each.mean(axis=0) for each in np.array_split(points, 4)])
    effective_size = min(effective_size, 4 / np.mean(quarters.var(axis=0, ddof=1) / points.var(axis=0)))
    smooth = density.differentiable and not density.discrete.any()
    kinds = [partial(fit_flow_to_gradients, density, effective_size=effective_size)] * smooth
    if not smooth or density.ndim <= MANY_DIMENSIONS:
        kinds += [partial(fit_flow, effective_size=effective_size, discrete=density.discrete)]
        kinds += [partial(fit_marginals, discrete=density.discrete, effective_size=effective_size)]
    seen, unseen = np.split(points, [len(points) * 3 // 4])
    if len(kinds) > 1 and can_fit(seen):
        return max(
            kinds, key=lambda fit: fit(seen[:: -(-len(seen) // 1500)]).log_density(unseen).clip(-1e6).mean()
        )(points)
    return kinds[0](points)

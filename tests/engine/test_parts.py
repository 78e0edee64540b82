import numpy as np
import pytest
from awkward_models import dome
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import signal, stats
from scipy.special import expit, logit

from bmc_pymc.backend import native
from bmc_pymc.engine import sheet
from bmc_pymc.engine.bridge import Bridge
from bmc_pymc.engine.flow_fit import fit_flow
from bmc_pymc.engine.optimise import climb, laplace_covariance
from bmc_pymc.methods.compare.network import fit_levels
from bmc_pymc.model.subject import Subject
from bmc_pymc.numerics.diagnostics import autocorrelation_time, pareto_k

seeded = settings(derandomize=True, deadline=None, max_examples=15)
seeds = st.integers(0, 2**32)


def walled_draws(rng, size=3000):
    """Two logits against a diagonal wall, and a funnel that hangs on them."""
    total, second = 0.9 - rng.exponential(0.04, size), rng.normal(0.4, 0.04, size)
    pair = logit(np.c_[total - second, second].clip(0.01, 0.99))
    return np.c_[pair, rng.normal(pair[:, 0] ** 2, np.exp(pair[:, 1]))]


BOUNDED = np.array([True, True, False])


@seeded
@given(seeds)
def test_flow_inverts_and_its_gradient_matches_differences(seed):
    rng = np.random.default_rng(seed)
    flow = fit_flow(walled_draws(rng), 3000, BOUNDED)
    assert flow.table[0, native.SHEAR] == pytest.approx(1, abs=0.25)
    z, pull = rng.normal(size=3), rng.normal(size=3)
    x, log_determinant = flow.forward(z[None])
    np.testing.assert_allclose(np.hstack(flow.inverse(x)[0]), z, atol=1e-8)

    steps, step_determinants = flow.forward(z + 1e-6 * np.vstack([np.eye(3), -np.eye(3)]))
    assert np.linalg.slogdet((steps[:3] - steps[3:]) / 2e-6)[1] == pytest.approx(log_determinant[0], abs=1e-5)
    [gradient] = flow.pull_back(z[None], pull[None])
    values = steps @ pull + step_determinants
    np.testing.assert_allclose(gradient, (values[:3] - values[3:]) / 2e-6, atol=1e-5)


@pytest.mark.parametrize("index", [0.2, 1.0])
def test_pareto_k(index):
    weights = stats.genpareto(index).rvs(100_000, random_state=0)
    assert pareto_k(np.log(weights) - 900) == pytest.approx(index, abs=0.15)


def test_bridge_error_allows_for_autocorrelation():
    rng, scores = np.random.default_rng(0), []
    for _ in range(150):
        chain = signal.lfilter([np.sqrt(1 - 0.9**2)], [1, -0.9], rng.normal(size=4200))[200:]
        ratios = [stats.norm.logpdf(x) - stats.norm(1, 1).logpdf(x) for x in (chain, rng.normal(1, 1, 400))]
        integral = Bridge.between(*ratios, chains=4).integral
        scores.append(integral.log_z / integral.error)
    assert autocorrelation_time(chain, 4) == pytest.approx(19, rel=0.5)
    assert np.sqrt(np.mean(np.square(scores))) == pytest.approx(1, abs=0.2)


@seeded
@given(seeds)
def test_climb_and_laplace_in_any_units(seed):
    rng = np.random.default_rng(seed)
    units = 10.0 ** rng.uniform(-3, 3, 4)
    covariance = stats.wishart(8, np.eye(4)).rvs(random_state=rng) * np.outer(units, units)

    def function(points):
        gradients = -np.linalg.solve(covariance, points.T).T
        return (gradients * points).sum(axis=1) / 2, gradients

    peaks, heights, _ = climb(
        function, 30 * units * rng.normal(size=(5, 4)), scale=units, iterations=200, tolerance=1e-9
    )
    assert heights.min() > -1e-5
    np.testing.assert_allclose(laplace_covariance(function, peaks[0], np.ones(4)), covariance, rtol=1e-5)


def test_network_weighs_paths_by_their_correlations():
    # Two paths from node 0 to node 2, and a pair apart from them.
    ends = np.array([[0, 1], [1, 2], [0, 2], [3, 4]])
    covariance = np.diag([1.0, 1.0, 1.0, 4.0])
    covariance[1, 2] = covariance[2, 1] = 0.5
    levels = fit_levels(5, ends, np.array([1.0, 2.0, 5.0, 7.0]), covariance)
    contrast = np.array([1, 0, -1, 0, 0])
    assert contrast @ levels.values == pytest.approx(4.5, abs=1e-3)
    assert contrast @ levels.covariance @ contrast == pytest.approx(0.875, abs=1e-3)
    assert levels.values[3] - levels.values[4] == pytest.approx(7)
    assert (levels.chi2, levels.dof) == (pytest.approx(2, abs=1e-3), 1)


@pytest.mark.parametrize("steps", [12, 1])
def test_a_sheet_is_a_normalised_proposal_even_if_newtons_method_stops_short(steps, monkeypatch):
    monkeypatch.setattr(sheet, "_MAX_STEPS", steps)
    model, _ = dome(3, 0.02)
    density, rng = Subject(model).density, np.random.default_rng(0)

    def on_dome(x):
        return 1.5 * np.tanh(2 * np.hypot(*x.T[:2]) - 4)

    x = rng.normal(size=(10_000, 2))
    known = np.c_[x, rng.normal(on_dome(x), 0.02)]
    [proposal] = [each for each in sheet.Sheet.candidates(density, known, rng) if each.column == 2]
    drawn, levels = proposal.sample(10_000, rng)
    assert proposal.log_density(drawn) == pytest.approx(levels, abs=1e-4)

    def share(points):
        own = stats.norm.logpdf(points[:, :2]).sum(axis=1) + stats.norm(on_dome(points), 0.02).logpdf(
            points[:, 2]
        )
        return expit(proposal.log_density(points) - own)

    # For normalised p and q, both sides are the integral of pq / (p + q). Each has an error below 0.005.
    assert np.mean(1 - share(drawn)) == pytest.approx(share(known).mean(), abs=0.025)
    assert share(known).mean() > (0.4 if steps > 1 else 0.1)

"""The engine on posteriors that a local sampler cannot cover."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from awkward_models import LONG, QUICK, mixture, peaks, period, spike, squares, step
from known_models import Regression, assert_right, exact_trace
from scipy import stats

import bmc_pymc as bmc
from bmc_pymc.engine.bridge import importance_integral
from bmc_pymc.engine.chains import Run, Settings
from bmc_pymc.engine.estimate import Estimate, by_walkers
from bmc_pymc.engine.flow import Flow
from bmc_pymc.engine.gradient_fit import fit_flow_to_gradients
from bmc_pymc.engine.missed import Lookout, Mode, Peak
from bmc_pymc.engine.modes import split_modes
from bmc_pymc.engine.proposal import Proposal
from bmc_pymc.engine.proposal_fit import fit_proposal
from bmc_pymc.engine.sampler import Sampler
from bmc_pymc.engine.search import Search
from bmc_pymc.engine.weights import Annealed, Direct
from bmc_pymc.model.subject import Subject

QUIET = {"prior_potentials": [], "random_seed": 1, "progressbar": False}


def check(model, truth, largest_error=0.03, **options):
    result = bmc.evidence(model=model, **QUIET | options)
    assert_right(result.log_z, result.error, truth, largest_error=largest_error)
    return result


@pytest.mark.parametrize("name", QUICK)
def test_evidence_needs_no_trace(name):
    """Five errors of the mean of two runs are a tighter bound than four of one, and rarer by chance."""
    model, truth = QUICK[name]()
    runs = [bmc.evidence(model=model, **QUIET | {"random_seed": seed}) for seed in (1, 2)]
    errors = np.array([run.error for run in runs])
    assert errors.max() <= 0.03
    assert np.mean([run.log_z for run in runs]) == pytest.approx(truth, abs=5 * np.hypot(*errors) / 2 + 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("name", LONG)
def test_harder_members_of_each_family(name):
    check(*LONG[name](), largest_error=0.2 if "unequal" in name else 0.06)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(10, 18))
def test_period_searches_of_any_strength(seed):
    check(*period(seed, amplitude=(seed - 10) / 4))


def test_the_result_says_how_fine_the_search_was():
    smooth, rugged = check(Regression(2, 20).model(), Regression(2, 20).log_z), check(*period(0, 1.6))
    assert 0 < 3 * rugged.search_resolution < smooth.search_resolution < 1e-3
    assert rugged.basin_resolution < smooth.basin_resolution < 0.05
    assert "unseen mode" in repr(smooth)


@pytest.mark.parametrize("given", [False, True])
def test_each_mode_gets_its_share_of_the_draws(given):
    model, _ = peaks(3)
    in_one_mode = exact_trace(x=np.random.default_rng(0).normal(model.centres[0], 0.3, (4000, 3)))
    result = bmc.compare({"m": model}, traces={"m": in_one_mode} if given else None, **QUIET)
    draws = result.traces["m"].posterior["x"].values.reshape(-1, 1, 3)
    # Two of the peaks overlap, so each draw is shared among them by their densities there.
    widths, shares = np.array([0.3, 0.1, 0.05]), np.array([0.5, 0.3, 0.2])
    densities = shares * stats.norm.pdf(draws, model.centres, widths[:, None]).prod(axis=2)
    assert (densities / densities.sum(axis=1, keepdims=True)).mean(axis=0) == pytest.approx(shares, abs=0.04)
    assert result.details.loc["m", "ess"] > 1000


def test_symmetric_copies_are_all_drawn():
    means = (
        bmc.sample(mixture(3)[0], random_seed=1, progressbar=False).posterior["means"].values.reshape(-1, 3)
    )
    orders, counts = np.unique(means.argsort(axis=1), axis=0, return_counts=True)
    assert len(orders) == 6
    assert counts / len(means) == pytest.approx(1 / 6, abs=0.03)


def test_a_mode_with_no_mirror_image_is_counted_once():
    centres, weights = np.array([-2.0, 2.0, 5.0]), np.array([0.48, 0.48, 0.04])
    with pm.Model() as model:
        pm.NormalMixture("y", weights, centres + pm.Uniform("x", -8, 8), 0.1, observed=0.0)
    check(model, -np.log(16))


@pytest.mark.parametrize("given", [False, True])
@pytest.mark.parametrize(("ndim", "width"), [(12, 0.3), (24, 0.05)])
def test_a_broad_pedestal_under_a_narrow_peak_is_counted(given, ndim, width):
    model, truth = spike(ndim, width, share=0.8)
    in_the_peak = exact_trace(x=np.random.default_rng(0).normal(0, width, (4000, ndim)))
    check(model, truth, largest_error=0.05, idata=in_the_peak if given else None, target_error=0.05)


def test_nuts_makes_the_draws_of_a_plain_posterior():
    assert bmc.sample(Regression(3, 20).model(), random_seed=1, progressbar=False).posterior.sampler == "NUTS"


def test_savage_dickey_and_hypothesis_weigh_a_mode_that_the_trace_lacks():
    with pm.Model() as model:
        x, shift = pm.Normal("x", 0.5, 1), pm.Normal("shift", 0, 0.5)
        pm.Normal("y", x**2, 0.1, observed=3.0)
        pm.Normal("z", x + shift, 2.0, observed=0.0)
    grid = np.linspace(-2.5, 2.5, 20_001)
    base = stats.norm(0.5).pdf(grid) * stats.norm(grid**2, 0.1).pdf(3)
    full, null = base * stats.norm(grid, np.hypot(2, 0.5)).pdf(0), base * stats.norm(grid, 2).pdf(0)
    rng = np.random.default_rng(0)
    xs = rng.choice(grid[grid > 0], 4000, p=full[grid > 0] / full[grid > 0].sum())
    trace = exact_trace(x=xs, shift=rng.normal(-xs / 17, (4 / 17) ** 0.5))
    for method in None, "kde":
        ratio = bmc.savage_dickey(trace, {"shift": 0.0}, model=model, method=method, random_seed=1)
        assert_right(ratio.log_b01, ratio.error, np.log(null.sum() / full.sum()), largest_error=0.06)
    odds = bmc.hypothesis(trace, "x < 0", model=model, random_seed=1)
    truth = np.log(full[grid < 0].sum() / full[grid > 0].sum())
    assert_right(odds.log_posterior_odds, odds.log_posterior_odds_error, truth)


def test_tension_two_step_and_sensitivity_weigh_both_signs():
    y, grid = np.array([2.9, 3.1, 3.0, 2.8]), np.linspace(-3, 3, 30_001)
    with pm.Model() as model:
        x = pm.Normal("x", pm.Data("centre", 0.3), 1)
        pm.Normal("y", x**2, 0.2, observed=y)
        pm.Normal("z", x, 2.0, observed=-1.0)

    def log_z(rows, other, centre=0.3):
        levels = stats.norm(centre).logpdf(grid) + stats.norm(grid**2, 0.2).logpdf(y[rows, None]).sum(axis=0)
        return np.log(np.trapezoid(np.exp(levels + other * stats.norm(grid, 2).logpdf(-1)), grid))

    options, whole = {"random_seed": 1, "progressbar": False}, log_z(slice(4), 1)
    tension = bmc.tension(model, "y", "z", **options)
    assert_right(tension.log_ratio, tension.log_ratio_error, whole - log_z(slice(4), 0) - log_z(slice(0), 1))
    trained = bmc.two_step({"m": model}, train=[0], observed="y", **options)
    assert_right(trained.log_z.iloc[0, 0], trained.log_z_error.iloc[0, 0], whole - log_z(slice(1), 1))
    curve = bmc.prior_sensitivity(model, "centre", [-1.0, 0.0, 1.0], **options)
    for centre in curve.log_z.index:
        assert_right(
            curve.log_z.loc[centre, "model"],
            curve.log_z_error.loc[centre, "model"],
            log_z(slice(4), 1, centre),
        )


def test_calibration_refits_both_signs():
    with pm.Model() as null:
        pm.Normal("y", 2.0, 1.0, observed=2.5)
    with pm.Model() as full:
        pm.Normal("y", pm.Normal("x", 0.4, 1) ** 2, 0.1, observed=2.5)
    result = bmc.calibrate({"null": null, "full": full}, simulations=10, random_seed=1, progressbar=False)
    grid = np.linspace(-3, 3, 30_001)

    def log_b(y):
        return np.log(
            np.trapezoid(stats.norm(0.4).pdf(grid) * stats.norm(grid**2, 0.1).pdf(y), grid)
            / stats.norm(2).pdf(y)
        )

    assert_right(result.observed, result.observed_error, log_b(2.5))
    # Data drawn from the posterior lie within 0.15 of the real ones, and the other sign holds a fifth of ln
    # B.
    assert result.log_bayes_factors("full").mean() == pytest.approx(log_b(2.5), abs=0.05)


def test_annealing_gives_the_integral_from_a_poor_proposal():
    problem, rng = Regression(6, 200), np.random.default_rng(0)
    density = Subject(problem.model()).density
    draws = rng.multivariate_normal(problem.mean, problem.covariance, 1000)
    link = Direct(density, fit_proposal(density, problem.mean + 6 * (draws - problem.mean), 100, rng))
    direct = by_walkers(link, link.forward(2000, rng), draws, rng)
    assert not direct.usable
    annealed = direct.annealed(1, rng).refined(0.04, 0, rng)
    assert_right(annealed.integral.log_z, annealed.integral.error, problem.log_z, largest_error=0.04)


@pytest.mark.parametrize(("centre", "is_a_mode"), [(0.0, False), (8.0, True)])
def test_walkers_count_as_a_mode_only_if_nuts_does_not_return_from_them(centre, is_a_mode):
    """Under a proposal that is off centre, walkers on the far side of the known peak are outsized too."""
    with pm.Model() as model:
        x = pm.Flat("x", shape=40)
        pm.Potential("peaks", pt.logaddexp(*(pm.logp(pm.Normal.dist(at), x).sum() for at in (0, centre))))
    density, rng = Subject(model, []).density, np.random.default_rng(0)
    draws, proposal = (
        rng.normal(size=(4, 500, 40)),
        Proposal((Flow.gaussian(np.ones(40), np.ones(40)),)),
    )
    link = Annealed(density, proposal, [(path, []) for path in proposal.paths(density)], steps=1)
    estimate = Estimate.between(link, link.forward(20_000, rng), Run(draws), rng)
    walkers = rng.normal(centre - 0.6, 0.1, (100, 40))
    peak = Peak(point=walkers[0], height=0.0, normal=proposal.flow, log_mass=0.0)
    lookout = Lookout(
        search=Search.of(density, draws[0] / 2, walkers[:0], rng, brief=True),
        sampler=Sampler(density=density, settings=Settings(), rng=rng, wanted=False),
        symmetry=None,
        pending=walkers[:0],
        zoomed=True,
        modes=[Mode(peak=peak, draws=walkers, log_mass=estimate.integral.log_z)],
    )
    # With no climbs, only the remembered mode is judged.
    lookout.search.climb = lambda starts: (starts[:0],)
    assert lookout.missed(estimate)[0] == pytest.approx(float(is_a_mode), abs=0.3)


def test_a_refusal_names_its_check(monkeypatch):
    monkeypatch.setattr(Estimate, "unreached", 0.2)
    monkeypatch.setattr("bmc_pymc.engine.rounds.ROUNDS", 2)
    with pytest.raises(bmc.UnreliableEstimateError, match=r"does not reach \(20% or more\).*Split the prior"):
        bmc.evidence(model=step()[0], **QUIET)


def test_proposal_draws_follow_its_density():
    model, truth = squares(2, 0.3)
    density, rng = Subject(model).density, np.random.default_rng(0)
    points = rng.normal([1, 3**0.5], [0.08, 0.045], (3000, 2)) * rng.choice([-1, 1], (3000, 2))
    proposal = fit_proposal(density, points, 3000, rng)
    assert len(proposal.regions) == 4
    integral = importance_integral(Direct(density, proposal).forward(100_000, rng).log_ratios)
    assert_right(integral.log_z, integral.error, truth, largest_error=0.005)


def test_gradients_give_a_normal_density_from_few_draws():
    problem, rng = Regression(60, 120), np.random.default_rng(0)
    density = Subject(problem.model()).density
    flow = fit_flow_to_gradients(density, rng.multivariate_normal(problem.mean, problem.covariance, 300), 300)
    assert Direct(density, Proposal((flow,))).forward(5000, rng).efficiency > 0.6


@pytest.mark.parametrize("law", [stats.norm(), stats.cauchy(), stats.expon(), stats.uniform()])
def test_one_mode_is_never_split(law):
    points = law.rvs((3000, 12), random_state=0)
    assert len(split_modes(points, law.logpdf(points).sum(axis=1))) == 1


@pytest.mark.slow
def test_a_hierarchy_of_two_thousand_groups():
    y = np.random.default_rng(0).normal(1, 1.5, 2000)
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("groups", 1, pm.Exponential("scale", 1), shape=len(y)), 1, observed=y)
    grid = np.linspace(0.8, 1.5, 1401)
    levels = stats.norm(1, np.hypot(1, grid[:, None])).logpdf(y).sum(axis=1) - grid
    check(model, levels.max() + np.log(np.trapezoid(np.exp(levels - levels.max()), grid)))


@pytest.mark.slow
def test_the_cmb_alone_leaves_a_thin_sheet_in_six_dimensions():
    """The reference drew from the data's own Gaussian and solved θ* for H0, and is good to 0.04."""
    models = bmc.cosmology.model_space(["cmb_early"], priors="desi")
    flat = bmc.evidence(model=models["FL"], **QUIET)
    runs = [bmc.evidence(model=models["OWZ"], **QUIET | {"random_seed": seed}) for seed in (1, 2, 3)]
    # About one run in thirty has to anneal, and states a larger error.
    assert np.median([opened.error for opened in runs]) < 0.03
    for opened in runs:
        assert flat.log_z - opened.log_z == pytest.approx(2.11, abs=0.04 + 4 * opened.error)

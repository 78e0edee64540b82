"""Whole models on tapes, against PyMC's own log density and against closed forms."""

import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytensor.sparse
import pytensor.tensor as pt
import pytest
from known_models import assert_right
from scipy import sparse, stats

import bmc_pymc as bmc
from bmc_pymc.model.subject import Subject

QUIET = {"prior_potentials": [], "random_seed": 1, "progressbar": False}
SIZES, CLASSES = np.linspace(0.2, 2.9, 12), np.arange(12) % 3
VECTORS = np.random.default_rng(0).normal(size=(10, 3))
ORDERED = pm.distributions.transforms.ordered


def positive(name):
    return pm.HalfNormal(name, 2)


def lkj_factor():
    return pm.LKJCholeskyCov("L", n=3, eta=2, sd_dist=pm.HalfNormal.dist())[0]


def gaussian_process():
    process = pm.gp.Marginal(cov_func=pm.gp.cov.ExpQuad(1, positive("length")))
    process.marginal_likelihood("y", SIZES[:, None], np.sin(SIZES), positive("noise"))


LIKELIHOODS = {
    "Student": lambda: pm.StudentT("y", nu=pm.Gamma("nu", 2, 0.1), sigma=positive("s"), observed=SIZES),
    "beta": lambda: pm.Beta("y", positive("a"), positive("b"), observed=SIZES / 3),
    "Weibull": lambda: pm.Weibull("y", positive("a"), positive("b"), observed=SIZES),
    "von Mises": lambda: pm.VonMises("y", 0.3, positive("k"), observed=SIZES),
    "truncated": lambda: pm.TruncatedNormal("y", pm.Normal("m"), lower=0, upper=3, observed=SIZES),
    "censored": lambda: pm.Censored("y", pm.Normal.dist(pm.Normal("m")), 0.2, 2.9, observed=SIZES),
    "zero-inflated": lambda: pm.ZeroInflatedPoisson("y", pm.Beta("p", 1, 2), positive("a"), observed=CLASSES),
    "categorical": lambda: pm.Categorical("y", pm.Dirichlet("p", np.ones(3)), observed=CLASSES),
    "ordinal": lambda: pm.OrderedLogistic(
        "y", 0, pm.Normal("c", [-1, 1], transform=ORDERED), observed=CLASSES
    ),
    "mixture": lambda: pm.NormalMixture("y", [0.3, 0.7], pm.Normal("m", shape=2), observed=SIZES),
    "zero sum": lambda: pm.Normal("y", pm.ZeroSumNormal("z", shape=3)[CLASSES], observed=SIZES),
    "autoregression": lambda: pm.AR("y", pm.Normal("r", shape=2), init_dist=pm.Normal.dist(), observed=SIZES),
    "free covariance": lambda: pm.MvNormal("y", pm.Normal("m", shape=3), chol=lkj_factor(), observed=VECTORS),
    "Gaussian process": gaussian_process,
}


@pytest.mark.parametrize("name", LIKELIHOODS)
def test_the_density_and_its_gradient_are_pymcs(name):
    with pm.Model() as model:
        LIKELIHOODS[name]()
    density, start = Subject(model).density, model.initial_point()
    # Without being asked to compile, a density has a kernel only if it is on a tape.
    assert density.kernel is not None
    theirs = model.compile_fn([model.logp(), model.dlogp()], inputs=model.value_vars, mode="FAST_COMPILE")
    points = np.random.default_rng(1).normal(size=(3, density.ndim))
    for point, value, gradient in zip(points, *density.value_and_gradient(points), strict=True):
        parts = np.split(point, np.cumsum([each.size for each in start.values()]))
        wanted = theirs(
            {key: part.reshape(start[key].shape) for key, part in zip(start, parts, strict=False)}
        )
        assert value == pytest.approx(wanted[0], rel=1e-7)
        np.testing.assert_allclose(gradient, wanted[1], rtol=1e-6, atol=1e-9)


def test_data_that_select_other_numbers_of_rows_each_get_their_own_density():
    values = np.arange(1.0, 7)
    with pm.Model() as model:
        kept = pm.Data("x", values)[pm.Data("values", values) < pm.Data("cut", 3.5)]
        pm.Potential("y", pm.logp(pm.Normal.dist(pm.Normal("a", 0, 3), 1.3), kept).sum())
    density = Subject(model, []).variant(inputs=["cut"])
    for cut in 3.5, 6.5, 1.5, 3.5:
        found = density.with_data({"cut": np.array(cut)}).terms(np.array([[0.4], [2.0]]))[:, 2]
        wanted = stats.norm([[0.4], [2.0]], 1.3).logpdf(values[values < cut]).sum(axis=1)
        np.testing.assert_allclose(found, wanted, rtol=1e-7)


def test_a_survival_curve_that_ends_after_the_last_datum():
    steps, survivors = np.arange(1, 7), [16, 10, 4]
    with pm.Model() as model:
        hazards = pt.minimum(pm.Uniform("rate", 0, 0.5) * steps, 1)
        pm.Binomial("y", 20, pt.exp(pt.cumsum(pt.log1p(-hazards)))[:3], observed=survivors)
    rates = np.linspace(0, 0.5, 20_001)[1:, None]
    alive = np.cumprod(1 - np.minimum(rates * steps[:3], 1), axis=1)
    result = bmc.evidence(model=model, **QUIET)
    truth = np.log(stats.binom.pmf(survivors, 20, alive).prod(axis=1).mean())
    assert_right(result.log_z, result.error, truth, largest_error=0.02)


def test_a_potential_with_named_dimensions_has_its_chi_squared():
    with pm.Model(coords={"row": range(12)}) as model:
        pmd.Potential("y", -((pmd.Normal("a") - pmd.as_xtensor(SIZES, dims=("row",))) ** 2) / 2)
    assert bmc.compare({"m": model}, **QUIET).best_fits["m"].chi2["y"] == pytest.approx(12 * SIZES.var())


def test_a_sparse_matrix_is_left_to_pytensor():
    matrix = sparse.csr_matrix(np.eye(12)[:, :3] + np.eye(12)[:, 5:8])
    with pm.Model() as model:
        b = pm.Normal("b", shape=3)
        mean = pm.Deterministic("mean", pytensor.sparse.structured_dot(matrix, b[:, None])[:, 0])
        pm.Normal("y", mean, observed=SIZES)
    density = Subject(model).density
    np.testing.assert_allclose(density.variables(VECTORS)["mean"], VECTORS @ matrix.T)
    wanted = stats.norm.logpdf(SIZES, VECTORS @ matrix.T).sum(axis=1)
    np.testing.assert_allclose(density.terms(VECTORS)[:, 2], wanted, rtol=1e-7)

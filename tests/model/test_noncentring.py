import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from known_models import assert_right
from scipy import stats

import bmc_pymc as bmc
from bmc_pymc.backend.batching import numpy_function
from bmc_pymc.model.noncentring import ScalesAndCorrelations


@pytest.mark.parametrize("rows", [2, 3, 6])
def test_scales_and_correlations_invert_and_have_their_jacobian(rows):
    x = pt.tensor("x", shape=(rows * (rows + 1) // 2,))
    transform = ScalesAndCorrelations(x, rows)
    backward = numpy_function([x], [transform.backward(x), transform.log_jac_det(x)])
    forward = numpy_function([x], [transform.forward(x)])
    for z in np.random.default_rng(rows).normal(size=(4, *x.type.shape)):
        packed, log_determinant = backward(z)
        np.testing.assert_allclose(forward(packed)[0], z, atol=1e-9)
        factor, (row, column) = np.zeros((rows, rows)), np.tril_indices(rows)
        factor[row, column] = packed
        np.testing.assert_allclose(np.log(np.linalg.norm(factor, axis=1)), z[row == column], atol=1e-12)
        slopes = [(backward(z + step)[0] - backward(z - step)[0]) / 2e-6 for step in 1e-6 * np.eye(len(z))]
        assert np.linalg.slogdet(slopes)[1] == pytest.approx(log_determinant, abs=1e-5)


@pytest.mark.parametrize("rows", [2, 4])
def test_an_lkj_factor_that_no_data_read_has_its_prior(rows):
    with pm.Model() as model:
        pm.LKJCholeskyCov("chol", n=rows, eta=1.5, sd_dist=pm.Exponential.dist(1))
        pm.Normal("y", pm.Normal("mu"), observed=0.7)
    result = bmc.compare({"m": model}, random_seed=1, progressbar=False)
    found, draws = result.details.loc["m"], result.traces["m"].posterior
    assert_right(found.log_z, found.log_z_error, stats.norm.logpdf(0.7, 0, 2**0.5), largest_error=0.01)
    assert float((draws["chol_stds"] < 0.1).mean()) == pytest.approx(stats.expon.cdf(0.1), abs=0.03)
    assert float(draws["chol_corr"][..., -1, 0].var()) == pytest.approx(1 / (2 + rows), rel=0.15)


def test_a_covariance_under_an_lkj_prior_has_the_evidence_of_a_quadrature():
    y = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.3], [0.3, 0.25]], 8)
    with pm.Model() as model:
        factor = pm.LKJCholeskyCov("chol", n=2, eta=2, sd_dist=pm.Exponential.dist(1))[0]
        pm.MvNormal("y", np.zeros(2), chol=factor, observed=y)
    logs, (nodes, weights) = np.linspace(-4, 3, 141), np.polynomial.legendre.leggauss(200)
    a, b, r = np.meshgrid(np.exp(logs), np.exp(logs), nodes, indexing="ij", sparse=True)
    (aa, ab), (_, bb) = y.T @ y
    squares = (aa / a**2 - 2 * r * ab / (a * b) + bb / b**2) / (1 - r**2)
    likelihood = np.exp(-squares / 2) / (2 * np.pi * a * b * np.sqrt(1 - r**2)) ** len(y)
    prior = a * b * np.exp(-a - b) * 0.75 * (1 - r**2)
    result = bmc.evidence(model=model, random_seed=1, progressbar=False)
    assert_right(result.log_z, result.error, np.log((likelihood * prior * weights).sum() * 0.05**2))

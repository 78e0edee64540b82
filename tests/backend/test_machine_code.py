from dataclasses import replace

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from known_models import assert_right
from scipy import stats

import bmc_pymc as bmc
from bmc_pymc.backend.kernel import Codes
from bmc_pymc.model.subject import Subject

RNG = np.random.default_rng(0)
POINTS = RNG.normal(size=(5, 3))


@pytest.fixture(params=["taped", "compiled"])
def either_backend(request, monkeypatch):
    if request.param == "compiled":
        monkeypatch.setattr(Codes, "taped", lambda *arguments, **options: None)


def regression(design, y, *, centre, width, power=2):
    """The compiled density, and its value and gradient written out."""
    with pm.Model() as model:
        b = pm.Normal("b", centre, width, shape=3)
        pm.Normal("y", design @ b + b[0] ** power, 1.0, observed=y)
    residuals = y - POINTS @ design.T - POINTS[:, :1] ** power
    value = stats.norm.logpdf(POINTS, centre, width).sum(axis=1) + stats.norm.logpdf(residuals).sum(axis=1)
    gradient = residuals @ design - (POINTS - centre) / width**2
    gradient[:, 0] += residuals.sum(axis=1) * power * POINTS[:, 0] ** (power - 1)
    return replace(Subject(model).density, compiled=True), (value, gradient)


@pytest.mark.parametrize("rows", [12, 2000])
def test_models_that_differ_in_their_numbers_share_code_and_keep_their_own_density(rows, either_backend):
    densities = []
    for centre, width, power in [(0.3, 1.7, 2), (-4.1, 0.06, 2), (0.3, 1.7, 3), (0.0, 1.7, 2)]:
        design, y = RNG.normal(size=(rows, 3)), RNG.normal(size=rows)
        density, expected = regression(design, y, centre=centre, width=width, power=power)
        for found, wanted in zip(density.value_and_gradient(POINTS), expected, strict=True):
            np.testing.assert_allclose(found, wanted, rtol=1e-7)
        densities.append(density)
    assert densities[0].kernel.code is densities[1].kernel.code
    assert densities[0].kernel.code is not densities[2].kernel.code


def test_other_indices_are_other_code(either_backend):
    for groups in [0, 0, 1, 2], [2, 1, 1, 0]:
        with pm.Model() as model:
            pm.Normal("y", pm.Normal("b", shape=3)[groups], observed=np.arange(4.0))
        expected = stats.norm.logpdf(np.c_[POINTS, POINTS[:, groups] - np.arange(4)]).sum(axis=1)
        np.testing.assert_allclose(replace(Subject(model).density, compiled=True)(POINTS), expected)


@pytest.mark.parametrize("edge", [1.0, -100.0])
def test_region_with_an_undefined_gradient_is_still_sampled(edge, either_backend):
    with pm.Model() as model:
        mu = pm.Normal("mu")
        # This adds nothing, but past the edge its gradient overflows.
        steep = pt.exp(354 * pt.sigmoid(1e3 * (mu - edge)))
        pm.Normal("y", mu + 1e-12 * pt.sin(1e154 * pt.sin(steep * pt.tanh(mu)) * steep), observed=1.0)
    assert not np.isfinite(replace(Subject(model).density, compiled=True).gradient(np.array([[1.5]])))
    result = bmc.compare({"m": model}, random_seed=1, progressbar=False)
    row = result.details.loc["m"]
    assert_right(row.log_z, row.log_z_error, stats.norm.logpdf(1, 0, 2**0.5), largest_error=0.01)
    share, expected = float((result.traces["m"].posterior.mu > 1).mean()), stats.norm.sf(1, 0.5, 0.5**0.5)
    assert abs(share - expected) < 4 * np.sqrt(expected * (1 - expected) / row.ess)


def test_a_call_by_address_that_gives_other_numbers_is_refused(monkeypatch):
    with pm.Model() as model:
        pm.Normal("y", pt.sort(pm.Logistic("mu", shape=2))[0], observed=1.0)
    monkeypatch.setattr("bmc_pymc.backend.machine_code.evaluate_rows", lambda *arguments: None)
    with pytest.raises(bmc.BMCError, match="called by its address"):
        bmc.sample(model, progressbar=False)

"""Elements named by their coordinates, and what a newcomer is told after a slip."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from known_models import assert_right
from scipy import stats

import bmc_pymc as bmc
from bmc_pymc.draws import Draws

Y = np.array([0.3, -1.0, 1.5])
DRAWS = np.random.default_rng(0).normal(Y / 2, 0.5**0.5, (4, 5000, 3))
"""Of b ~ N(0, 1), given Y ~ N(b, 1)."""


def labelled(labels):
    return az.from_dict({"posterior": {"b": DRAWS}}, coords={"k": labels}, dims={"b": ["k"]})


def log_b01(null):
    return np.sum(stats.norm.logpdf(null, Y / 2, 0.5**0.5) - stats.norm.logpdf(null))


@pytest.mark.parametrize(
    ("labels", "name", "position"),
    [
        (["p", "q", "r"], "b[-1]", 2),
        (["p", "q", "r"], "b['q']", 1),
        (["p", "[0, 1)", "r"], "b[[0, 1)]", 1),
        ([2001, 2002, 2003], "b[0]", 0),
        ([1, 2, 3], "b[1]", 0),
        ([-1, 0, 1], "b[-1]", 0),
    ],
)
def test_an_element_is_found(labels, name, position):
    assert Draws(labelled(labels)).locate(name) == ("b", (position,))


def test_labels_are_read_once_however_many_elements_are_looked_up(monkeypatch):
    draws, read = Draws(labelled(["p", "q", "r"])), []
    monkeypatch.setattr("bmc_pymc.draws._labels", lambda axis: read.append(axis) or list(axis))
    assert [draws.locate(name)[1] for name in draws.elements("b").names] == [(0,), (1,), (2,)]
    assert len(read) == 1


@pytest.mark.parametrize(
    ("labels", "name"),
    [([1, 2, 3], "b[0]"), ([0, 2, 3], "b[1]"), ([0, 1, 2], "b[3]"), (["p", "p", "q"], "b[p]")],
)
def test_an_ambiguous_or_absent_element_is_refused(labels, name):
    with pytest.raises(bmc.BMCError, match="Choose from its labels"):
        Draws(labelled(labels)).locate(name)


def test_a_whole_vector_numbered_from_one():
    result = bmc.savage_dickey(labelled([1, 2, 3]), {"b": 0.0}, priors={"b": stats.norm()})
    assert list(result.null) == ["b[1]", "b[2]", "b[3]"]
    assert_right(result.log_b01, result.error, log_b01(np.zeros(3)), largest_error=0.1)


def test_a_labelled_null_is_matched_by_label():
    null = {"b": pd.Series({"r": 1.0, "p": 0.0, "q": -0.5})}
    result = bmc.savage_dickey(labelled(["p", "q", "r"]), null, priors={"b": stats.norm()})
    assert_right(result.log_b01, result.error, log_b01(np.array([0, -0.5, 1])), largest_error=0.1)


def test_a_null_model_that_drops_one_predictor_and_keeps_an_intercept():
    def regression(columns):
        with pm.Model(coords={"k": list(columns)}) as model:
            pm.Normal("y", pm.Normal("a") + columns.to_numpy() @ pm.Normal("b", dims="k"), observed=Y)
        return model, stats.multivariate_normal(cov=1 + columns @ columns.T + np.eye(3)).logpdf(Y)

    design = pd.DataFrame({"p": [1.0, 0, -1], "q": [0.0, 1, 2]})
    (full, full_log_z), (null, null_log_z) = regression(design), regression(design[["p"]])
    trace = bmc.sample(full, random_seed=1, progressbar=False)
    result = bmc.savage_dickey(trace, {"b[q]": 0.0}, model=full, null_model=null, random_seed=1)
    assert_right(result.log_b01, result.error, null_log_z - full_log_z)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (bmc.evidence, "Pass model="),
        (lambda trace: bmc.savage_dickey(trace, {"b[p]": 0}), "Pass model="),
        (lambda trace: bmc.hypothesis(trace, "b[p] > 0").log_bayes_factor, "Pass model="),
        (lambda trace: bmc.prior_sensitivity({"a": trace}, "b", [(-1, 1)]), "pm.Models in place"),
        (lambda trace: bmc.evidence(trace["posterior"]), "not idata.posterior"),
        (lambda trace: bmc.hypothesis("b[p] > 0", trace), "condition=<DataTree>: .* after the trace"),
        (lambda trace: bmc.savage_dickey(trace, {"b": 0}, null_model=trace), "null_model=<DataTree>"),
        (lambda trace: bmc.savage_dickey(trace, {"b": np.inf}, priors={"b": (-9, 9)}), "model of its own"),
    ],
)
def test_a_slip_is_told_the_way_out(call, message):
    with pytest.raises(bmc.BMCError, match=message):
        call(labelled(["p", "q", "r"]))

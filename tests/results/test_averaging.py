import arviz as az
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from results.synthetic import autoregressive, comparison, curvature_study, trace
from scipy import optimize, stats

from bmc_pymc.errors import BMCError, UnreliableEstimateError
from bmc_pymc.results.averaging import average
from bmc_pymc.results.comparison import Comparison

NORMAL = np.random.default_rng(0).permutation(stats.norm.ppf((np.arange(20000) + 0.5) / 20000))


def spike_and_slab(spike, at=0.0, values=NORMAL):
    fields = {"traces": {"slab": trace(x=values)}, "fixed": {"spike": {"x": at}}}
    return average(comparison({"spike": spike, "slab": 1 - spike}, **fields))


def test_point_masses_and_quantiles_match_the_closed_form():
    averaged = spike_and_slab(0.8)
    assert averaged.point_masses("x") == {0.0: pytest.approx(0.8, abs=1e-14)}
    assert averaged.interval("x", 0.95) == pytest.approx(stats.norm.ppf([0.125, 0.875]), abs=1e-3)
    assert averaged.upper_limit("x", 0.99) == pytest.approx(stats.norm.ppf(0.95), abs=1e-3)
    assert averaged.interval("x", 0.8) == (0, 0)
    assert averaged.interval_error("x", 0.5) == (0, 0)
    assert averaged.probability("x", below=0) == pytest.approx(0.1)
    assert averaged.probability("x", below=0, inclusive=True) == pytest.approx(0.9)
    assert averaged.summary().loc["x", "sd"] == pytest.approx(0.2**0.5, rel=1e-3)
    assert "inside the point mass at 0" in averaged.summary(prob=0.7).loc["x", "note"]
    assert "inside" not in averaged.summary().loc["x", "note"]


def test_infinity_is_a_point_mass_wherever_it_comes_from():
    averaged = spike_and_slab(0.5, np.inf, np.where(NORMAL > 0, np.inf, NORMAL))
    assert averaged.point_masses("x") == {np.inf: pytest.approx(0.75)}
    assert averaged.mean("x") == averaged.lower_limit("x", 0.7) == np.inf
    assert averaged.lower_limit("x", 0.95) == pytest.approx(stats.norm.ppf(0.1), abs=1e-3)
    assert averaged.lower_limit_error("x", 0.7) == 0
    assert averaged.lower_limit_error("x", 0.7501) == np.inf


def test_atoms_among_draws_are_found_but_a_sticky_chain_has_none():
    assert spike_and_slab(0.5, 0.0, NORMAL.clip(0)).point_masses("x") == {0.0: pytest.approx(0.75)}
    assert spike_and_slab(0.5, 1.0, NORMAL > 0).point_masses("x") == pytest.approx({0.0: 0.25, 1.0: 0.75})
    sticky = np.repeat(NORMAL, np.random.default_rng(1).geometric(0.2, len(NORMAL)))[:40000]
    assert list(spike_and_slab(0.5, 9.0, sticky).point_masses("x")) == [9.0]


def test_errors_cover_autocorrelation_weights_and_ln_z():
    rng, misses = np.random.default_rng(2), []
    limit = optimize.brentq(lambda x: 0.6 * stats.norm.cdf(x) + 0.4 * stats.norm.cdf(x - 2) - 0.9, -9, 9)
    for _ in range(150):
        wide = rng.normal(2, 1.5, 2000)
        weights = stats.norm.pdf(wide, 2) / stats.norm.pdf(wide, 2, 1.5)
        traces = {"a": trace(x=autoregressive(rng, 4000)), "b": trace(x=wide, weights=weights)}
        log_z = {"a": np.log(0.6), "b": np.log(0.4) + rng.normal(0, 0.05)}
        averaged = average(Comparison.from_log_z(log_z, errors=[0, 0.05], traces=traces))
        below = 0.6 * stats.norm.cdf(1) + 0.4 * stats.norm.cdf(-1)
        misses.append(
            [
                (averaged.mean("x") - 0.8) / averaged.mean_error("x"),
                (averaged.upper_limit("x", 0.9) - limit) / averaged.upper_limit_error("x", 0.9),
                (averaged.probability("x", below=1) - below) / averaged.probability_error("x", below=1),
            ]
        )
    assert np.sqrt(np.mean(np.square(misses), axis=0)) == pytest.approx(1, abs=0.2)


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.floats(0.01, 0.99), st.floats(0.05, 0.9), st.floats(-12, 12))
def test_intervals_are_nested_and_follow_the_units(spike, prob, power):
    averaged, scale = spike_and_slab(spike, 0.5), 10**power
    (low, high), (lower, higher) = averaged.interval("x", prob), averaged.interval("x", prob + 0.09)
    assert lower <= low <= high <= higher
    assert averaged.probability("x", low, high, inclusive=True) >= prob - 1e-9
    assert spike_and_slab(spike, 0.5 * scale, NORMAL * scale).interval("x", prob) == (
        low * scale,
        high * scale,
    )


def test_levels_that_the_draws_cannot_support_are_refused():
    with pytest.raises(UnreliableEstimateError, match="times as many draws"):
        spike_and_slab(0.1).upper_limit("x", 0.99999)
    slow = autoregressive(np.random.default_rng(3), 4000, 0.995)
    with pytest.raises(UnreliableEstimateError):
        spike_and_slab(0.1, values=slow).upper_limit("x", 0.995)
    assert spike_and_slab(0.999).upper_limit("x", 0.99999) == pytest.approx(stats.norm.ppf(0.99), abs=0.01)


def test_a_tail_with_no_mean_gives_none():
    averaged = spike_and_slab(0.5, values=np.abs(NORMAL) ** -3)
    with pytest.raises(UnreliableEstimateError, match="tail"):
        averaged.mean("x")
    assert np.isnan(averaged.summary().loc["x", "mean"])


def test_models_groups_and_priors():
    study = curvature_study(size=400)
    assert average(study).point_masses("Ok0") == {0.0: pytest.approx(study.probability("flat"))}
    assert average(study, models="flat").interval("Ok0", 0.999999) == (0, 0)
    weights = average(study, models=["CWZ", "OWZ"], model_priors=[3, 1]).weights
    assert weights["CWZ"] / weights["OWZ"] == pytest.approx(3 * np.exp(7.41 - 8.28))
    assert "inside a point mass" in repr(average(study))
    assert "<table>" in average(study)._repr_html_()


def test_vectors_with_fixed_or_absent_elements():
    columns = NORMAL[:, None] + [10, 20, 30]
    traces = {
        "full": trace(b=columns, coords={"k": ["p", "q", "r"]}),
        "short": trace(b=columns[:, [0, 2]], coords={"k": ["p", "r"]}),
    }
    fixed = {"short": {"b[q]": 0.0}, "none": {"b": [0, 0, 2]}}
    averaged = average(comparison({"full": 0.5, "short": 0.25, "none": 0.25}, traces=traces), fixed=fixed)
    assert averaged.mean("b").sel(k=["p", "q", "r"]).to_numpy() == pytest.approx([7.5, 10, 23])
    assert averaged.point_masses("b[1]") == {0.0: pytest.approx(0.5)}
    assert list(averaged.summary().index) == ["b[p]", "b[q]", "b[r]"]
    mixed = averaged.to_datatree()["posterior"]["b"]
    assert mixed.mean(("chain", "draw")).to_numpy() == pytest.approx([7.5, 10, 23], abs=0.05)


def test_subsets_of_predictors_line_up_by_their_labels():
    traces = {
        "pq": trace(b=NORMAL[:, None] + [10, 20], coords={"k": ["p", "q"]}),
        "rp": trace(b=NORMAL[:, None] + [30, 14], coords={"k": ["r", "p"]}),
    }
    result = comparison({"pq": 0.75, "rp": 0.25}, traces=traces)
    assert average(result).mean("b[p]") == pytest.approx(11)
    with pytest.raises(BMCError, match=r"'pq' neither has draws of 'b\[r\]'"):
        average(result).mean("b")
    averaged = average(result, fixed={"pq": {"b[r]": 0}, "rp": {"b": {"q": 0}}})
    assert averaged.mean("b").sel(k=["p", "q", "r"]).to_numpy() == pytest.approx([11, 15, 7.5])
    mixed = averaged.to_datatree()["posterior"]["b"].mean(("chain", "draw"))
    assert mixed.sel(k=["p", "q", "r"]).to_numpy() == pytest.approx([11, 15, 7.5], abs=0.05)


@pytest.mark.parametrize("labelled", [dict, pd.Series, lambda v: pd.Series(v).rename_axis("k").to_xarray()])
def test_a_labelled_fixed_value_is_matched_by_label(labelled):
    traces = {"full": trace(b=NORMAL[:, None] + [0, 0], coords={"k": ["p", "q"]})}
    result = comparison({"full": 0.5, "held": 0.5}, traces=traces)
    averaged = average(result, fixed={"held": {"b": labelled({"q": 8.0, "p": 2.0})}})
    assert averaged.mean("b").to_numpy() == pytest.approx([1, 4])


def test_elements_with_the_same_label_keep_their_rows():
    traces = {"a": trace(y=NORMAL[:, None] + [1, 2, 3], coords={"k": ["p", "p", "q"]})}
    assert average(comparison({"a": 1}, traces=traces)).summary()["mean"].tolist() == pytest.approx([1, 2, 3])


def test_the_error_of_a_very_long_chain():
    values = autoregressive(np.random.default_rng(0), 400_012, 0.95)
    averaged = average(comparison({"a": 1}, traces={"a": trace(x=values)}))
    assert averaged.mean_error("x") == pytest.approx(np.sqrt(1.95 / 0.05 / len(values)), rel=0.06)


def test_an_element_can_be_shared_when_its_vector_is_not():
    result = comparison(
        {"a": 0.5, "b": 0.5}, traces={"a": trace(v=NORMAL.reshape(-1, 2))}, fixed={"b": {"v[1]": 0}}
    )
    assert average(result).names == ["v[1]"]
    with pytest.raises(BMCError, match="neither has"):
        average(result).mean("v")


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (trace(y=NORMAL), "neither has"),
        (trace(x=NORMAL, y=NORMAL), "shape"),
        (trace(x=NORMAL.reshape(-1, 2), y=NORMAL[::2]), "coordinates"),
        (trace(x=NORMAL.reshape(-1, 2), y=NORMAL[::2], coords={"k": ["q", "r"]}), "neither has"),
    ],
)
def test_variables_that_do_not_line_up_are_refused_and_left_out(other, message):
    traces = {"a": trace(x=NORMAL.reshape(-1, 2), y=NORMAL[::2], coords={"k": ["p", "q"]}), "b": other}
    result = comparison({"a": 0.5, "b": 0.5}, traces=traces)
    assert list(average(result).summary().index) == ["y"]
    assert "Left out" in repr(average(result))
    with pytest.raises(BMCError, match=message):
        average(result, var_names="x")


def test_predictions_use_the_posteriors_weights():
    traces = {"a": trace(x=NORMAL, weights=np.exp(NORMAL / 2)), "b": trace(x=NORMAL)}
    for tree in traces.values():
        tree["predictions"] = trace(y=NORMAL[:, None] + [0, 4])["posterior"].to_dataset()
        tree["observed_data"] = xr.Dataset({"y": ("k", [1, 3])})
    averaged = average(comparison({"a": 0.4, "b": 0.6}, traces=traces), group="predictions")
    assert averaged.mean("y").to_numpy() == pytest.approx([0.2, 4.2], abs=2e-3)
    assert "y" in averaged.to_datatree()["predictions"]
    assert averaged.to_datatree()["observed_data"]["y"].values.tolist() == [1, 3]
    with pytest.raises(BMCError, match="sample_posterior_predictive"):
        average(averaged.comparison, group="posterior_predictive")


def test_mixed_draws_are_in_proportion_whole_and_repeatable():
    averaged = average(curvature_study("curvature_scale", size=400))
    tree = averaged.to_datatree(draws=1000)
    posterior = tree["posterior"].to_dataset().isel(chain=0)
    counts = posterior["model"].to_series().value_counts()
    assert (counts - 1000 * averaged.weights).abs().max() < 1
    assert ((posterior["Ok0"] == 0) == posterior["model"].str.startswith("F")).all()
    closed = posterior.where(posterior["Ok0"] < 0, drop=True)
    np.testing.assert_allclose(closed["radius"], 4.3 / np.sqrt(-closed["Ok0"]))
    assert tree.identical(averaged.to_datatree(draws=1000))
    assert averaged.to_datatree(random_seed=1).identical(averaged.to_datatree(random_seed=1))
    assert not averaged.to_datatree(random_seed=1).identical(averaged.to_datatree(random_seed=2))
    assert "H0" in az.summary(tree, var_names=["H0"]).index


def test_bands():
    grid = np.array([0.0, 1.0, 2.0])
    band = spike_and_slab(0.8).band({"slab": np.outer(NORMAL, grid), "spike": 0 * grid}, [0.025, 0.5])
    np.testing.assert_allclose(band, [stats.norm.ppf(0.125) * grid, 0 * grid], atol=2e-3)


@pytest.mark.parametrize(
    "call",
    [
        lambda a: a.interval("x", 95),
        lambda a: a.mean("nothing"),
        lambda a: a.mean(3),
        lambda a: a.probability("x", 2, 1),
        lambda a: a.probability("x"),
        lambda a: a.to_datatree(draws=10**12),
        lambda a: a.band({"slab": np.zeros((9, 2))}, [0.5]),
        lambda a: average(a.comparison, models=[]),
        lambda a: average(a.comparison, fixed={"other": {"x": 0}}),
        lambda a: average(a.comparison, fixed={"spike": {"x": "zero"}}),
        lambda a: average(a.comparison, fixed={"spike": {"x": [0, 1]}}, var_names="x"),
        lambda a: average(a),
        lambda a: spike_and_slab(0.5, values=np.where(NORMAL > 3, np.nan, NORMAL)).mean("x"),
    ],
)
def test_bad_arguments_are_refused(call):
    with pytest.raises(BMCError):
        call(spike_and_slab(0.5))

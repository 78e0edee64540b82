"""Each public call on a small input and on a large one, in seconds after a first small call."""

import itertools
import json
import tempfile
import time
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
from arviz_base import from_dict

import bmc_pymc as bmc

RNG = np.random.default_rng(0)
QUIET = {"random_seed": 1, "progressbar": False}


def seconds(call, clock=time.perf_counter):
    started = clock()
    call()
    return round(clock() - started, 2)


def regression(design, y):
    with pm.Model() as model:
        pm.Normal("y", design @ pm.Normal("b", shape=design.shape[1]), observed=y)
    return model


def calls_on_draws(parameters, draws):
    """On exact draws of a linear regression."""
    design = RNG.normal(size=(3 * parameters, parameters))
    y = design[:, 1:] @ RNG.normal(size=parameters - 1) + RNG.normal(size=len(design))
    covariance = np.linalg.inv(design.T @ design + np.eye(parameters))
    values = RNG.multivariate_normal(covariance @ design.T @ y, covariance, (4, draws // 4))
    trace, model = from_dict({"posterior": {"b": values}}), regression(design, y)
    result = bmc.Comparison.from_log_z({"one": 0.0, "two": -1.0}, traces={"one": trace, "two": trace})
    priors = [pm.Normal.dist(0, width) for width in (0.7, 1, 2, 4)]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "result.nc"
        calls = {
            "sample": lambda: bmc.sample(model, draws=draws // 4, **QUIET),
            "evidence": lambda: bmc.evidence(trace, model=model),
            "savage_dickey": lambda: bmc.savage_dickey(trace, {"b[0]": 0.0}, model=model),
            "hypothesis": lambda: bmc.hypothesis(trace, "b[0] > 0", model=model),
            "prior_sensitivity, 4 priors": lambda: bmc.prior_sensitivity(
                {"m": model}, "b", priors, draws=min(draws, 100_000), **QUIET
            ),
            "average(...).summary": lambda: bmc.average(result).summary(),
            "average(...).to_datatree": lambda: bmc.average(result).to_datatree(),
            "plot_average": lambda: bmc.plot_average(bmc.average(result), "b[0]"),
            "plot_contours": lambda: bmc.plot_contours(trace, "b[0]", "b[1]"),
            "save": lambda: bmc.save(result, path),
            "load": lambda: bmc.load(path),
        }
        times = {name: seconds(call) for name, call in calls.items()}
    plt.close("all")
    return times


def calls_on_models(count):
    """Each model takes another subset of ten predictors."""
    design = RNG.normal(size=(80, 10))
    y = design[:, 0] + RNG.normal(size=80)
    subsets = itertools.islice(itertools.product([True, False], repeat=10), count)
    models = {f"m{n}": regression(design[:, subset], y) for n, subset in enumerate(map(list, subsets))}
    results = []
    times = {"compare": seconds(lambda: results.append(bmc.compare(models, **QUIET)))}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "result.nc"
        return times | {
            "table": seconds(lambda: results[0].table),
            "save": seconds(lambda: bmc.save(results[0], path)),
            "load": seconds(lambda: bmc.load(path)),
        }


def calls_without_fitting():
    """In CPU seconds, on made-up draws."""

    def trace(elements, draws=4000):
        return from_dict({"posterior": {"b": RNG.normal(size=(4, draws // 4, elements))}})

    def averaged(models, elements):
        traces = {f"m{n}": trace(elements) for n in range(models)}
        return bmc.average(bmc.Comparison.from_log_z(dict.fromkeys(traces, 0.0), errors=0.01, traces=traces))

    long, many, labelled, chain = averaged(9, 1000), averaged(500, 10), trace(3000, 1000), trace(27, 40_000)
    points = chain.posterior["b"]
    chain["sample_stats"] = (-(points**2).sum("b_dim_0") / 2).to_dataset(name="log_likelihood")
    flat, supernovae = {"b": (-10, 10)}, bmc.cosmology.build_model("pantheon_plus")
    calls = {
        "mean, 9 models of 1,000 elements": lambda: long.mean("b"),
        "interval, the same": lambda: long.interval("b"),
        "summary, the same": long.summary,
        "summary, 500 models of 10 elements": many.summary,
        "savage_dickey, 1 of 3,000 elements": lambda: bmc.savage_dickey(labelled, {"b[1]": 0}, priors=flat),
        "hypothesis, the same": lambda: bmc.hypothesis(labelled, "b[1] > 0", priors=flat),
        "evidence, 40,000 draws of 27 parameters": lambda: bmc.evidence(chain, priors=flat, **QUIET),
        "predict_data, Pantheon+ at 20,000 draws": lambda: bmc.cosmology.predict_data(
            supernovae, {"Om0": RNG.normal(0.33, 0.02, 20_000)}
        ),
    }
    return {name: seconds(call, time.process_time) for name, call in calls.items()}


def run():
    plt.switch_backend("agg")
    calls_on_draws(3, 4000)
    sizes = [(3, 4000), (3, 1_000_000), (100, 4000)]
    figures = {f"{p} parameters, {n} draws": calls_on_draws(p, n) for p, n in sizes}
    figures |= {f"{count} models": calls_on_models(count) for count in (10, 100)}
    return figures | {"without fitting": calls_without_fitting()}


if __name__ == "__main__":
    print(json.dumps(run(), indent=1))

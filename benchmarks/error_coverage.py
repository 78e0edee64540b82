"""Whether the stated errors of `evidence` and `savage_dickey` are honest, beside ArviZ's and PyMC's own
tools.
"""

import json
import logging
import sys
import time
import warnings

import arviz as az
import numpy as np
import nutpie
import pymc as pm
from scipy import stats

import bmc_pymc as bmc

Y = np.array([0.3, -0.5, 1.2, 0.8, 0.1])


def coin():
    pm.Binomial("k", 10, pm.Uniform("p"), observed=2)
    return -np.log(11), ({"p": 0.5}, stats.binom(10, 0.5).logpmf(2))


def cauchy_prior():
    pm.Normal("y", pm.Cauchy("mu", 0, 1), 1, observed=Y)
    area = stats.cauchy.expect(lambda mu: np.prod(stats.norm(mu).pdf(Y)), lb=-10, ub=10)
    return np.log(area), ({"mu": 0.0}, stats.norm.logpdf(Y).sum())


def eight_sigma():
    y = Y + 3.5
    pm.Normal("y", pm.Normal("mu"), 1, observed=y)
    return stats.multivariate_normal(cov=np.eye(5) + 1).logpdf(y), ({"mu": 0.0}, stats.norm.logpdf(y).sum())


def banana():
    x, y = pm.Normal("x"), pm.Normal("y", 0, 3)
    pm.Normal("d", y - x**2, 0.3, observed=0.0)
    return np.log(stats.norm.expect(lambda x: stats.norm(0, np.hypot(3, 0.3)).pdf(x**2))), None


def unknown_variance():
    x = np.c_[np.ones(5), np.arange(5) - 2]
    sigma = pm.math.sqrt(pm.InverseGamma("variance", 2, 1))
    pm.Normal("y", x @ pm.Normal("b", 0, sigma, shape=2), sigma, observed=Y)
    return stats.multivariate_t(shape=(np.eye(5) + x @ x.T) / 2, df=4).logpdf(Y), None


def schools(centred):
    mu, tau = pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5)
    theta = pm.Normal("theta", mu, tau, shape=8) if centred else mu + tau * pm.Normal("z", shape=8)
    effects, errors = np.array([28, 8, -3, 7, -1, 1, 18, 12.0]), np.array([15, 10, 16, 11, 9, 11, 10, 18.0])
    pm.Normal("y", theta, errors, observed=effects)

    def given_tau(tau):
        return stats.multivariate_normal(cov=25 + np.diag(errors**2 + tau**2)).pdf(effects) * 1e13

    return np.log(stats.halfcauchy(scale=5).expect(given_tau, ub=500) / 1e13), None


def regression(parameters):
    rng = np.random.default_rng(parameters)
    x = rng.normal(size=(3 * parameters, parameters)) + 0.3 * rng.normal(size=(3 * parameters, 1))
    y = x @ rng.normal(0, 0.5, parameters) + rng.normal(size=len(x))
    pm.Normal("y", x @ pm.Normal("b", shape=parameters), 1, observed=y)
    return stats.multivariate_normal(cov=np.eye(len(x)) + x @ x.T).logpdf(y), None


PROBLEMS = {
    "coin": coin,
    "Cauchy prior": cauchy_prior,
    "null at 8σ": eight_sigma,
    "banana": banana,
    "unknown variance": unknown_variance,
    "eight schools": lambda: schools(False),
    "eight schools, centred": lambda: schools(True),
    "regression, 31": lambda: regression(31),
    "regression, 100": lambda: regression(100),
}


def timed(function, *arguments, **options):
    started = time.perf_counter()
    return function(*arguments, **options), time.perf_counter() - started


def peers(model, log_z, null):
    """One run of each, as a user would make it, on a model that this library has not seen yet."""
    quiet = {"model": model, "random_seed": 0, "progressbar": False}
    pm.sample(draws=10, tune=10, **quiet)
    trace, sampling = timed(pm.sample, chains=4, **quiet)
    row = {"pm.sample s": sampling, "evidence s": timed(bmc.evidence, trace, model=model, random_seed=0)[1]}
    smc, row["smc s"] = timed(pm.sample_smc, chains=2, **quiet)
    stages = np.asarray(smc.sample_stats["log_marginal_likelihood"].values.tolist(), dtype=object).reshape(
        2, -1
    )
    row["smc miss"] = float(
        np.mean([[v for v in np.hstack(chain) if v == v][-1] for chain in stages]) - log_z
    )
    if null is not None:
        ((name, value),), truth = null[0].items(), null[1] - log_z
        trace["prior"] = pm.sample_prior_predictive(4000, model=model, random_seed=0)["prior"]
        ratio, row["az s"] = timed(az.bayes_factor, trace, var_names=name, ref_vals=value)
        row["az miss"] = float(np.log(ratio[name].sel(bf_type="BF01")) - truth)
        ours, row["savage_dickey s"] = timed(bmc.savage_dickey, trace, null[0], model=model, random_seed=0)
        row["savage_dickey miss"] = ours.log_b01 - truth
    return row


def repeats(model, log_z, count, first_seed):
    compiled, misses, errors = nutpie.compile_pymc_model(model), [], []
    for seed in range(first_seed, first_seed + count):
        trace = nutpie.sample(compiled, chains=4, seed=seed, progress_bar=False, save_warmup=False)
        try:
            result = bmc.evidence(trace, model=model, random_seed=seed)
        except bmc.BMCError:
            continue
        misses.append(result.log_z - log_z)
        errors.append(result.error)
    scores = np.divide(misses, errors)
    return {
        "runs": len(scores),
        "refused": count - len(scores),
        "covered": float(np.mean(np.abs(scores) < 2)),
        "mean miss": float(np.mean(misses)),
        "rms miss": float(np.sqrt(np.mean(np.square(misses)))),
        "rms score": float(np.sqrt(np.mean(scores**2))),
    }


def run(count=100, first_seed=1000):
    logging.getLogger("pymc").setLevel(logging.CRITICAL)
    rows = {}
    for name, problem in PROBLEMS.items():
        with pm.Model() as model:
            log_z, null = problem()
        with warnings.catch_warnings(action="ignore"):
            rows[name] = peers(model, log_z, null) | repeats(model, log_z, count, first_seed)
    runs = [row["runs"] for row in rows.values()]
    return rows | {
        "pooled coverage": float(np.average([row["covered"] for row in rows.values()], weights=runs))
    }


if __name__ == "__main__":
    print(json.dumps(run(*map(int, sys.argv[1:])), indent=1, ensure_ascii=False))

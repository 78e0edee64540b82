"""The nine-model study of 2011 data, against a nested sampler that is given this library's own likelihood."""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time

import numpy as np

DATA = ["wmap5", "percival2007", "hst_key_project", "union08"]
MODELS = ["FL", "FW", "FWZ", "OL", "OW", "OWZ", "CL", "CW", "CWZ"]
# ln Z less that of FL, from an independent importance-sampling calculation good to 0.005.
TRUTH = {
    "astronomer": -np.array([0, 2.356, 2.761, 5.305, 7.521, 6.947, 4.210, 6.551, 6.986]),
    "curvature_scale": -np.array([0, 2.356, 2.761, 0.678, 3.009, 3.265, 0.410, 2.772, 3.217]),
}


def worst_error(log_z, priors="astronomer"):
    return float(np.abs(np.subtract(log_z, log_z[0]) - TRUTH[priors]).max())


def study(priors, **options):
    import bmc_pymc as bmc

    started = time.perf_counter()
    models = bmc.cosmology.model_space(DATA, priors=priors)
    result = bmc.compare(models, random_seed=None, progressbar=False, **options)
    seconds = time.perf_counter() - started
    return {"seconds": seconds, "worst_error": worst_error(result.log_z[MODELS].to_numpy(), priors)}


def new_law():
    """ΛCDM against a law that no cache has seen, with the imports left out."""
    import pytensor.tensor as pt

    import bmc_pymc as bmc

    cosmology, compare, model_space = bmc.cosmology, bmc.compare, bmc.cosmology.model_space
    rate, started = 1 + np.random.default_rng().random(), time.perf_counter()
    priors = {"a": (-3, 1), "b": (-3, 2)}
    law = cosmology.DarkEnergy("N", w=lambda z, a, b: a + b * pt.tanh(rate * z) / (1 + z), priors=priors)
    data = ["desi_dr2", "cmb_early", "des_dovekie"]
    compare(
        model_space(data, priors="desi", curvature=["flat"], dark_energy=["lambda", law]), progressbar=False
    )
    return {"seconds without imports": time.perf_counter() - started}


def in_new_process(cache, cores=None, task="once"):
    """The whole process, from the start of Python, with its compiled code in the folder ``cache``."""
    environment = os.environ | {"PYTENSOR_FLAGS": f"base_compiledir={cache}", "NUMBA_CACHE_DIR": cache}
    started = time.perf_counter()
    pinned = [] if cores is None else ["taskset", "--cpu-list", f"0-{cores - 1}"]
    command = [*pinned, sys.executable, __file__, task]
    output = subprocess.run(command, env=environment, capture_output=True, check=True)
    return json.loads(output.stdout) | {"seconds": time.perf_counter() - started}


def unit_cube_likelihoods():
    """The priors are uniform, and the sampler's coordinates are their logits."""
    from dataclasses import replace

    from scipy.special import logit

    from bmc_pymc import cosmology
    from bmc_pymc.backend.runtime import CORES
    from bmc_pymc.model.subject import Subject

    for model in cosmology.model_space(DATA).values():
        density = replace(Subject(model).density, compiled=True, threads=CORES)
        density.terms(np.zeros((1, density.ndim)))
        yield density.ndim, lambda cube, density=density: np.maximum(density.terms(logit(cube))[:, 2], -1e100)


def nautilus_study():
    """At its quickest setting that still converges, with every core, and compilation left out."""
    from nautilus import Sampler

    likelihoods, log_z = list(unit_cube_likelihoods()), []
    started = time.perf_counter()
    for ndim, likelihood in likelihoods:
        sampler = Sampler(np.asarray, likelihood, n_dim=ndim, vectorized=True, n_live=500, n_networks=1)
        sampler.run()
        log_z.append(sampler.log_z)
    return {"seconds": time.perf_counter() - started, "worst_error": worst_error(log_z)}


def typical(runs):
    """The number of rounds that a model needs varies from seed to seed."""
    seconds = [run["seconds"] for run in runs]
    worst = {key: max(run[key] for run in runs) for key in runs[0]}
    return worst | {"seconds": float(np.median(seconds)), "range": [min(seconds), max(seconds)]}


def run():
    with tempfile.TemporaryDirectory() as cache:
        ours = {"empty cache": [in_new_process(cache)]}
        ours["warm cache"] = [in_new_process(cache) for _ in range(5)]
        ours["warm cache, one core"] = [in_new_process(cache, cores=1) for _ in range(3)]
        law = in_new_process(cache, task="law")
    study("astronomer")
    ours["another study"] = [study(priors) for priors in [*TRUTH] * 3]
    ours = {name: typical(runs) for name, runs in ours.items()}
    peer = nautilus_study()
    for figures in ours.values():
        figures["times faster"] = peer["seconds"] / figures["seconds"]
    return ours | {"nautilus": peer, "a new law": law}


if __name__ == "__main__":
    if sys.argv[1:] == ["once"]:
        print(
            json.dumps(
                study("astronomer") | {"peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024}
            )
        )
    elif sys.argv[1:] == ["law"]:
        print(json.dumps(new_law()))
    else:
        print(json.dumps(run(), indent=1))

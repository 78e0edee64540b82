"""Whether the errors of the paper's route are honest: the nine-model study on many seeds."""

import json
import sys

import numpy as np
from study import DATA, MODELS, TRUTH

import bmc_pymc as bmc


def one_prior(priors, seeds):
    models, misses, errors, tails = bmc.cosmology.model_space(DATA, priors=priors), [], [], []
    for seed in range(100, 100 + seeds):
        result = bmc.compare(models, method="savage_dickey", random_seed=seed, progressbar=False)
        table = result.table.loc[MODELS[1:]]
        misses.append(table.delta_log_z - TRUTH[priors][1:])
        errors.append(table.error)
        tails.append(float((result.traces["OWZ"].posterior["H0"] > 76).mean()))
        print(priors, seed, round(np.abs(misses[-1]).max(), 3), round(tails[-1], 3), file=sys.stderr)
    return {
        "rms of miss / error": float(np.sqrt(np.mean(np.divide(misses, errors) ** 2))),
        "worst miss": float(np.abs(misses).max()),
        "median error": float(np.median(errors)),
        "OWZ above H0 = 76": [min(tails), max(tails)],
    }


def run(*priors):
    return {name: one_prior(name, 20) for name in priors or TRUTH}


if __name__ == "__main__":
    print(json.dumps(run(*sys.argv[1:]), indent=1))

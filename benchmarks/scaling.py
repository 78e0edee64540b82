"""Large supernova sets, gradients and start-up. Each figure with a peak memory comes from a
process of its own.
"""

import json
import resource
import subprocess
import sys
import time

CASES = ["union08", "diagonal", "low rank", "dense"]


def supernovae(case):
    import numpy as np

    from bmc_pymc import cosmology

    if case == "union08":
        return cosmology.load_data(case)
    rng, size = np.random.default_rng(0), 10_000 if case == "dense" else 100_000
    z = rng.uniform(0.02, 1.5, size)
    moduli = (
        cosmology.Background(H0=70, Om0=0.3)
        .distance_modulus(grid := np.geomspace(0.02, 1.5, 400))
        .eval(mode="FAST_COMPILE")
    )
    modes = 0.01 * np.cos(np.outer(z, np.arange(1, 21))) / np.arange(1, 21)
    noise = (
        {"diagonal": {}, "low rank": {"low_rank": modes}}.get(case)
        if case != "dense"
        else {"covariance": modes @ modes.T}
    )
    magnitude = np.interp(np.log(z), np.log(grid), moduli) + rng.normal(0, 0.15, size)
    return cosmology.Supernovae(z=z, magnitude=magnitude, sigma=0.15, **noise)


def one_case(case):
    """Set-up is making the data set and the models; the comparison is timed once compiled."""
    import bmc_pymc as bmc

    bmc.cosmology.model_space(["union3"], curvature="flat")
    started = time.perf_counter()
    data = ["wmap5", "percival2007", "hst_key_project", supernovae(case)]
    models = bmc.cosmology.model_space(data, curvature="flat", dark_energy=["lambda", "w"])
    figures = {"set-up s": time.perf_counter() - started}
    bmc.compare(models, random_seed=0, progressbar=False)
    started = time.perf_counter()
    for seed in range(3):
        bmc.compare(models, random_seed=seed, progressbar=False)
    figures["compare s"] = (time.perf_counter() - started) / 3
    return figures | {"peak MB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024}


def best_of(count, *arguments):
    seconds = []
    for _ in range(count):
        started = time.perf_counter()
        subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
        seconds.append(time.perf_counter() - started)
    return min(seconds)


def start_up():
    commands = {
        "python": "pass",
        "import pymc": "import pymc",
        "import bmc_pymc": "import bmc_pymc",
        "bmc-pymc --help": "from bmc_pymc.cli import main; main(['--help'])",
    }
    return {name: best_of(5, "-c", code) for name, code in commands.items()}


def run():
    figures = {"start-up s": start_up()}
    for case in CASES:
        figures[case] = json.loads(
            subprocess.run([sys.executable, __file__, case], capture_output=True, check=True).stdout
        )
    return figures


if __name__ == "__main__":
    print(json.dumps(one_case(sys.argv[1]) if sys.argv[1:] else run(), indent=1))

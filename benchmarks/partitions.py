"""The cost of 1,000 partitions and of a 50-point sensitivity curve, in comparisons of the same two models.

    python benchmarks/partitions.py [--partitions N]

The models are the accelerating and matter-only universes, on Perlmutter's supernovae. Everything is timed
warm, in processor seconds of one process; the comparison's time is the median of three.
"""

import argparse
import json
import statistics
import time
from collections.abc import Callable
from functools import partial

import numpy as np

import bmc_pymc as bmc
from bmc_pymc import cosmology

TRAINING_SIZES = (10, 21)


def _timed[T](work: Callable[[], T]) -> tuple[T, float]:
    start = time.process_time()
    result = work()
    return result, time.process_time() - start


def run(partitions: int = 1000) -> dict[str, float]:
    """Seconds, their ratios to one comparison (the targets are 30 and 3), and the largest errors in ln B."""
    supernovae = cosmology.load_data("perlmutter1999")
    bounded = cosmology.acceleration_models(supernovae, omega_max=3.0)
    compare = partial(bmc.compare, bounded, cores=1, progressbar=False)
    split = partial(
        bmc.two_step,
        cosmology.acceleration_models(supernovae),
        always=np.flatnonzero(supernovae.z < 0.15),
        target_error=0.05,
        progressbar=False,
    )
    vary = partial(bmc.prior_sensitivity, bounded, "omega_max", progressbar=False)
    compare(random_seed=0)
    split(train=21, partitions=8, random_seed=0)
    vary([3.0, 2.0], random_seed=0)

    unit = statistics.median(_timed(partial(compare, random_seed=seed))[1] for seed in (1, 2, 3))
    figures = {"compare_seconds": unit}
    works = {
        f"train_{n}": partial(split, train=n, partitions=partitions, random_seed=n) for n in TRAINING_SIZES
    }
    works["curve"] = partial(vary, np.linspace(0.5, 10, 50), random_seed=1)
    for name, work in works.items():
        result, seconds = _timed(work)
        figures |= {
            f"{name}_seconds": seconds,
            f"{name}_over_compare": seconds / unit,
            f"{name}_largest_error": float(result.error.to_numpy().max()),
            f"{name}_fits": int(result.fitted.to_numpy().sum()),
        }
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--partitions", type=int, default=1000)
    print(json.dumps(run(parser.parse_args().partitions), indent=2))


if __name__ == "__main__":
    main()

"""Read a million-row, 30-column Cobaya chain and take its Savage–Dickey ratio, against GetDist's load.

    python benchmarks/chain_reading.py [--rows N]

Each side runs in a fresh process. Imports are left out of the times and of the memory, which is the rise in
the process's peak resident size. GetDist reads the text, with its pickle cache off.
"""

import argparse
import contextlib
import io
import json
import multiprocessing
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from scipy import stats

PARAMETERS = 24
COLUMNS = PARAMETERS + 6
NULL = {"x0": 1.0}
FILES = 4


def write_chain(root: Path, rows: int) -> None:
    """A unit Gaussian in U(−10, 10) for each parameter, in Cobaya's own layout."""
    names = [f"x{i}" for i in range(PARAMETERS)]
    header = ["weight", "minuslogpost", *names, "minuslogprior", "minuslogprior__0", "chi2", "chi2__data"]
    rng = np.random.default_rng(0)
    for index in range(FILES):
        points = rng.normal(size=(rows // FILES, PARAMETERS))
        chi2 = np.square(points).sum(axis=1)
        prior = np.full(len(points), PARAMETERS * np.log(20))
        table = np.column_stack(
            [rng.geometric(0.3, len(points)), prior + chi2 / 2, points, prior, prior, chi2, chi2]
        )
        np.savetxt(f"{root}.{index + 1}.txt", table, fmt="%15.8g", header=" ".join(header))
    info = {
        "params": {name: {"prior": {"min": -10, "max": 10}} for name in names},
        "likelihood": {"data": {}},
        "sampler": {"mcmc": {}},
    }
    Path(f"{root}.updated.yaml").write_text(json.dumps(info))


def _peak_megabytes() -> float:
    return (
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    )


def _ours(root: str) -> dict[str, float]:
    from bmc_pymc import read_chain, savage_dickey

    before, start, cpu = _peak_megabytes(), time.perf_counter(), time.process_time()
    chain = read_chain(root)
    read = time.perf_counter()
    ratio = savage_dickey(chain, NULL)
    return {
        "read_seconds": read - start,
        "seconds": time.perf_counter() - start,
        "cpu_seconds": time.process_time() - cpu,
        "peak_megabytes": _peak_megabytes() - before,
        "log_b01": ratio.log_b01,
        "error": ratio.error,
    }


def _getdist(root: str) -> dict[str, float]:
    from getdist import loadMCSamples

    before, start, cpu = _peak_megabytes(), time.perf_counter(), time.process_time()
    with contextlib.redirect_stdout(io.StringIO()):
        loadMCSamples(root, no_cache=True)
    return {
        "getdist_seconds": time.perf_counter() - start,
        "getdist_cpu_seconds": time.process_time() - cpu,
        "getdist_peak_megabytes": _peak_megabytes() - before,
    }


def _in_fresh_process[T](function: Callable[..., T], *args: object) -> T:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, args)


def run(rows: int = 1_000_000) -> dict[str, float]:
    """Seconds and megabytes for both, with the exact ln B01 beside the estimate."""
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder) / "chain"
        _in_fresh_process(write_chain, root, rows)
        figures = _in_fresh_process(_ours, str(root)) | _in_fresh_process(_getdist, str(root))
    array = rows * COLUMNS * 8 / 1e6
    return figures | {
        "exact_log_b01": float(stats.norm.logpdf(NULL["x0"]) + np.log(20)),
        "array_megabytes": array,
        "time_over_getdist": figures["seconds"] / figures["getdist_seconds"],
        "memory_over_array": figures["peak_megabytes"] / array,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    print(json.dumps(run(parser.parse_args().rows), indent=2))


if __name__ == "__main__":
    main()

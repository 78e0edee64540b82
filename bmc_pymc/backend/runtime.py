"""The conditions under which long work runs: quietly, and one thread at a time."""

import gc
import logging
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import numba
import pytensor
import scipy.linalg  # noqa: F401  SciPy has a BLAS of its own, which must be loaded to be found.
from threadpoolctl import ThreadpoolController

from bmc_pymc.backend.precision import double_precision

CORES: int = numba.config.NUMBA_DEFAULT_NUM_THREADS
"""Those that this process may use, which on a cluster are fewer than the machine has."""

# PyTensor's functions keep their working storage to themselves, so two threads must not call one at once.
_graph_lock = threading.RLock()
_libraries = cache(ThreadpoolController)


@contextmanager
def quiet() -> Iterator[None]:
    """Silence the libraries and fix their settings for the length of a fit.

    Whatever they would warn of is checked by the engine, and ends in a remedy or a refusal.
    """
    loggers = [logging.getLogger(name) for name in ("pymc", "pytensor")]
    with (
        _graph_lock,
        double_precision(),
        warnings.catch_warnings(action="ignore"),
        # BLAS rounds differently with each number of threads, and then a seed would not fix the draws.
        _libraries().limit(limits=1, user_api="blas"),
        # Nobody sees where these graphs' variables were made, and recording it takes a tenth of their time.
        pytensor.config.change_flags(traceback__limit=0),
    ):
        levels, thresholds = [logger.level for logger in loggers], gc.get_threshold()
        # Rewriting a graph makes so many objects that the usual rate of collection takes a sixth of its time.
        gc.set_threshold(100_000)
        for logger in loggers:
            logger.setLevel(logging.CRITICAL)
        try:
            yield
        finally:
            gc.set_threshold(*thresholds)
            for logger, level in zip(loggers, levels, strict=True):
                logger.setLevel(level)

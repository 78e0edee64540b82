"""Autocorrelation times, against ArviZ."""

import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy.signal import lfilter

from bmc_pymc.numerics.diagnostics import autocorrelation_time


@pytest.mark.parametrize("memory", [-0.9, 0.0, 0.5, 0.99, 1.0])
@pytest.mark.parametrize("chains", [1, 4])
def test_autocorrelation_time_is_arvizs(memory, chains):
    rng = np.random.default_rng(0)
    for length in [*range(8, 40), 1000, 5001]:
        table = lfilter([1], [1, -memory], rng.normal(size=(chains, length)))
        for series in table, 1e-30 * table, np.exp(table / table.std()):
            expected = table.size / array_stats.ess(series / series.std(), method="mean")
            assert autocorrelation_time(series.ravel(), chains) == pytest.approx(expected, rel=1e-9)

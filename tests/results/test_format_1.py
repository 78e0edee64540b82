"""format_1.nc was saved by release 0.1.0. It must never be made again, and must open in every
later release.
"""

from pathlib import Path

import pytest
import xarray as xr

import bmc_pymc as bmc

PATH = Path(__file__).with_name("format_1.nc")


def test_format_1_opens_whole():
    result = bmc.load(PATH)
    assert result.models == ["<b>_50%", "w0/wa"]
    assert result.log_bayes_factor("w0/wa", "<b>_50%") == pytest.approx(-0.595, abs=0.02)
    assert set(result.routes) == {"savage_dickey", "bridge"}
    assert list(result.edges["larger"]) == ["w0/wa"]
    assert result.metadata["random_seed"] == 1
    assert result.traces["w0/wa"].posterior["mu"].shape == (4, 300)
    assert result.traces["w0/wa"].observed_data["y"].values.tolist() == [0.3, -0.5, 1.2, 0.8, 0.1]
    assert bmc.average(result).point_masses("mu") == {0.0: pytest.approx(result.probability("<b>_50%"))}
    with xr.open_datatree(PATH, engine="h5netcdf") as tree:
        assert tree.attrs["bmc_pymc_format_version"] == 1

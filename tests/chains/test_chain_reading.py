"""Finding a run's files, files as they are found in the wild, burn-in, names, and the export to GetDist."""

import gzip
import sys
from unittest.mock import patch

import arviz_base as az
import numpy as np
import pytest
import xarray as xr
from chain_files import write_cobaya, write_getdist
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import stats

from bmc_pymc import BMCError, read_chain, to_getdist
from bmc_pymc.chains.formats.table import read_table
from bmc_pymc.chains.stated_priors import stated_priors
from bmc_pymc.draws import Draws


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    table=arrays(float, st.tuples(st.integers(1, 60), st.integers(1, 5))),
    gap=st.sampled_from([" ", "\t", "   ", " \t"]),
    end=st.sampled_from(["\n", "\r\n", "\t\n", "\n\n", "\n # 1 2\n"]),
    cut=st.integers(0, 12),
)
def test_any_spacing_is_read_exactly_up_to_the_last_whole_row(tmp_path_factory, table, gap, end, cut):
    lines = [gap + gap.join(map(repr, row.tolist())) for row in table]
    path = tmp_path_factory.mktemp("table") / "t.txt"
    path.write_bytes((end.join(lines) + end + lines[0][:cut]).encode())
    with patch("bmc_pymc.chains.formats.table._LONGEST_LINE", 2**11):
        np.testing.assert_array_equal(np.transpose(read_table(path).columns), table)


@pytest.mark.parametrize("bad", ["1 2 ", "1 2\n1 2 3 4", "1 2 x\t", "1 2\x003", "1,5 2 3", "1 2 3 # note"])
def test_a_bad_row_is_named_wherever_it_falls_in_a_block(tmp_path, monkeypatch, bad):
    monkeypatch.setattr("bmc_pymc.chains.formats.table._LONGEST_LINE", 2**9)
    path = tmp_path / "t.txt"
    for above in range(20, 35):
        path.write_text("1 2 3\n" * above + f"{bad}\n" + "1 2 3\n" * 30)
        with pytest.raises(BMCError, match=f"line {above + 1}: "):
            read_table(path)


def test_rows_and_line_numbers_run_across_blocks(tmp_path):
    path, rows = tmp_path / "t.txt", "".join(f"{i} 0.25-100 +1.5\n" for i in range(150_000))
    path.write_text(f"#top\n{rows}1 2\n#end")
    table = read_table(path)
    np.testing.assert_array_equal(table.columns[0], np.arange(150_000))
    assert (table.columns[1][-1], table.columns[2][0], table.header, table.footer) == (
        0.25e-100,
        1.5,
        ["top"],
        ["end"],
    )
    for line, cause in {"1 2": "2 columns in place of 3", "1 2 x": "'x' is not a number"}.items():
        path.write_text(f"{rows}{line}\n1 2 3\n")
        with pytest.raises(BMCError, match=f"line 150001: {cause}"):
            read_table(path)


def test_root_folder_settings_list_and_gzip_agree(tmp_path):
    root = write_cobaya(tmp_path)
    expected = read_chain(root)
    (tmp_path / "run.3.txt").touch()
    (tmp_path / "notes.txt").write_text("to do\n")
    (tmp_path / "run.2.txt.gz").write_bytes(gzip.compress((tmp_path / "run.2.txt").read_bytes()))
    (tmp_path / "run.2.txt").unlink()
    for path in (str(root), tmp_path, tmp_path / "run.updated.yaml", [f"{root}.1.txt", f"{root}.2.txt.gz"]):
        xr.testing.assert_identical(read_chain(path), expected)
    assert Draws(read_chain(f"{root}.1.txt", burn_in=0)).size == 1500
    (tmp_path / "other.1.txt").write_bytes((tmp_path / "run.1.txt").read_bytes())
    with pytest.raises(BMCError, match=r"2 runs.*run, other"):
        read_chain(tmp_path)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("run_1.txt", "", "is empty"),
        ("run_1.txt", "# only this\n", "no whole row"),
        ("run_1.txt", "1 2 3\n", "3 columns, but run.paramnames calls for 5"),
        ("run_1.txt", "1,2,3,4,5\n", "not a number"),
        ("run_1.txt", "-1 2 3 4 5\n", "negative"),
        ("run_1.txt", "1 2 nan 4 5\n", "'a' is nan in row 1"),
        ("run_1.txt", "1 2 30 4 5\n", "runs from -10 to 10"),
        ("run_1.txt.gz", "1 2 3 4 5\n", "cannot be read"),
        ("lone.txt", "1 2 3\n", "no known format"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(name, content, cause, tmp_path):
    write_getdist(tmp_path)
    (tmp_path / name).write_text(content)
    with pytest.raises(BMCError, match=f"{name}.*{cause}"):
        read_chain(tmp_path / name)


@pytest.mark.parametrize(
    "options",
    [
        {"burn_in": -1},
        {"burn_in": 1.0},
        {"burn_in": 9000},
        {"rename": {"z": "y"}},
        {"rename": {"a": "b"}},
        {"priors": {"a": (1, 0)}},
        {"priors": [1]},
        {"prior_mass": 0},
        {"loglikes": "chi2"},
        {"temperature": 0},
        {"w0wa_cut": "yes"},
        {"w0wa_cut": True},
    ],
)
def test_a_bad_argument_is_named(options, tmp_path):
    with pytest.raises(BMCError, match=next(iter(options))):
        read_chain(write_getdist(tmp_path), **options)


def test_burn_in_is_found_and_can_be_stated(tmp_path):
    root = write_getdist(tmp_path)
    descent = np.linspace(9, 2, 200)
    start = np.column_stack([np.ones(200), descent**2, descent, descent, descent])
    np.savetxt(f"{root}_1.txt", np.vstack([start, np.loadtxt(f"{root}_1.txt")]))
    draws = Draws(read_chain(root))
    assert 2700 < draws.size <= 3000
    assert draws["a"].max() < 4.5
    assert Draws(read_chain(root, burn_in=0.5)).size == 1600
    assert Draws(read_chain(root, burn_in=100)).size == 3000


def test_awkward_names_survive_saving_and_export(tmp_path):
    pytest.importorskip("getdist")
    root = write_getdist(tmp_path, names="D/H\n100*b\ndraw*\n", ranges="")
    read_chain(root, priors={"D/H": stats.norm(0, 3)}).to_netcdf(tmp_path / "t.nc", engine="h5netcdf")
    tree = xr.open_datatree(tmp_path / "t.nc", engine="h5netcdf").load()
    assert Draws(tree).names == ["D_over_H", "100*b", "draw_"]
    assert stated_priors(tree).distribution("D_over_H").std() == 3
    assert to_getdist(tree).getParamNames().list() == ["D_over_H", "100_b", "draw_"]


def test_getdist_reads_the_same_run_as_the_export(tmp_path):
    getdist = pytest.importorskip("getdist")
    root = write_getdist(tmp_path)
    ours, theirs = to_getdist(read_chain(root, burn_in=0)), getdist.loadMCSamples(str(root), no_cache=True)
    np.testing.assert_allclose(ours.getMeans(), theirs.getMeans())
    np.testing.assert_allclose(ours.loglikes, theirs.loglikes)
    assert (ours.getLower("a"), ours.getUpper("d"), ours.parLabel("a")) == (-10, 20, r"\alpha")
    assert ours.getParamNames().getDerivedNames() == ["d"]


def test_arrays_are_exported_by_element(monkeypatch, capsys):
    pytest.importorskip("getdist")
    values = np.random.default_rng(0).normal(size=(2, 50, 2))
    tree = az.from_dict({"posterior": {"b": values, "radius": np.full((2, 50), np.inf)}})
    samples = to_getdist(tree)
    assert samples.getParamNames().list() == ["b[0]", "b[1]"]
    np.testing.assert_allclose(samples.getMeans(), values.mean(axis=(0, 1)))
    assert not capsys.readouterr().out
    assert samples.getLower("b[0]") is None
    assert to_getdist(tree, priors={"b": (-9, 20)}).getLower("b[0]") == -9
    monkeypatch.setitem(sys.modules, "getdist", None)
    with pytest.raises(BMCError, match=r"pip install .*getdist"):
        to_getdist(tree)

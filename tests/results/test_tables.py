import math
import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from results.synthetic import trace

import bmc_pymc as bmc
from bmc_pymc.results.tables import WIDTH, shortened, with_error

AWKWARD = ["<b>_50%", "$a$", r"a&b\c{}", "_x", "w0/wa", "[1]", 'σ₈ "q"', "1e-5"]
MANY = [f"planck_and_desi_bao_variant_{number}_with_supernovae_and_curvature" for number in range(200)]


def results(names):
    comparison = bmc.Comparison.from_log_z(
        {name: -place / 10 for place, name in enumerate(names)}, errors=0.1
    )
    log_z = pd.DataFrame([comparison.log_z] * 2).reset_index(drop=True)
    two_step = bmc.TwoStep(
        log_z=log_z,
        log_z_error=0.1 + 0 * log_z,
        fitted=log_z > 0,
        training=np.eye(2, dtype=bool),
        reference=names[0],
        model_priors=comparison.model_priors,
    )
    return (
        comparison,
        two_step,
        bmc.Sensitivity(values=pd.Index([1.0, 2.0], name="s"), points=[comparison] * 2),
    )


def test_names_stay_text_in_html():
    for result in results(AWKWARD):
        cells = {"".join(each.itertext()) for each in ElementTree.fromstring(result._repr_html_()).iter()}
        assert cells.issuperset(AWKWARD)


@pytest.mark.parametrize("names", [["one"], MANY])
def test_a_repr_fits_a_terminal_and_says_what_it_leaves_out(names):
    for result in results(names):
        lines = repr(result).splitlines()
        assert max(map(len, lines)) <= WIDTH
        assert len(lines) < 100
        assert ("most probable of 200 models" in " ".join(lines)) == (names is MANY)


@pytest.mark.parametrize("names", [MANY, ["a" * 50, "a" * 51], ["a\nb", "a b"]])
def test_shortened_names_still_differ(names):
    short = shortened(names, 22)
    assert len(set(short)) == len(names)
    assert max(map(len, short)) <= 25


@pytest.mark.parametrize(
    ("value", "error", "text"),
    [(-1234567.891, 0.02, "-1234567.891 ± 0.020"), (-123456.789, 0, "-123456.789"), (math.inf, 0, "inf")],
)
def test_large_values_keep_the_digits_that_count(value, error, text):
    assert with_error(value, error) == text


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles_and_keeps_to_the_page(tmp_path):
    tables = "\n".join(results(names)[0].to_latex() for names in (AWKWARD, MANY))
    (tmp_path / "t.tex").write_text(rf"\documentclass{{article}}\begin{{document}}{tables}\end{{document}}")
    run = subprocess.run(["pdflatex", "-interaction=nonstopmode", "t"], cwd=tmp_path, capture_output=True)
    assert run.returncode == 0
    assert rb"Overfull \vbox" not in run.stdout


def test_latex_spells_names_out():
    latex = results(AWKWARD)[0].to_latex()
    assert latex.isascii()
    assert "\n" + r"a\&b\textbackslash{}c\{\} & " in latex
    assert "\n1e-5 & " in latex


def test_names_survive_saving(tmp_path):
    traces = {name: trace(x=np.arange(8.0) + place) for place, name in enumerate(AWKWARD)}
    bmc.save(bmc.Comparison.from_log_z(dict.fromkeys(AWKWARD, 0.0), traces=traces), tmp_path / "r.nc")
    loaded = bmc.load(tmp_path / "r.nc")
    assert loaded.models == AWKWARD
    assert all(loaded.traces[name].equals(traces[name]) for name in AWKWARD)

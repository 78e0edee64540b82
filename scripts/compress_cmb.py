"""Remake the data set ``planck_act`` from the released likelihood files, with CAMB.

    python scripts/compress_cmb.py FOLDER

FOLDER is described in cmb_spectra.py. The whitened residuals of that likelihood are linearised about its
ΛCDM best fit, in quantities that a `Background` predicts, which leaves a Gaussian in those quantities.
The errors that it then prints set the region in cosmology/validity.py. Run it again whenever
`Background.lensing_amplitude` changes.
"""

import argparse
from pathlib import Path
from typing import NamedTuple

import numpy as np
from bundle_data import write
from cmb_spectra import SpectraLikelihood, camb_arguments, camb_parameters

from bmc_pymc.backend.direct import evaluated_once
from bmc_pymc.cosmology import Background
from bmc_pymc.cosmology.observables import GROWTH_REDSHIFTS

type Point = dict[str, float]

QUANTITIES = [
    *("theta_star", "omega_b", "omega_bc", "n_s", "logA", "A_phi"),
    *("Ok0", "Neff", "mnu", "mnu_squares", "Om0", "growth_ratio"),
]
START = {"theta_star": 0.010411, "omega_b": 0.0224, "omega_bc": 0.1422, "n_s": 0.965, "logA": 3.045}
LCDM_STEPS = {"theta_star": 3e-6, "omega_b": 2e-4, "omega_bc": 1e-3, "n_s": 5e-3, "logA": 0.015}
EXTENSIONS = [
    # CAMB's factor on the lensing spectrum moves A_φ and nothing else.
    ({"Alens": 1.03}, {"Alens": 0.97}),
    ({"Ok0": 0.005}, {"Ok0": -0.01}),
    ({"Neff": 3.244}, {"Neff": 2.844}),
    # Three equal masses are set against the standard single one, which tells Σm from Σm².
    ({"mnu": 0.015}, {}),
    ({"mnu": 0.18}, {}),
    # Dark energy changes the shape of the lensing spectrum, and the late integrated Sachs–Wolfe effect.
    ({"w0": -0.9}, {"w0": -1.1}),
    ({"w0": -0.6, "wa": -1.45}, {}),
]
"""The pairs of changes to ΛCDM between which the other slopes are taken."""
NEWTON_STEPS = 2
PROBES = [
    *({"Ok0": value} for value in (-0.04, -0.025, -0.02, -0.01, 0.005, 0.01, 0.02)),
    *({"mnu": value} for value in (0.001, 0.1, 0.2, 0.25, 0.3, 0.5)),
    *({"Neff": value} for value in (2.2, 2.5, 2.8, 3.3, 3.6, 3.9)),
    *({"w0": value} for value in (-1.8, -1.5, -1.2, -0.8, -0.7, -0.6)),
    *({"w0": w0, "wa": -3.66 * (1 + w0)} for w0 in (-1.2, -0.8, -0.4)),
]
"""The changes to ΛCDM at which the compression's error is measured."""


class Evaluation(NamedTuple):
    quantities: np.ndarray
    residuals: np.ndarray


def evaluate(likelihood: SpectraLikelihood, point: Point) -> Evaluation:
    """Return the `QUANTITIES` and the exact residuals at a point, which has θ* in place of H0."""
    point = dict(point)
    angle, factor = point.pop("theta_star"), point.pop("Alens", 1.0)
    extras = {"Alens": factor} | ({"masses": [point["mnu"] / 3] * 3} if "mnu" in point else {})
    arguments = camb_arguments(point | {"H0": np.nan}) | extras
    point["H0"] = arguments["H0"] = camb_parameters(arguments | {"H0": None, "thetastar": angle}).H0
    background = Background(**point)
    graphs = [background.theta_star(), background.lensing_amplitude(), background.Om0]
    angle, amplitude, matter, (late, early) = evaluated_once(
        [*graphs, background.growth_factor(GROWTH_REDSHIFTS)]
    )
    masses = np.array(arguments.get("masses", [arguments["mnu"]]))
    values = {"Ok0": 0.0, "Neff": arguments["nnu"], "mnu": masses.sum(), "mnu_squares": masses @ masses}
    values |= point | {
        "theta_star": angle,
        "A_phi": factor * amplitude,
        "Om0": matter,
        "growth_ratio": late / early,
    }
    return Evaluation(np.array([values[name] for name in QUANTITIES]), likelihood.residuals(arguments))


def slopes(
    likelihood: SpectraLikelihood, centre: Point, extensions: list[tuple[Point, Point]]
) -> list[np.ndarray]:
    """Return the changes in the quantities and in the residuals, with a column for each pair of points."""
    pairs = [({name: centre[name] + step}, {name: centre[name] - step}) for name, step in LCDM_STEPS.items()]
    ends = [[evaluate(likelihood, centre | end) for end in pair] for pair in pairs + extensions]
    return [np.transpose([high[part] - low[part] for high, low in ends]) for part in (0, 1)]


def best_fit(likelihood: SpectraLikelihood, point: Point, changes: np.ndarray) -> Point:
    """Fit ΛCDM's parameters by Gauss–Newton steps, given how the residuals change with them."""
    for _ in range(NEWTON_STEPS):
        moves = np.linalg.lstsq(changes, -evaluate(likelihood, point).residuals)[0].tolist()
        point = point | {
            n: point[n] + 2 * LCDM_STEPS[n] * move for n, move in zip(LCDM_STEPS, moves, strict=True)
        }
    return point


def main() -> None:
    parser = argparse.ArgumentParser(description="Remake planck_act from the released likelihood files.")
    parser.add_argument("folder", type=Path, help="the folder that holds them")
    likelihood = SpectraLikelihood(parser.parse_args().folder)
    lcdm_changes = slopes(likelihood, START, [])[1]
    best = best_fit(likelihood, START, lcdm_changes)
    centre, (inputs, outputs) = evaluate(likelihood, best), slopes(likelihood, best, EXTENSIONS)
    response = inputs @ np.linalg.pinv(outputs)
    value, covariance = centre.quantities - response @ centre.residuals, response @ response.T
    write(
        "planck_act", {"quantity": QUANTITIES, "value": value, "covariance": covariance, "convention": "camb"}
    )

    least = centre.residuals @ centre.residuals
    print(f"χ² = {least:.2f} at {best}")
    for probe in PROBES:
        found = evaluate(likelihood, best_fit(likelihood, best | probe, lcdm_changes))
        linear = centre.residuals + outputs @ np.linalg.solve(inputs, found.quantities - centre.quantities)
        exact, matter = found.residuals @ found.residuals, found.quantities[QUANTITIES.index("Om0")]
        print(f"{probe}: Ω_m = {matter:.3f}, Δχ² = {exact - least:.2f}, error {linear @ linear - exact:+.2f}")


if __name__ == "__main__":
    main()

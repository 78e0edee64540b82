"""Fit CAMB's z* and z_drag, and print the coefficients that bmc_pymc.cosmology.recombination holds.

Run it again when CAMB's recombination or its default helium abundance changes. It takes about a minute.
"""

import itertools

import camb
import numpy as np

from bmc_pymc.cosmology.recombination import OMEGA_B_PIVOT, OMEGA_BC_PIVOT, POWERS


def camb_redshifts(omega_b: float, omega_bc: float) -> tuple[float, float]:
    """z* and z_drag in flat ΛCDM with one 0.06 eV neutrino."""
    parameters = camb.set_params(H0=68, ombh2=omega_b, omch2=omega_bc - omega_b, mnu=0.06, nnu=3.044)
    derived = camb.get_background(parameters).get_derived_params()
    return derived["zstar"], derived["zdrag"]


def main() -> None:
    """Fit ln(1 + z) over more than the preset priors, with most weight on what the data allow."""
    wide = list(itertools.product(np.geomspace(0.012, 0.036, 7), np.geomspace(0.045, 0.36, 9)))
    near = list(itertools.product(np.linspace(0.020, 0.0245, 5), np.linspace(0.12, 0.165, 5)))
    points = np.array(wide + near)
    weights = np.repeat([1.0, 30.0], [len(wide), len(near)])[:, None]
    targets = np.log1p([camb_redshifts(*point) for point in points])
    logs = np.log(points / [OMEGA_B_PIVOT, OMEGA_BC_PIVOT])
    design = np.prod(logs[:, None, :] ** np.array(POWERS), axis=2)
    coefficients = np.linalg.lstsq(weights * design, weights * targets)[0]
    misses = np.abs(design @ coefficients - targets)
    print(f"CAMB {camb.__version__}")
    for name, column, miss in zip(("CAMB_STAR", "CAMB_DRAG"), coefficients.T, misses.T, strict=True):
        print(f"{name} = ({', '.join(f'{value:.9g}' for value in column)})")
        print(f"# Largest miss: {miss[len(wide) :].max():.1e} near the data, {miss.max():.1e} anywhere")


if __name__ == "__main__":
    main()

"""An independent flat ΛCDM likelihood, from astropy and the dense covariance."""

import os
from pathlib import Path

import numpy as np
import pytest
from astropy.cosmology import FlatLambdaCDM
from scipy import linalg, optimize

HUBBLE_DISTANCE = 2997.92458


def distances(omega_m, z):
    """D_M and D_H in units of the Hubble distance."""
    universe = FlatLambdaCDM(H0=100, Om0=omega_m)
    return universe.comoving_distance(z).value / HUBBLE_DISTANCE, universe.inv_efunc(z)


def profile(factor, data, template):
    """The least χ² of data - amplitude × template, the amplitude, and its error."""
    data, template = linalg.solve_triangular(factor, np.c_[data, template], lower=True).T
    amplitude = data @ template / (template @ template)
    return np.sum((data - amplitude * template) ** 2), amplitude, (template @ template) ** -0.5


def supernova_chi2(sn):
    factor = np.linalg.cholesky(sn.noise.dense())

    def chi2(omega_m):
        residual = sn.magnitude - 5 * np.log10((1 + sn.z_helio) * distances(omega_m, sn.z)[0])
        return profile(factor, residual, np.ones(len(sn)))[0]

    return chi2


def bao_prediction(omega_m, z, quantity):
    transverse, radial = distances(omega_m, z)
    kinds = {
        "DM_over_rd": transverse,
        "DH_over_rd": radial,
        "DV_over_rd": np.cbrt(z * transverse**2 * radial),
    }
    return np.array([kinds[name][row] for row, name in enumerate(quantity)])


def best_fit(chi2):
    found = optimize.minimize_scalar(chi2, bounds=(0.05, 0.9), method="bounded", options={"xatol": 1e-6})
    return found.x, found.fun


def folder(variable):
    if variable not in os.environ:
        pytest.skip(f"{variable} does not name a folder")
    return Path(os.environ[variable])

"""Effective draws per second for flat w0wa on DESI DR2 + CMB + Union3, against Cobaya's MCMC with CAMB."""

import json
import time

import arviz as az
import numpy as np

import bmc_pymc as bmc
from bmc_pymc import cosmology

DATA = ["desi_dr2", "cmb_early", "union3"]
NAMES = ["H0", "omega_bc", "omega_b", "w0", "wa"]
BOUNDS = [(40, 100), (0.05, 0.3), (0.015, 0.03), (-3, 1), (-3, 2)]


def summary(draws, seconds):
    """``draws`` are by chain, draw and parameter."""
    size = min(float(az.ess(draws[..., column])) for column in range(len(NAMES)))
    return {
        "seconds": seconds,
        "effective draws": size,
        "per second": size / seconds,
        "mean wa": draws[..., -1].mean(),
    }


def ours():
    model = cosmology.build_model(DATA, dark_energy="w0wa", priors="desi")
    bmc.sample(model, random_seed=0, progressbar=False)
    started = time.perf_counter()
    posterior = bmc.sample(model, draws=5000, cores=1, random_seed=1, progressbar=False).posterior
    return np.stack([posterior[name] for name in NAMES], axis=-1), time.perf_counter() - started


def camb_likelihood():
    """CAMB's background alone, with no perturbations."""
    import camb

    bao, cmb, supernovae = map(cosmology.load_data, DATA)
    offset = supernovae.noise.whiten(np.ones(len(supernovae)))

    def log_likelihood(H0, omega_bc, omega_b, w0, wa):
        if w0 + wa >= 0:
            return -np.inf
        parameters = camb.set_params(
            H0=H0, ombh2=omega_b, omch2=omega_bc - omega_b, mnu=0.06, w=w0, wa=wa, dark_energy_model="ppf"
        )
        background = camb.get_background(parameters)
        derived = background.get_derived_params()
        across = background.comoving_radial_distance(bao.z) / derived["rdrag"]
        along = 299792.458 / background.hubble_parameter(bao.z) / derived["rdrag"]
        kinds = {"DM_over_rd": across, "DH_over_rd": along, "DV_over_rd": np.cbrt(bao.z * across**2 * along)}
        early = {"theta_star": derived["thetastar"] / 100, "omega_b": omega_b, "omega_bc": omega_bc}
        moduli = supernovae.noise.whiten(
            supernovae.magnitude - 5 * np.log10(background.luminosity_distance(supernovae.z))
        )
        residuals = [
            bao.noise.whiten(bao.value - [kinds[kind][row] for row, kind in enumerate(bao.quantity)]),
            cmb.noise.whiten(cmb.value - [early[name] for name in cmb.quantity]),
            moduli - offset * (offset @ moduli) / (offset @ offset),
        ]
        return -sum(part @ part for part in residuals) / 2

    return log_likelihood


def cobaya(draws):
    """It starts at the posterior's mean and is given its covariance, so it spends nothing on
    learning either.
    """
    from cobaya import run

    flat = draws.reshape(-1, len(NAMES))
    parameters = {
        name: {"prior": {"min": low, "max": high}, "ref": float(mean)}
        for name, (low, high), mean in zip(NAMES, BOUNDS, flat.mean(axis=0), strict=True)
    }
    options = {
        "covmat": np.cov(flat.T),
        "covmat_params": NAMES,
        "max_samples": 3000,
        "Rminus1_stop": 1e-9,
        "seed": 1,
    }
    started = time.perf_counter()
    settings = {"likelihood": {"data": camb_likelihood()}, "params": parameters, "sampler": {"mcmc": options}}
    table = run(settings | {"debug": 40})[1].products()["sample"].data
    seconds = time.perf_counter() - started
    return np.repeat(table[NAMES].to_numpy(), table["weight"].to_numpy().astype(int), axis=0)[None], seconds


def run():
    draws, seconds = ours()
    here, peer = summary(draws, seconds), summary(*cobaya(draws))
    return {
        "bmc_pymc, one core": here,
        "Cobaya + CAMB": peer,
        "times faster": here["per second"] / peer["per second"],
    }


if __name__ == "__main__":
    print(json.dumps(run(), indent=1))

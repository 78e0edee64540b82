"""How the variables and their priors are written for people."""

from collections.abc import Iterable, Mapping

from bmc_pymc.cosmology.variables import Law

LABELS = {
    "H0": {"label": "H₀", "units": "km/s/Mpc"},
    "Om0": {"label": "Ωₘ"},
    "Ok0": {"label": "Ωₖ"},
    "Ode0": {"label": "Ω_DE"},
    "w0": {"label": "w₀"},
    "wa": {"label": "wₐ"},
    "q0": {"label": "q₀"},
    "omega_b": {"label": "Ω_b h²"},
    "omega_bc": {"label": "(Ω_b + Ω_c) h²"},
    "h_rd": {"label": "h r_d", "units": "Mpc"},
    "curvature_radius": {"label": "curvature radius", "units": "Gpc"},
    "hubble_spheres": {"label": "number of Hubble spheres"},
}


def labels_of(names: Iterable[str]) -> dict[str, Mapping[str, str]]:
    """A user's own parameters keep their names."""
    return {name: LABELS[name] for name in names if name in LABELS}


def in_words(priors: Mapping[str, Law]) -> dict[str, str]:
    """Each prior, with its numbers and any cut."""
    return {name: repr(prior) for name, prior in priors.items()}

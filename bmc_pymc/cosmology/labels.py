"""How the variables and their priors are written for people."""

from collections.abc import Iterable, Mapping

from bmc_pymc.cosmology.variables import Law
from bmc_pymc.results.tables import TextTable

LABELS = {
    "H0": {"latex": "H_0", "units": "km/s/Mpc"},
    "Om0": {"latex": r"\Omega_\mathrm{m}"},
    "Ok0": {"latex": r"\Omega_k"},
    "Ode0": {"latex": r"\Omega_\mathrm{DE}"},
    "w0": {"latex": "w_0"},
    "wa": {"latex": "w_a"},
    "q0": {"latex": "q_0"},
    "omega_b": {"latex": r"\Omega_\mathrm{b} h^2"},
    "omega_bc": {"latex": r"(\Omega_\mathrm{b} + \Omega_\mathrm{c}) h^2"},
    "h_rd": {"latex": r"h\,r_\mathrm{d}", "units": "Mpc"},
    "curvature_radius": {"label": "curvature radius", "units": "Gpc"},
    "hubble_spheres": {"label": "number of Hubble spheres"},
}


def labels_of(names: Iterable[str]) -> dict[str, Mapping[str, str]]:
    """A user's own parameters keep their names."""
    return {name: LABELS[name] for name in names if name in LABELS}


def in_words(priors: Mapping[str, Law]) -> dict[str, str]:
    """Each prior, with its numbers and any cut."""
    return {name: repr(prior) for name, prior in priors.items()}


def prior_table(priors: Mapping[str, Mapping[str, str]]) -> TextTable:
    """Each model's priors `in_words`, as one row for each that some models share."""
    users: dict[tuple[str, str], list[str]] = {}
    for model, words in priors.items():
        for entry in words.items():
            users.setdefault(entry, []).append(model)
    rows = [
        [*entry, "all" if len(models) == len(priors) else ", ".join(models)]
        for entry, models in users.items()
    ]
    return TextTable(["parameter", "prior", "models"], sorted(rows))

"""The preset priors, the user's changes to them, and which parameters some data call for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from bmc_pymc.arguments import check_choice
from bmc_pymc.cosmology.cuts import cut_to_matter_domination, one_sided
from bmc_pymc.cosmology.dark_energy import DarkEnergy
from bmc_pymc.cosmology.data import BAO, CMB, BAOTable, DataSet, ExpansionRate
from bmc_pymc.cosmology.data.rough_universe import unit_fault
from bmc_pymc.cosmology.distributions import Basic, Given, LogUniform, Marginal, Prior, Uniform, as_prior
from bmc_pymc.cosmology.likelihoods import measured
from bmc_pymc.errors import BMCError

COMMON: Mapping[str, Basic] = {
    "H0": Uniform(40, 100),
    "omega_bc": Uniform(0.05, 0.30),
    "omega_b": Uniform(0.015, 0.030),
    "Om0": Uniform(0.01, 0.99),
    "h_rd": Uniform(10, 1000),
}
_VARDANYAN = {"w0": Uniform(-2, -1 / 3), "wa": Uniform(-1.33, 1.33)}
PRESETS: Mapping[str, Mapping[str, Basic]] = {
    "astronomer": {"Ok0": Uniform(-1, 1), **_VARDANYAN},
    "curvature_scale": {"Ok0": LogUniform(1e-5, 1), **_VARDANYAN},
    "desi": {"Ok0": Uniform(-0.3, 0.3), "w0": Uniform(-3, 1), "wa": Uniform(-3, 2)},
}
_GENTLE = {"w0": 6, "wa": 12}

type PriorChoice = str | Mapping[str, object]


def common_parameters(data: Sequence[DataSet]) -> tuple[str, ...]:
    """What is sampled beside curvature and dark energy: only what the data can constrain."""
    direct = measured(data)
    if direct & {"omega_b", "omega_bc"} or any(isinstance(part, CMB) for part in data):
        return "H0", "omega_bc", "omega_b"
    needed = {
        "H0": direct & {"H0", "r_drag"} or any(isinstance(part, ExpansionRate) for part in data),
        "Om0": True,
        "h_rd": direct & {"h_rd", "r_drag"} or any(isinstance(part, BAO | BAOTable) for part in data),
    }
    return tuple(name for name, is_needed in needed.items() if is_needed)


@dataclass(frozen=True)
class Priors:
    """A preset and the user's changes to it."""

    preset: str
    changes: Mapping[str, Basic]

    def of(self, name: str) -> Basic:
        """The prior of a built-in parameter, before any cut."""
        return {**COMMON, **PRESETS[self.preset], **self.changes}[name]

    def of_law(self, law: DarkEnergy) -> dict[str, Marginal]:
        """The priors of a user's law."""
        return {name: self.changes.get(name, prior) for name, prior in law.priors.items()}

    def allow_steep_dark_energy(self) -> bool:
        """Whether w0 or wa may be so large that the usual nodes would miss distances by over 1e-6."""
        rng = np.random.default_rng(0)
        priors = [(self.of(name), size) for name, size in _GENTLE.items()]
        return any(not p.proper or np.abs(p.draw(rng, (256,))).max() > size for p, size in priors)

    def curvature(self, curvature: str) -> dict[str, Prior]:
        """The prior of Ok0, unless it is fixed."""
        if curvature == "flat":
            return {}
        prior = self.of("Ok0")
        if curvature != "free":
            return {"Ok0": one_sided(prior, 1 if curvature == "open" else -1)}
        if not prior.lower < 0 < prior.upper:
            raise BMCError(
                f"curvature='free' needs a prior on Ok0 that spans 0, not {prior!r}. Compare 'open' with "
                "'closed', or give a prior such as {'Ok0': (-0.3, 0.3)}."
            )
        return {"Ok0": prior}

    def dark_energy(self, dark_energy: str | DarkEnergy) -> dict[str, Prior]:
        """The priors of the dark energy's free parameters."""
        if isinstance(dark_energy, DarkEnergy):
            return dict(self.of_law(dark_energy))
        if dark_energy == "w0wa" and self.preset == "desi":
            return dict(
                zip(("w0", "wa"), cut_to_matter_domination(self.of("w0"), self.of("wa")), strict=True)
            )
        return {
            name: self.of(name) for name in {"lambda": [], "w": ["w0"], "w0wa": ["w0", "wa"]}[dark_energy]
        }


def read_priors(priors: PriorChoice, common: Sequence[str], laws: Sequence[DarkEnergy]) -> Priors:
    """Check the factory's ``priors=`` against the parameters that exist for its data and laws."""
    if not isinstance(priors, Mapping):
        return Priors(check_choice("priors", priors, PRESETS), {})
    preset = check_choice("priors['preset']", priors.get("preset", "astronomer"), PRESETS)
    known = list(dict.fromkeys(["Ok0", "w0", "wa", *(name for law in laws for name in law.priors), *common]))
    changes = {}
    for name, prior in priors.items():
        if name == "preset":
            continue
        if name not in known:
            raise BMCError(
                f"priors has the key {name!r}, which is not sampled with these data. Choose from "
                f"{', '.join(known)}, or give a Gaussian constraint on a derived quantity as a Measurement."
            )
        changes[name] = as_prior(name, prior)
        if name in common:
            _check_positive(name, changes[name])
            if fault := unit_fault(name, changes[name].lower, changes[name].upper):
                raise BMCError(f"The prior of {name} is {changes[name]!r}, {fault}")
    return Priors(str(preset), changes)


def _check_positive(name: str, prior: Basic) -> None:
    """A Normal's far tail may be negative, where the likelihood is 0. A bound or the centre may not."""
    if isinstance(prior, Given) and prior.lower == -np.inf and (prior.centre > 0 or not prior.proper):
        return
    if prior.lower < 0:
        raise BMCError(
            f"The prior of {name}, {prior!r}, lies below 0, where {name} cannot. Start it at 0 or above."
        )

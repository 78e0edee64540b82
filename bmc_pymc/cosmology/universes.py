"""From values of the parameters to a background and its derived variables."""

from collections.abc import Mapping
from dataclasses import dataclass

import pymc as pm
from pytensor.tensor import TensorVariable

from bmc_pymc.cosmology.background import Background, Value
from bmc_pymc.cosmology.dark_energy import DarkEnergy
from bmc_pymc.cosmology.expansion import Expansion
from bmc_pymc.cosmology.likelihoods import Likelihood
from bmc_pymc.errors import BMCError

CLOSED_ONLY = ("curvature_radius", "hubble_spheres")


@dataclass(frozen=True, kw_only=True)
class Universe:
    """What the models that share one set of equations have in common."""

    common: tuple[str, ...]
    radiation: str
    law: DarkEnergy | None = None

    @property
    def parameters(self) -> tuple[str, ...]:
        """Everything that some model samples, in the order of declaration."""
        return ("Ok0", *(("w0", "wa") if self.law is None else self.law.priors), *self.common)

    @property
    def derived(self) -> tuple[str, ...]:
        """The other variables that these parameters determine."""
        names = ["Om0", "Ode0", "w0", "wa", *CLOSED_ONLY]
        if "omega_b" in self.common:
            names.insert(2, "h_rd")
        if "H0" not in self.common:
            names.remove("curvature_radius")
        return tuple(name for name in names if name not in self.parameters)

    def background(self, values: Mapping[str, Value]) -> Background:
        """The background at values of all the `parameters`."""
        given = {name: values[name] for name in self.parameters}
        own = None if self.law is None else {name: given.pop(name) for name in self.law.priors}
        return Background(**given, dark_energy=self.law, parameters=own, radiation=self.radiation)

    def derive(self, expansion: Expansion) -> dict[str, TensorVariable]:
        """Each of the `derived` variables."""
        return {name: expansion.variable(name) for name in self.derived}


@dataclass(frozen=True, kw_only=True, eq=False)
class Recipe:
    """How a factory model predicts. It is kept on the model, for `predict`."""

    universe: Universe
    likelihood: Likelihood
    fixed: Mapping[str, float]


def recipe_of(model: pm.Model) -> Recipe:
    """The recipe of a model from the factory."""
    if not hasattr(model, "bmc_recipe"):
        raise BMCError(
            "model is not one that build_model, model_space or acceleration_models returned. For a model of "
            "your own, store the Background's quantities as pm.Deterministic variables."
        )
    return model.bmc_recipe

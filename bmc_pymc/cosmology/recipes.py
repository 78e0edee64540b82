"""How a model predicts its data. It is kept in the model's graph, so that copies of the model have it too."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from bmc_pymc.backend.batching import BatchedFunction, simplify
from bmc_pymc.cosmology.background import Background
from bmc_pymc.cosmology.dark_energy import DarkEnergy
from bmc_pymc.cosmology.validity import Condition, conditions
from bmc_pymc.errors import BMCError
from bmc_pymc.model.protocol import Description

if TYPE_CHECKING:
    from bmc_pymc.cosmology.likelihoods import Likelihood, Term


@dataclass(kw_only=True, eq=False)
class Recipe:
    """What the observed variables of one background share. Each takes its parameters as its first inputs."""

    names: tuple[str, ...]
    """The background's parameters, in the order of those inputs."""
    law: DarkEnergy | None
    radiation: str
    ordering: str | None
    likelihood: "Likelihood"
    descriptions: dict[frozenset[str], Description] = field(default_factory=dict)
    """The factory's description of the model, keyed by its free variables so that copies can find it."""

    def values(self, observed: TensorVariable) -> dict[str, TensorVariable]:
        """Return the background's parameters as they now stand in the graph of an observed variable."""
        return dict(zip(self.names, observed.owner.op.dist_params(observed.owner), strict=False))

    def background(self, observed: TensorVariable) -> Background:
        """Return the background behind an observed variable."""
        return Background.of(self.values(observed), self.law, self.radiation, self.ordering)

    @property
    def conditions(self) -> tuple[list[Condition], BatchedFunction]:
        """What a valid likelihood needs, and the function of the background's parameters that tests each.

        All the models of a space with the same equations share them, whichever parameters they fix.
        """
        known, key = self.likelihood.conditions, (self.names, self.law, self.radiation, self.ordering)
        if key not in known:
            values, terms = {name: pt.dscalar(name) for name in self.names}, self.likelihood.terms
            background = Background.of(values, self.law, self.radiation, self.ordering)
            expansion = background.expand(self.likelihood.mesh, [term.observable.request for term in terms])
            needed = list(conditions(expansion, [term.data for term in terms]))
            tests = simplify([condition.holds for condition in needed])
            known[key] = needed, BatchedFunction(list(values.values()), [], tests)
        return known[key]


def terms_of(model: pm.Model) -> Mapping[TensorVariable, "Term"]:
    """Return the term behind each of a model's observed variables that holds cosmological data."""
    if not isinstance(model, pm.Model):
        raise BMCError(f"model is a {type(model).__name__}. Give one pm.Model.")
    terms = {rv: rv.owner.op.term for rv in model.observed_RVs if hasattr(rv.owner.op, "recipe")}
    if not terms:
        raise BMCError(
            "model has no cosmological data. Give one from build_model or model_space, or a model of your "
            "own to which add_likelihood has added some."
        )
    return terms


def recipes_of(model: pm.Model) -> dict[Recipe, TensorVariable]:
    """Return each recipe in a model, with one of its observed variables."""
    return {rv.owner.op.recipe: rv for rv in terms_of(model)}


def background_of(model: pm.Model) -> Background:
    """Return the one background that a model's data depend on."""
    first, *others = (recipe.background(rv) for recipe, rv in recipes_of(model).items())
    if any(_identity(other) != _identity(first) for other in others):
        raise BMCError(
            "The model's data depend on several Backgrounds, so it has no one expansion history. Store what "
            "you need of each as pm.Deterministic variables."
        )
    return first


def _identity(background: Background) -> object:
    values = {name: getattr(value, "data", value) for name, value in background.given.items()}
    law = background.dark_energy and background.dark_energy.key
    return values, law, background.convention, background.ordering

"""From data sets to observed variables."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from bmc_pymc.backend.precision import double_precision
from bmc_pymc.cosmology import observables
from bmc_pymc.cosmology.background import Background
from bmc_pymc.cosmology.background_arguments import Value, as_scalar
from bmc_pymc.cosmology.clustering import Clustering, GrowthRates
from bmc_pymc.cosmology.conventions import CAMB, CONVENTIONS, NO_RADIATION, SOUND_HORIZONS, WMAP, Convention
from bmc_pymc.cosmology.dark_energy import DarkEnergy
from bmc_pymc.cosmology.data import (
    BAO,
    CMB,
    BAOTable,
    Collection,
    Data,
    DataSet,
    ExpansionRate,
    GrowthRate,
    Measurement,
    Supernovae,
    resolve,
)
from bmc_pymc.cosmology.data.combine import loaded
from bmc_pymc.cosmology.declaring import declare, draw_graphs
from bmc_pymc.cosmology.descriptions import description_from_graph
from bmc_pymc.cosmology.distributions import Basic, Uniform, as_prior
from bmc_pymc.cosmology.ensemble import DRAWS
from bmc_pymc.cosmology.expansion import Expansion, Request
from bmc_pymc.cosmology.gaussians import Gaussian, OffsetGaussian
from bmc_pymc.cosmology.mesh import STEP_ORDER, Mesh, is_steep, likelihood_mesh
from bmc_pymc.cosmology.neutrinos import NEUTRINO_PARAMETERS
from bmc_pymc.cosmology.parameters import AMPLITUDES
from bmc_pymc.cosmology.recipes import Recipe
from bmc_pymc.cosmology.tables import Tabulated
from bmc_pymc.cosmology.validity import require_suitable_neutrinos
from bmc_pymc.cosmology.variables import DataRV, register
from bmc_pymc.errors import BMCError, explained
from bmc_pymc.model.protocol import Description

MAX_OTHER_ROWS = 5000
"""For a data set that is not supernovae, whose every row is worked out in each gradient."""
_STEP_SPACING = {"w": 1.25, "density": 1.06, "friedmann": 1.06}
"""The ratio between the ends of the panels on which supernovae are interpolated where a step may be. A jump
in the density leaves a kink in the distances, and one in w only a jump in their curvature."""

# Only a memo: an entry depends on nothing but its keys, and goes when its data set does.
_PROJECTIONS: WeakKeyDictionary[Supernovae, dict[tuple[Mesh, bool], OffsetGaussian]] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class Observations:
    """The data of a model, checked, and what they call for."""

    given: tuple[DataSet, ...]
    parts: tuple[DataSet, ...]
    """One for each observed variable."""
    asked: frozenset[str]
    """The parameters that the data constrain, and any that the user has asked for."""

    @classmethod
    def of(
        cls,
        data: Data,
        *,
        curved: bool,
        allow_overlap: bool,
        free_neff: bool = False,
        asked: Iterable[str] = (),
    ) -> "Observations":
        """Load and check the ``data`` argument of a model that may be ``curved``, or have a ``free_neff``."""
        given = loaded(data, curved=curved, free_neff=free_neff)
        parts = resolve(given, allow_overlap=allow_overlap)
        for part in parts:
            with explained(repr(part)):
                part.check_scatter()
        return cls(tuple(given), parts, frozenset(asked).union(*(part.constrains for part in parts)))

    @cached_property
    def offsets(self) -> dict[str, Basic]:
        """The prior of each offset of some supernovae."""
        priors: dict[str, Basic] = {}
        for part in self.parts:
            for name, given in part.offsets if isinstance(part, Supernovae) else ():
                if priors.setdefault(name, prior := as_prior(name, given)) != prior:
                    raise BMCError(f"Two data sets give the offset {name!r} different priors. Rename one.")
        return priors

    @property
    def convention(self) -> Convention:
        """The most complete treatment of radiation that any of the data were made with."""
        used = {CONVENTIONS[part.convention] for part in self.parts if isinstance(part, CMB)}
        used |= {SOUND_HORIZONS[p.sound_horizon] for p in self.parts if isinstance(p, BAO | BAOTable)}
        if any(isinstance(p, Measurement) and p.constrains & {"h_rd", "r_drag"} for p in self.parts):
            used.add(CAMB)
        if self.asked & (AMPLITUDES | NEUTRINO_PARAMETERS):
            used.add(CAMB)
        return next(convention for convention in CONVENTIONS.values() if convention in used | {WMAP})

    def prepare(
        self, law: DarkEnergy | None = None, *, early: bool = False, graded: bool = False
    ) -> "Likelihood":
        """Do the work that does not depend on the parameters. ``early`` asks for a sound horizon too."""
        highest = max(float(np.max(getattr(part, "z", 0.0))) for part in self.parts)
        mesh = for_supernovae = likelihood_mesh(float(np.log1p(highest)), graded=graded)
        if law is not None:
            assert law.ensemble is not None
            steps = law.ensemble.steps
            mesh = for_supernovae = law.resolve(
                mesh.with_order(STEP_ORDER) if steps.size else mesh, early=early
            )
            if steps.size:
                for_supernovae = mesh.crowded(steps.min(), steps.max(), _STEP_SPACING[law.form])
        collections = {
            whole.name: tuple(
                part.name for part in self.parts if part.digest in {p.digest for p in whole.parts}
            )
            for whole in self.given
            if isinstance(whole, Collection)
        }
        terms = tuple(_term(part, for_supernovae, calibrated="M_B" in self.asked) for part in self.parts)
        return Likelihood(mesh, terms, collections)


@dataclass(frozen=True, eq=False)
class Term:
    """One data set: what the background predicts for it, its distribution given that, and its values."""

    data: DataSet
    observable: observables.Observable
    law: Gaussian | OffsetGaussian | Tabulated
    observed: np.ndarray


class ObservedRV(DataRV):
    """The Op of a term. Its inputs are the background's parameters, and then the prediction."""

    recipe: Recipe
    term: Term

    def describe(self, model: pm.Model) -> Description:
        """See `DescribesModel`."""
        return description_from_graph(model)

    def chi_squared(self, observed: np.ndarray, *parameters: TensorVariable) -> TensorVariable:
        """See `HasChiSquared`."""
        return 2 * (self.law.perfect_log_likelihood - self.law.given(observed)(parameters[-1]))


@dataclass(frozen=True, eq=False)
class Likelihood:
    """The terms of several data sets, on one mesh."""

    mesh: Mesh
    terms: tuple[Term, ...]
    collections: Mapping[str, tuple[str, ...]]
    conditions: dict[tuple, Any] = field(default_factory=dict)
    """Where each `Recipe` with this likelihood keeps its conditions."""

    def expand(
        self, background: Background, nuisances: Mapping[str, TensorVariable] | None = None
    ) -> Expansion:
        """Return the background on the nodes that these data need."""
        require_suitable_neutrinos(background, [term.data for term in self.terms])
        return background.expand(self.mesh, [term.observable.request for term in self.terms], nuisances)

    def observe(self, expansion: Expansion, model: pm.Model) -> dict[str, TensorVariable]:
        """Add an observed variable for each term."""
        background, variables = expansion.background, {}
        recipe = Recipe(
            names=tuple(background.given),
            law=background.checked_law,
            radiation=background.convention.name,
            ordering=background.ordering,
            likelihood=self,
        )
        for term in self.terms:
            name, observed = term.data.name, term.observed
            holder = f"{name}_observed"
            if {model.name_for(name), model.name_for(holder)} & set(model.named_vars):
                raise BMCError(
                    f"The model already has a variable named after {term.data!r}. Use its .rename()."
                )
            # Magnitudes stay a constant, so that their reduction is done once and not in every gradient.
            if not isinstance(term.data, Supernovae):
                observed = pm.Data(holder, observed, shape=observed.shape, model=model)
            prediction = pt.switch(expansion.exists, term.observable.predict(expansion), np.nan)
            signature = "()," * len(recipe.names) + "(k)->(n)"
            rv = ObservedRV.variable(term.law, signature, *background.given.values(), prediction)
            rv.owner.op.recipe, rv.owner.op.term = recipe, term
            variables[name] = register(name, rv, model, observed=observed)
        return variables


def _term(data: DataSet, mesh: Mesh, *, calibrated: bool) -> Term:
    if isinstance(data, Supernovae):
        known = _PROJECTIONS.setdefault(data, {})
        mesh = mesh.between(0.0, float(np.log1p(data.z.max())))
        if (mesh, calibrated) not in known:
            known[mesh, calibrated] = OffsetGaussian(data, mesh, calibrated=calibrated)
        law = known[mesh, calibrated]
        offsets = tuple(name for name, _ in data.offsets)
        diagram = observables.HubbleDiagram(Request(distances=law.nodes), calibrated, offsets)
        return Term(data, diagram, law, data.magnitude)
    if len(data) > MAX_OTHER_ROWS:
        raise BMCError(f"{data!r} is past the limit of {MAX_OTHER_ROWS:,} rows. Bin it in redshift.")
    if isinstance(data, BAOTable):
        table = Tabulated(data.axes, data.log_likelihood)
        return Term(data, _acoustic(data), table, table.peak)
    if not isinstance(data, BAO | CMB | ExpansionRate | GrowthRate | Measurement):
        raise BMCError(
            f"{data!r} is not a kind of data that has a likelihood. Use one of the package's classes."
        )
    return Term(data, _observable(data), Gaussian(data.noise), data.value)


def _observable(data: BAO | CMB | ExpansionRate | GrowthRate | Measurement) -> observables.Observable:
    if isinstance(data, BAO):
        return _acoustic(data)
    if isinstance(data, CMB):
        convention = CONVENTIONS[data.convention]
        return observables.LastScattering(Request(last_scattering=convention), data.quantity, convention)
    if isinstance(data, ExpansionRate):
        return observables.Rates(Request(rates=np.log1p(data.z)))
    if isinstance(data, GrowthRate):
        x = np.log1p(data.z)
        request = Request() if data.fiducial_H_DA is None else Request(distances=x, rates=x)
        return GrowthRates(request, x, data.fiducial_H_DA)
    return observables.Parameters(Request(), data.quantity)


def _acoustic(data: BAO | BAOTable) -> Clustering:
    x = np.log1p(np.broadcast_to(data.z, len(data)))
    request = Request(distances=x, rates=x)
    return Clustering(request, data.quantity, SOUND_HORIZONS[data.sound_horizon])


@double_precision()
def add_likelihood(
    data: Data,
    background: Background,
    *,
    parameters: Mapping[str, Value] | None = None,
    model: pm.Model | None = None,
    allow_overlap: bool = False,
) -> dict[str, TensorVariable]:
    """Add data sets to a model of your own, as observed variables that depend on ``background``.

    The model then has a Δχ² in comparisons, and works with `predict` and the plots.

    Parameters
    ----------
    data : str, DataSet or list of them
        Pass them in one call, so that they share their integrals and are checked for overlap.
    background : Background
        The universe, made of the model's variables.
    parameters : dict, optional
        Variables or numbers for ``M_B`` and for offsets of supernovae. Any that the data need and that are
        not given are added to the model, with their default priors.
    model : Model, optional
        By default, that of the enclosing ``with`` block.
    allow_overlap : bool
        Whether to accept sets that share objects or sky.

    Returns
    -------
    dict
        The observed variables by name.

    Examples
    --------
    >>> with pm.Model():
    ...     universe = cosmology.Background(Om0=pm.Beta("Om0", 3, 7), h_rd=pm.Normal("h_rd", 100, 3))
    ...     observed = cosmology.add_likelihood(["desi_dr2", "union3"], universe)
    >>> list(observed)
    ['desi_dr2', 'union3']
    """
    if not isinstance(background, Background):
        raise BMCError(f"background={background!r}: give a cosmology.Background.")
    model = pm.Model.get_context(error_if_none=False) if model is None else model
    if not isinstance(model, pm.Model):
        raise BMCError(f"model={model!r}: call add_likelihood inside `with pm.Model():`, or give model=.")
    if not isinstance(parameters, Mapping | None):
        raise BMCError(f"parameters={parameters!r}: give a dict such as {{'M_B': variable}}.")
    given = dict(parameters or {})
    observations = Observations.of(
        data,
        curved=background.may_be_curved,
        free_neff=background.may_vary_neff,
        allow_overlap=allow_overlap,
        asked=given,
    )
    law = background.checked_law
    graded = background.convention is NO_RADIATION or (
        law is None and is_steep(draw_graphs(background.parameters, DRAWS))
    )
    likelihood = observations.prepare(law, early=background.omega_b is not None, graded=graded)
    return likelihood.observe(likelihood.expand(background, _nuisances(observations, given, model)), model)


def _nuisances(
    observations: Observations, given: Mapping[str, Any], model: pm.Model
) -> dict[str, TensorVariable]:
    """Return the parameters of the data: those that are given, and new variables for the rest."""
    priors = {"M_B": Uniform.default_for("M_B")} if "M_B" in observations.asked else {}
    priors |= observations.offsets
    if unknown := [name for name in given if name not in priors]:
        raise BMCError(
            f"parameters has the key {unknown[0]!r}. Choose from {['M_B', *observations.offsets]}; "
            "those of the universe belong in the Background."
        )
    missing = {name: prior for name, prior in priors.items() if name not in given}
    if taken := [name for name in missing if model.name_for(name) in model.named_vars]:
        raise BMCError(
            f"The data need {taken[0]}. To use the model's own, pass parameters={{{taken[0]!r}: ...}}."
        )
    return {name: as_scalar(name, value) for name, value in given.items()} | declare(missing, model)

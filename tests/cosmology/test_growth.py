from itertools import pairwise

import camb
import numpy as np
import pytensor.tensor as pt
import pytest
from cosmology.universe_checks import Programs, camb_parameters, evaluate, log_likelihood
from scipy import integrate

from bmc_pymc import BMCError, cosmology
from bmc_pymc.backend.batching import BatchedFunction, simplify
from bmc_pymc.backend.direct import evaluated_once
from bmc_pymc.cosmology import Background, DarkEnergy, Measurement, build_model, model_space
from bmc_pymc.cosmology.predictions import check_posterior, predict_variables
from bmc_pymc.cosmology.recipes import recipes_of
from bmc_pymc.model.protocol import description_of
from bmc_pymc.model.subject import fixed_values, subjects_of

Z = np.array([5.0, 2.0, 1.0, 0.4, 0.0])
USUAL = {"H0": 68.0, "omega_b": 0.0223, "omega_bc": 0.142, "n_s": 0.965, "logA": 3.04}
SHEAR = Measurement(quantity="S8", value=0.8, sigma=0.02)
PRIMORDIAL = Measurement(quantity=["logA", "n_s"], value=[3.04, 0.965], sigma=[0.02, 0.005])
NEAR = {
    "H0": (55, 80),
    "omega_b": (0.02, 0.0245),
    "omega_bc": (0.11, 0.18),
    "n_s": (0.92, 1.02),
    "logA": (2.8, 3.3),
    "Ok0": (-0.05, 0.05),
    "w0": (-1.4, -0.5),
    "wa": (-2, 0.2),
}


def solved(Om0, Ok0, density, breaks=()):
    """D and f at `Z` without radiation, from δ and a² H dδ/d ln a as a pair of differential equations."""

    def inertia(x):
        z = np.expm1(x)
        squared = Om0 * (1 + z) ** 3 + Ok0 * (1 + z) ** 2 + (1 - Om0 - Ok0) * density(z)
        return np.sqrt(squared) / (1 + z) ** 2

    def slopes(x, state):
        return -state[1] / inertia(x), -1.5 * Om0 * np.exp(-x) * state[0] / inertia(x)

    stops, found = np.log1p(sorted({1e6, *Z, *breaks}, reverse=True)), {}
    state = np.array([1.0, inertia(stops[0])])
    for start, end in pairwise(stops):
        state = found[end] = integrate.solve_ivp(slopes, (start, end), state, rtol=1e-9, atol=1e-15).y[:, -1]
    delta, flow = np.transpose([found[x] for x in np.log1p(Z)])
    return delta / delta[-1], flow / (delta * np.array([inertia(x) for x in np.log1p(Z)]))


def test_matter_alone_grows_as_the_scale_factor():
    ours = Background(Om0=1.0, sigma8=0.8, radiation="none")
    found = evaluate(ours.growth_factor(Z), ours.growth_rate(Z), ours.sigma8(Z), ours.fsigma8(Z))
    np.testing.assert_allclose(found, [1 / (1 + Z), np.ones(5), 0.8 / (1 + Z), 0.8 / (1 + Z)], rtol=1e-7)
    assert evaluate(ours.S8()) == pytest.approx(0.8 / 0.3**0.5)


def cpl(w0, wa):
    return lambda z: (1 + z) ** (3 * (1 + w0 + wa)) * np.exp(-3 * wa * z / (1 + z))


@pytest.mark.parametrize(
    ("Om0", "Ok0", "w0", "wa"),
    [(0.3, 0, -1, 0), (0.3, 0.2, -0.7, -1), (0.3, -0.3, -1.3, 0.8), (0.02, 0, -1, 0), (0.9, 0.3, -2, 0)],
)
def test_growth_solves_its_differential_equation(Om0, Ok0, w0, wa):
    ours = Background(Om0=Om0, Ok0=Ok0, w0=w0, wa=wa, radiation="none")
    found = evaluated_once([ours.growth_factor(Z), ours.growth_rate(Z)])
    np.testing.assert_allclose(found, solved(Om0, Ok0, cpl(w0, wa)), rtol=1e-4)


def test_growth_is_right_across_a_jump_in_the_density():
    ours = Background(Om0=0.3, dark_energy="sign_switch", parameters={"z_dagger": 1.3}, radiation="none")
    found = evaluated_once([ours.growth_factor(Z), ours.growth_rate(Z)])
    np.testing.assert_allclose(found, solved(0.3, 0, lambda z: np.sign(1.3 - z), [1.3]), rtol=1e-5)


def test_a_growth_index_gives_the_power_of_omega_m():
    ours = Background(Om0=0.3, gamma=0.7, radiation="none")

    def rate(z):
        return (1 + 0.7 / 0.3 / (1 + z) ** 3) ** -0.7

    factors = [np.exp(-integrate.quad(lambda s: rate(s) / (1 + s), 0, z)[0]) for z in Z]
    found = evaluated_once([ours.growth_rate(Z), ours.growth_factor(Z)])
    np.testing.assert_allclose(found, [rate(Z), factors], rtol=1e-7)


def test_an_index_of_055_is_nearly_general_relativity_and_acts_only_at_late_times():
    plain, near, far = (Background(**USUAL, mnu=0.3, gamma=gamma) for gamma in (None, 0.55, 0.9))
    found = evaluated_once([b.fsigma8(Z) for b in (plain, near)] + [b.sigma8(20) for b in (plain, far)])
    # Ω_m^0.55 is itself half a per cent above the true f today.
    np.testing.assert_allclose(found[1], found[0], rtol=7e-3)
    assert found[3] == pytest.approx(found[2], rel=1e-4)


@pytest.mark.parametrize(
    ("ranges", "constants", "tolerance"),
    [
        (NEAR | {"mnu": (0, 0.5), "Neff": (2, 4.5)}, {}, 4e-3),
        (NEAR, {}, 4e-3),
        (NEAR | {"m_lightest": (0.001, 0.16)}, {"ordering": "inverted"}, 4e-3),
        ({"mnu": (0.5, 1)}, USUAL, 1e-2),
        ({"Neff": (0.05, 10)}, USUAL, 1e-2),
    ],
)
def test_growth_from_the_primordial_amplitude_matches_camb(ranges, constants, tolerance):
    rng, inputs = np.random.default_rng(0), {name: pt.dscalar(name) for name in ranges}
    columns, ours = [rng.uniform(*ends, 8) for ends in ranges.values()], Background(**inputs, **constants)
    graph = pt.stack([ours.fsigma8(Z), ours.sigma8(Z)])
    [found] = BatchedFunction(list(inputs.values()), [], simplify([graph]))(*columns)
    for row, values in zip(zip(*columns, strict=True), found, strict=True):
        point = dict(zip(ranges, row, strict=True)) | constants
        results = camb.get_results(camb_parameters(point, redshifts=Z, kmax=5, WantCls=False))
        np.testing.assert_allclose(values, [results.get_fsigma8(), results.get_sigma8()], rtol=tolerance)


@pytest.mark.parametrize(("mnu", "tolerance"), [(0.5, 2e-3), (5.0, 1e-2)])
def test_growth_from_sigma8_matches_camb(mnu, tolerance):
    values = {"H0": 66.0, "omega_b": 0.0223, "omega_bc": 0.14, "w0": -0.8, "wa": -0.7, "mnu": mnu}
    results = camb.get_results(camb_parameters(values, redshifts=Z, kmax=5, WantCls=False))
    [found] = evaluated_once([Background(**values, sigma8=results.get_sigma8_0()).fsigma8(Z)])
    np.testing.assert_allclose(found, results.get_fsigma8(), rtol=tolerance)


def test_spheres_of_another_size_match_camb():
    results = camb.get_results(camb_parameters(USUAL, redshifts=[0], kmax=5, WantCls=False))
    exact = results.get_sigmaR(np.array([7.2, 8, 8.8]), var1="delta_nonu", var2="delta_nonu")[0]
    growth = Background(Om0=0.3085, sigma8=0.8)._expansion.growth
    found = evaluated_once([growth.fsigma8(np.zeros(1), scale)[0] for scale in (0.9, None, 1.1)])
    np.testing.assert_allclose(found / found[1], exact / exact[1], rtol=2e-3)


def test_the_lensing_amplitude_follows_camb():
    ratios = []
    for change in [{}, {"w0": -0.5, "wa": -1.5, "H0": 64}, {"Ok0": 0.01}, {"mnu": 0.15}, {"Neff": 3.4}]:
        results = camb.get_results(camb_parameters(USUAL | change, lmax=400, lens_potential_accuracy=1))
        [ours] = evaluated_once([Background(**USUAL | change).lensing_amplitude()])
        ratios.append(results.get_lens_potential_cls(200)[200, 0] / ours)
    assert ratios[0] == pytest.approx(1, abs=0.02)
    np.testing.assert_allclose(ratios, ratios[0], rtol=4e-3)


@pytest.mark.parametrize(
    ("law", "values"),
    [
        ("w0wa", {"w0": -0.6, "wa": -1.2}),
        ("sign_switch", {"z_dagger": 1.7}),
        ("tanh", {"w_low": -0.7, "w_high": -1.8, "z_t": 0.5, "width": 0.05}),
        (
            DarkEnergy("Step", density=lambda z, at: pt.switch(z < at, 1, 1.2), priors={"at": (-1, 1)}),
            {"at": -0.5},
        ),
    ],
)
def test_the_few_nodes_of_a_likelihood_give_the_same_growth(law, values):
    model = build_model([PRIMORDIAL, "desi_dr2"], dark_energy=law)
    [recipe] = recipes_of(model)
    own = values if recipe.law is None else {"dark_energy": recipe.law, "parameters": values}
    exact = Background(**USUAL, **own)
    quick = recipe.likelihood.expand(exact).growth
    graphs = [
        quick.fsigma8(np.log1p(Z)),
        quick.lensing_amplitude(),
        exact.fsigma8(Z),
        exact.lensing_amplitude(),
    ]
    found = evaluated_once(graphs)
    np.testing.assert_allclose(np.hstack(found[:2]), np.hstack(found[2:]), rtol=3e-4, equal_nan=False)


@pytest.mark.parametrize(
    "options", [{"neutrinos": "mass"}, {"growth": "gamma", "dark_energy": "sign_switch"}]
)
def test_the_program_is_the_model_and_has_its_gradient(options):
    model, programs = build_model([PRIMORDIAL, SHEAR], **options), Programs()
    x, step = np.linspace(-0.5, 0.3, len(model.free_RVs)), 3e-4
    terms, gradient, variables, _ = programs(model, x)
    assert terms[2] == pytest.approx(log_likelihood(model)(**variables), rel=1e-9)
    ahead, behind = ([programs(model, x + s * row)[0].sum() for row in np.eye(len(x))] for s in (step, -step))
    np.testing.assert_allclose(gradient, (np.array(ahead) - behind) / (2 * step), rtol=1e-4)


def test_sigma8_is_sampled_unless_the_primordial_amplitude_is():
    sampled, derived = build_model(SHEAR), build_model([SHEAR, PRIMORDIAL])
    assert [rv.name for rv in sampled.free_RVs] == ["Om0", "sigma8"]
    assert [rv.name for rv in derived.free_RVs] == ["H0", "omega_bc", "omega_b", "n_s", "logA"]
    assert predict_variables(sampled, {"Om0": 0.27, "sigma8": 0.8}, ["S8"])["S8"] == pytest.approx(
        0.8 * 0.9**0.5
    )
    today = predict_variables(derived, USUAL, ["sigma8", "S8"])["sigma8"]
    assert cosmology.predict(derived, USUAL, "sigma8", 0.0) == pytest.approx(today, rel=1e-4)
    found = cosmology.predict(sampled, {"Om0": [0.27, 0.4], "sigma8": 0.8}, "fsigma8", Z)
    np.testing.assert_allclose(found[1], evaluated_once([Background(Om0=0.4, sigma8=0.8).fsigma8(Z)])[0])


def test_the_axis_gives_names_groups_and_a_value_for_general_relativity():
    models = model_space(SHEAR, curvature="flat", dark_energy="lambda", growth=["gr", "gamma"])
    groups = {name: description_of(model).groups[2:] for name, model in models.items()}
    assert groups == {"FL": ("general relativity",), "FL+gamma": ("free gamma",)}
    fixed = fixed_values(subjects_of(models, None))
    assert (fixed["FL"]["gamma"], "gamma" in fixed["FL+gamma"]) == (0.55, False)


@pytest.mark.parametrize("data", [SHEAR, PRIMORDIAL])
@pytest.mark.parametrize(("law", "message"), [("dgp", "Friedmann equation"), ("interacting", "couples")])
def test_laws_whose_growth_is_not_modelled_are_refused(data, law, message):
    with pytest.raises(BMCError, match=message):
        build_model(data, dark_energy=law)


def test_an_index_stands_in_for_the_growth_of_a_friedmann_law():
    assert "gamma" in build_model(SHEAR, dark_energy="dgp", growth="gamma").named_vars
    with pytest.raises(BMCError, match="couples"):
        build_model(SHEAR, dark_energy="interacting", growth="gamma")


def test_a_law_or_an_offset_may_still_be_named_gamma():
    law = DarkEnergy("G", w=lambda z, gamma: -1 + gamma * z / (1 + z), priors={"gamma": (-1, 1)})
    models = model_space(SHEAR, curvature="flat", dark_energy=["lambda", law], priors={"gamma": (-0.5, 0.5)})
    assert "gamma" not in fixed_values(subjects_of(models, None))["FL"]
    found = cosmology.predict(models["FG"], {"Om0": 0.3, "sigma8": 0.8, "gamma": 0.0}, "fsigma8", Z)
    np.testing.assert_allclose(
        found, evaluated_once([Background(Om0=0.3, sigma8=0.8).fsigma8(Z)])[0], rtol=1e-6
    )
    supernovae = cosmology.load_data("union08")
    stepped = supernovae.with_offset("gamma", supernovae.z < 0.1)
    assert [rv.name for rv in build_model(stepped).free_RVs] == ["Om0", "gamma"]
    for data, sector in [(SHEAR, law), (stepped, "lambda")]:
        with pytest.raises(BMCError, match="is the growth index"):
            build_model(data, dark_energy=sector, growth="gamma")


@pytest.mark.parametrize(("data", "valid", "invalid"), [(PRIMORDIAL, 0.9, 1.1), (SHEAR, 2.9, 3.1)])
def test_a_posterior_of_heavy_neutrinos_is_refused(data, valid, invalid):
    model = build_model(data, neutrinos="mass")
    draws = {name: np.full(3, value) for name, value in (USUAL | {"Om0": 0.3, "sigma8": 0.8}).items()}
    check_posterior(model, draws | {"mnu": np.full(3, valid)})
    with pytest.raises(BMCError, match="mnu is outside"):
        check_posterior(model, draws | {"mnu": np.full(3, invalid)})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Background(Om0=0.3).fsigma8(0.5), "needs an amplitude"),
        (lambda: Background(Om0=0.3, sigma8=0.8).fsigma8(50), "from 0 to 20"),
        (lambda: Background(Om0=0.3, sigma8=0.8).lensing_amplitude(), "needs logA"),
        (lambda: Background(Om0=0.3, sigma8=-0.8), "above 0"),
        (lambda: Background(**USUAL, sigma8=0.8), "Give one of them"),
        (lambda: Background(H0=68, Om0=0.3, logA=3.0), "n_s= and omega_b="),
    ],
)
def test_growth_without_its_parameters_is_refused(call, message):
    with pytest.raises(BMCError, match=message):
        call()

"""Traces and comparisons with closed forms."""

import numpy as np
import xarray as xr
from scipy import signal

from bmc_pymc.results.comparison import Comparison

NAMES = ["FL", "FW", "FWZ", "OL", "OW", "OWZ", "CL", "CW", "CWZ"]
PAPER_LN_B = {
    "astronomer": [0, 2.13, 2.67, 5.63, 7.07, 7.41, 4.61, 6.60, 8.28],
    "curvature_scale": [0, 2.13, 2.67, 0.44, 2.31, 2.82, 0.73, 2.79, 3.28],
}


def trace(*, weights=None, chains=4, coords=None, group="posterior", **variables):
    """Each variable has its draws along the first axis, and at most one more axis, named "k"."""

    def dataset(arrays):
        shaped = {name: np.reshape(v, (chains, -1, *np.shape(v)[1:])) for name, v in arrays.items()}
        built = xr.Dataset({name: (("chain", "draw", "k")[: v.ndim], v) for name, v in shaped.items()})
        return built.assign_coords(chain=np.arange(chains), draw=np.arange(built.sizes["draw"]))

    groups = {group: dataset(variables).assign_coords(coords or {})}
    if weights is not None:
        groups["sample_stats"] = dataset({"weight": weights})
    return xr.DataTree.from_dict(groups)


def comparison(probabilities, errors=0.0, **fields):
    log_z = {name: np.log(probability) for name, probability in probabilities.items()}
    return Comparison.from_log_z(log_z, errors=errors, **fields)


def autoregressive(rng, size, memory=0.8):
    """A standard normal chain; the autocorrelation time of its mean is (1 + memory) / (1 - memory)."""
    return signal.lfilter([np.sqrt(1 - memory**2)], [1, -memory], rng.normal(size=size + 200))[200:]


def curvature_study(prior="astronomer", size=4000):
    """The paper's ln B, with Gaussian likelihoods."""
    rng = np.random.default_rng(0)
    traces, fixed = {}, {}
    for name in NAMES:
        variables, fixed[name] = {"H0": rng.normal(70, 1.5, size)}, {}
        if name[0] == "F":
            fixed[name] |= {"Ok0": 0.0, "radius": np.inf}
        else:
            sign = 1 if name[0] == "O" else -1
            sizes = (
                10 ** rng.uniform(-5, 0, 8 * size)
                if prior != "astronomer"
                else rng.uniform(0, 0.03, 20 * size)
            )
            keep = rng.random(len(sizes)) < np.exp(-0.5 * ((sign * sizes + 0.003) / 0.006) ** 2)
            variables["Ok0"] = sign * sizes[keep][:size]
            variables["radius"] = 4.3 / np.sqrt(sizes[keep][:size]) if sign < 0 else np.full(size, np.inf)
        wa = rng.normal(0, 0.4, size)
        for variable, null, values in (("w0", -1.0, rng.normal(-1 - wa / 4, 0.05)), ("wa", 0.0, wa)):
            if name[1:] == "WZ" or (name[1:], variable) == ("W", "w0"):
                variables[variable] = values
            else:
                fixed[name][variable] = null
        traces[name] = trace(**variables)
        traces[name]["posterior"]["H0"].attrs.update(label="H₀", units="km/s/Mpc")
    log_z = dict(zip(NAMES, -np.array(PAPER_LN_B[prior]), strict=True))
    return Comparison.from_log_z(log_z, errors=0.03, traces=traces, fixed=fixed, groups={"flat": NAMES[:3]})

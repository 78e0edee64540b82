"""Small runs in each format. The likelihood is a unit Gaussian in a and b."""

import numpy as np
from scipy import stats

LOG_Z = -np.log(20 * 20)
COBAYA_YAML = """\
params:
  a: {prior: {min: -10, max: 1e1}, latex: \\alpha}
  b: {prior: [-10, 10]}
  c: 0.5
  d: {value: 'lambda a: 2 * a', min: -20}
sampler: {mcmc: {}}
output: /home/someone/run
"""


def unit_draws(seed, rows=1500, width=1.0):
    rng = np.random.default_rng(seed)
    a, b = width * rng.normal(size=(2, rows))
    return rng.geometric(0.5, rows), a, b, stats.norm.logpdf(a) + stats.norm.logpdf(b)


def write_cobaya(folder, *, settings=COBAYA_YAML, temperature=1.0, external=None, files=2):
    for index in range(files):
        weights, a, b, like = unit_draws(index, width=np.sqrt(temperature))
        flat = np.full(len(a), -LOG_Z)
        extra = {} if external is None else {"minuslogprior__extra": external(a, b)}
        prior = flat + sum(extra.values())
        columns = {
            "weight": weights,
            "minuslogpost": (prior - like) / temperature,
            "a": a,
            "b": b,
            "d": 2 * a,
        }
        columns |= {"minuslogprior": prior, "minuslogprior__0": flat, **extra, "chi2": -2 * like}
        table = np.column_stack(list(columns.values()))
        np.savetxt(folder / f"run.{index + 1}.txt", table, fmt="%15.8g", header=" ".join(columns))
    (folder / "run.updated.yaml").write_text(settings)
    return folder / "run"


def write_getdist(
    folder, *, ranges="a -10 10\nb -10 10\nc 0.5 0.5\nd -20 20\n", names="a \\alpha\nb\nd* 2a\n"
):
    for index in range(2):
        weights, a, b, like = unit_draws(index)
        np.savetxt(
            folder / f"run_{index + 1}.txt", np.column_stack([weights, -like, a, b, 2 * a]), fmt="%16.7E"
        )
    (folder / "run.paramnames").write_text(names)
    (folder / "run.ranges").write_text(ranges)
    return folder / "run"


def write_montepython(folder, *, limits="-1000, 1000", extra=""):
    for index in range(2):
        weights, a, b, like = unit_draws(index)
        lines = [
            f"{w}  {-p:.6g}\t{100 * x:.6e}\t{y:.6e}\t{2 * x:.6e}\t\n"
            for w, x, y, p in zip(weights, a, b, like, strict=True)
        ]
        lines.insert(100, "# After 100 accepted steps: update proposal\n")
        (folder / f"2020-01-0{index + 1}_1500__1.txt").write_text("".join(lines))
    (folder / "2020-01-01_1500_.paramnames").write_text("100*a \t 10^{-2}\\alpha \nb \t b \nd \t d \n")
    (folder / "log.param").write_text(
        "raise SystemExit\n"
        f"data.parameters['100*a'] = [0, {limits}, 100, 0.01, 'cosmo']\n"
        "data.parameters['d'] = [0, None, None, 0, 1, 'derived']\n"
        "#data.parameters['e'] = [0, None, None, 1, 1, 'cosmo']\n"
        "data.parameters['c'] = [5, -1, -1, 0, 0.1, 'cosmo']\n"
        "data.parameters['b'] = [0, -10, 10, 1, 1, 'nuisance']  # a comment\n"
        "data.path['root'] = '/home/someone'\n" + extra
    )
    return folder


def write_cosmosis(path, columns, *, sampler, values, priors=(), options=(), footer=()):
    names = [
        name
        if name in ("prior", "post", "like") or "weight" in name or "--" in name
        else f"cosmological_parameters--{name}"
        for name in columns
    ]
    header = ["\t".join(names), f"sampler={sampler}", f"n_varied={sum(len(v.split()) > 3 for v in values)}"]
    header += ["username=someone", *options]
    for kind, lines in {"VALUES": values, "PRIORS": priors}.items():
        header += [
            f"# {line}"
            for line in (f"START_OF_{kind}_INI", "[cosmological_parameters]", *lines, f"END_OF_{kind}_INI")
        ]
    table = np.column_stack(np.broadcast_arrays(*columns.values()))
    np.savetxt(
        path,
        table,
        fmt="%.17g",
        delimiter="\t",
        header="\n".join(header),
        footer="\n".join(footer),
        comments="#",
    )
    return path

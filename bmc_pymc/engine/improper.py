"""The ways in which a density with an improper prior, or a custom one, turns out to have no integral."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from bmc_pymc.arguments import brief
from bmc_pymc.engine.integration import Integration
from bmc_pymc.engine.optimise import climb
from bmc_pymc.errors import ImproperError, UnreliableEstimateError
from bmc_pymc.model.density import Cut, Density
from bmc_pymc.model.subject import Subject

_MAX_SCREENED = 300
_DECADES = 12
_PLATEAU_DECADES = 9


@contextmanager
def watching_for_plateaus(
    subject: Subject, density: Density, starts: np.ndarray, rng: np.random.Generator
) -> Iterator[None]:
    """If the prior may be improper, check for that before a fit, and again as the cause of any failure."""
    if subject.possibly_improper.isdisjoint(density.owners):
        yield
        return
    _screen(subject, density, starts, rng)
    try:
        yield
    except UnreliableEstimateError as error:
        levels = density.terms(starts)
        best = np.argsort(-np.where(np.isfinite(levels[:, 0]), levels[:, 2], -np.inf))[: len(starts) // 10]
        require_finite_integral(subject, density, starts[best], float(levels[best[0]].sum()))
        if set(density.owners) & set(subject.audit.improper):
            raise ImproperError(f"The density may be improper. {error}") from error
        raise


def require_proper_integral(subject: Subject, found: Integration) -> None:
    require_finite_integral(subject, found.density, found.points, found.integral.log_z)
    _require_off_plateau(subject, found)


def require_finite_integral(subject: Subject, density: Density, points: np.ndarray, log_z: float) -> None:
    """Refuse if widening the range of an improper variable by many decades would move the integral.

    Each of its coordinates, then all together, is pushed out with the others left as they are in some draws.
    """
    suspects = np.flatnonzero(np.isin(density.owners, list(subject.possibly_improper)))
    if not len(suspects):
        return
    draws, spread = points[:: max(len(points) // 16, 1)][:16], points.std(axis=0)
    volume = np.linalg.slogdet(2 * np.pi * np.atleast_2d(np.cov(points.T)))[1] / 2
    decades = np.arange(2, _DECADES + 1, 2)
    straight = _straight(subject, density)[suspects]
    for group in [
        *([k] for k in range(len(suspects))),
        *([list(range(len(suspects)))] * (len(suspects) > 1)),
    ]:
        columns = suspects[group]
        reach = np.where(
            straight[group], 10.0 ** decades[:, None] * spread[columns], np.log(10) * decades[:, None]
        )
        heading = np.where(straight[group], draws[:, columns] / spread[columns], 1.0)
        heading /= np.abs(heading).max(axis=1, keepdims=True)
        probes = np.broadcast_to(draws, (2, len(decades), *draws.shape)).copy()
        probes[..., columns] += np.array([1, -1])[:, None, None, None] * reach[:, None] * heading
        widening = np.log(np.where(straight[group], reach, 1.0) / spread[columns]).max(axis=1)
        heights = density(probes.reshape(-1, density.ndim)).reshape(2, len(decades), -1).max(axis=(0, 2))
        # Only the farther half counts: a proper heavy tail may hold a little mass nearer in.
        log_share = (heights + volume + widening)[len(decades) // 2 :].max() - log_z
        if log_share > math.log(0.01):
            raise ImproperError(
                f"The density is improper in practice: far out in {density.owners[columns[0]]!r} it falls "
                f"so slowly that widening the range by up to {_DECADES} decades would add about "
                f"10^{log_share / math.log(10):.0f} times the mass found. Use more data, or a proper prior."
            )


def within_horizon(subject: Subject, density: Density, points: np.ndarray) -> Density:
    """Return the density, cut off at the distance to which `require_finite_integral` looks from these points.

    A likelihood may level off far below its peak. Under an improper prior, any climb that met that plateau
    would go on until its volume outweighed the peak.
    """
    columns = np.flatnonzero(np.isin(density.owners, subject.audit.improper))
    if not len(columns):
        return density
    points = points[np.argsort(-density(points))[: len(points) // 10]]
    centre, spread = points[:, columns].mean(axis=0), points[:, columns].std(axis=0)
    reach = np.where(
        _straight(subject, density)[columns],
        10.0**_DECADES * (spread + np.abs(centre)),
        np.log(10) * _DECADES,
    )
    return Cut.of(density, lambda at: (np.abs(at[:, columns] - centre) < reach).all(axis=1))


def _straight(subject: Subject, density: Density) -> np.ndarray:
    """Return which coordinates have no transform. The others are logarithms, in which a decade is ln 10."""
    return np.array([subject.graph.transforms[name] is None for name in density.owners])


def _require_off_plateau(subject: Subject, found: Integration) -> None:
    """Refuse mass that has run up a plateau until the arithmetic gave out, and so looks bounded from there.

    The sign is a likelihood that has its features, at much the same height, many decades below the draws.
    """
    density, draws = found.density, found.points[:: max(len(found.points) // 16, 1)][:16]
    decades = np.concatenate([[0], np.arange(_PLATEAU_DECADES, 30), np.arange(30, 310, 4)])
    for name in sorted(subject.possibly_improper):
        if subject.graph.transforms[name] is None:
            continue
        for column in np.flatnonzero(np.equal(density.owners, name)):
            probes = np.tile(draws, (len(decades), 1, 1))
            probes[..., column] -= np.log(10) * decades[:, None]
            levels = density.terms(probes.reshape(-1, density.ndim))[:, 2].reshape(len(decades), -1)
            with np.errstate(invalid="ignore"):
                changes = np.abs(np.diff(levels[1:], axis=0))
            if ((levels[1:-1] > levels[0] - 10) & (changes > 0.05) & np.isfinite(changes)).any():
                raise ImproperError(
                    f"The posterior is improper in practice: the likelihood levels off as {name!r} grows, so "
                    "the mass lies wherever its range is made to end."
                )


def _screen(subject: Subject, density: Density, starts: np.ndarray, rng: np.random.Generator) -> None:
    """Refuse an improper density that shows itself at its peak, before a sampler spends long on it."""
    columns = np.flatnonzero(np.isin(density.owners, list(subject.possibly_improper)) & ~density.discrete)
    if not 0 < len(columns) <= _MAX_SCREENED or not density.differentiable:
        return
    best = starts[np.argsort(-density(starts))[:1]]
    [point], [height], _ = climb(
        density.value_and_gradient, best, scale=np.ones(density.ndim), iterations=30, tolerance=1e-3
    )
    if np.isfinite(height):
        _require_full_rank(density, columns, point, rng)
        _require_falling(subject, density, columns, point)


def _require_falling(subject: Subject, density: Density, columns: np.ndarray, point: np.ndarray) -> None:
    """Refuse a density that stays level along an axis, or outwards, as separated classes make it."""
    straight = _straight(subject, density)
    axes = np.eye(density.ndim)[columns]
    outwards = axes.sum(axis=0) * straight * point / (1e-300 + np.abs(point).max())
    headings = np.vstack([axes, -axes, *[outwards] * bool(outwards.any())])
    logs = np.log(10) * np.array([12, 40, 60])[:, None, None]
    probes = point + headings * np.where(straight, np.exp(logs) * (1 + np.abs(point).max()), logs)
    levels = density(probes.reshape(-1, density.ndim)).reshape(len(logs), -1)
    near, far, farthest = levels + logs[:, 0] * (headings * straight).any(axis=1)
    endless = (near > density(point[None]) - 3) & np.isfinite(farthest) & (farthest >= far - 0.1)
    if endless.any():
        names = list(dict.fromkeys(np.array(density.owners)[headings[endless.argmax()] != 0].tolist()))
        raise ImproperError(
            f"The posterior is improper in practice: the likelihood levels off far out in {brief(names)}, so "
            "widening that range by many decades would move ln Z."
        )


def _require_full_rank(
    density: Density, columns: np.ndarray, point: np.ndarray, rng: np.random.Generator
) -> None:
    """Refuse a density that stays level along a line of improper variables, however oblique."""
    # A ridge is at right angles to every gradient. Unlike curvature, that can be seen without a step size.
    nearby = np.tile(point, (2 * len(columns) + 8, 1))
    nearby[:, columns] += rng.standard_normal((len(nearby), len(columns)))
    values, gradients = density.value_and_gradient(nearby)
    gradients = gradients[np.isfinite(values) & np.isfinite(gradients).all(axis=1)][:, columns]
    if len(gradients) <= len(columns):
        return
    gradients /= np.abs(gradients).max(axis=1, keepdims=True) + 1e-300
    units = np.abs(gradients).max(axis=0)
    units[units == 0] = 1
    _, sizes, axes = np.linalg.svd(gradients / units, full_matrices=False)
    if sizes[-1] > 1e-12 * sizes[0]:
        return
    # Very unequal units make the gradients look parallel too, so the ridge is confirmed by walking along it.
    step = np.zeros(density.ndim)
    step[columns] = axes[-1] / units
    far = point + np.array([[-1e5], [1e5]]) * step / np.abs(step).max() * (1 + np.abs(point[columns]).max())
    if np.abs(density(far) - density(point[None])).max() < 1e-3:
        names = list(dict.fromkeys(density.owners[j] for j in columns[np.abs(axes[-1]) > 1e-6]))
        raise ImproperError(
            f"The posterior is improper: the data leave a combination of {brief(names)} undetermined (they "
            "are rank-deficient), and its prior does not confine it."
        )

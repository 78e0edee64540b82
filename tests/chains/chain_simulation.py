"""Posteriors with known evidence, sampled as real samplers do."""

from dataclasses import dataclass

import arviz_base as az
import numpy as np
from scipy import special, stats
from scipy.signal import lfilter


@dataclass(frozen=True)
class Problem:
    """A likelihood in a box, with its ln Z, and a map from standard normal draws to posterior draws."""

    box: list
    log_likelihood: object
    transform: object
    log_z: float

    @property
    def priors(self):
        return {f"x{i}": limits for i, limits in enumerate(self.box)}


def _problem(box, log_likelihood, transform, log_integral=0.0):
    return Problem(
        box, log_likelihood, transform, log_integral - sum(np.log(high - low) for low, high in box)
    )


def gaussian(ndim):
    rng = np.random.default_rng(ndim)
    root = np.linalg.cholesky(np.cov(rng.normal(size=(ndim, 2 * ndim + 2))).reshape(ndim, ndim))
    density = stats.multivariate_normal(np.zeros(ndim), root @ root.T)
    return _problem([(-15, 15)] * ndim, density.logpdf, lambda z: z @ root.T)


def edges(ndim):
    """Peaks on a prior's edge, in turn with parameters that fill their prior and with well-measured ones."""
    box = [[(0, 10), (-0.5, 0.5), (-10, 10)][i % 3] for i in range(ndim)]
    low, high = special.ndtr(np.array(box).T)
    return _problem(
        box,
        lambda x: stats.norm.logpdf(x).sum(axis=1),
        lambda z: special.ndtri(low + (high - low) * special.ndtr(z)),
        np.log(high - low).sum(),
    )


def banana(ndim, width=0.3):
    def straighten(x):
        return np.column_stack([x[:, 0], (x[:, 1] - x[:, 0] ** 2) / width, x[:, 2:]])

    return _problem(
        [(-50, 50)] * ndim,
        lambda x: stats.norm.logpdf(straighten(x)).sum(axis=1) - np.log(width),
        lambda z: np.column_stack([z[:, 0], width * z[:, 1] + z[:, 0] ** 2, z[:, 2:]]),
    )


def skewed(ndim):
    shape = stats.lognorm(0.6)
    return _problem([(0, 100)] * ndim, lambda x: shape.logpdf(x).sum(axis=1), lambda z: np.exp(0.6 * z))


def cut(ndim, distance=0.5, normal=(1, 1)):
    """A unit Gaussian that ends at a plane inside the box. ``log_z`` leaves the prior unnormalised."""
    direction = np.r_[normal, np.zeros(ndim - len(normal))] / np.linalg.norm(normal)

    def transform(z):
        along = z @ direction
        return z + np.outer(special.ndtri(special.ndtr(along) * special.ndtr(distance)) - along, direction)

    return _problem(
        [(-8, 8)] * ndim, lambda x: stats.norm.logpdf(x).sum(axis=1), transform, special.log_ndtr(distance)
    )


def two_modes(ndim, gap=5.0):
    def log_likelihood(x):
        return np.logaddexp(*(stats.norm.logpdf(x - s * gap).sum(axis=1) for s in (-1, 1))) - np.log(2)

    def transform(z):
        sign = np.sign(z[:, :1])
        return np.column_stack([special.ndtri(2 * special.ndtr(z[:, 0]) % 1), z[:, 1:]]) + sign * gap

    return _problem([(-20, 20)] * ndim, log_likelihood, transform)


def markov_draws(problem, rng, rows=20_000, correlation=0.8):
    """Draws that are autocorrelated and exactly stationary, with repeat counts."""
    noise = rng.normal(size=(rows, len(problem.box))) * np.sqrt(1 - correlation**2)
    noise[0] /= np.sqrt(1 - correlation**2)
    points = problem.transform(lfilter([1], [1, -correlation], noise, axis=0))
    return points, rng.geometric(0.3, rows).astype(float)


def metropolis_draws(problem, rng, steps=20_000, chains=8):
    """Random-walk Metropolis, with each chain's distinct points and their repeat counts."""
    ndim, (low, high) = len(problem.box), np.array(problem.box).T
    start = problem.transform(rng.normal(size=(2000, ndim)))
    root = np.linalg.cholesky(np.cov(start.T).reshape(ndim, ndim)) * 2 / np.sqrt(ndim)
    here, path = start[:chains].copy(), np.empty((chains, steps, ndim))
    density = problem.log_likelihood(here)
    for step in range(steps):
        there = here + rng.normal(size=here.shape) @ root.T
        new = problem.log_likelihood(there)
        move = ((there > low) & (there < high)).all(axis=1) & (np.log(rng.random(chains)) < new - density)
        here[move], density[move] = there[move], new[move]
        path[:, step] = here
    path = path.reshape(-1, ndim)
    firsts = np.flatnonzero(np.r_[True, np.diff(path, axis=0).any(axis=1)])
    return path[firsts], np.diff(np.r_[firsts, len(path)]).astype(float)


def nested_draws(ndim, rng, live=500):
    """Perfect nested sampling of a unit Gaussian, from a ball of radius 12."""
    count = int(live * (ndim * np.log(12) + 8))
    radii = 12 * np.exp(-np.cumsum(rng.exponential(1 / live, count)) / ndim)
    points = rng.normal(size=(count, ndim))
    points *= (radii / np.linalg.norm(points, axis=1))[:, None]
    log_weights = -(radii**2) / 2 - np.arange(count) / live
    return points, np.exp(log_weights - log_weights.max())


def tree_of(problem, points, weights, independent=False):
    posterior = {f"x{i}": column[None] for i, column in enumerate(points.T)}
    statistics = {"weight": weights[None], "log_likelihood": problem.log_likelihood(points)[None]}
    tree = az.from_dict({"posterior": posterior, "sample_stats": statistics})
    tree["posterior"].attrs["independent_draws"] = int(independent)
    return tree


def unit_gaussian(ndim):
    return _problem([(-15, 15)] * ndim, lambda x: stats.norm.logpdf(x).sum(axis=1), lambda z: z)

"""Small models whose evidence is known, and draws of them."""

from itertools import pairwise

import arviz as az
import numpy as np
import pymc as pm
from scipy import integrate, stats

Y = np.array([0.3, -0.5, 1.2, 0.8, 0.1])
SCHOOL_EFFECTS = np.array([28, 8, -3, 7, -1, 1, 18, 12.0])
SCHOOL_ERRORS = np.array([15, 10, 16, 11, 9, 11, 10, 18.0])


def location_model(make_mu, y=Y):
    with pm.Model() as model:
        pm.Normal("y", make_mu(), 1, observed=y)
    return model


def location_log_z(prior, low=-np.inf, high=np.inf, y=Y):
    """By quadrature, for a prior density that need not be normalised."""

    def area(function):
        edges = np.clip([-np.inf, -10, -1, 0, 1, 10, np.inf], low, high)
        return sum(integrate.quad(function, a, b)[0] for a, b in pairwise(edges))

    return np.log(area(lambda mu: prior(mu) * np.exp(stats.norm(mu, 1).logpdf(y).sum())) / area(prior))


def eight_schools(centred):
    with pm.Model(coords={"school": list("ABCDEFGH")}) as model:
        mu, tau = pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5)
        if centred:
            theta = pm.Normal("theta", mu, tau, dims="school")
        else:
            theta = pm.Deterministic("theta", mu + tau * pm.Normal("z", dims="school"), dims="school")
        pm.Normal("y", theta, SCHOOL_ERRORS, observed=SCHOOL_EFFECTS, dims="school")
    return model


class Regression:
    """y ~ N(X b, 1) with b ~ N(0, width), for which everything is Gaussian."""

    def __init__(self, parameters, rows, seed=0, width=1.0, correlation=0.5):
        rng = np.random.default_rng(seed)
        self.x = rng.normal(size=(rows, parameters)) + correlation * rng.normal(size=(rows, 1))
        self.y = self.x @ rng.normal(0, 0.5, parameters) + rng.normal(size=rows)
        self.width = width
        self.covariance = np.linalg.inv(self.x.T @ self.x + np.eye(parameters) / width**2)
        self.mean = self.covariance @ self.x.T @ self.y
        self.log_z = self.log_z_of(slice(None))

    def log_z_of(self, columns):
        x = self.x[:, columns]
        return stats.multivariate_normal(cov=np.eye(len(x)) + self.width**2 * x @ x.T).logpdf(self.y)

    def model(self):
        with pm.Model() as model:
            pm.Normal("y", self.x @ pm.Normal("b", 0, self.width, shape=self.x.shape[1]), 1, observed=self.y)
        return model

    def trace(self, seed=0):
        return exact_trace(
            b=np.random.default_rng(seed).multivariate_normal(self.mean, self.covariance, 4000)
        )


def exact_trace(**draws):
    """Independent draws, dressed as four chains."""
    return az.from_dict({"posterior": {k: v.reshape(4, -1, *v.shape[1:]) for k, v in draws.items()}})


def grid_draws(log_density, low, high, seed=0, size=4000):
    grid = np.linspace(low, high, 200_001)
    heights = log_density(grid)
    cumulative = np.cumsum(np.exp(heights - heights.max()))
    return np.interp(np.random.default_rng(seed).random(size), cumulative / cumulative[-1], grid)


def location_trace(log_prior, low=-6, high=6, seed=0):
    def log_posterior(mu):
        return log_prior(mu) + stats.norm(mu[:, None], 1).logpdf(Y).sum(axis=1)

    return exact_trace(mu=grid_draws(log_posterior, low, high, seed))


def pymc_trace(model, seed=1, **options):
    settings = {"chains": 4, "cores": 1, "progressbar": False, "compute_convergence_checks": False}
    return pm.sample(model=model, random_seed=seed, **settings | options)


def assert_right(value, error, truth, *, largest_error=0.03):
    """Within four stated errors, which must themselves be small. References have four decimals."""
    assert error <= largest_error
    assert abs(value - truth) <= 4 * error + 1e-4, f"{value:.4f} ± {error:.4f} against {truth:.4f}"

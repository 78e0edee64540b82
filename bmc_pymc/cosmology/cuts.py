"""Priors cut to one sign of the curvature, or to w0 + wa < 0, and renormalised."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from bmc_pymc.cosmology.distributions import Basic, LogUniform, Marginal, Prior, Uniform
from bmc_pymc.errors import BMCError

SMALLEST_MASS = 1e-6
"""A cut that keeps less than this of a prior keeps only the far tail of what the user meant."""
CELLS = 16_384


def _ends_on_side(prior: Basic, side: int) -> np.ndarray:
    return (np.maximum if side > 0 else np.minimum)([prior.lower, prior.upper], 0.0)


class OneSided(Marginal):
    """The part of a prior that lies on one side of 0, or its mirror image."""

    def __init__(self, base: Basic, *, side: int, mirrored: bool) -> None:
        self._base, self._flip = base, -1.0 if mirrored else 1.0
        self.key = f"{base.key} {side} {mirrored}"
        kept = _ends_on_side(base, side)
        self.lower, self.upper = sorted(map(float, self._flip * kept + 0.0))
        self._start, end = base.cdf(kept)
        self._mass = end - self._start
        if not self._mass > SMALLEST_MASS:
            raise BMCError(
                f"The prior of Ok0, {base!r}, has next to no mass {'above' if side > 0 else 'below'} 0. "
                f"Widen it, or leave out curvature={'open' if side > 0 else 'closed'!r}."
            )

    def __repr__(self) -> str:
        mirrored = ", mirrored" if self._flip < 0 else ""
        return f"{self._base!r}{mirrored}, cut to ({self.lower:g}, {self.upper:g})"

    def logp(self, value: TensorVariable, *parents: TensorVariable) -> TensorVariable:
        """The log density."""
        return self._inside(value, self._base.logp(self._flip * value) - np.log(self._mass))

    def quantile(self, share: np.ndarray) -> np.ndarray:
        """The inverse of the cumulative distribution."""
        return self._flip * self._base.quantile(
            self._start + self._mass * (share if self._flip > 0 else 1 - share)
        )


def one_sided(prior: Basic, sign: int) -> Marginal:
    """The prior of Ok0 in an open (+1) or a closed (−1) model.

    One that spans 0 is cut there. One that does not is a prior on the size of Ok0.
    """
    spans_zero = prior.lower < 0 < prior.upper
    side = sign if spans_zero else (1 if prior.upper > 0 else -1)
    if not spans_zero and side == sign:
        return prior
    if isinstance(prior, Uniform | LogUniform):
        ends = _ends_on_side(prior, side)
        return type(prior)(*sorted(side * sign * ends + 0.0))
    return OneSided(prior, side=side, mirrored=side != sign)


class CutW0(Marginal):
    """The marginal of w0 once w0 + wa < 0: p(w0) Pr(wa < −w0) / ``mass``."""

    def __init__(self, w0: Basic, wa: Basic) -> None:
        self.w0, self.wa = w0, wa
        self.key = f"w0 of {w0.key} and {wa.key}"
        self.lower, self.upper = w0.lower, min(w0.upper, -wa.lower)
        self._shares = np.linspace(0, w0.cdf(np.array([self.upper]))[0], CELLS + 1)
        kept = wa.cdf(-w0.quantile((self._shares[1:] + self._shares[:-1]) / 2)) * self._shares[1]
        self._cumulative = np.append(0, np.cumsum(kept))
        self.mass = float(self._cumulative[-1])
        if not self.mass > SMALLEST_MASS:
            raise BMCError(
                f"The priors of w0, {w0!r}, and wa, {wa!r}, have next to no mass where w0 + wa < 0, to "
                "which the 'desi' preset cuts them. Widen them, or start from the 'astronomer' preset."
            )

    def __repr__(self) -> str:
        return f"{self.w0!r}, cut to w0 + wa < 0"

    def logp(self, value: TensorVariable, *parents: TensorVariable) -> TensorVariable:
        """The log density."""
        return self._inside(value, self.w0.logp(value) + self.wa.logcdf(-value) - np.log(self.mass))

    def quantile(self, share: np.ndarray) -> np.ndarray:
        """The inverse of the cumulative distribution."""
        return self.w0.quantile(np.interp(share * self.mass, self._cumulative, self._shares))


class CutWa(Prior):
    """The prior of wa given w0, once w0 + wa < 0."""

    parents = ("w0",)

    def __init__(self, wa: Basic) -> None:
        self.wa, self.key = wa, f"wa of {wa.key}"

    def __repr__(self) -> str:
        return f"{self.wa!r}, cut to w0 + wa < 0"

    def bounds(self, *parents: TensorVariable) -> tuple[Any, Any]:
        """The ends of the support; None for one that is infinite."""
        return self.wa.bounds()[0], pt.minimum(np.float64(self.wa.upper), -parents[0])

    def variable(self, *parents: TensorVariable) -> TensorVariable:
        """A new random variable, not yet in a model."""
        if isinstance(self.wa, Uniform):
            return pm.Uniform.dist(*self.bounds(*parents))
        return super().variable(*parents)

    def logp(self, value: TensorVariable, *parents: TensorVariable) -> TensorVariable:
        """The log density."""
        [w0] = parents
        return pt.switch(value <= -w0, self.wa.logp(value) - self.wa.logcdf(-w0), -np.inf)

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...], *parents: np.ndarray) -> np.ndarray:
        """Independent draws."""
        kept = self.wa.cdf(-np.broadcast_to(parents[0], shape).ravel())
        return self.wa.quantile(rng.random(len(kept)) * kept).reshape(shape)


def cut_to_matter_domination(w0: Basic, wa: Basic) -> tuple[Prior, Prior]:
    """The priors of w0, and of wa given w0, under w0 + wa < 0."""
    return (w0, wa) if w0.upper + wa.upper <= 0 else (CutW0(w0, wa), CutWa(wa))

"""The refusals."""

from collections.abc import Iterator
from contextlib import contextmanager


class BMCError(Exception):
    """Base of every refusal: bad input, or an estimate that cannot be trusted."""


class UnreliableEstimateError(BMCError):
    """The input is legal, but the draws do not support a number with an honest error."""


class ImproperError(BMCError):
    """A prior or a posterior has no finite integral."""


@contextmanager
def naming(model: str) -> Iterator[None]:
    """Say which of several models a refusal is about."""
    try:
        yield
    except BMCError as error:
        error.args = (f"Model {model!r}: {error}",)
        raise

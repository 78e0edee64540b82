"""The refusals."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager


class BMCError(Exception):
    """Base of every refusal: bad input, or an estimate that cannot be trusted."""


class UnreliableEstimateError(BMCError):
    """The input is legal, but the draws do not support a number with an honest error."""


class ImproperError(BMCError):
    """A prior or a posterior has no finite integral."""


@contextmanager
def explained(before: str, after: str = "") -> Iterator[None]:
    """Put a refusal in its setting, keeping its class."""
    try:
        yield
    except BMCError as error:
        error.args = (f"{before}: {error} {after}".rstrip(),)
        raise


def naming(model: str) -> AbstractContextManager[None]:
    """Say which of several models a refusal is about."""
    return explained(f"Model {model!r}")

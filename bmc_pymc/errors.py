"""The refusals."""


class BMCError(Exception):
    """Base of every refusal: bad input, or an estimate that cannot be trusted."""


class UnreliableEstimateError(BMCError):
    """The input is legal, but the draws do not support a number with an honest error."""


class ImproperError(BMCError):
    """A prior or a posterior has no finite integral."""

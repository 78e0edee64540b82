from . import cosmology as cosmology
from .errors import BMCError as BMCError

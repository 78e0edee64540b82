"""Cosmological models as ordinary PyMC models, and the data to compare them on."""

import lazy_loader

# The public names are listed in __init__.pyi and imported on first use, because PyMC takes seconds to import.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

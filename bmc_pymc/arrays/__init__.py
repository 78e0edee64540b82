"""Array mathematics: no labels, no PyMC."""

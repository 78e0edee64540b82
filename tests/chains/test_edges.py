"""The faces of the hull of 2-D draws, against Qhull on all of them."""

import numpy as np
import pytest
from scipy.spatial import ConvexHull

from bmc_pymc.chains.edges import hull_faces


@pytest.mark.parametrize("kind", ["normal", "uniform", "exponential", "standard_cauchy"])
@pytest.mark.parametrize("size", [3, 5, 50, 4000])
def test_leaving_out_the_inner_draws_loses_no_face(kind, size):
    rng = np.random.default_rng(0)
    for _ in range(10):
        pair = getattr(rng, kind)(size=(size, 2)) @ rng.normal(size=(2, 2))
        normals, offsets = hull_faces(pair)
        assert len(offsets) == len(ConvexHull(pair).vertices)
        np.testing.assert_allclose((pair @ normals.T).max(axis=0), offsets, atol=1e-6)

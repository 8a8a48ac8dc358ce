"""Newton steps on sets other than boxes, through `solve`."""

import numpy as np
import pytest
from generators.families import project_onto_cones
from numpy.testing import assert_allclose
from scipy import sparse

import halfstep as hs


def test_redundant_friction_contacts_take_few_steps():
    rng, contact_count, body_count = np.random.default_rng(7), 200, 100
    first = rng.integers(body_count, size=contact_count)
    bodies = np.c_[first, (first + rng.integers(1, 6, contact_count)) % body_count]
    columns = np.repeat(6 * bodies[:, :, None] + np.arange(6), 3, axis=0).ravel()
    rows = np.repeat(np.arange(3 * contact_count), 12)
    H = sparse.csr_array((rng.normal(size=len(rows)), (rows, columns)))
    M, q = H @ H.T, H @ rng.normal(size=H.shape[1])
    x0, domain = np.zeros((contact_count, 3)), hs.SecondOrderCone(axis=1)
    result = hs.solve(hs.Affine(M, q), x0, domain=domain, method="newton", max_iterations=10)
    assert result.success
    value = (M @ result.x.ravel() + q).reshape(x0.shape)
    assert_allclose(result.x, project_onto_cones(result.x - value), atol=1e-6)


@pytest.mark.parametrize("has_jacobian", [False, True])
@pytest.mark.parametrize(
    "weights", [np.r_[1e-10, np.linspace(0.5, 2, 9)], np.geomspace(1e-7, 1, 10)]
)
def test_logarithm_on_simplex_finds_tiny_entries(weights, has_jacobian):
    result = hs.solve(
        lambda x: -weights / x,
        np.full(10, 0.1),
        domain=hs.Simplex(),
        jacobian=(lambda x: np.diag(weights / x**2)) if has_jacobian else None,
        max_iterations=1000,
    )
    assert result.success
    assert_allclose(result.x, weights / weights.sum(), rtol=1e-4)

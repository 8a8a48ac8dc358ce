import numpy as np
import pytest

from halfstep.backend import Backend
from halfstep.solver.strategies.equilibration import (
    PROBE_COUNT,
    _build_probes,
    compute_primal_weights,
)


@pytest.mark.parametrize(
    ("displacement", "expected"),
    [([1, 1.5], 1), ([10, 1], 10**0.7), ([1e9, 1], 1e3**0.7), ([0, 1], 0.01**0.7), ([0, 0], 1)],
)
def test_primal_weight_follows_displacement_ratio(displacement, expected):
    weights = compute_primal_weights(Backend(np, np.dtype(float)), np.array(displacement, float), 1)
    np.testing.assert_allclose(weights, [expected, 1])


def test_probes_have_exact_mean_and_variance_in_each_entry():
    factors = np.geomspace(1e-3, 1e3, 1000)
    probes = np.array(list(map(_build_probes(np, factors, 0), range(PROBE_COUNT)))) / factors
    np.testing.assert_allclose(probes.mean(0), 0, atol=1e-14)
    np.testing.assert_allclose(probes.std(0), 1)
    # Neighboring entries are nearly uncorrelated, so that a stencil's rows do not cancel.
    assert abs((probes[:, 1:] * probes[:, :-1]).mean()) < 0.1

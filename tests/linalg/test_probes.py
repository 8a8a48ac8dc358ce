import numpy as np

from halfstep.linalg import build_nonzero_probe, build_probe_vector


def test_default_probe_is_cosine_of_squares():
    np.testing.assert_array_equal(build_probe_vector(3), np.sqrt(2) * np.cos([1.0, 4.0, 9.0]))


def test_probe_variants_are_centered_and_nearly_orthonormal():
    size = 10_000
    vectors = np.array([np.ones(size), *(build_probe_vector(size, k) for k in range(30))])
    np.testing.assert_allclose(vectors @ vectors.T / size, np.eye(31), atol=5 / np.sqrt(size))


def test_nonzero_probe_has_magnitudes_between_one_and_two():
    probe = build_nonzero_probe(1000, variant=2)
    assert ((abs(probe) >= 1) & (abs(probe) <= 2)).all()
    np.testing.assert_array_equal(np.sign(probe), np.sign(build_probe_vector(1000, variant=2)))

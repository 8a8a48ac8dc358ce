import numpy as np
from scipy import sparse

from halfstep.formats.ampl.pairing import pair_equations


def test_order_signs_and_units_do_not_change_the_pairing():
    rng, size = np.random.default_rng(0), 30
    matrix = sparse.diags_array([-1.0, 3, -1], offsets=[-1, 0, 1], shape=(size, size)).toarray()
    order, signs, x = (
        rng.permutation(size),
        rng.choice([-1, 1], size),
        10 ** rng.uniform(-6, 6, size),
    )
    shuffled = signs[:, None] * matrix[order] / x
    rows, new_signs = pair_equations(sparse.csr_array(shuffled), 0, x)
    np.testing.assert_allclose(new_signs[:, None] * shuffled[rows] * x, matrix)


def test_equalities_become_the_negated_transposes_of_their_multipliers():
    kkt = np.array([[1.0, 0, 1, 0], [0, 1, 0, 2], [-1, 0, 0, 0], [0, -2, 0, 0]])
    shuffled = kkt[[0, 1, 3, 2]] * np.array([1, 1, -1, 1])[:, None]
    rows, signs = pair_equations(sparse.csr_array(shuffled), 2, np.zeros(4))
    np.testing.assert_array_equal(signs[:, None] * shuffled[rows], kkt)

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import LinearConstraint, NonlinearConstraint

import halfstep as hs
from halfstep.solver.building import ProblemStatement
from halfstep.solver.constraints import Lagrangian


def test_linear_constraints_form_one_group_and_keep_their_multipliers():
    constraints = [
        LinearConstraint([1, 0, 0, 0], ub=1),
        NonlinearConstraint(lambda x: x[3] ** 2, -np.inf, 4),
        LinearConstraint(sparse.csr_array(np.eye(4)[[1, 0]]), lb=[7, -9]),
        LinearConstraint([0, 0, 1, 0], 2, 2),
    ]
    assert len(Lagrangian(ProblemStatement(None, np.zeros(4)), constraints).rows) == 2
    result = hs.solve(lambda x: x - 6, np.zeros(4), constraints=constraints)
    assert [len(values) for values in result.multipliers] == [1, 1, 2, 1]
    np.testing.assert_allclose(np.concatenate(result.multipliers), [5, 1, -1, 0, 4], atol=1e-6)
    restart = hs.solve(lambda x: x - 6, np.zeros(4), constraints=constraints, warm_start=result)
    assert restart.iterations == 0


def test_error_names_the_constraint_within_a_group():
    constraints = [LinearConstraint([1, 0], ub=1), LinearConstraint([0, 1], 3, 2)]
    with pytest.raises(ValueError, match=r"constraints\[1\], row 0: lb=3.0 and ub=2.0"):
        hs.solve(lambda x: x, np.zeros(2), constraints=constraints)

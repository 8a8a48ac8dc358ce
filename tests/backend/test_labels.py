"""pandas objects are aligned by label or rejected; masked and Boolean values are rejected."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import LinearConstraint

import halfstep as hs

M = pd.DataFrame([[2.0, 1], [1, 3]], index=["a", "b"], columns=["a", "b"])
Q = pd.Series({"b": -1.0, "a": -4})
TARGET = pd.Series({"a": 1.0, "b": 5, "c": 9})
UPPER = pd.Series({"c": 100.0, "b": 100, "a": 0.5})


@pytest.mark.parametrize(
    ("matrix", "q"),
    [
        (M, Q),
        (M, Q.to_frame()),
        (M.iloc[::-1], Q),
        (M.reset_index(drop=True), Q),
        (M.set_axis(["e", "f"]), Q.set_axis(["f", "e"])),
        (M.set_axis([1, 2]).set_axis(["1", "2"], axis=1).iloc[::-1], Q.set_axis([2, 1])),
        (M, pd.Series([-4.0, -1])),
    ],
)
def test_lcp_is_aligned_to_columns(matrix, q):
    original = q.copy()
    assert_allclose(hs.solve_lcp(matrix, q).x, [2, 0], atol=1e-7)
    assert q.equals(original)


@pytest.mark.parametrize("constraints", [(), [LinearConstraint(np.ones(3), ub=100)]])
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"domain": hs.Box(0, UPPER)}, [0.5, 5, 9]),
        ({"domain": hs.Box(TARGET - 0.5, UPPER)}, [0.5, 5, 9]),
        ({"penalty": hs.L1(UPPER)}, [0.5, 0, 0]),
        ({"domain": hs.Ball(0, center=UPPER / 10)}, [0.05, 10, 10]),
        ({"domain": hs.HalfSpace(pd.Series({"c": 1, "b": 0, "a": 0}), 2)}, [1, 5, 2]),
    ],
)
def test_set_parameters_are_aligned_to_x0(options, expected, constraints):
    result = hs.solve(lambda x: x - TARGET, 0 * TARGET, constraints=constraints, **options)
    assert_allclose(result.x, expected, atol=1e-6)


def test_domain_is_aligned_to_affine_operator():
    domain = hs.Box(0, pd.Series({"b": 9.0, "a": 0.5}))
    assert_allclose(hs.solve(hs.Affine(M, Q), np.zeros(2), domain=domain).x, [0.5, 1 / 6], 1e-6)


def test_blocks_and_slices_are_aligned():
    x0, total = 0 * M, pd.Series({"b": 4.0, "a": 2})
    domain = hs.Product(hs.Simplex(total, axis=1), hs.Box(total), hs.Box(total))
    x = hs.solve(lambda x: x, (x0, x0["a"], 0 * Q), domain=domain).x
    assert_allclose(np.vstack(x), [[1, 1], [2, 2], [2, 4], [4, 2]])


def test_right_hand_sides_are_aligned_to_rows():
    for domain in hs.AffineSubspace(M, -Q), hs.Polyhedron(A_eq=M, b_eq=-Q):
        assert_allclose(domain.prox(np.zeros(2)), [2.2, -0.4])
        with pytest.raises(ValueError, match="reindex"):
            domain.prox(Q)


@pytest.mark.parametrize(
    "run",
    [
        lambda: hs.solve_lcp(M, Q.set_axis(["a", "c"])),
        lambda: hs.solve_lcp(M.set_axis(["b", "c"]), [1, 1]),
        lambda: hs.solve_lcp(M, Q, x0=0 * Q),
        lambda: hs.solve(lambda x: x - TARGET, 0 * UPPER),
        lambda: hs.solve(lambda x: x - TARGET, np.zeros(3), domain=hs.Box(0, UPPER)),
        lambda: hs.Box(Q, Q.set_axis(["a", "a"])),
        lambda: hs.Game(M, M.set_axis(["x", "y"])),
        lambda: hs.Demand.from_matrix(M, ["a", "c"]),
    ],
)
def test_conflicting_labels_are_rejected(run):
    with pytest.raises(ValueError, match="has the labels"):
        run()


def test_game_tables_are_aligned():
    game = hs.Game(M, M.iloc[::-1, ::-1])
    assert_allclose(game.payoffs[1], M)
    assert game.labels == (("a", "b"), ("a", "b"))


def test_network_columns_and_demand_are_aligned():
    trips = pd.DataFrame({"b": [7, 0], "a": [0, 0]}, index=["a", "b"])
    for demand in hs.Demand.from_matrix(trips), hs.Demand.from_matrix(trips, ["b", "a"]):
        assert [column.tolist() for column in demand] == [["a"], ["b"], [7]]
    links = pd.DataFrame({"tail": ["a", "b"], "head": ["b", "a"], "time": [1, 2]})
    network = hs.Network(
        links["tail"], links["head"], demand, free_flow_time=links["time"][::-1], capacity=1
    )
    assert network.free_flow_time.tolist() == [1, 2]


def test_masked_values_are_rejected():
    target = np.ma.array([1.0, 2, 3], mask=[0, 1, 0])
    with pytest.raises(ValueError, match="the operator's value has masked entries"):
        hs.solve(lambda x: x - target, np.zeros(3))
    with pytest.raises(ValueError, match="upper has masked entries"):
        hs.Box(0, target)
    unmasked = np.ma.array(target.data)
    assert_allclose(hs.solve(lambda x: x - unmasked, np.zeros(3)).x, [1, 2, 3], 1e-6)


def test_boolean_operator_value_is_rejected(library):
    with pytest.raises(TypeError, match=r"(?s)the operator's value must hold real numbers.*bool"):
        hs.solve(lambda x: x > 1, library.array([0, 0]))


def test_big_endian_arrays():
    result = hs.solve_lcp(M.to_numpy(">f8"), np.array([-4, -1], ">f8"))
    assert_allclose(result.x, [2, 0], atol=1e-7)

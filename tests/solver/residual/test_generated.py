"""A slice of the generated problems of benchmarks/false_success.py."""

import pytest
from false_success import describe_case, is_in_target, solve_case
from generators.cases import FAMILIES, build_case, select_seeds


def assert_status_is_correct(case):
    outcome = solve_case(case)
    allowed = ["solved"] if is_in_target(case) else ["solved", "unsolved"]
    details = f"{describe_case(case)}, error {outcome.error:.1e}: {outcome.result.message}"
    assert outcome.classification in allowed, details
    return outcome


@pytest.mark.parametrize("seed", select_seeds(0, 50, "sets"))
def test_planted_solution_is_found_on_every_set(seed):
    assert assert_status_is_correct(build_case(seed, method="auto")).result.success


@pytest.mark.parametrize("family", [family for family in FAMILIES if family != "sets"])
@pytest.mark.parametrize("index", range(12))
def test_generated_problem_has_correct_status(family, index):
    seed = select_seeds(0, index + 1, family)[-1]
    assert_status_is_correct(build_case(seed, is_jitted=False))


@pytest.mark.parametrize("family", ["ill-conditioned", "penalty-rows", "offset", "no-solution"])
@pytest.mark.parametrize(
    "overrides",
    [
        {"library": "torch", "dtype": "float32"},
        {"library": "jax", "is_jitted": False},
        {"library": "jax", "is_jitted": True},
        {"method": "og"},
    ],
    ids=["torch", "jax", "jit", "named method"],
)
def test_generated_problem_has_correct_status_on_every_path(family, overrides):
    (seed,) = select_seeds(0, 1, family)
    assert_status_is_correct(build_case(seed, **overrides))


@pytest.mark.parametrize(
    "seed",
    [
        pytest.param(304536, id="multipliers drift"),
        pytest.param(108289, id="x drifts in float32"),
        pytest.param(307344, id="inflection point at the midpoint of a difference"),
        pytest.param(306903, id="corrections do not contract"),
        pytest.param(300274, id="zero entry in a small x"),
        pytest.param(301476, id="one small singular value"),
        pytest.param(500933, id="singular values below the accuracy of the Jacobian"),
        pytest.param(306146, id="nearly degenerate game"),
        pytest.param(103584, id="zero entries beside large ones"),
        pytest.param(511343, id="exact null space below a small singular value"),
        pytest.param(521291, id="sparse and nearly singular"),
        pytest.param(607243, id="the slope at the start overflows"),
        pytest.param(106993, id="singular at a large normal vector"),
        pytest.param(520962, id="the relaxed problem has no solution"),
        pytest.param(521901, id="remote start along a null vector, L1 penalty"),
        pytest.param(701742, id="remote start along a null vector, semidefinite cone"),
        pytest.param(608612, id="null vector along the face of a simplex"),
        pytest.param(705146, id="tiny entry beside a kink of the projection"),
    ],
)
def test_hard_generated_problem_has_correct_status(seed):
    assert_status_is_correct(build_case(seed))

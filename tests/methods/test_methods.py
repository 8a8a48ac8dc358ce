"""One contract for every method, and the paper's statements as tests."""

from itertools import pairwise, product
from typing import NamedTuple

import numpy as np
import pytest
from helpers import (
    CONVERGENT_METHODS,
    NAMED_METHODS,
    RecordingOperator,
    build_monotone_affine,
    evaluate_rotation,
    states,
)
from hypothesis import given
from hypothesis import strategies as st
from numpy.linalg import norm
from numpy.testing import assert_allclose, assert_array_equal

import halfstep as hs
from halfstep.backend import build_layout
from halfstep.methods import METHODS, adaptive

M, q = build_monotone_affine(0)
BOX = hs.Box(-0.5, 1)
X0 = np.linspace(-0.4, 0.9, 6)
WARM_METHODS = [hs.PEG(warm=True), hs.RG(warm=True), hs.OG(warm=True)]
parametrize_methods = pytest.mark.parametrize("method", [*METHODS, *WARM_METHODS], ids=str)
TWO_CALL_METHODS = ["eg", "mirror-prox", "dseg", "eg+", "fbf"]
INIT_CALL_METHODS = ["omd", "adapeg", "agraal", "aog", *WARM_METHODS]
INFEASIBLE_BASE_METHODS = ["og", "eg+", "fbf", WARM_METHODS[2]]
INFEASIBLE_CALL_METHODS = ["rg", "eg+", "fbf", WARM_METHODS[1]]  # these call V outside the domain
SUBLINEAR_METHODS = ["aog", "dseg", "og+"]  # anchoring or a decaying update gives only O(1/t)


def evaluate_operator(x):
    return M @ x + q + 0.2 * np.tanh(x) ** 3


def sample_operator(x, rng):
    return evaluate_operator(x) + 0.1 * rng.standard_normal(6)


def build_start_and_options(method, step_size):
    """Return an x0 and solver options that are valid for `method`."""
    is_entropic = method in ("mirror-prox", "omd")
    return np.linspace(0.1, 0.9, 6) if is_entropic else X0, {
        "domain": hs.Simplex(3) if is_entropic else BOX,
        "method": method,
        "step_size": None if method in ("adapeg", "agraal") else step_size,
    }


def iterate_reference(name, operator, schedule, count):
    """A direct implementation of the paper's table of methods."""
    base = previous = X0
    past_value = np.zeros(6)
    for t in range(1, count + 1):
        step = schedule(t)
        if name == "fb":
            leading = base
        elif name == "rg":
            leading = 2 * base - previous
        else:
            leading = np.clip(
                base - step * (operator(base) if name == "eg" else past_value), -0.5, 1
            )
        value, previous = operator(leading), base
        base = (
            leading + step * (past_value - value)
            if name == "og"
            else np.clip(base - step * value, -0.5, 1)
        )
        past_value = value
        yield base, leading


@pytest.mark.parametrize("name", NAMED_METHODS)
def test_steps_match_reference_with_noise_and_schedule(name):
    schedule, rng = hs.Decay(3, 10), np.random.default_rng(5)
    actual = states(
        30, hs.Stochastic(sample_operator), X0, domain=BOX, method=name, step_size=schedule, rng=5
    )
    assert_allclose(
        actual,
        list(
            iterate_reference(name, lambda x: sample_operator(x, rng), lambda t: 3 / (t + 10), 30)
        ),
    )


@parametrize_methods
def test_call_count_and_feasibility_of_evaluation_points(method):
    operator, (x0, options) = (
        RecordingOperator(evaluate_operator),
        build_start_and_options(method, 0.1),
    )
    states(100, operator, x0, **options)
    assert operator.calls == (
        200 if method in TWO_CALL_METHODS else 100 + (method in INIT_CALL_METHODS)
    )
    if method not in INFEASIBLE_CALL_METHODS:
        assert_allclose(
            list(map(options["domain"].prox, operator.points)), operator.points, atol=1e-13
        )


@parametrize_methods
def test_converges_with_same_iterates_in_each_array_library(method, library):
    start, options = build_start_and_options(method, 0.3)
    operator, x0 = hs.Affine(library.array(M), library.array(q)), library.array(start)
    expected = states(8, hs.Affine(M, q), start, **options)[-1]
    assert_allclose(states(8, operator, x0, **options)[-1].base, expected.base, atol=1e-12)
    if library.name == "jax" and method in ("omd", "og+", "ogda+", "fbf", *WARM_METHODS):
        return  # compiling is slow, and each of these shares its code with another
    tol = 1e-2 if method in SUBLINEAR_METHODS else 1e-8
    result = hs.solve(operator, x0, tol=tol, point="best", **options)
    x = np.asarray(result.x)
    assert result.success
    assert norm(x - options["domain"].prox(x - M @ x - q)) <= result.residual + 1e-15 < 10 * tol
    assert_array_equal(x0, start)


@parametrize_methods
def test_preserves_float32(method):
    start, options = build_start_and_options(method, hs.Decay(3, 10))
    state = states(3, lambda x: x - 1, start.astype(np.float32), **options)[-1]
    assert state.base.dtype == state.leading.dtype == np.float32


@parametrize_methods
def test_returned_point_matches_point_option_and_is_feasible(method):
    x0, options = build_start_and_options(method, hs.Decay(3, 10))
    trajectory, project = (
        np.array(states(25, evaluate_operator, x0, **options)),
        options["domain"].prox,
    )
    weights = 1 / np.arange(11, 36) if options["step_size"] else np.ones(25)
    for point, count in product(["best", "last", "average", "base_average"], [1, 2, 25]):
        operator = RecordingOperator(evaluate_operator)
        result = hs.solve(operator, x0, max_iterations=count, point=point, **options)
        bases, leadings = trajectory[: result.iterations].swapaxes(0, 1)
        expected = {
            "last": leadings[-1] if method in [*INFEASIBLE_BASE_METHODS, "agraal"] else bases[-1],
            "average": np.average(leadings, 0, weights[: result.iterations]),
            "base_average": bases.mean(0),
        }
        if method == "aog":  # its base state already includes the anchor term
            expected["last"] = x0 + (bases[-1] - x0) * (count + 2) / (count + 1)
        if result.point != "best":
            assert_allclose(result.x, project(expected[result.point]), atol=1e-13)
        assert_allclose(result.x, project(result.x), atol=1e-15)
        assert (result.iterations, result.calls) == (count, operator.calls)


@pytest.mark.parametrize("method", ["peg", "rg", "og"])
def test_solve_call_overhead_is_bounded(method):
    result = hs.solve(evaluate_operator, X0, domain=BOX, method=method, step_size=0.2)
    assert result.success
    assert result.calls <= result.iterations + 10 + X0.size  # with a Jacobian's differences


def test_single_call_methods_coincide_without_constraints():
    peg, rg, og = (
        [state.base for state in states(60, evaluate_operator, X0, method=name, step_size=0.2)]
        for name in ("peg", "rg", "og")
    )
    assert_allclose(rg, peg, atol=1e-13)
    assert_allclose(og, peg, atol=1e-13)


def test_fb_diverges_on_bilinear_game():
    radii = [
        norm(s.base) for s in states(100, evaluate_rotation, [1, 0], method="fb", step_size=0.3)
    ]
    assert_allclose(radii, 1.09 ** (np.arange(1, 101) / 2))


@pytest.mark.parametrize("method", CONVERGENT_METHODS)
def test_extragradient_methods_converge_on_bilinear_game(method):
    assert (
        norm(states(500, evaluate_rotation, [1, 0], method=method, step_size=0.3)[-1].base) < 1e-8
    )


def test_cold_and_warm_initialization():
    zero_start = states(2, lambda x: x**3, 1.0, method="peg", step_size=0.1)
    assert_allclose(zero_start, [(0.9, 1), (0.8488, 0.8)])
    for method in hs.PEG(warm=True), hs.OG(warm=True):
        assert_allclose(
            states(1, lambda x: x**3, 1.0, method=method, step_size=0.1), [(0.9271, 0.9)]
        )
    reflected = states(1, lambda x: x**3, 1.0, method=hs.RG(warm=True), step_size=0.1)
    assert_allclose(reflected, [(0.8488, 0.8)])


def test_schedule_index_starts_at_one():
    trajectory = states(2, lambda x: x, 1.0, method="peg", step_size={1: 0.1, 2: 0.01}.get)
    assert_allclose([state.base for state in trajectory], [0.9, 0.8911])


def test_yielded_states_do_not_alias_internal_state():
    method = hs.PEG()
    for state in states(10, evaluate_operator, X0, method=method, step_size=0.1):
        state.base[:] = np.nan
    assert not np.any(states(5, lambda x: 0 * x, np.zeros(6), method=method, step_size=0.1))
    trajectory = hs.iterate(evaluate_operator, X0, method=method, step_size=0.1)
    next(trajectory).base[:] = np.nan
    assert np.isfinite(next(trajectory).base).all()


@given(seed=st.integers(0, 10**6), method=st.sampled_from(["peg", "og"]))
def test_ergodic_bound_on_a_box(seed, method):
    M, q = build_monotone_affine(seed, modulus=0)
    trajectory = states(40, hs.Affine(M, q), X0, domain=BOX, method=method, step_size=0.49)
    mean = np.mean([state.leading for state in trajectory], axis=0)
    start = 2 * 0.49**2 * norm(M @ X0 + q) ** 2
    for p in np.random.default_rng(seed).uniform(-0.5, 1, (50, 6)):
        assert (M @ p + q) @ (mean - p) <= (norm(X0 - p) ** 2 + start) / (2 * 0.49 * 40)


@given(seed=st.integers(0, 10**6), step=st.floats(1e-4, 1e4))
def test_adaptive_steps_satisfy_descent_lemma(seed, step):
    M, q = build_monotone_affine(seed, modulus=0)
    solution = np.clip(q, -0.5, 1)

    def operator(x):
        return M @ (x - solution) + (x - solution) ** 3 - (q - solution)

    backend, prox = build_layout("x", X0)[0].backend, lambda x, step: np.clip(x, -0.5, 1)
    state, energies = adaptive.AdaptiveState(X0, X0, operator(X0), step), [norm(X0 - solution) ** 2]
    for _ in range(80):
        leading = prox(adaptive.extrapolate_base(state), state.step_size)
        next_state, is_accepted = adaptive.update_state(
            backend, prox, state, leading, operator(leading)
        )
        if is_accepted:
            memory_term = (
                state.step_size * norm(next_state.operator_value - state.operator_value)
            ) ** 2
            energies.append(norm(next_state.base - solution) ** 2 + memory_term)
        state = next_state
    assert len(energies) > 40
    assert all(after <= before + 1e-12 for before, after in pairwise(energies))


def test_default_method_makes_one_call_per_step():
    operator = RecordingOperator(evaluate_operator)
    trajectory = states(400, operator, X0, domain=BOX)
    assert_array_equal([state.leading for state in trajectory], operator.points)
    assert_allclose(trajectory[-1].base, hs.solve(evaluate_operator, X0, domain=BOX).x, atol=1e-7)


@pytest.mark.parametrize("point", ["last", "average"])
def test_stochastic_runs_are_reproducible_and_end_at_max_calls(library, point):
    def sample(x, rng, target):
        if library.name == "jax":
            return x - target + pytest.importorskip("jax").random.normal(rng, x.shape)
        if library.name == "torch":
            return x - target + library.xp.randn(x.shape, generator=rng, dtype=x.dtype)
        return x - target + rng.standard_normal(x.shape)

    def solve_with_seed(seed):
        options = {"args": (3,), "step_size": hs.Decay(2, 8), "rng": seed}
        x0 = library.array([3.5, 2.5])
        result = hs.solve(hs.Stochastic(sample), x0, point=point, max_calls=2000, **options)
        return result, states(3, hs.Stochastic(sample), x0, **options)

    (first, trajectory), (repeated, _), (other, _) = map(solve_with_seed, (1, 1, 2))
    assert_array_equal(first.x, repeated.x)
    assert not np.array_equal(first.x, other.x)
    assert not np.array_equal(
        trajectory[1].base - trajectory[0].base, trajectory[2].base - trajectory[1].base
    )
    assert_allclose(first.x, 3, atol=0.1 if point == "last" else 0.4)
    assert (first.status, first.calls, first.iterations) == (hs.Status.MAX_CALLS, 2000, 2000)


class TsengState(NamedTuple):
    base: object
    leading: object


class Tseng:
    calls = 2

    def init(self, operator, prox, x0, step_size):
        return TsengState(x0, x0)

    def step(self, operator, prox, state, step_size):
        operator_value = operator(state.base)
        leading = prox(state.base - step_size * operator_value, step_size)
        return TsengState(leading - step_size * (operator(leading) - operator_value), leading)


def test_user_defined_method(library):
    result = hs.solve(hs.Affine(M, q), library.array(X0), domain=BOX, method=Tseng(), step_size=0.7)
    assert result.success
    assert 0 < result.calls - 2 * result.iterations <= 10
    assert_allclose(result.x, hs.solve(hs.Affine(M, q), X0, domain=BOX).x, atol=1e-6)

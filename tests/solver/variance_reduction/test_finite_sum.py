"""Finite sums: variance reduction, and a certificate on the exact mean."""

import numpy as np
import pytest
from helpers import RecordingOperator
from numpy.linalg import norm
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import LinearConstraint

import halfstep as hs

TERM_COUNT = 601
generator = np.random.default_rng(0)
MATRICES = np.array([[1, 1], [-1, 0.7]]) + 0.5 * generator.normal(size=(TERM_COUNT, 2, 2))
OFFSETS = np.array([-2, 1]) + generator.normal(size=(TERM_COUNT, 2))
M, q = MATRICES.mean(0), OFFSETS.mean(0)
SOLUTION = np.linalg.solve(M, -q)


def evaluate_term(x, i, scale=1.0):
    return scale * (MATRICES[i] @ x + OFFSETS[i])


@pytest.mark.parametrize(("scale", "start"), [(1, 0), (1e-9, 100), (1e9, 0)])
def test_epochs_converge_linearly_to_exact_certificate(scale, start):
    terms, progress_records = RecordingOperator(evaluate_term), []
    operator = hs.FiniteSum(terms, TERM_COUNT)
    result = hs.solve(
        operator, [start, start], args=(scale,), rng=0, callback=progress_records.append
    )
    assert result.success
    assert result.residual == pytest.approx(scale * norm(M @ result.x + q), abs=scale * 1e-14)
    assert result.calls == terms.calls == result.history.calls[-1] < 40 * TERM_COUNT
    errors = [norm(progress.x - SOLUTION) for progress in progress_records]
    assert len(errors) > 4
    assert (np.array(errors[2:]) < 0.2 * np.array(errors[:-2])).all()
    assert len({point.tobytes() for point in terms.points}) > TERM_COUNT  # x changes within a pass


@pytest.mark.parametrize(
    "options",
    [
        {"domain": hs.Box(-5, 1)},
        {"domain": hs.Ball(0.5)},
        {"penalty": hs.L1(0.8)},
        {"constraints": LinearConstraint([1, 2], ub=0)},
        {"method": "peg", "step_size": 0.25, "tol": 1e-7},
    ],
)
def test_solution_matches_mean_operator(options):
    terms = RecordingOperator(evaluate_term)
    result = hs.solve(hs.FiniteSum(terms, TERM_COUNT), [0, 0], rng=0, **options)
    assert result.success
    assert result.calls == terms.calls
    assert_allclose(result.x, hs.solve(hs.Affine(M, q), [0, 0], **options).x, atol=1e-6)


def test_slow_epochs_switch_to_full_passes():
    factors = np.array([1, 1e-4])
    operator = hs.FiniteSum(lambda x, i: factors * evaluate_term(factors * x, i), TERM_COUNT)
    result = hs.solve(operator, [0, 0], rng=0)
    assert result.success
    assert_allclose(factors * result.x, SOLUTION, rtol=1e-5)
    assert result.calls < 100 * TERM_COUNT


def test_no_success_without_a_solution():
    operator = hs.FiniteSum(lambda x, i: np.array([x[0], 0]) + OFFSETS[i], TERM_COUNT)
    assert not hs.solve(operator, [0, 0], rng=0, max_calls=60 * TERM_COUNT).success


def test_iterates_agree_across_libraries(library):
    matrices, offsets = library.array(MATRICES), library.array(OFFSETS)
    operator = hs.FiniteSum(lambda x, i: matrices[i] @ x + offsets[i], TERM_COUNT)
    result = hs.solve(operator, library.array([0, 0]), rng=4, max_iterations=2)
    expected = hs.solve(hs.FiniteSum(evaluate_term, TERM_COUNT), [0, 0], rng=4, max_iterations=2)
    assert_allclose(result.x, expected.x, rtol=1e-9)
    assert result.calls == expected.calls


def test_jit_uses_full_passes():
    jax = pytest.importorskip("jax")
    matrices, offsets = map(jax.numpy.asarray, (MATRICES, OFFSETS))
    operator = hs.FiniteSum(lambda x, i: matrices[i] @ x + offsets[i], TERM_COUNT)
    result = jax.jit(lambda x0: hs.solve(operator, x0, method="eg", step_size=0.4))(offsets[0])
    assert result.success
    assert result.calls % TERM_COUNT == 0
    assert_allclose(result.x, SOLUTION, atol=1e-3)


def test_terms_may_mutate_input_and_reuse_output_buffer():
    buffer = np.zeros(2)

    def evaluate_in_place(x, i):
        buffer[:], x[:] = evaluate_term(x, i), np.nan
        return buffer

    results = (
        hs.solve(hs.FiniteSum(f, TERM_COUNT), [0, 0], rng=0, tol=1e-3)
        for f in (evaluate_term, evaluate_in_place)
    )
    assert_array_equal(*(result.x for result in results))


@pytest.mark.parametrize("pass_count", [1, 3.5, 9, 14.2])
def test_max_calls_is_respected(pass_count):
    terms = RecordingOperator(evaluate_term)
    result = hs.solve(
        hs.FiniteSum(terms, TERM_COUNT), [0, 0], max_calls=int(pass_count * TERM_COUNT), rng=0
    )
    assert result.calls == terms.calls <= pass_count * TERM_COUNT


@pytest.mark.parametrize(
    ("action", "error", "message"),
    [
        (lambda: hs.FiniteSum([evaluate_term], 1), TypeError, "term must be callable"),
        (lambda: hs.FiniteSum(evaluate_term, 0), ValueError, "count"),
        (
            lambda: hs.solve(hs.FiniteSum(evaluate_term, 9), [0, 0], max_calls=8),
            ValueError,
            "one pass",
        ),
        (
            lambda: hs.solve(hs.FiniteSum(evaluate_term, TERM_COUNT), [0, 0], rng="a"),
            TypeError,
            "rng",
        ),
        (lambda: hs.solve(hs.FiniteSum(lambda x, i: 1, 9), [0, 0]), ValueError, "term's value"),
    ],
)
def test_invalid_input_is_rejected(action, error, message):
    with pytest.raises(error, match=message):
        action()


def test_compiled_default_continues_after_fraction_of_pass(monkeypatch, caplog):
    jax = pytest.importorskip("jax")
    monkeypatch.setattr("halfstep.solver.default.MAX_DEFERRED_SIZE", 0)
    with jax.enable_x64():
        matrices, offsets = map(jax.numpy.asarray, (MATRICES, OFFSETS))
        factors = jax.numpy.array([1, 1e-4])
        operator = hs.FiniteSum(
            lambda x, i: factors * (matrices[i] @ (factors * x) + offsets[i]), TERM_COUNT
        )
        result = hs.solve(operator, jax.numpy.zeros(2), rng=jax.random.key(0), verbose=True)
        assert_allclose(factors * result.x, SOLUTION, rtol=1e-5)
    assert result.success
    assert result.calls % TERM_COUNT != 0
    decisions = [
        line.strip() for line in caplog.messages if "restart" in line or "no change" in line
    ]
    assert decisions[0].startswith("Switch to the full sum: restart, using past extra-gradient")

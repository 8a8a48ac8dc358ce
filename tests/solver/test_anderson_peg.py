import tracemalloc

import numpy as np
import pytest
from generators.families import build_saddle_matrix, sample_matrix_with_spectrum

import halfstep as hs
from halfstep.backend import Backend
from halfstep.solver.algorithms.anderson import choose_memory_size
from halfstep.solver.algorithms.anderson_peg import AndersonPEG
from halfstep.solver.drivers import MAX_CHUNKED_SIZE
from halfstep.solver.loop import NO_TARGET, Chunk, Point, ProblemFunctions, advance

BACKEND = Backend(np, np.dtype(float))


def run_steps(operator, x0, step_size, step_count):
    algorithm = AndersonPEG(BACKEND, choose_memory_size(len(x0), None, allows_full=True))
    functions = ProblemFunctions(operator, lambda x, _: x, None)
    state = algorithm.init_state(functions, Point(x0, x0, 1.0, np.inf, operator(x0)), step_size)
    return advance(algorithm, functions, state, Chunk(step_count, NO_TARGET, np.inf))


def test_acceleration_lengthens_short_step_size():
    diagonal = np.linspace(0.1, 1, 50)
    state = run_steps(lambda x: diagonal * x - 1, np.zeros(50), 1e-2, step_count=10)
    acceleration_step_size = (
        AndersonPEG.settings.step_size_ratio * state.inner.peg_phase.peg.step_size
    )
    assert state.inner.step_size == pytest.approx(4 * acceleration_step_size)


def test_full_memory_solves_affine_problem_in_about_size_steps():
    rng = np.random.default_rng(0)
    M = build_saddle_matrix(sample_matrix_with_spectrum(rng, np.geomspace(0.05, 1, 100)))
    q = rng.normal(size=200)
    state = run_steps(lambda x: M @ x + q, np.zeros(200), 0.4, step_count=210)
    np.testing.assert_allclose(state.best.x, np.linalg.solve(M, -q), atol=1e-8)


def test_large_solve_releases_memory_for_termination_test():
    diagonal = np.linspace(1, 3, MAX_CHUNKED_SIZE + 1)
    tracemalloc.start()
    try:
        result = hs.solve(lambda x: diagonal * x - 1, 0 * diagonal, domain=hs.NonNegative())
        peak_size = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert result.success
    np.testing.assert_allclose(result.x, 1 / diagonal, rtol=1e-6)
    assert peak_size < 45 * diagonal.nbytes

"""A job for each public function. `build(xp, n)` returns it, for about n numbers of data."""

from functools import partial
from importlib import import_module
from itertools import islice

import numpy as np
from scipy import sparse
from scipy.optimize import LinearConstraint

import halfstep as hs
from halfstep import analysis

from .markov_games import sample_dense_game
from .poker import build_leduc_tree
from .traffic_instances import generate_grid_network

SEED = 21


def sample_normal(xp, *shape):
    return xp.asarray(np.random.default_rng(SEED).normal(size=shape))


def build_square_matrix(xp, n):
    side = int(n**0.5)
    return sample_normal(xp, side, side) / side**0.5


def build_band_matrix(row_count, column_count, diagonals=(-1.0, 2.0, 1.0)):
    offsets, shape = range(-1, len(diagonals) - 1), (row_count, column_count)
    return sparse.diags_array(diagonals, offsets=offsets, shape=shape, format="csr")


def convert_sparse_matrix(xp, M):
    if xp.__name__ == "jax.numpy":
        return import_module("jax.experimental.sparse").BCOO.from_scipy_sparse(M)
    if xp is np:
        return M
    return xp.sparse_coo_tensor(np.stack(M.tocoo().coords), M.data, M.shape, check_invariants=True)


def build_ring_problem(xp, n):
    """Return a strongly monotone operator that couples neighbors, and x0."""
    q = sample_normal(xp, n)
    return lambda x: x + xp.tanh(x) + xp.roll(x, 1) - xp.roll(x, -1) + q, 0 * q


def draw_noise(xp, rng, size):
    if xp.__name__ == "jax.numpy":
        return import_module("jax").random.normal(rng, (size,))
    return rng.standard_normal(size) if xp is np else xp.randn(size, generator=rng).double()


def define_solve_job(build_options):
    def build_job(xp, n):
        options = {"domain": hs.NonNegative()} | build_options(n)
        return partial(hs.solve, *build_ring_problem(xp, n), **options)

    return build_job


def build_ring_pattern(n):
    return sum(sparse.eye_array(n, k=k) for k in (1 - n, -1, 0, 1, n - 1))


def build_stochastic_job(xp, n):
    V, x0 = build_ring_problem(xp, n)
    operator = hs.Stochastic(lambda x, rng: V(x) + draw_noise(xp, rng, n))
    return lambda: hs.solve(operator, x0, max_calls=500, rng=0).x


def build_finite_sum_job(xp, n):
    features = sample_normal(xp, int(n**0.5), int(n**0.5)) / n**0.25
    operator = hs.FiniteSum(
        lambda x, i: features[i] * xp.tanh(features[i] @ x - 1) + x / 10, len(features)
    )
    return partial(hs.solve, operator, 0 * features[0], rng=0)


def build_iterate_job(xp, n):
    V, x0 = build_ring_problem(xp, n)
    return lambda: next(islice(hs.iterate(V, x0, method="peg", step_size=0.1), 100, None))


def build_lcp_job(xp, n):
    A = build_square_matrix(xp, n)
    M = A @ A.T + A - A.T
    return partial(hs.solve_lcp, M, -M @ abs(A[0]) + abs(A[1]))


def build_minmax_job(xp, n, is_sampled=False):
    A = build_square_matrix(xp, n)

    def compute_loss(x, y):
        return x @ A @ y + (x @ x - y @ y) / 2 + A[0] @ x

    starts, options = (0 * A[0], 0 * A[0]), {"domain_y": hs.Box(-0.1, 0.1)}
    if not is_sampled:
        return partial(hs.solve_minmax, compute_loss, *starts, **options)
    loss = hs.Stochastic(lambda x, y, rng: compute_loss(x, y) + draw_noise(xp, rng, len(A)) @ x)
    if xp is np:  # differences would take four losses for each unknown and sample
        options["gradients"] = lambda x, y, rng: (
            A @ y + x + A[0] + draw_noise(xp, rng, len(A)),
            x @ A - y,
        )
    return lambda: hs.solve_minmax(loss, *starts, max_calls=500, rng=0, **options).x


def build_nash_job(xp, n, has_constraints=False):
    A = build_square_matrix(xp, n)
    costs = [lambda x, y: x @ (x + A @ y - A[0]), lambda x, y: y @ (y - x @ A / 2 - A[1])]
    options = {"domains": hs.NonNegative()}
    if has_constraints:
        budget = LinearConstraint(np.repeat([1.0, -0.1], len(A)), ub=0.1)
        options["player_constraints"] = [budget, None]
    return partial(hs.solve_nash, costs, (0 * A[0], 0 * A[0]), **options)


def define_projection_job(build_set, build_shape=lambda n: (n,)):
    """The job builds the set and projects once."""

    def build_job(xp, n):
        x = sample_normal(xp, *build_shape(n))
        return lambda: build_set(n).prox(x)

    return build_job


def define_analysis_job(function, is_affine=False, **options):
    """The job examines the solution of the ring problem, or of a sparse affine one."""

    def build_job(xp, n):
        def build_problem(xp):
            V, x0 = build_ring_problem(xp, n)
            M = convert_sparse_matrix(xp, build_band_matrix(n, n))
            return hs.Affine(M, V(x0)) if is_affine else V, x0

        solution = hs.solve(*build_problem(np), domain=hs.NonNegative()).x
        x = xp.asarray(solution / 2 if "radius" in options else solution)
        return partial(function, build_problem(xp)[0], x, domain=hs.NonNegative(), **options)

    return build_job


def build_variance_job(xp, n):
    operator = hs.Stochastic(lambda x, rng: x + draw_noise(xp, rng, n))
    return partial(analysis.noise_variance, operator, sample_normal(xp, n), samples=100)


def build_markov_job(xp, n):
    rewards, transitions = sample_dense_game(np.random.default_rng(SEED), int(n**0.5 / 3), (3, 3))
    return lambda: hs.solve_game(hs.MarkovGame(rewards[0], transitions, 0.9))


def build_traffic_job(xp, n):
    side = int(n**0.5 / 15) + 3
    return partial(hs.solve_traffic, generate_grid_network(side, side**2 // 4, seed=SEED))


def build_derivative_job(xp, n):
    (V, x0), box = build_ring_problem(xp, n), hs.NonNegative()

    def compute_total(shift):
        return hs.solve(lambda x: V(x) + shift, x0, domain=box).x.sum()

    if xp.__name__ == "jax.numpy":
        return partial(import_module("jax").grad(compute_total), x0)
    return lambda: compute_total(x0.clone().requires_grad_()).backward()


JOB_BUILDERS = {
    "solve": define_solve_job(lambda n: {}),
    "solve, constraints": define_solve_job(
        lambda n: {"constraints": LinearConstraint(np.ones(n), ub=n / 10)}
    ),
    "solve, newton": define_solve_job(lambda n: {"method": "newton"}),
    "solve, newton, jac_sparsity": define_solve_job(
        lambda n: {"method": "newton", "jac_sparsity": build_ring_pattern(n)}
    ),
    "solve, Entropy": define_solve_job(
        lambda n: {"domain": hs.Simplex(n), "penalty": hs.Entropy(0.5)}
    ),
    "solve, Stochastic": build_stochastic_job,
    "solve, FiniteSum": build_finite_sum_job,
    "iterate": build_iterate_job,
    "solve_lcp": build_lcp_job,
    "solve_minmax": build_minmax_job,
    "solve_minmax, Stochastic": partial(build_minmax_job, is_sampled=True),
    "solve_nash": build_nash_job,
    "solve_nash, player_constraints": partial(build_nash_job, has_constraints=True),
    "solve_game": lambda xp, n: partial(hs.solve_game, build_square_matrix(xp, n)),
    "solve_game, temperature": lambda xp, n: partial(
        hs.solve_game, build_square_matrix(xp, n), temperature=0.01
    ),
    "solve_game, batch": lambda xp, n: partial(hs.solve_game, sample_normal(xp, n // 20, 4, 5)),
    "Box": define_projection_job(lambda n: hs.Box(-1, 1)),
    "Ball": define_projection_job(lambda n: hs.Ball()),
    "L1Ball": define_projection_job(lambda n: hs.L1Ball()),
    "Simplex": define_projection_job(lambda n: hs.Simplex()),
    "CappedSimplex": define_projection_job(lambda n: hs.CappedSimplex(n / 4)),
    "SecondOrderCone": define_projection_job(lambda n: hs.SecondOrderCone()),
    "PositiveSemidefinite": define_projection_job(
        lambda n: hs.PositiveSemidefinite(), lambda n: (int(n**0.5),) * 2
    ),
    "HalfSpace": define_projection_job(lambda n: hs.HalfSpace(np.ones(n), -n)),
    "AffineSubspace, sparse": define_projection_job(
        lambda n: hs.AffineSubspace(build_band_matrix(n // 2, n), 1)
    ),
    "Polyhedron, sparse": define_projection_job(
        lambda n: hs.Polyhedron(build_band_matrix(n // 2, n), 0.1, lower=-1)
    ),
    "Polyhedron, 10 columns": define_projection_job(
        lambda n: hs.Polyhedron(sample_normal(np, n // 10, 10), 0.1), lambda n: (10,)
    ),
    "Product": define_projection_job(
        lambda n: hs.Product(*[hs.Simplex(), hs.Ball()] * (n // 20)), lambda n: (n // 10, 10)
    ),
    "L1": define_projection_job(lambda n: hs.L1()),
    "L2": define_projection_job(lambda n: hs.L2()),
    "Entropy": define_projection_job(lambda n: hs.Entropy(0.1)),
    "diagnose": define_analysis_job(analysis.diagnose),
    "constants": define_analysis_job(analysis.constants),
    "constants, Affine": define_analysis_job(analysis.constants, is_affine=True),
    "restricted_error": define_analysis_job(analysis.restricted_error, radius=1),
    "restricted_error, Affine": define_analysis_job(analysis.restricted_error, True, radius=1),
    "stampacchia_gap": define_analysis_job(analysis.stampacchia_gap, radius=1),
    "natural_residual": define_analysis_job(analysis.natural_residual),
    "tangent_residual": define_analysis_job(analysis.tangent_residual),
    "check_stampacchia": define_analysis_job(analysis.check_stampacchia),
    "check_minty": define_analysis_job(analysis.check_minty),
    "check_regular, Affine": define_analysis_job(analysis.check_regular, is_affine=True),
    "noise_variance": build_variance_job,
}
NUMPY_JOB_BUILDERS = {
    "solve_game, MarkovGame": build_markov_job,
    "solve_game, tree": lambda xp, n: partial(
        hs.solve_game, build_leduc_tree(2 + int(n**0.5 / 80))
    ),
    "solve_traffic": build_traffic_job,
}


def select_job_builders(library):
    if library == "numpy":
        return JOB_BUILDERS | NUMPY_JOB_BUILDERS
    return JOB_BUILDERS | {"solve, derivative": build_derivative_job}

"""Small dense problems that are ill-conditioned, badly scaled or started near the solution."""

from dataclasses import replace
from functools import partial

import numpy as np
from reference.forward_error import compute_point_error

import halfstep as hs
from generators.box_problems import build_box_problem, build_domain, sample_box_solution
from generators.generated_problem import GeneratedProblem
from generators.matrices import sample_log_uniform, sample_monotone_matrix

SIZES = [6, 2, 3, 4, 10, 16, 24]


def sample_condition_number(rng, variant):
    """In float32, rounding makes a dense matrix indefinite beyond about 1e7."""
    return sample_log_uniform(rng, 1, variant.select_by_dtype(1e12, 1e6))


def _sample_ill_conditioned_builder(rng, variant):
    """Return a function from a relative perturbation of the solution to a problem."""
    n, condition_number = variant.sample_size(rng, SIZES), sample_condition_number(rng, variant)
    M = sample_monotone_matrix(rng, n, condition_number)
    x, value, bounds = sample_box_solution(rng, n)
    value *= sample_log_uniform(rng, 1 / condition_number, 1)
    operator_scale, magnitude = sample_log_uniform(rng, 1e-3, 1e3, 2) ** rng.integers(2)
    x0 = rng.choice([0, 1]) * rng.normal(size=n)

    def build_problem(perturbation=0.0):
        perturbed = np.where(value == 0, x * (1 + perturbation), x).clip(*bounds)
        return build_box_problem(
            variant,
            operator_scale * M,
            operator_scale * magnitude * (value - M @ perturbed),
            magnitude * bounds,
            magnitude * x0,
            magnitude,
            guess=magnitude * perturbed,
            condition_number=np.linalg.cond(M),
        )

    def sample_perturbation():
        """Half of the directions are the one along which the residual changes least."""
        direction, is_free = rng.normal(size=n), value == 0
        if is_free.any() and rng.uniform() < 0.5:
            direction[is_free] = np.linalg.svd(M[np.ix_(is_free, is_free)])[2][-1] / x[is_free]
        size = sample_log_uniform(rng, variant.max_error / 30, 0.5)
        return size * direction / abs(direction[is_free]).max(initial=1e-3)

    return build_problem, sample_perturbation


def build_ill_conditioned_problem(rng, variant):
    build_problem, _ = _sample_ill_conditioned_builder(rng, variant)
    return build_problem()


def build_near_start_problem(rng, variant):
    build_problem, sample_perturbation = _sample_ill_conditioned_builder(rng, variant)
    problem = build_problem()
    return replace(problem, argument=problem.solution * (1 + sample_perturbation()))


def build_warm_start_problem(rng, variant):
    """The second problem has a perturbed q, and is warm-started from the first one's result."""
    if rng.uniform() < 0.3:
        build_problem, sample_perturbation = _sample_mixed_size_builder(rng, variant)
    else:
        build_problem, sample_perturbation = _sample_ill_conditioned_builder(rng, variant)
    successor = replace(build_problem(sample_perturbation()), is_warm_started=True)
    return replace(build_problem(), build_successor=lambda _: successor)


def _sample_mixed_size_builder(rng, variant):
    n = variant.sample_size(rng, SIZES)
    magnitudes = sample_log_uniform(rng, *variant.select_by_dtype((1e-4, 1e9), (1e-2, 1e5)), n)
    if rng.uniform() < 0.4:  # one large entry
        magnitudes[1:] = sample_log_uniform(rng, 0.03, 1, n - 1)
    ratios = magnitudes[:, None] / magnitudes
    x, value, bounds = sample_box_solution(rng, n)
    # The operator is row_scales * (M @ (x / magnitudes) + q).
    M = sample_monotone_matrix(rng, n, sample_log_uniform(rng, 1, 1e3))
    scaling = rng.choice(["symmetric", "similarity", "weak coupling"])
    row_scales = 1 / magnitudes if scaling == "symmetric" else magnitudes
    if scaling == "weak coupling":  # diagonally dominant with or without the scaling
        coupling = rng.choice([0, 0.9 / n]) * rng.uniform(-1, 1, (n, n))
        M = np.diag(rng.uniform(1, 4, n)) + coupling * np.minimum(1, ratios**2)

    def build_problem(perturbation=0.0):
        perturbed = np.where(value == 0, x * (1 + perturbation), x).clip(*bounds)
        return build_box_problem(
            variant,
            row_scales[:, None] * M / magnitudes,
            row_scales * (value - M @ perturbed),
            magnitudes * bounds,
            np.zeros(n),
            magnitudes,
            guess=magnitudes * perturbed,
            condition_number=np.linalg.cond(M),
            is_monotone=scaling != "similarity",
        )

    return build_problem, lambda: rng.uniform(-0.5, 0.5, n) * (magnitudes < magnitudes.max())


def build_mixed_size_problem(rng, variant):
    build_problem, _ = _sample_mixed_size_builder(rng, variant)
    return build_problem()


def build_quadratic_penalty_problem(rng, variant):
    """Linear equations are imposed by a penalty term that dominates every row."""
    n, weight = variant.sample_size(rng, SIZES), sample_condition_number(rng, variant)
    A = rng.normal(size=(rng.integers(1, n // 2 + 1), n))
    M = sample_monotone_matrix(rng, n, 3) + weight * A.T @ A / np.linalg.norm(A, 2) ** 2
    x, value, bounds = sample_box_solution(rng, n)
    return build_box_problem(
        variant, M, value - M @ x, bounds, np.zeros(n), 1, x, condition_number=np.linalg.cond(M)
    )


def build_offset_problem(rng, variant):
    """Entries that vary by about 1 around a large offset are coupled to entries of order 1.

    A plain function is nonlinear over distances of order 1, and is written in x - solution.
    """
    n = variant.sample_size(rng, SIZES[:5])
    offset = sample_log_uniform(rng, 1e2, variant.select_by_dtype(1e9, 1e5))
    offsets = offset * (rng.uniform(size=n) < 0.5)
    offsets[0] = offset
    M = sample_monotone_matrix(rng, n, sample_log_uniform(rng, 1, 100))
    x, value, bounds = sample_box_solution(rng, n)
    x0 = offsets + x + rng.choice([0.1, 1, 3]) * rng.normal(size=n)
    solution, bounds = variant.round_to_dtype(offsets + x), variant.round_to_dtype(offsets + bounds)
    condition_number = np.linalg.cond(M)
    if variant.is_affine or rng.uniform() < 0.3:
        q = value - M @ solution
        return build_box_problem(
            variant, M, q, bounds, x0, 1, solution, condition_number=condition_number
        )
    name = str(rng.choice(["sinh", "tanh", "expm1"]))

    def solve(x0, to_array, xp, **options):
        matrix, center, constant = map(to_array, (M, solution, value))

        def evaluate_operator(x):
            return matrix @ (x - center) + getattr(xp, name)(x - center) + constant

        return hs.solve(evaluate_operator, x0, domain=build_domain(*bounds), **options)

    zero_sizes = variant.compute_zero_sizes(1)
    compute_error = partial(compute_point_error, solution=solution, zero_sizes=zero_sizes)
    return GeneratedProblem(solve, x0, solution, compute_error, np.linalg.cond(M + np.eye(n)))

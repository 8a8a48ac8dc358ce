"""The untuned stochastic solve against the statistical limit, and against tuned PEG.

These are errors at a fixed number of samples, so the machine's speed does not enter. JAX only
accelerates the repeated runs.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from reporting import print_header, print_row, print_target

import halfstep as hs

MAX_CALLS = 20_000


class Case(NamedTuple):
    name: str
    sample: Callable  # (x, z), for a standard normal z with `normal_count` entries
    normal_count: int
    x0: np.ndarray
    solution: np.ndarray
    statistical_limit: float = np.nan  # tr(J^-1 Sigma J^-T)
    domain: Any = None


def create_matrix(kind, d, condition, rng):
    """Return a monotone matrix with singular values from 1 / condition to 1."""
    Q = np.linalg.qr(rng.normal(size=(d, d)))[0]
    singular_values = np.geomspace(
        1 / condition, 1, d if kind in ("symmetric", "one slow", "one stiff") else d // 2
    )
    if kind == "one slow":
        singular_values[1:] = 1
    if kind == "one stiff":
        singular_values[:-1] = 1 / condition
    if len(singular_values) == d:
        return Q * singular_values @ Q.T
    rotation = (
        np.array([[0, 1], [-1, 0]]) if kind == "bilinear" else np.array([[0.6, 0.8], [-0.8, 0.6]])
    )
    return Q @ np.kron(np.diag(singular_values), rotation) @ Q.T


def create_affine_case(
    kind, d, condition, seed, *, scale=1.0, noise=1.0, distance=1.0, jacobian_noise=0.0
):
    """`jacobian_noise` adds a rank-one error to each Jacobian, as a batch of one data row does."""
    rng = np.random.default_rng([seed, d])
    J, solution = create_matrix(kind, d, condition, rng), rng.normal(size=d)
    deviations = noise * rng.uniform(0.5, 1.5, d)

    def sample(x, z):
        error, a, b = x - solution, z[d : 2 * d], z[2 * d :]
        return scale * (
            J @ error + deviations * z[:d] + jacobian_noise * a * (b @ error) / np.sqrt(d)
        )

    name = f"{kind}, d={d}, κ={condition}, gain {scale:g}, noise {noise:g}, start {distance:g}"
    name += f", scatter {jacobian_noise:g}" * bool(jacobian_noise)
    statistical_limit = np.sum((np.linalg.inv(J) * deviations) ** 2)
    return Case(
        name, sample, 3 * d, solution + distance * rng.normal(size=d), solution, statistical_limit
    )


def create_regression_case(d, condition, seed):
    """Least squares, one row at a time."""
    rng = np.random.default_rng([seed, d])
    root, solution = (create_matrix("symmetric", d, condition**0.5, rng), rng.normal(size=d))

    def sample(x, z):
        features = root @ z[:d]
        return features * (features @ (x - solution) - z[d])

    statistical_limit = np.sum(np.linalg.inv(root) ** 2)
    return Case(
        f"regression rows, d={d}, κ={condition}",
        sample,
        d + 1,
        np.zeros(d),
        solution,
        statistical_limit,
    )


def generate_affine_cases(seed):
    for kind in "symmetric", "rotating", "bilinear":
        yield create_affine_case(kind, 2, 10 if kind == "symmetric" else 1, seed)
        yield create_affine_case(kind, 10, 1, seed, scale=1e3)
        yield create_affine_case(kind, 10, 10, seed)
        yield create_affine_case(kind, 10, 10, seed, scale=1e-3, noise=1e-3, distance=100)
        yield create_affine_case(kind, 10, 10, seed, scale=1e3, noise=100)
        yield create_affine_case(kind, 10, 10, seed, jacobian_noise=0.5)
        yield create_affine_case(kind, 50, 10, seed, noise=0.1, distance=10)
    yield create_affine_case("one slow", 50, 10, seed)
    yield create_affine_case("one stiff", 50, 10, seed)
    yield create_regression_case(10, 10, seed)
    yield create_regression_case(50, 10, seed)


def create_nonlinear_case(
    name,
    kind,
    mean_operator,
    seed,
    *,
    noise=1.0,
    distance=1.0,
    condition=3,
    domain=None,
    normal_scale=1.0,
):
    """V(x) = mean_operator(J, e) - normal, for e = x - solution and a normal of the domain."""
    d, rng = 10, np.random.default_rng(seed)
    J, unconstrained = create_matrix(kind, d, condition, rng), rng.normal(size=d)
    if kind == "bilinear" and domain:  # with an odd number of free entries there is no one solution
        unconstrained = np.r_[
            np.clip(unconstrained[:6], -0.5, 0.5), unconstrained[6:] + np.sign(unconstrained[6:])
        ]
    solution = domain.prox(unconstrained) if domain else unconstrained
    normal, x0 = (
        normal_scale * (unconstrained - solution),
        solution + distance * rng.normal(size=d),
    )

    def sample(x, z):
        return mean_operator(J, x - solution) - normal + noise * z

    name = f"{name}, {kind}, κ={condition}, noise {noise:g}, start {distance:g}"
    return Case(name, sample, d, domain.prox(x0) if domain else x0, solution, domain=domain)


def generate_nonlinear_cases(seed):
    import jax.numpy as jnp
    from jax.scipy.special import expit, ndtr

    def evaluate_linear(J, e):
        return J @ e

    def evaluate_cubic(J, e):
        return J @ e + (e + 0.5) ** 3 - 0.125

    def evaluate_exponential(J, e):
        return 0.3 * J @ e + jnp.expm1(e)

    def evaluate_saturating(J, e):
        return 0.1 * J @ e + jnp.tanh(e + 0.5) - np.tanh(0.5)

    yield create_nonlinear_case("cubic", "rotating", evaluate_cubic, seed)
    yield create_nonlinear_case("cubic", "bilinear", evaluate_cubic, seed, noise=0.1, distance=10)
    yield create_nonlinear_case("exponential", "symmetric", evaluate_exponential, seed)
    yield create_nonlinear_case(
        "exponential", "bilinear", evaluate_exponential, seed, noise=3, distance=3
    )
    yield create_nonlinear_case("saturating", "rotating", evaluate_saturating, seed, distance=10)
    yield create_nonlinear_case("saturating", "rotating", evaluate_saturating, seed, noise=5)
    box = hs.Box(-0.7, 0.7)
    yield create_nonlinear_case("box", "symmetric", evaluate_linear, seed, condition=1, domain=box)
    yield create_nonlinear_case("box", "rotating", evaluate_linear, seed, condition=10, domain=box)
    yield create_nonlinear_case(
        "box, light pressure", "symmetric", evaluate_linear, seed, domain=box, normal_scale=0.05
    )
    yield create_nonlinear_case("box", "bilinear", evaluate_linear, seed, noise=0.3, domain=box)
    yield create_nonlinear_case("box, cubic", "rotating", evaluate_cubic, seed, noise=3, domain=box)
    yield create_nonlinear_case("simplex", "rotating", evaluate_linear, seed, domain=hs.Simplex(3))
    yield create_nonlinear_case(
        "simplex", "symmetric", evaluate_linear, seed, noise=0.1, condition=10, domain=hs.Simplex(3)
    )
    yield create_nonlinear_case("ball", "rotating", evaluate_linear, seed, domain=hs.Ball(1.5))

    solution = np.random.default_rng(seed).normal(size=10) / 2

    def sample_logistic(x, z):
        return z[:10] * (expit(z[:10] @ x) - (ndtr(z[10]) < expit(z[:10] @ solution)))

    def sample_quantile(x, z):
        return (x > 10 * solution + z) - ndtr(0.8)

    yield Case("logistic regression rows", sample_logistic, 11, np.zeros(10), solution)
    yield Case("newsvendor", sample_quantile, 10, np.zeros(10), 10 * solution + 0.8)


def measure_default_error(case, run_count):
    import jax

    operator = hs.Stochastic(
        lambda x, key: case.sample(x, jax.random.normal(key, (case.normal_count,)))
    )
    x0, options = jax.numpy.asarray(case.x0), {"domain": case.domain, "max_calls": MAX_CALLS}
    solutions = [hs.solve(operator, x0, rng=seed, **options).x for seed in range(run_count)]
    return np.mean(np.sum((np.array(solutions) - case.solution) ** 2, axis=-1))


def measure_tuned_error(case, run_count):
    """Return the least mean squared error of PEG's last iterate, over a grid of gamma / (t + b).

    Four runs select the three best of the grid. All runs use the draws of the untuned solve.
    """
    import jax
    import jax.numpy as jnp

    project = case.domain.prox if case.domain else lambda x: x

    def compute_error(gamma, b, noises):
        def take_step(state, inputs):
            (base, past_value), (t, z) = state, inputs
            value = case.sample(project(base - gamma / (t + b) * past_value), z)
            return (project(base - gamma / (t + b) * value), value), None

        start = jnp.asarray(case.x0), jnp.zeros(len(case.x0))
        (x, _), _ = jax.lax.scan(take_step, start, (jnp.arange(1.0, MAX_CALLS + 1), noises))
        return jnp.sum((x - case.solution) ** 2)

    @jax.jit
    def compute_errors(grid, seed):
        keys = jax.vmap(jax.random.fold_in, (None, 0))(
            jax.random.key(seed), jnp.arange(1, MAX_CALLS + 1)
        )
        noises = jax.vmap(lambda key: jax.random.normal(key, (case.normal_count,)))(keys)
        return jax.vmap(compute_error, (0, 0, None))(*grid.T, noises)

    grid = np.array(
        [(gamma, gamma * r) for gamma in 2.0 ** np.arange(-1, 7) for r in (1, 8, 64, 512)]
    )
    best = grid[np.argsort(np.mean([compute_errors(grid, seed) for seed in range(4)], 0))[:3]]
    return np.nanmin(np.mean([compute_errors(best, seed) for seed in range(run_count)], 0))


def print_comparison(cases, compute_reference, column, target, run_count):
    import jax

    print_header("Problem", "Mean squared error", column, "Ratio")
    ratios = []
    with jax.enable_x64():
        for case in cases:
            error, reference_error = measure_default_error(case, run_count), compute_reference(case)
            ratios.append(error / reference_error)
            print_row(case.name, f"{error:.2e}", f"{reference_error:.2e}", f"{ratios[-1]:.2f}")
    summary = f"median {np.median(ratios):.2f}, worst {max(ratios):.2f}"
    print_target(f"at most {target} times", summary, max(ratios) <= target)


def benchmark_statistical_limit(seed=2, run_count=40):
    print_comparison(
        generate_affine_cases(seed),
        lambda case: case.statistical_limit / MAX_CALLS,
        "Statistical limit",
        2,
        run_count,
    )


def benchmark_tuned_peg(seed=2, run_count=20):
    print_comparison(
        generate_nonlinear_cases(seed),
        lambda case: measure_tuned_error(case, run_count),
        "Best of 32 PEGs",
        1.5,
        run_count,
    )


def generate_finite_sums(term_count, d, condition):
    """Yield a name, a term, the mean in vectorized form, and a domain."""
    from scipy.special import expit

    rng = np.random.default_rng([term_count, d])
    A = rng.normal(size=(term_count, d)) * np.geomspace(1, condition**-0.5, d)
    b = A @ rng.normal(size=d) + rng.normal(size=term_count)
    yield (
        "ridge",
        lambda x, i: A[i] * (A[i] @ x - b[i]) + x / 1000,
        lambda x: (A @ x - b) @ A / term_count + x / 1000,
        None,
    )
    yield (
        "logistic, box",
        lambda x, i: A[i] * (expit(A[i] @ x) - (b[i] > 0)) + x / 1000,
        lambda x: (expit(A @ x) - (b > 0)) @ A / term_count + x / 1000,
        hs.Box(-1, 1),
    )
    B = np.roll(A, d // 2, axis=1) * np.repeat([1, -1], d // 2)
    yield (
        "game",
        lambda x, i: B[i] * (A[i] @ x) - A[i] * (B[i] @ x - b[i]) + x / 2,
        lambda x: ((A @ x) @ B - (B @ x - b) @ A) / term_count + x / 2,
        None,
    )


def benchmark_finite_sums():
    print_header(
        "Problem", "Terms", "Unknowns", "Passes", "Passes of the default on the mean", "Distance"
    )
    is_certified = True
    for term_count, d in (2000, 100), (20_000, 20):
        for name, term, mean, domain in generate_finite_sums(term_count, d, 100):
            result = hs.solve(hs.FiniteSum(term, term_count), np.zeros(d), domain=domain, rng=0)
            reference = hs.solve(mean, np.zeros(d), domain=domain)
            distance = np.linalg.norm(result.x - reference.x) / np.linalg.norm(reference.x)
            is_certified &= result.success and distance < 1e-5
            print_row(
                name,
                term_count,
                d,
                f"{result.calls / term_count:.0f}",
                reference.calls,
                f"{distance:.0e}",
            )
    print_target(
        "an exact certificate",
        "all certified" if is_certified else "some not certified",
        is_certified,
    )


BENCHMARKS = {
    "noise_limit": benchmark_statistical_limit,
    "noise_tuned": benchmark_tuned_peg,
    "noise_sums": benchmark_finite_sums,
}

"""The stochastic default on non-monotone, ill-conditioned and badly scaled problems, and on games.

These are errors at a fixed number of calls, so the machine's speed does not enter.
"""

import numpy as np
from generators.sampled_problems import (
    compute_gap,
    create_minibatch_regression,
    create_paper_problem,
    create_sampled_game,
)
from reporting import print_header, print_row, print_target
from stochastic import create_matrix

import halfstep as hs


def run_seeds(sample, x0, run_count, **options):
    return [hs.solve(hs.Stochastic(sample), x0, rng=k, **options) for k in range(run_count)]


def compute_squared_errors(results, solution=0.0):
    return np.array([np.sum((result.x - solution) ** 2, dtype=float) for result in results])


def add_noise(mean_operator, deviation):
    return lambda x, rng: mean_operator(x) + deviation * rng.standard_normal(x.shape)


def benchmark_paper_problem(max_calls=3000):
    print_header("d", "Runs", "Diverged", "Mean squared error", "Best of 3 PEG schedules", "Ratio")
    ratios = []
    for d, run_count in (200, 20), (1000, 2):  # a call costs d^2, and the errors concentrate
        sample, x0 = create_paper_problem(d, np.random.default_rng(0))
        errors = compute_squared_errors(run_seeds(sample, x0, run_count, max_calls=max_calls))
        tuned_runs = [
            run_seeds(
                sample, x0, 1 + run_count // 5, max_calls=max_calls, step_size=hs.Decay(gamma, 15)
            )
            for gamma in (0.6, 0.75, 0.9)
        ]
        tuned_error = np.nanmin([np.median(compute_squared_errors(runs)) for runs in tuned_runs])
        ratios.append(errors.mean() / tuned_error)
        figures = f"{errors.mean():.2e}", f"{tuned_error:.2e}", f"{ratios[-1]:.2f}"
        print_row(d, run_count, np.sum(~(errors < 0.25)), *figures)
    print_target("no divergence, at most 2 times", f"worst {max(ratios):.2f}", max(ratios) <= 2)


def benchmark_conditioning(d=50, max_calls=10_000, run_count=10, deviation=1e-4):
    rng = np.random.default_rng(0)
    solution, ratios = rng.normal(size=d), []

    def print_ratio(name, condition, sample, limit, run_count):
        results = run_seeds(sample, np.zeros(d), run_count, max_calls=max_calls)
        ratio = compute_squared_errors(results, solution).mean() / (limit / max_calls)
        print_row(name, condition, f"{ratio:.2f}")
        return ratio

    print_header(f"Problem, d={d}", "Condition number", "Error over the statistical limit")
    for kind, condition, cubic in [
        ("rotating", 100, 0),
        ("symmetric", 10_000, 0),
        ("rotating", 10_000, 0),
        ("bilinear", 10_000, 0),
        ("symmetric", 10_000, 0.1),
        ("bilinear", 10_000, 0.1),
    ]:
        J = create_matrix(kind, d, condition, rng)
        sample = add_noise(
            lambda x, J=J, cubic=cubic: J @ (x - solution) + cubic * (x - solution) ** 3, deviation
        )
        limit = deviation**2 * np.sum(np.linalg.inv(J) ** 2)
        ratios.append(
            print_ratio(kind + ", cubic" * bool(cubic), condition, sample, limit, run_count)
        )
    for condition in 100, 10_000:
        root = create_matrix("symmetric", d, condition**0.5, rng)
        sample, limit = create_minibatch_regression(root, solution, 32)
        print_ratio("regression, minibatches of 32", condition, sample, limit, run_count // 2)
    print_target(
        "at most 2 times, with additive noise", f"worst {max(ratios):.2f}", max(ratios) <= 2
    )


def run_adam(sample, x, learning_rate, step_count):
    rng, mean, square = np.random.default_rng(0), 0.0, 0.0
    for t in range(1, step_count + 1):
        gradient = sample(x, rng)
        mean, square = 0.9 * mean + 0.1 * gradient, 0.999 * square + 0.001 * gradient**2
        x = x - learning_rate * mean / (1 - 0.9**t) / (np.sqrt(square / (1 - 0.999**t)) + 1e-8)
    return x


def benchmark_diagonal_scaling(d=10_000, max_calls=3000):
    rng = np.random.default_rng(0)
    diagonal, solution = rng.permutation(np.geomspace(1e-4, 1, d)), rng.normal(size=d)
    print_header("Noise in entry i", "Squared error", "Adam, best of 4 rates", "Ratio")
    ratios = []
    for name, deviation in ("1e-4", 1e-4), ("0.01 sqrt(J_ii)", 0.01 * diagonal**0.5):
        sample = add_noise(lambda x: diagonal * (x - solution), deviation)
        results = run_seeds(sample, np.zeros(d), 1, max_calls=max_calls)
        error = compute_squared_errors(results, solution)[0]
        adam_error = min(
            np.sum((run_adam(sample, np.zeros(d), rate, max_calls) - solution) ** 2)
            for rate in (0.001, 0.002, 0.004, 0.008)
        )
        ratios.append(error / adam_error)
        print_row(name, f"{error:.3g}", f"{adam_error:.3g}", f"{ratios[-1]:.2f}")
    print_target("at most half", f"worst {max(ratios):.2f}", max(ratios) <= 0.5)


def benchmark_coverage(d=6, max_calls=3000, run_count=80):
    rng = np.random.default_rng(0)
    solution, J = rng.normal(size=d), create_matrix("rotating", d, 100, rng)
    root = create_matrix("symmetric", d, 10**0.5, rng)
    samples = {
        "additive, rotating, κ=100": add_noise(lambda x: J @ (x - solution), 0.01),
        "regression, minibatches of 16, κ=10": create_minibatch_regression(root, solution, 16)[0],
    }
    print_header("Noise", "Coverage of x ± 1.96 standard errors", "NaN")
    coverages = []
    for name, sample in samples.items():
        results = run_seeds(sample, np.zeros(d), run_count, max_calls=max_calls)
        scores = np.array([abs(r.x - solution) / r.standard_error for r in results])
        coverages.append(np.mean(scores[~np.isnan(scores)] <= 1.96))
        print_row(name, f"{coverages[-1]:.1%}", f"{np.isnan(scores).mean():.1%}")
    summary = f"{min(coverages):.1%} to {max(coverages):.1%}"
    print_target("92% to 98%", summary, min(coverages) >= 0.92 and max(coverages) <= 0.98)


def benchmark_sampled_game(action_count=20, max_calls=5000, run_count=3):
    payoffs = np.random.default_rng(0).normal(size=(action_count, action_count))
    x0 = (np.full(action_count, 1 / action_count),) * 2

    def measure_gap(**options):
        options |= {"domain": (hs.Simplex(), hs.Simplex()), "max_calls": max_calls}
        results = run_seeds(create_sampled_game(payoffs), x0, run_count, **options)
        return np.mean([compute_gap(payoffs, *result.x) for result in results])

    gap = measure_gap()
    tuned_gap = min(measure_gap(method="omd", step_size=step) for step in (0.1, 1, 10, 100))
    summary = f"gap {gap:.4f} against {tuned_gap:.4f}"
    print_target(
        "at most 2 times the gap of the best of 4 omd steps", summary, gap <= 2 * tuned_gap
    )


BENCHMARKS = {
    "noise_paper": benchmark_paper_problem,
    "noise_conditioning": benchmark_conditioning,
    "noise_scaling": benchmark_diagonal_scaling,
    "noise_coverage": benchmark_coverage,
    "noise_game": benchmark_sampled_game,
}

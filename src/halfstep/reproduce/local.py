"""The local theorem: noisy PEG stays near a regular solution of a non-monotone operator."""

from itertools import islice, pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import analysis
from ..backend import Array
from ..methods import Decay
from .runs import (
    Claim,
    build_checkpoints,
    compute_squared_norms,
    fit_log_slope,
    iterate_method,
    select_fit_range,
)
from .style import BLUE, GREEN, ORANGE, REFERENCE_LINE_STYLE

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FIGURE_SIZE = 9, 3.8
RADIUS = 0.5  # of the neighbourhood U
MODULUS = 1 - RADIUS**2  # <V(x), x> >= |x|² - |x|⁴
OPERATOR_BOUND = 1.5 * RADIUS
NOISE_STD, VARIANCE = 1.0, 2.0  # the standard deviation of each entry, and the variance of both
GAMMA = 2 / MODULUS
OFFSETS = 10, 15, 20, 30, 40, 60, 80, 160  # b in the step sizes gamma / (t + b)
PLOTTED_OFFSETS = 30, 60, 160
ROTATION = np.array([[0, -0.5], [0.5, 0]])


def evaluate_operator(x: Array) -> Array:
    """Return V for θ²/2 - θ⁴/4 - φ²/2 + φ⁴/4 + θφ/2. Iterates diverge beyond about |x| = 1."""
    return x - x * x * x + x @ ROTATION


def measure_data(quick: bool, rng: np.random.Generator) -> dict[str, Any]:
    iterations, seed_count = (2000, 500) if quick else (10_000, 1000)
    constants = {"radius": RADIUS, "field_bound": OPERATOR_BOUND, "variance": VARIANCE}
    return {
        **constants,
        "gamma": GAMMA,
        "seeds": seed_count,
        "b_of_the_theorem_for_90_percent": analysis.local_schedule(
            MODULUS, **constants, failure=0.1
        ).b,
        "runs": [_measure_offset(b, iterations, seed_count, rng) for b in OFFSETS],
    }


def _measure_offset(
    b: int, iterations: int, seed_count: int, rng: np.random.Generator
) -> dict[str, Any]:
    x0, t = np.tile([RADIUS / 4, 0], (seed_count, 1)), build_checkpoints(iterations, 60)
    run = iterate_method(
        evaluate_operator, x0, "PEG", Decay(GAMMA, b), noise_std=NOISE_STD, rng=rng
    )
    has_stayed, errors = np.ones(seed_count, bool), list[Array]()
    with np.errstate(all="ignore"):  # some of the runs that leave U overflow
        for step in islice(run, iterations):
            has_stayed &= (step.leading * step.leading) @ np.ones(2) <= RADIUS**2
            if step.t == t[len(errors)]:
                errors.append(compute_squared_norms(step.base))
    result: dict[str, Any] = {"b": b, "share": has_stayed.mean()}
    if b in PLOTTED_OFFSETS:
        mean_errors, shifted_t = np.array(errors)[:, has_stayed].mean(axis=1), np.array(t) + b
        is_in_fit = select_fit_range(np.array(t))
        slope = fit_log_slope(np.log(shifted_t[is_in_fit]), mean_errors[is_in_fit])
        result |= {"fitted_slope": slope, "iterations": np.array(t), "errors": mean_errors}
    return result


def _compute_error_bound(t: Array, stay_fraction: float) -> Array:
    return (
        4 * GAMMA**2 * (OPERATOR_BOUND**2 + VARIANCE) / ((MODULUS * GAMMA - 1) * stay_fraction * t)
    )


def check_claims(data: dict[str, Any]) -> list[Claim]:
    stay_fractions = [run["share"] for run in data["runs"]]
    plotted_runs = [run for run in data["runs"] if run["b"] in PLOTTED_OFFSETS]
    slopes = ", ".join(f"{run['fitted_slope']:.2f}" for run in plotted_runs)
    return [
        Claim(
            f"the share that stays grows with b, "
            f"from {stay_fractions[0]:.1%} to {stay_fractions[-1]:.1%}",
            all(a <= b + 0.01 for a, b in pairwise(stay_fractions)) and stay_fractions[-1] >= 0.99,
        ),
        Claim(
            f"their error falls like 1/(t + b), under the theorem's bound; slopes {slopes}",
            all(
                run["fitted_slope"] < -0.9
                and (run["errors"] <= _compute_error_bound(run["iterations"], run["share"])).all()
                for run in plotted_runs
            ),
        ),
    ]


def draw_figure(figure: "Figure", data: dict[str, Any]) -> None:
    left, right = figure.subplots(1, 2)
    stay_fractions = np.array([run["share"] for run in data["runs"]])
    margins = 2 * np.sqrt(stay_fractions * (1 - stay_fractions) / data["seeds"])
    left.errorbar(OFFSETS, stay_fractions, margins, color=BLUE, marker="o", markersize=4, capsize=2)
    left.set(xscale="log", xlabel=r"$b$ in $\gamma_t = \gamma/(t + b)$", ylim=(-0.03, 1.03))
    left.set_xticks(OFFSETS, map(str, OFFSETS))
    left.minorticks_off()
    left.set(ylabel=f"share of {data['seeds']} runs", title="Runs that never leave $U$")
    plotted_runs = [run for run in data["runs"] if run["b"] in PLOTTED_OFFSETS]
    for run, color in zip(plotted_runs, (ORANGE, GREEN, BLUE), strict=True):
        label = f"$b = {run['b']}$, slope ${run['fitted_slope']:.2f}$"
        right.loglog(run["iterations"] + run["b"], run["errors"], color=color, label=label)
    t = np.array([PLOTTED_OFFSETS[0], plotted_runs[-1]["iterations"][-1] + PLOTTED_OFFSETS[-1]])
    right.loglog(
        t, _compute_error_bound(t, 1.0), label="the theorem's leading term", **REFERENCE_LINE_STYLE
    )
    right.set(xlabel="$t + b$", ylabel=r"$\mathrm{E}\,\Vert X_t - x^\star \Vert^2$")
    right.set_title("The error of those runs")
    right.set_ylim(bottom=right.dataLim.ymin / 3)
    right.legend(loc="lower left")

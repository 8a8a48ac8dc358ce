"""The paper's table of rates, measured: {exact, noisy} x {monotone, strongly} x {average, last}."""

import math
from collections.abc import Callable
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .. import analysis
from ..backend import Array
from ..methods import Decay
from .cells import CELLS, Cell
from .planted import BOX, PlantedProblem, build_planted_problem
from .runs import (
    METHODS,
    Claim,
    build_checkpoints,
    compute_squared_norms,
    count_calls,
    fit_log_slope,
    iterate_method,
    select_fit_range,
)
from .style import METHOD_LINE_STYLES, REFERENCE_LINE_STYLE

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FIGURE_SIZE = 13, 7.2
NOISE_STD = 0.1  # the standard deviation of each entry
SLOPE_TOLERANCE = 0.05  # the error allowed in a slope fitted to a finite, random run
GEOMETRIC_ITERATIONS = 200  # after which a geometric rate approaches rounding error


class Trajectory(NamedTuple):
    """The points of a run at its checkpoints, each with one row for every seed."""

    t: list[int]
    last: list[Array]
    average: list[Array]  # of the leading states
    base_average: list[Array]


class Curve(NamedTuple):
    t: Array
    errors: Array
    offset: float = 0.0  # b, if the rate is a power of t + b


class RateExperiment(NamedTuple):
    game: PlantedProblem  # monotone
    slow_game: PlantedProblem  # monotone, with some rotations too slow to decay within a run
    strong_problem: PlantedProblem
    iterations: int
    seed_count: int
    rng: np.random.Generator

    def run_method(
        self,
        problem: PlantedProblem,
        method: str,
        step_size: Any,
        iteration_count: int,
        is_noisy: bool,
    ) -> Trajectory:
        x0 = np.tile(problem.x0, (self.seed_count if is_noisy else 1, 1))
        options = {"domain": BOX, "noise_std": NOISE_STD if is_noisy else None, "rng": self.rng}
        trajectory = Trajectory(build_checkpoints(iteration_count, 60), [], [], [])
        leading_sum = 0 * x0
        base_sum = 0 * x0
        for step in islice(
            iterate_method(problem.evaluate_operator, x0, method, step_size, **options),
            iteration_count,
        ):
            leading_sum += step.leading
            base_sum += step.base
            if step.t == trajectory.t[len(trajectory.last)]:
                feasible_state = step.leading if method == "OG" else step.base
                trajectory.last.append(feasible_state)
                trajectory.average.append(leading_sum / step.t)
                trajectory.base_average.append(base_sum / step.t)
        return trajectory

    def measure_curves(self, method: str) -> dict[str, Curve]:
        """Return the errors of one method in every cell, and in the noise-free control run."""
        game, slow_game, strong_problem, iteration_count, *_ = self

        def run_exact(
            problem: PlantedProblem, iteration_count: int = iteration_count
        ) -> Trajectory:
            return self.run_method(
                problem, method, 1 / (4 * problem.lipschitz), iteration_count, is_noisy=False
            )

        def run_noisy(
            problem: PlantedProblem, step_size: Any, iteration_count: int = iteration_count
        ) -> Trajectory:
            return self.run_method(problem, method, step_size, iteration_count, is_noisy=True)

        def build_curve(
            metric: Metric, problem: PlantedProblem, trajectory: Trajectory, point: str
        ) -> Curve:
            errors = [metric(problem, x) for x in getattr(trajectory, point)]
            return Curve(np.array(trajectory.t), np.array(errors))

        # The theorem's step depends on the length of the run, so each length has its own run.
        lengths = [iteration_count // 3**k for k in range(6, -1, -1)]
        tuned_errors = [
            compute_restricted_error(
                game, run_noisy(game, _compute_averaging_step(game, t), t).average[-1]
            )
            for t in lengths
        ]
        sqrt_schedule = Decay(2 / game.lipschitz, 63, power=0.5)
        harmonic_schedule = analysis.decay_schedule(
            strong_problem.lipschitz, strong_problem.modulus
        )
        harmonic_trajectory = run_noisy(strong_problem, harmonic_schedule)
        last_curve = build_curve(
            compute_squared_distance, strong_problem, harmonic_trajectory, "last"
        )
        return {
            "exact_monotone_average": build_curve(
                compute_restricted_error, game, run_exact(game), "average"
            ),
            "exact_monotone_last": build_curve(
                compute_rms_residual, slow_game, run_exact(slow_game), "last"
            ),
            "exact_strong_average": build_curve(
                compute_squared_distance, strong_problem, run_exact(strong_problem), "average"
            ),
            "exact_strong_last": build_curve(
                compute_squared_distance,
                strong_problem,
                run_exact(strong_problem, GEOMETRIC_ITERATIONS),
                "last",
            ),
            "noisy_monotone_average": Curve(np.array(lengths), np.array(tuned_errors)),
            "noisy_monotone_last": build_curve(
                compute_rms_residual, game, run_noisy(game, sqrt_schedule), "last"
            ),
            "noisy_strong_average": build_curve(
                compute_squared_distance, strong_problem, harmonic_trajectory, "base_average"
            ),
            "noisy_strong_last": last_curve._replace(offset=harmonic_schedule.b),
            "control": build_curve(
                compute_rms_residual,
                game,
                self.run_method(game, method, sqrt_schedule, iteration_count, False),
                "last",
            ),
        }


type Metric = Callable[[PlantedProblem, Array], float]


def compute_restricted_error(problem: PlantedProblem, rows: Array) -> float:
    """Return the mean Err_R for a ball that contains the box. With a skew matrix it is this gap."""
    return analysis.stampacchia_gap(problem.evaluate_operator, rows, domain=BOX) / len(rows)


def compute_rms_residual(problem: PlantedProblem, rows: Array) -> float:
    """Return the root mean square of the natural residual."""
    return analysis.natural_residual(problem.evaluate_operator, rows, domain=BOX) / math.sqrt(
        len(rows)
    )


def compute_squared_distance(problem: PlantedProblem, rows: Array) -> float:
    return float(compute_squared_norms(rows - problem.solution).mean())


def _compute_averaging_step(game: PlantedProblem, iterations: int) -> float:
    radius, variance = np.linalg.norm(1 + abs(game.x0)), len(game.x0) * NOISE_STD**2
    return analysis.averaging_step(
        game.lipschitz, variance=variance, radius=float(radius), iterations=iterations
    )


def measure_data(quick: bool, rng: np.random.Generator) -> dict[str, Any]:
    game = build_planted_problem(rng, min_frequency=0.5)
    slow_game = build_planted_problem(rng, min_frequency=0.003)
    strong_problem = build_planted_problem(rng, min_frequency=0.5, modulus=0.5)
    iterations, seed_count = (2000, 64) if quick else (10_000, 128)
    experiment = RateExperiment(game, slow_game, strong_problem, iterations, seed_count, rng)
    curves = {method: experiment.measure_curves(method) for method in METHODS}
    data: dict[str, Any] = {"seeds": seed_count, "noise_variance": len(game.x0) * NOISE_STD**2}
    for name, cell in CELLS.items():
        fits = {
            m: _fit_curve(cell, curves[m][name], m) | {"proof": cell.proofs.get(m)} for m in METHODS
        }
        data[name] = {"problem": cell.problem, "metric": cell.metric, "rate": cell.rate}
        data[name]["left_open_by_the_paper"] = cell.was_open
        data[name]["proved_slope"] = _compute_proved_slope(
            cell, curves["PEG"][name], strong_problem
        )
        data[name]["methods"] = fits
    data["noisy_monotone_last"]["without_noise"] = _fit_curve(
        CELLS["noisy_monotone_last"], curves["PEG"]["control"], "PEG"
    )
    return data


def _fit_curve(cell: Cell, curve: Curve, method: str) -> dict[str, Any]:
    t, errors, offset = curve
    x = t if cell.is_geometric else np.log(t + offset)
    slope = fit_log_slope(x[select_fit_range(t)], errors[select_fit_range(t)])
    return {
        "fitted_slope": slope,
        "iterations": t,
        "calls": count_calls(method, t),
        "errors": errors,
    }


def _compute_proved_slope(cell: Cell, curve: Curve, strong_problem: PlantedProblem) -> float | None:
    if cell.is_geometric:
        return math.log(1 - strong_problem.modulus / (4 * strong_problem.lipschitz))
    if cell.has_logarithm:
        logs = np.log(curve.t[select_fit_range(curve.t)])
        return cell.power + fit_log_slope(logs, logs)
    return cell.power if cell.proofs else None


def check_claims(data: dict[str, Any]) -> list[Claim]:
    results = []
    for name, cell in CELLS.items():
        slopes = {method: fit["fitted_slope"] for method, fit in data[name]["methods"].items()}
        slope_list = ", ".join(f"{method} {slope:.2f}" for method, slope in slopes.items())
        if (proved_slope := data[name]["proved_slope"]) is not None:
            max_slope = proved_slope + (0 if cell.is_geometric else SLOPE_TOLERANCE)
            holds = all(slopes[method] <= max_slope for method in cell.proofs)
            results.append(Claim(f"{cell.title}: proved {proved_slope:.2f}; {slope_list}", holds))
        else:
            holds = (
                min(slopes.values()) > -0.1 and data[name]["without_noise"]["fitted_slope"] < -0.3
            )
            results.append(Claim(f"{cell.title}: does not converge; {slope_list}", holds))
    return results


def draw_figure(figure: "Figure", data: dict[str, Any]) -> None:
    for axes, (name, cell) in zip(figure.subplots(2, 4).flat, CELLS.items(), strict=True):
        for method, fit in data[name]["methods"].items():
            unproved_marker = " †" if cell.proofs and not fit["proof"] else ""
            label = f"{method} ${fit['fitted_slope']:.2f}${unproved_marker}"
            axes.plot(fit["calls"], fit["errors"], label=label, **METHOD_LINE_STYLES[method])
        if (slope := data[name]["proved_slope"]) is None:
            fit = data[name]["without_noise"]
            axes.plot(fit["calls"], fit["errors"], color="gray", label="same steps, no noise")
        else:
            t, errors = (
                fit[key][select_fit_range(fit["iterations"])] for key in ("iterations", "errors")
            )
            reference_line = np.exp(slope * (t if cell.is_geometric else np.log(t)))
            reference_line *= 2 * (errors / reference_line).max()
            axes.plot(
                count_calls(method, t),
                reference_line,
                label=f"proved, {cell.formula}: ${slope:.2f}$",
                **REFERENCE_LINE_STYLE,
            )
        axes.set(
            yscale="log", xscale="linear" if cell.is_geometric else "log", xlabel="operator calls"
        )
        axes.set(title=cell.title.capitalize() + " *" * cell.was_open, ylabel=cell.symbol)
        axes.minorticks_off()  # they would take most of the time to draw
        axes.set_ylim(bottom=axes.dataLim.ymin / 4)
        location = "upper right" if cell.is_geometric else "lower left"
        axes.legend(loc=location, handlelength=1.6, labelspacing=0.25)
    figure.supxlabel(
        "Legends give slopes fitted against the iteration count. "
        "A dotted line has the proved slope, at an arbitrary height.   "
        "* Left open by the paper.   † No proof is cited for this method.",
        fontsize=10,
    )

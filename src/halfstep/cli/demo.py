"""`halfstep demo`: small problems with known solutions, and a plot."""

from itertools import islice
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from .. import plot
from ..backend import Array
from ..problems import solve_lcp
from ..sets import NonNegative, Product, Simplex
from ..solver import Result, iterate, solve
from .options import FIGURE_SUFFIXES, check_output_path
from .report import create_figure, save_figure


def run_demo(
    plot_path: Annotated[Path, typer.Option("--plot", help="Where to save the plot.")] = Path(
        "halfstep-demo.png"
    ),
) -> int:
    """Solve four small problems, and plot gradient steps against past extra-gradient."""
    check_output_path("--plot", plot_path, FIGURE_SUFFIXES)
    results = {
        "Outputs of five Cournot firms": _solve_cournot_market(),
        "Strategies in a zero-sum game": _solve_matrix_game(),
        "Flows on two roads that delay each other": _solve_road_network(),
        "Forces under three stacked crates of 10, 20 and 30 N": _solve_contact_problem(),
    }
    for title, result in results.items():
        print(f"{title}\n  {np.round(result.x, 6).tolist()}")
        print(f"  {result.status} after {result.calls} calls, residual {result.residual:.1e}\n")
    _save_comparison_plot(plot_path)
    print(f"Saved a plot of gradient steps (FB) against past extra-gradient (PEG) as {plot_path}")
    return 0 if all(result.success for result in results.values()) else 1


def _solve_cournot_market() -> Result:
    """The oligopoly of Murphy, Sherali and Soyster (1982)."""
    cost, curvature = np.array([10, 8, 6, 4, 2]), np.array([1.2, 1.1, 1.0, 0.9, 0.8])

    def compute_marginal_loss(output: Array) -> Array:
        total = output.sum()
        price = (5000 / total) ** (1 / 1.1)
        return cost + (output / 5) ** (1 / curvature) - price + output * price / (1.1 * total)

    return solve(compute_marginal_loss, np.full(5, 10.0), domain=NonNegative())


def _solve_matrix_game() -> Result:
    payoff = np.array([[2, -1], [-1, 1]])
    x0 = np.ones(2) / 2, np.ones(2) / 2
    return solve(
        lambda z: (-payoff @ z[1], z[0] @ payoff), x0, domain=Product(Simplex(), Simplex())
    )


def _solve_road_network() -> Result:
    return solve(lambda x: [1 + 2 * x[0] + x[1], 2 + 2 * x[1]], [3, 0], domain=Simplex(3))


def _solve_contact_problem() -> Result:
    """Each contact has zero force or zero gap. Contact k lies under the kth crate from the top."""
    masses = np.array([10, 20, 30]) / 9.81
    gap_jacobian = np.eye(3) - np.eye(3, k=1)  # the Jacobian of the gaps in the crates' heights
    return solve_lcp(gap_jacobian / masses @ gap_jacobian.T, gap_jacobian @ np.full(3, -9.81))


def _save_comparison_plot(path: Path) -> None:
    def evaluate_rotation(z: Array) -> Array:
        return np.array([z[1], -z[0]])

    figure, x0, methods = create_figure(10, 4.5), [1.0, 0.0], ("FB", "PEG")
    left, right = figure.subplots(1, 2)
    runs = {name: iterate(evaluate_rotation, x0, method=name, step_size=0.25) for name in methods}
    plot.trajectories(left, {"FB": islice(runs["FB"], 30), "PEG": islice(runs["PEG"], 150)})
    left.set(xlabel="θ", ylabel="φ", title="min over θ, max over φ, of θφ")
    results = {
        name: solve(
            evaluate_rotation, x0, method=name, step_size=0.25, point="last", max_iterations=300
        )
        for name in methods
    }
    plot.convergence(right, results)
    right.set_title("The same step size, and one call a step")
    save_figure(figure, path)

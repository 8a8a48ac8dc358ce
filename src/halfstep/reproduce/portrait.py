"""FB spirals out, and EG in, on min over θ, max over φ, of θφ."""

from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import plot
from ..backend import Array
from ..solver import iterate
from .runs import Claim
from .style import BLUE, RED

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FIGURE_SIZE = 8, 4.3
X0, STEP_SIZE, STEP_COUNTS = (1.0, 0.0), 0.3, {"FB": 24, "EG": 80}


def evaluate_rotation(z: Array) -> Array:
    return np.array([z[1], -z[0]])


def measure_data(quick: bool, rng: np.random.Generator) -> dict[str, Any]:
    paths = {}
    for name, count in STEP_COUNTS.items():
        states = islice(iterate(evaluate_rotation, X0, method=name, step_size=STEP_SIZE), count)
        paths[name] = np.array([X0, *(state.base for state in states)])
    return {"step_size": STEP_SIZE, "paths": paths}


def check_claims(data: dict[str, Any]) -> list[Claim]:
    results = []
    for name, squared_factor in ("FB", 1 + STEP_SIZE**2), ("EG", 1 - STEP_SIZE**2 + STEP_SIZE**4):
        radii = np.hypot(*data["paths"][name].T)
        factors = radii[1:] / radii[:-1]
        statement = f"each {name} step multiplies the distance by {squared_factor**0.5:.4f}"
        results.append(Claim(statement, np.allclose(factors**2, squared_factor, rtol=1e-12)))
    return results


def draw_figure(figure: "Figure", data: dict[str, Any]) -> None:
    titles = {"FB": "Forward-backward spirals out", "EG": "Extra-gradient spirals in"}
    for axes, name, color in zip(figure.subplots(1, 2), titles, (RED, BLUE), strict=True):
        path = data["paths"][name]
        axis_limit = 1.15 * abs(path).max()
        plot.field(
            axes, evaluate_rotation, limits=((-axis_limit, axis_limit), (-axis_limit, axis_limit))
        )
        axes.plot(*path.T, color=color, marker="o", markersize=3)
        axes.plot(*X0, "o", color="black", markerfacecolor="white", label="start")
        axes.plot(0, 0, "*", color="black", markersize=8, label="solution")
        axes.set(xlabel=r"$\theta$", ylabel=r"$\phi$", title=titles[name], aspect="equal")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=2)
    figure.suptitle(rf"$\min_\theta\ \max_\phi\ \theta\phi$, with $\gamma = {STEP_SIZE}$")

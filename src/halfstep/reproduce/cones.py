"""The two forms of a variational inequality at a vertex, by its tangent cone and the dual cone."""

from typing import TYPE_CHECKING, Any

import numpy as np

from ..backend import Array
from ..sets import Polyhedron
from ..solver import solve
from .runs import Claim
from .style import BLUE, GREEN, ORANGE, RED

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

FIGURE_SIZE = 9, 4.4
VERTICES = np.array([[0, 0], [2.0, -0.5], [3.0, 0.8], [2.3, 2.2], [0.9, 1.9]])  # counterclockwise
MATRIX, OFFSET = np.array([[0.25, 0.15], [-0.15, 0.25]]), np.array([0.75, 0.3])
POINT_COUNT = 1000  # random points of the domain, at which Minty's inequality is tested
PLOTTED_POINTS = np.array([[1.9, 0.0], [1.9, 1.1], [1.0, 1.5]])
CONE_RADIUS = 1.4


def evaluate_operator(x: Array) -> Array:
    return x @ MATRIX.T + OFFSET


def _rotate_left(vectors: Array) -> Array:
    return vectors[..., ::-1] * [-1, 1]


def measure_data(quick: bool, rng: np.random.Generator) -> dict[str, Any]:
    normals = -_rotate_left(np.roll(VERTICES, -1, axis=0) - VERTICES)
    domain = Polyhedron(normals, (normals * VERTICES).sum(axis=1))
    solution = solve(evaluate_operator, VERTICES.mean(axis=0), domain=domain).x
    index = np.linalg.norm(VERTICES - solution, axis=1).argmin()
    edges = VERTICES[[(index + 1) % len(VERTICES), index - 1]] - solution
    tangent_rays = edges / np.linalg.norm(edges, axis=1, keepdims=True)
    points = rng.dirichlet(np.ones(len(VERTICES)), POINT_COUNT) @ VERTICES
    values, directions = evaluate_operator(points), points - solution
    lengths = np.linalg.norm(values, axis=1) * np.linalg.norm(directions, axis=1)
    return {
        "vertices": VERTICES,
        "solution": solution,
        "operator_value": evaluate_operator(solution),
        "tangent_rays": tangent_rays,
        "dual_rays": _rotate_left(tangent_rays[::-1]) * [[-1], [1]],
        "min_minty_cosine": ((values * directions).sum(axis=1) / lengths).min(),
    }


def check_claims(data: dict[str, Any]) -> list[Claim]:
    weights = np.linalg.solve(np.transpose(data["dual_rays"]), data["operator_value"])
    cosine = data["min_minty_cosine"]
    return [
        Claim("V(x*) lies in the dual cone of the domain at x*", weights.min() >= 0),
        Claim(f"V(x) makes an acute angle with x - x*: cosine at least {cosine:.2f}", cosine >= 0),
    ]


def _draw_cone(axes: "Axes", apex: Array, rays: Array, color: str, label: str) -> None:
    from matplotlib.patches import Wedge

    first, last = np.degrees(np.arctan2(rays[:, 1], rays[:, 0]))
    axes.add_patch(
        Wedge(tuple(apex), CONE_RADIUS, first, last, color=color, alpha=0.3, label=label)
    )


def _draw_arrow(axes: "Axes", start: Array, vector: Array, color: str) -> None:
    axes.arrow(
        *start, *vector, color=color, width=0.015, head_width=0.08, length_includes_head=True
    )


def draw_figure(figure: "Figure", data: dict[str, Any]) -> None:
    left, right = figure.subplots(1, 2)
    solution, value = data["solution"], data["operator_value"]
    for axes in left, right:
        axes.fill(*data["vertices"].T, facecolor="0.94", edgecolor="black", linewidth=0.8)
        axes.plot(*solution, "*", color="black", markersize=9, zorder=3)
        axes.annotate(r"$x^\star$", solution, (-16, -4), textcoords="offset points")
        axes.text(2.45, 0.55, r"$\mathcal{X}$", fontsize=14)
        axes.set(aspect="equal", xlim=(-0.5, 3.5), ylim=(-1, 2.4))
        axes.set_axis_off()
    _draw_cone(left, solution, data["dual_rays"], ORANGE, r"dual cone $\mathrm{DC}(x^\star)$")
    _draw_arrow(left, solution, value, RED)
    left.annotate(r"$V(x^\star)$", solution + value, (3, 0), textcoords="offset points")
    left.set_title(r"Stampacchia, local: $V(x^\star) \in \mathrm{DC}(x^\star)$")
    _draw_cone(right, solution, data["tangent_rays"], BLUE, r"tangent cone $\mathrm{TC}(x^\star)$")
    for x in PLOTTED_POINTS:
        _draw_arrow(right, solution, x - solution, GREEN)
        _draw_arrow(right, x, evaluate_operator(x) / 2, RED)
    right.plot([], [], color=GREEN, label=r"$x - x^\star$")
    right.plot([], [], color=RED, label="$V$")
    right.set_title(r"Minty, global: $\langle V(x), x - x^\star \rangle \geq 0$")
    figure.legend(loc="outside lower center", ncols=4)

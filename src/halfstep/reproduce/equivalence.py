"""The proposition that PEG, RG and OG generate the same iterates without constraints."""

from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from ..backend import Array
from ..operators import Stochastic
from ..sets import Box
from ..solver import iterate
from .runs import Claim
from .style import METHOD_LINE_STYLES

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FIGURE_SIZE = 8, 4.3
X0, STEP_SIZE, STEP_COUNT, NOISE_STD = (0.9, 0.6), 0.35, 40, 0.02
METHOD_NAMES = "PEG", "RG", "OG"  # named methods start from V = 0, as the proposition requires
BOUNDS = (-0.45, -0.8), (1.0, 0.8)
MAX_ROUNDING_ERROR, MIN_DIFFERENCE = 1e-12, 1e-2


def draw_sample(x: Array, rng: np.random.Generator) -> Array:
    """Return a noisy, nonlinear rotation: the proposition needs no exact or affine operator."""
    return np.array([x[1], -x[0]]) + 0.1 * x**3 + NOISE_STD * rng.standard_normal(2)


def _measure_paths(domain: Box | None, seed: int) -> dict[str, Any]:
    paths = {}
    for name in METHOD_NAMES:
        states = iterate(
            Stochastic(draw_sample), X0, domain=domain, method=name, step_size=STEP_SIZE, rng=seed
        )
        paths[name] = np.array([X0, *(state.base for state in islice(states, STEP_COUNT))])
    return {"paths": paths, "max_difference": np.ptp(list(paths.values()), axis=0).max()}


def measure_data(quick: bool, rng: np.random.Generator) -> dict[str, Any]:
    seed = int(rng.integers(2**31))
    return {"unconstrained": _measure_paths(None, seed), "box": _measure_paths(Box(*BOUNDS), seed)}


def check_claims(data: dict[str, Any]) -> list[Claim]:
    free, bounded = (data[name]["max_difference"] for name in ("unconstrained", "box"))
    return [
        Claim(
            f"without constraints PEG, RG and OG coincide, to {free:.0e}", free < MAX_ROUNDING_ERROR
        ),
        Claim(f"on a box they differ, by up to {bounded:.2f}", bounded > MIN_DIFFERENCE),
    ]


def draw_figure(figure: "Figure", data: dict[str, Any]) -> None:
    from matplotlib.patches import Rectangle

    titles = {"unconstrained": "Without constraints: one path", "box": "On a box: three paths"}
    all_axes = figure.subplots(1, 2, sharex=True, sharey=True)
    for axes, (name, title) in zip(all_axes, titles.items(), strict=True):
        for method, path in data[name]["paths"].items():
            axes.plot(*path.T, label=method, **METHOD_LINE_STYLES[method])
        axes.plot(*X0, "o", color="black", markerfacecolor="white", label="start")
        axes.set(xlabel=r"$\theta$", ylabel=r"$\phi$", title=title, aspect="equal")
    axes.add_patch(Rectangle(BOUNDS[0], *np.ptp(BOUNDS, axis=0), color="0.92", zorder=0))
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4)
    figure.suptitle(rf"The base states $X_t$, with the same noise and $\gamma = {STEP_SIZE}$")

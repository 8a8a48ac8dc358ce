"""The paper's experiment: EG against a single-call method on a quartic min-max problem."""

from collections.abc import Callable
from itertools import takewhile
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..backend import Array
from ..methods import Decay
from ..operators import Stochastic
from ..solver import solve
from .runs import Claim, build_checkpoints, compute_squared_norms, iterate_method
from .style import BLUE, GREEN, ORANGE, RED

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FIGURE_SIZE = 12, 4.3
DIMENSION, QUICK_DIMENSION = 1000, 500  # d, the number of entries of each player
OFFSET = 15  # b in the steps gamma / (t + b) of the noisy panel
DIVERGES = np.inf
DEFAULT_LINE_STYLE: dict[str, Any] = {"color": "0.45", "linewidth": 2.6}
MAX_RATIO = 3  # the largest accepted ratio to a value read from the paper's figure
DEFAULT_ACCURACY = 1e-14  # the default stops at its tolerance, near this squared distance
MAX_RUN_COUNT = 30  # for each step size of the noisy panel, until one run stays near the solution


class Panel(NamedTuple):
    title: str
    weights: tuple[int, int]  # of the quadratic and the quartic terms
    step_sizes: tuple[float, ...]
    calls: int
    reference_calls: int  # the call count at which `published` was read
    published: dict[str, tuple[float | None, ...]]  # squared distances, one for each step size
    is_averaged: bool = False
    noise_std: float = 0.0  # the standard deviation of each entry, at d = DIMENSION
    x0_norm: float = 1.0  # the length of X_1
    dtype: Any = np.float32  # three times faster, and sufficient for errors above 1e-10


PANELS = {
    "a": Panel(
        "Strongly monotone, last iterate",
        weights=(1, 0),
        step_sizes=(0.1, 0.2, 0.3, 0.4),
        calls=100,
        reference_calls=100,
        published={"EG": (5e-6, 7e-10, 1e-12, 2e-10), "PEG": (1e-10, 3e-18, 2e-17, DIVERGES)},
        dtype=np.float64,
    ),
    "b": Panel(
        "Monotone, average",
        weights=(0, 1),
        step_sizes=(0.2, 0.4, 0.6, 0.8),
        calls=1000,
        reference_calls=1000,
        published={"EG": (14e-4, 10e-4, 6e-4, 5e-4), "PEG": (9e-4, 5e-4, 3e-4, DIVERGES)},
        is_averaged=True,
    ),
    "c": Panel(
        "Not monotone, noisy, last iterate",
        weights=(1, -1),
        step_sizes=(0.3, 0.6, 0.9, 1.2),
        calls=10_000,
        reference_calls=1000,
        published={"EG": (0.035, None, None, 0.025), "PEG": (0.02, None, None, 0.011)},
        noise_std=0.1,
        x0_norm=0.5,
    ),
}


class QuarticGame(NamedTuple):
    """The paper's matrices, in the coordinates that make A1 and B1 diagonal.

    That saves a third of the products, and changes neither distances nor the noise distribution.
    The first axis of each array is the player.
    """

    quadratic: Array  # the diagonals of A1 and B1
    quartic: Array  # A2 and B2
    coupling: Array  # C and -C'
    x0_direction: Array  # the unit vector whose entries were equal

    @classmethod
    def sample_instance(cls, d: int, rng: np.random.Generator) -> "QuarticGame":
        # Q diag(u) Q' does not depend on the signs of Q's columns, which QR leaves biased.
        diagonalizing_bases, quartic_bases = np.linalg.qr(rng.standard_normal((2, 2, d, d)))[0]
        quadratic, spectra = rng.uniform(1, 2, (2, 2, 1, d))
        coupling = diagonalizing_bases[0].T @ rng.uniform(0, 1 / d, (d, d)) @ diagonalizing_bases[1]
        quartic = (quartic_bases * spectra) @ quartic_bases.mT
        x0_direction = diagonalizing_bases.sum(axis=1, keepdims=True)
        return cls(
            quadratic, quartic, np.stack([coupling, -coupling.T]), x0_direction / (2 * d) ** 0.5
        )

    def build_operator(self, weights: tuple[int, int], dtype: Any) -> Callable[[Array], Array]:
        """Return the operator of L / 4, for the paper's L, on arrays of shape (2, runs, d)."""
        quadratic = weights[0] * self.quadratic.astype(dtype)
        quartic, coupling = _build_matvec(self.quartic, dtype), _build_matvec(self.coupling, dtype)

        def evaluate_operator(x: Array) -> Array:
            value = quadratic * x + coupling(x[::-1])
            if weights[1]:
                quartic_product = quartic(x)
                value += (
                    weights[1] * (x * quartic_product).sum(axis=-1, keepdims=True) * quartic_product
                )
            return value

        return evaluate_operator


def _build_matvec(matrices: Array, dtype: Any) -> Callable[[Array], Array]:
    # For a few vectors, BLAS is three times faster on row blocks of a matrix as on the whole.
    d = matrices.shape[-1]
    row_blocks = matrices.astype(dtype).reshape(2, -1, np.gcd(d, 50), d)
    return lambda x: (row_blocks @ x.mT[:, None]).reshape(2, d, -1).mT


def measure_data(quick: bool, rng: np.random.Generator) -> dict[str, Any]:
    d = QUICK_DIMENSION if quick else DIMENSION
    game, data = QuarticGame.sample_instance(d, rng), dict[str, Any](d=d)
    for name, panel in PANELS.items():
        calls = panel.reference_calls if quick else panel.calls
        # Keep the total variance independent of d.
        panel = panel._replace(noise_std=panel.noise_std * (DIMENSION / d) ** 0.5)
        data[name] = {
            method: _measure_curves_with_retries(game, panel, method, calls, rng)
            for method in ("EG", "PEG")
        }
        data.setdefault("default", {})[name] = _measure_default(game, panel, calls, rng)
    return data


def _measure_default(game: QuarticGame, panel: Panel, calls: int, rng: Any) -> dict[str, Any]:
    """Run `solve` with no setting but its limit."""
    evaluate_mean = game.build_operator(panel.weights, panel.dtype)

    def draw_sample(x: Array, rng: np.random.Generator) -> Array:
        return evaluate_mean(x) + panel.noise_std * rng.standard_normal(x.shape, dtype=x.dtype)

    errors = {1: panel.x0_norm**2}

    def record_error(progress: Any) -> None:
        errors[progress.calls] = compute_squared_norms(progress.x).sum()

    operator = Stochastic(draw_sample) if panel.noise_std else evaluate_mean
    x0 = (panel.x0_norm * game.x0_direction).astype(panel.dtype)
    result = solve(operator, x0, max_calls=calls, callback=record_error, rng=rng)
    record_error(result)
    points = np.array(list(errors.items()))[np.array(build_checkpoints(len(errors), 400)) - 1]
    return {
        "status": str(result.status),
        "calls": points[:, 0].astype(int),
        "squared_distance": points[:, 1],
    }


def _measure_curves_with_retries(
    game: QuarticGame, panel: Panel, method: str, calls: int, rng: Any
) -> list[dict[str, Any]]:
    """The local theorem lets noise drive a run away. Count such runs, and replace each."""
    curves = _measure_curves(game, panel, method, calls, rng)
    for index, curve in enumerate(curves if panel.noise_std else []):
        published: dict[str, Any] = {method: (curve["published"],)}
        single = panel._replace(step_sizes=(curve["step_size"],), published=published)
        escape_count = int(curve["diverges"])
        while curves[index]["diverges"] and escape_count < MAX_RUN_COUNT:
            (curves[index],) = _measure_curves(game, single, method, calls, rng)
            escape_count += curves[index]["diverges"]
        curves[index]["escaped_runs"] = escape_count
    return curves


def _measure_curves(
    game: QuarticGame, panel: Panel, method: str, calls: int, rng: Any
) -> list[dict[str, Any]]:
    # With no constraints, a step of size gamma along V is a unit step along gamma V. So one run
    # serves all the step sizes, and the matrices are read once for them all.
    gammas = np.array(panel.step_sizes, panel.dtype)[:, None]
    operator = game.build_operator(panel.weights, panel.dtype)
    x0 = (panel.x0_norm * game.x0_direction).repeat(len(gammas), axis=1).astype(panel.dtype)
    noise_std, schedule = (
        (panel.noise_std * gammas, Decay(1, OFFSET)) if panel.noise_std else (None, 1.0)
    )
    run = iterate_method(
        lambda x: gammas * operator(x), x0, method, schedule, noise_std=noise_std, rng=rng
    )
    # Both methods reach every even number of calls.
    recorded_calls = {2 * t for t in build_checkpoints(calls // 2, 400)} | {panel.reference_calls}
    leading_sum, call_counts, errors = np.zeros(x0.shape), [], []
    with np.errstate(all="ignore"):  # a divergent run overflows, without affecting the others
        for step in takewhile(lambda step: step.calls <= calls, run):
            leading_sum += step.leading
            if step.calls in recorded_calls:
                call_counts.append(step.calls)
                errors.append(
                    compute_squared_norms(
                        leading_sum / step.t if panel.is_averaged else step.base
                    ).sum(0)
                )
                if not np.isfinite(errors[-1]).any():
                    break
    return [
        {
            "step_size": gamma,
            "measured": dict(zip(call_counts, curve, strict=True)).get(
                panel.reference_calls, np.inf
            ),
            "published": None if published == DIVERGES else published,
            "diverges": not curve[-1] < panel.x0_norm**2,
            "calls": call_counts,
            "squared_distance": curve,
        }
        for gamma, published, curve in zip(
            panel.step_sizes, panel.published[method], np.transpose(errors), strict=True
        )
    ]


def check_claims(data: dict[str, Any]) -> list[Claim]:
    results = []
    for name, panel in PANELS.items():
        curves = [curve for method in panel.published for curve in data[name][method]]
        ratios = np.array([c["measured"] / c["published"] for c in curves if c["published"]])
        worst_ratio = np.maximum(ratios, 1 / ratios).max()
        statement = (
            f"({name}) is within a factor of {MAX_RATIO} of the paper: at worst {worst_ratio:.2f}"
        )
        results.append(Claim(statement, worst_ratio <= MAX_RATIO))
        # The paper's largest step is at the limit of stability, which varies with the instance.
        may_diverge = [value == DIVERGES for row in panel.published.values() for value in row]
        diverges = [curve["diverges"] for curve in curves]
        statement = f"in ({name}) no run diverges"
        if any(may_diverge):
            outcome = "does" if diverges[-1] else "does not"
            statement = f"in ({name}) only PEG at the largest step may diverge: it {outcome}"
        if panel.noise_std:
            escape_count = sum(curve["escaped_runs"] for curve in curves)
            statement = (
                f"in ({name}) runs stay near the solution: {diverges.count(False)} did, and "
                f"{escape_count} left its neighbourhood and were replaced"
            )
        results.append(Claim(statement, bool(np.less_equal(diverges, may_diverge).all())))
        error = data["default"][name]["squared_distance"][-1]
        best_error = min(
            (c["squared_distance"][-1] for c in curves if not c["diverges"]), default=np.nan
        )
        statement = (
            f"in ({name}) the default reaches {error:.1e}, and the best curve {best_error:.1e}"
        )
        results.append(Claim(statement, error <= max(MAX_RATIO * best_error, DEFAULT_ACCURACY)))
    return results


def draw_figure(figure: "Figure", data: dict[str, Any]) -> None:
    from matplotlib.lines import Line2D

    styles: dict[str, Any] = {"EG": "--", "PEG": "-"}
    for axes, (name, panel) in zip(figure.subplots(1, 3), PANELS.items(), strict=True):
        for method, style in styles.items():
            for curve, color in zip(data[name][method], (BLUE, GREEN, ORANGE, RED), strict=True):
                label = rf"$\gamma = {curve['step_size']}$" if method == "PEG" else None
                # Clip overflowed values to a level above the axis limit.
                errors = np.fmin(curve["squared_distance"], 1e9)
                axes.plot(curve["calls"], errors, style, color=color, label=label)
                if curve["published"]:
                    axes.plot(
                        panel.reference_calls, curve["published"], "x", color=color, markersize=5
                    )
        min_error, default = axes.dataLim.ymin, data["default"][name]
        axes.plot(default["calls"], default["squared_distance"], **DEFAULT_LINE_STYLE)
        min_error = max(axes.dataLim.ymin, min_error / 1000)  # keeps the paper's curves legible
        axes.set(yscale="log", xscale="linear" if name == "a" else "log", xlabel="operator calls")
        axes.set_ylim(
            min_error / (30 if name == "a" else 2),
            1e3 if name == "a" else 4 * panel.x0_norm**2,
        )
        weights = rf"$\epsilon_1 = {panel.weights[0]}$, $\epsilon_2 = {panel.weights[1]}$"
        schedule = rf", $\gamma_t = \gamma/(t + {OFFSET})$" if panel.noise_std else ""
        axes.set_title(f"({name}) {panel.title}\n$d = {data['d']}$, {weights}{schedule}")
        axes.legend(loc="upper right" if name == "a" else "lower left")
    figure.axes[0].set_ylabel(r"$\Vert x - x^\star \Vert^2$")
    handles = [Line2D([], [], color="black", linestyle=style) for style in styles.values()]
    handles.append(Line2D([], [], color="black", linestyle="", marker="x"))
    handles.append(Line2D([], [], **DEFAULT_LINE_STYLE))
    labels = [
        "extra-gradient (EG)",
        "single-call (PEG)",
        "read from the paper's figure",
        "halfstep's default, untuned",
    ]
    figure.legend(handles, labels, loc="outside lower center", ncols=4)

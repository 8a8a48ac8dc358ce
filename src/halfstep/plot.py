"""Plots of runs and of two-dimensional problems, on Matplotlib axes."""

import math
from collections.abc import Callable, Iterable, Mapping
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from . import checks
from .analysis.probe import Probe, ignore_float_errors
from .analysis.restricted_domain import estimate_extent
from .backend import Array, Tree, build_layout, to_numpy
from .problems.traffic import congestion
from .solver import Iterate, Progress, Result, solve

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.lines import Line2D

__all__ = ["compare", "congestion", "convergence", "field", "trajectories"]

ARROW_COUNT = 19  # along each side of a vector field plot
BOUNDARY_POINT_COUNT = 1000  # enough for a curved boundary to look smooth
DOMAIN_COLOR, BOUNDARY_COLOR, ARROW_COLOR = "#e8eef6", "#6b7f99", "#9aa3ad"


def convergence(axes: "Axes", results: Mapping[str, Result]) -> None:
    """Draw each result's residual against operator calls. A dot marks the returned point.

    Args:
        axes: The Matplotlib axes to draw on.
        results: A result for each label of the legend.

    Returns:
        None.

    Examples:
        >>> from matplotlib.figure import Figure
        >>> import halfstep as hs
        >>> axes = Figure().subplots()
        >>> hs.plot.convergence(axes, {"cubic": hs.solve(lambda x: x**3 - 8, [1])})
        >>> axes.get_xlabel(), axes.get_ylabel()
        ('operator calls', 'residual')
    """
    for label, result in results.items():
        calls, values = result.history.calls, result.history.residual
        # A run that failed returns an earlier point, and a line to it would suggest convergence.
        returns_earlier_point = (
            not result.success and len(values) > 1 and values[-2] > 2 * values[:-1].min()
        )
        if math.isnan(result.residual):  # the history does not measure the returned point
            _draw_curve(
                axes, f"{label} (no certificate)", calls, values, "residual", mark_last_point=False
            )
        else:
            _draw_curve(
                axes, label, calls, values, "residual", connect_last_point=not returns_earlier_point
            )


def compare(
    axes: "Axes",
    operator: Any,
    x0: Tree,
    runs: Mapping[str, Mapping[str, Any]],
    *,
    error: Callable[[Tree], Any] | None = None,
    **options: Any,
) -> dict[str, Result]:
    """Solve one problem with several settings, and draw each run against operator calls.

    Args:
        axes: The Matplotlib axes to draw on.
        operator: V, as for `solve`.
        x0: The starting point of every run.
        runs: For each label of the legend, that run's own options of `solve`.
        error: A function of x to draw in place of the residual, at the point that each solve would
            return. Pass it for a noisy operator, whose residuals plateau at the noise level.
        **options: The options of `solve` that all runs share.

    Returns:
        The result for each label.

    Examples:
        >>> from matplotlib.figure import Figure
        >>> import halfstep as hs
        >>> operator = hs.Affine([[0, 1], [-1, 0]])
        >>> runs = {"default": {}, "FB": {"method": "fb", "step_size": 0.1}}
        >>> results = hs.plot.compare(Figure().subplots(), operator, [1, 0], runs, max_calls=200)
        >>> results["default"].success, results["FB"].success
        (True, False)
    """
    settings = {name: {**options, **overrides} for name, overrides in runs.items()}
    if error is None:
        results = {
            name: solve(operator, x0, **run_options) for name, run_options in settings.items()
        }
        convergence(axes, results)
        return results
    results = {}
    for name, run_options in settings.items():
        results[name], (calls, errors) = _solve_recording_error(operator, x0, error, run_options)
        _draw_curve(axes, name, calls, errors, "error")
    return results


def trajectories(
    axes: "Axes", runs: Mapping[str, Iterable[Iterate | Tree]], *, steps: int = 1000
) -> None:
    """Draw the paths of runs on a problem with two unknowns.

    Args:
        axes: The Matplotlib axes to draw on.
        runs: For each label of the legend, a sequence of points or an iterator from `iterate`,
            whose base states are drawn.
        steps: The largest number of points to draw from each run.

    Returns:
        None.

    Examples:
        >>> from matplotlib.figure import Figure
        >>> import halfstep as hs
        >>> axes = Figure().subplots()
        >>> run = hs.iterate(hs.Affine([[0, 1], [-1, 0]]), [1, 0], method="peg", step_size=0.3)
        >>> hs.plot.trajectories(axes, {"PEG": run}, steps=60)
        >>> axes.lines[0].get_xydata().shape
        (60, 2)
    """
    steps = checks.require_integer("steps", steps, 1)
    for label, run in runs.items():
        points = (
            state.base if isinstance(state, Iterate) else state for state in islice(run, steps)
        )
        path = np.array([to_numpy(build_layout("a state", point)[1]) for point in points])
        if path.shape[1:] != (2,):
            raise ValueError(f"run {label!r} must have states of shape (2,), got {path.shape[1:]}")
        (line,) = axes.plot(*path.T, marker=".", markersize=3, linewidth=1)
        _add_to_legend(axes, line, label)
    axes.set_aspect("equal")


@ignore_float_errors
def field(
    axes: "Axes",
    operator: Any,
    *,
    domain: Any = None,
    limits: Any = None,
    like: Tree = (0.0, 0.0),
    args: Any = (),
) -> None:
    """Shade a two-dimensional domain, and draw on it the arrows of -V, which the methods follow.

    Args:
        axes: The Matplotlib axes to draw on.
        operator: V, as for `solve`, on two unknowns.
        domain: The set X. None is the whole plane.
        limits: ((left, right), (bottom, top)). The default is the axes' present view, so draw the
            trajectories first. That view expands to contain a bounded domain, unless the domain is
            much larger than the runs.
        like: Any point in the array library and structure that the operator takes.
        args: Extra arguments for the operator.

    Returns:
        None.

    Examples:
        >>> from matplotlib.figure import Figure
        >>> import halfstep as hs
        >>> figure = Figure()
        >>> hs.plot.field(figure.subplots(), hs.Affine([[0, 1], [-1, 0]]), domain=hs.Ball(1))
        >>> figure.savefig("field.png")
    """
    probe = Probe(operator, like, args=args, domain=domain, allow_noise=True)
    if probe.n != 2:
        raise ValueError(f"like must have two entries, got {probe.n}")
    if limits is None and (domain_extent := estimate_extent(probe)) < math.inf:
        outline = _trace_boundary(probe, probe.projected_x, 100 * domain_extent)
        if not axes.has_data() or np.ptp(outline, axis=0).max() < 4 * max(axes.dataLim.size):
            axes.update_datalim(outline)
            axes.autoscale_view()
    view = np.asarray((axes.get_xlim(), axes.get_ylim()) if limits is None else limits, float)
    if view.shape != (2, 2) or not (np.isfinite(view).all() and (view[:, 0] != view[:, 1]).all()):
        raise ValueError(f"limits must be ((left, right), (bottom, top)), got {limits!r}")
    center, side_lengths = view.mean(axis=1), abs(view[:, 1] - view[:, 0])
    if domain is not None:
        outline = _trace_boundary(probe, center, float(side_lengths.max()))
        axes.fill(*outline.T, facecolor=DOMAIN_COLOR, edgecolor=BOUNDARY_COLOR, zorder=0)

    offsets = (np.arange(ARROW_COUNT) + 0.5) / ARROW_COUNT - 0.5
    grid = center + side_lengths * np.stack(np.meshgrid(offsets, offsets), axis=-1).reshape(-1, 2)
    # V may be undefined outside the domain, so each arrow starts inside, if its cell intersects it.
    points = np.array([probe.project(point) for point in grid])
    points = points[(abs(points - grid) <= side_lengths / (2 * ARROW_COUNT)).all(axis=1)]
    arrows = np.array([-probe.evaluate_operator(point) for point in points]).reshape(-1, 2)
    lengths = np.hypot(*(arrows / side_lengths).T)
    if (is_visible := (lengths > 0) & (lengths < np.inf)).any():
        # A root of the length keeps short arrows visible beside long ones.
        points, arrows, lengths = points[is_visible], arrows[is_visible], lengths[is_visible, None]
        arrows = arrows / lengths * (lengths / lengths.max()) ** 0.3 * 0.9 / ARROW_COUNT
        style = {"angles": "xy", "scale_units": "xy", "scale": 1, "width": 0.003}
        axes.quiver(*points.T, *arrows.T, color=ARROW_COLOR, zorder=1, **style)  # type: ignore[arg-type]
    axes.set(xlim=view[0], ylim=view[1])


def _trace_boundary(probe: Probe, center: Array, radius: float) -> Array:
    """Project a circle, which traces all of the domain's boundary that lies inside it."""
    angles = np.linspace(0, 2 * np.pi, BOUNDARY_POINT_COUNT)
    circle = center + radius * np.column_stack([np.cos(angles), np.sin(angles)])
    return np.array([probe.project(point) for point in circle])


def _solve_recording_error(
    operator: Any, x0: Tree, error: Callable[[Tree], Any], options: dict[str, Any]
) -> tuple[Result, Array]:
    curve: list[tuple[float, float]] = []

    def record_error(progress: Progress) -> Any:
        # error(x) may be expensive, so evaluate it only after each 1% increase in calls.
        if not curve or progress.calls > 1.01 * curve[-1][0]:
            curve.append((progress.calls, float(error(progress.x))))
        return callback(progress) if (callback := options.get("callback")) else None

    run_options: dict[str, Any] = {**options, "callback": record_error}
    result = solve(operator, x0, **run_options)
    return result, np.transpose([*curve, (result.calls, float(error(result.x)))])


def _draw_curve(
    axes: "Axes",
    label: str,
    calls: Array,
    values: Array,
    quantity: str,
    connect_last_point: bool = True,
    mark_last_point: bool = True,
) -> None:
    calls, values = to_numpy(calls), to_numpy(values)
    # A value of exactly zero cannot be shown on a logarithmic axis.
    values = np.maximum(values, min(values[values > 0], default=1.0) / 10)
    end = None if connect_last_point else -1
    (line,) = axes.semilogy(calls[:end], values[:end])
    if mark_last_point:
        axes.scatter(calls[-1:], values[-1:], s=16, color=line.get_color())
    axes.set(xlabel="operator calls", ylabel=quantity)
    _add_to_legend(axes, line, label)


def _add_to_legend(axes: "Axes", line: "Line2D", label: str) -> None:
    """Show a label as plain text, even if it has dollar signs or starts with an underscore."""
    line.set_label(str(label).replace("$", r"\$"))  # Matplotlib would parse mathtext
    # Matplotlib omits labels with a leading underscore, unless their handles are passed explicitly.
    legend = axes.get_legend()
    shown = {line.get_label(), *(text.get_text() for text in (legend.texts if legend else ()))}
    lines = [each for each in axes.get_lines() if each.get_label() in shown]
    axes.legend(handles=[*dict.fromkeys([*lines, *axes.get_legend_handles_labels()[0]])])

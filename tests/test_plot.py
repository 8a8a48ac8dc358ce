import numpy as np
import pytest
from helpers import RecordingOperator, evaluate_rotation, states
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import halfstep as hs
from halfstep import plot


@pytest.fixture
def axes():
    return Figure().subplots()


@pytest.mark.parametrize("error", [None, np.linalg.norm])
def test_compare_counts_calls_not_steps(axes, error):
    runs = {"$\\eg{$": {"method": "eg"}, "peg": {"method": "peg"}}
    results = plot.compare(
        axes, evaluate_rotation, [1, 0], runs, error=error, step_size=0.3, atol=1e-6
    )
    for line, result in zip(axes.lines, results.values(), strict=True):
        assert line.get_xdata()[-1] == result.calls
        assert_allclose(line.get_ydata()[-1], np.linalg.norm(result.x), rtol=1e-6)
    assert axes.lines[0].get_xdata()[-1] > 1.8 * axes.lines[1].get_xdata()[-1]
    axes.figure.draw_without_rendering()  # the label is invalid mathtext


@pytest.mark.parametrize("domain", [hs.Ball(0.7), hs.Simplex(), hs.NonNegative(), hs.Box(5, 6)])
def test_field_draws_minus_v_on_the_domain_only(axes, domain):
    operator = RecordingOperator(evaluate_rotation)
    plot.field(axes, operator, domain=domain, limits=((-1, 1), (-1, 2)))
    for point in [*operator.points, *axes.patches[0].get_xy()[::50]]:
        assert_allclose(domain.prox(point), point, atol=1e-14)
    assert len(axes.collections) == bool(operator.points)
    for arrows in axes.collections:
        assert_allclose(
            np.angle((arrows.U + 1j * arrows.V) / (arrows.X + 1j * arrows.Y)), np.pi / 2
        )
    assert axes.get_ylim() == (-1, 2)


def test_phase_portrait_supports_structured_points(axes, library):
    def operator(z):
        return {"u": z["v"], "v": -z["u"]}

    x0 = {"u": library.array([1.0]), "v": library.array([0.0])}
    plot.trajectories(axes, {"fb": states(3, operator, x0, method="fb", step_size=1)})
    plot.field(axes, operator, like=x0)
    assert_allclose(axes.lines[0].get_xydata(), [[1, 1], [0, 2], [-2, 2]])
    assert axes.collections[0].X.min() < -1.8


def test_trajectories_truncates_iterators_and_accepts_points(axes):
    infinite_run = hs.iterate(evaluate_rotation, [1, 0], method="eg", step_size=0.5)
    plot.trajectories(axes, {"eg": infinite_run, "points": np.eye(2)}, steps=7)
    assert len(axes.lines[0].get_xydata()) == 7
    assert_allclose(axes.lines[1].get_xydata(), np.eye(2))


def test_divergent_curve_ends_at_large_residual(axes):
    plot.compare(
        axes, evaluate_rotation, [1, 0], {"fb": {"method": "fb", "step_size": 0.5}}, max_calls=100
    )
    assert axes.lines[0].get_ydata()[-1] > 1e3


def test_axis_limits_contain_bounded_domain(axes):
    plot.field(axes, evaluate_rotation, domain=hs.Ball(2, [10, 0]))
    assert_allclose([axes.get_xlim(), axes.get_ylim()], [(7.8, 12.2), (-2.2, 2.2)], atol=1e-3)


def test_invalid_shape_and_limits_are_rejected(axes):
    with pytest.raises(ValueError, match="shape"):
        plot.trajectories(axes, {"run": states(2, abs, np.ones(3), step_size=0.1)})
    with pytest.raises(ValueError, match="limits must be"):
        plot.field(axes, evaluate_rotation, limits=(0, 1))


def test_run_without_residual_has_no_final_marker(axes):
    stochastic_operator = hs.Stochastic(lambda x, rng: x + rng.normal(size=2))
    runs = {"peg": {"method": "peg", "step_size": 0.1, "max_calls": 50}}
    assert np.isnan(plot.compare(axes, stochastic_operator, [1, 0], runs)["peg"].residual)
    assert (len(axes.collections), axes.lines[0].get_label()) == (0, "peg (no certificate)")
    plot.compare(axes, stochastic_operator, [1, 0], runs, error=np.linalg.norm)
    assert len(axes.collections) == 1


def test_compare_with_error_keeps_callback(axes):
    options = {"error": np.linalg.norm, "callback": lambda progress: progress.calls > 3}
    results = plot.compare(axes, evaluate_rotation, [1, 0], {"default": {}}, **options)
    assert results["default"].status is hs.Status.CALLBACK


def test_legend_shows_labels_with_leading_underscore(axes):
    axes.plot([0, 1], label="own")
    axes.plot([0, 1], label="_hidden")
    result = hs.solve(lambda x: x - 1, np.zeros(2))
    hs.plot.convergence(axes, {"_first": result, "second": result})
    hs.plot.trajectories(axes, {"_third": [[0, 0], [1, 1]]})
    texts = [text.get_text() for text in axes.get_legend().texts]
    assert texts == ["own", "_first", "second", "_third"]

"""`halfstep reproduce`, and the equivalence of its batched runs to direct ones."""

import json

import numpy as np
import pytest
from helpers import states
from numpy.testing import assert_allclose
from typer.testing import CliRunner

import halfstep as hs
from halfstep import analysis
from halfstep.cli import app
from halfstep.reproduce import EXPERIMENTS, local, panels, rates
from halfstep.reproduce.planted import BOX, build_planted_problem


def run_reproduce(*arguments):
    return CliRunner().invoke(app, ["reproduce", *map(str, arguments)], standalone_mode=False)


def test_quick_run_confirms_all_claims(tmp_path):
    run = run_reproduce("--quick", "--out", tmp_path / "new" / "directory")
    assert run.return_value == 0, run.output
    files = {path.name: path.read_bytes() for path in (tmp_path / "new" / "directory").iterdir()}
    results = json.loads(files.pop("results.json"), parse_constant=pytest.fail)
    assert set(files) == {name + suffix for name in EXPERIMENTS for suffix in (".png", ".pdf")}
    assert (results["format"], results["success"]) == (1, True)
    for name in "ab":
        assert [c["diverges"] for c in results["panels"][name]["PEG"]] == [False] * 3 + [True]
    assert 1e-18 < results["panels"]["a"]["PEG"][1]["squared_distance"][-1] < 9e-18
    cell = results["rates"]["exact_monotone_average"]["methods"]["RG"]
    assert cell["errors"][-1] * cell["iterations"][-1] == pytest.approx(
        cell["errors"][-20] * cell["iterations"][-20], rel=0.2
    )

    two_call_cell = results["rates"]["exact_monotone_average"]["methods"]["EG"]
    assert (cell["calls"][-1], two_call_cell["calls"][-1]) == (2001, 4000)

    # The claims are computed from the measurements.
    cell["fitted_slope"] = -0.9
    assert [claim.holds for claim in rates.check_claims(results["rates"])] == [False] + [True] * 7
    results["panels"]["b"]["EG"][0]["measured"] *= 4
    assert sum(not claim.holds for claim in panels.check_claims(results["panels"])) == 1


def test_escaped_runs_are_counted_and_replaced():
    game = panels.QuarticGame.sample_instance(4, np.random.default_rng(0))
    panel = panels.PANELS["c"]._replace(noise_std=1.8, reference_calls=200)
    curves = panels._measure_curves_with_retries(game, panel, "PEG", 200, np.random.default_rng(0))
    assert curves[0]["escaped_runs"] == 0 < curves[-1]["escaped_runs"]
    assert all(curve["measured"] < panel.x0_norm**2 for curve in curves)


def test_existing_file_is_rejected_as_output_directory(tmp_path):
    existing_file = tmp_path / "existing"
    existing_file.write_text("content")
    assert "not a directory" in str(run_reproduce("--out", existing_file).exception)
    assert existing_file.read_text() == "content"


def test_batched_run_matches_direct_run_on_paper_loss():
    game, panel = (
        panels.QuarticGame.sample_instance(6, np.random.default_rng(0)),
        panels.PANELS["c"],
    )
    (A1, B1), (A2, B2), C = game.quadratic[:, 0], game.quartic, game.coupling[0]

    def compute_loss(u, v):
        return (
            2 * u @ (A1 * u)
            - (u @ A2 @ u) ** 2
            - 2 * v @ (B1 * v)
            + (v @ B2 @ v) ** 2
            + 4 * u @ C @ v
        )

    def evaluate_operator(x):  # by complex steps, which are exact
        derivatives = [
            compute_loss(*(x + 1e-30j * e.reshape(2, 6))).imag * 1e30 for e in np.eye(12)
        ]
        return np.reshape(derivatives, (2, 6)) * [[1], [-1]] / 4

    panel = panel._replace(
        noise_std=0, step_sizes=(0.1, 0.2, 0.3, 0.4), reference_calls=10, dtype=np.float64
    )
    for curve in panels._measure_curves(game, panel, "PEG", 10, None):
        options = {"method": hs.PEG(warm=True), "step_size": curve["step_size"]}
        last = states(9, evaluate_operator, game.x0_direction[:, 0] / 2, **options)[-1]
        assert_allclose(curve["measured"], (last.base**2).sum())


def test_experiment_problems_have_stated_properties():
    game = build_planted_problem(np.random.default_rng(0), min_frequency=0.5)
    operator = hs.Affine(game.matrix, game.evaluate_operator(np.zeros(20)))
    assert analysis.check_minty(operator, game.solution, domain=BOX)
    error = analysis.restricted_error(operator, game.x0, domain=BOX)
    assert_allclose(
        rates.compute_restricted_error(game, np.tile(game.x0, (3, 1))), [error.lower, error.upper]
    )
    assert analysis.check_regular(local.evaluate_operator, [0, 0])
    assert analysis.constants(local.evaluate_operator, [0, 0]).monotone is False

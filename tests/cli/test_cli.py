import json
from pathlib import Path

import numpy as np
import pytest
from helpers import compute_lcp_residual
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.io import mmread, mmwrite

import halfstep as hs
from halfstep.cli import lcp


@pytest.fixture
def run_command(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    mmwrite("M.mtx", np.array([[2.0, 1], [0, 2]]))
    mmwrite("q.mtx", sparse.coo_array([[-3.0], [-2]]))
    return command


def test_demo(run_command):
    code, out, _ = run_command("demo")
    assert code == 0
    for expected in "36.9325", "[[0.4, 0.6], [0.4, 0.6]]", "1.333333", "[10.0, 30.0, 60.0]":
        assert expected in out
    assert Path("halfstep-demo.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("name", "load"),
    [
        ("x.mtx", mmread),
        ("x.csv", np.loadtxt),
        ("x.NPY", np.load),
        ("x.json", lambda name: json.loads(Path(name).read_text())["x"]),
    ],
)
def test_lcp_saves_solution(run_command, name, load):
    code, out, err = run_command("lcp", "M.mtx", "q.mtx", "--output", name)
    assert (code, err) == (0, "")
    assert "status: converged" in out
    assert_allclose(np.ravel(load(name)), [1, 1])


def test_json_and_plot(run_command):
    code, out, _ = run_command(
        "lcp", "M.mtx", "q.mtx", "--json", "--plot", "run.svg", "--tol", "1e-12"
    )
    result = json.loads(out)
    assert (code, result["success"], result["status"]) == (0, True, "converged")
    assert result["residual"] <= result["threshold"] < 1e-11
    assert "<svg" in Path("run.svg").read_text()


def test_verbose_logs_iterations_and_leaves_json_intact(run_command, caplog):
    Path("links.csv").write_text("from,to,time,capacity\n1,2,1,1\n1,2,2,1")
    Path("demand.csv").write_text("origin,destination,demand\n1,2,5")
    Path("game.csv").write_text("2,-1\n-1,1")
    for arguments in "lcp M.mtx q.mtx", "traffic links.csv demand.csv", "game game.csv":
        caplog.clear()
        code, out, _ = run_command(*arguments.split(), "--verbose", "--json")
        result = json.loads(out)
        assert (code, result["format"]) == (0, 1)
        assert "error_estimate" in result
        assert caplog.messages[-1].startswith(f"converged after {result['iterations']} iterations")


def test_failed_solve_exits_with_code_1(run_command):
    code, out, _ = run_command("lcp", "M.mtx", "q.mtx", "--max-time", "0", "--json")
    assert (code, json.loads(out)["status"]) == (1, "max_time")


@pytest.mark.parametrize("name", ["boxes_stack", "capsules", "cps_4", "mmc", "murty_6"])
def test_public_monotone_problems(run_command, data, name):
    files = data / "lcp" / name / "M.mtx", data / "lcp" / name / "q.mtx"
    code, out, _ = run_command("lcp", *files, "--json")
    M, q = mmread(files[0], spmatrix=False), mmread(files[1], spmatrix=False).ravel()
    assert code == 0
    assert compute_lcp_residual(M, q, np.array(json.loads(out)["x"])) <= 2e-8 * np.linalg.norm(q)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["M.mtx"], "Missing argument"),
        (["M.mtx", "no\x1b[2J\nfile"], r"no\x1b[2J\nfile: No such file"),
        (["q.mtx", "M.mtx"], "q.mtx: M must be square"),
        (["M.mtx", "M.mtx"], "vector of 2 entries"),
        (["M.mtx", __file__], "test_cli.py, line 1"),
        (["M.mtx", "q.mtx", "--tol", "-1"], "tol must be"),
        (["M.mtx", "q.mtx", "--tolerance", "1"], "--tolerance"),
        (["M.mtx", "q.mtx", "--output", "q.mtx"], "overwrite an input"),
        (["M.mtx", "q.mtx", "--output", "x.doc"], "must end in"),
        (["M.mtx", "q.mtx", "--plot", "nowhere/x.png"], "does not exist"),
    ],
)
def test_invalid_input_prints_one_line_and_exits_with_code_2(run_command, arguments, message):
    code, out, err = run_command("lcp", *arguments)
    assert (code, out, err.count("\n")) == (2, "", 1)
    assert message in err


@pytest.mark.parametrize("arguments", [("lcp", "M.mtx", "q.mtx"), ("game", "M.mtx")])
def test_oversized_matrix_is_rejected_from_its_header(run_command, arguments):
    Path("M.mtx").write_text(
        "%%MatrixMarket matrix coordinate real general\n100000000 100000000 1\n1 1 1\n"
    )
    code, _, err = run_command(*arguments)
    assert (code, "line 2" in err, "exceeds the limit" in err) == (2, True, True)


def test_memory_error_exits_with_code_2(run_command, monkeypatch):
    monkeypatch.setattr(lcp, "solve_lcp", lambda *_, **__: np.empty(2**59))
    code, _, err = run_command("lcp", "M.mtx", "q.mtx")
    assert (code, err.count("\n"), "available memory" in err) == (2, 1, True)


def test_game_header_options(run_command):
    Path("A.csv").write_text("0,1\n2,-1\n-1,1\n")
    code, _, err = run_command("game", "A.csv")
    assert (code, "--header" in err) == (2, True)
    for option, expected_value in ("--header", 0.2), ("--no-header", 0.5):
        _, out, _ = run_command("game", "A.csv", option, "--json")
        assert json.loads(out)["value"] == pytest.approx(expected_value)


def test_traffic_summary_lists_unused_columns_and_defaults(run_command):
    Path("links.csv").write_text("from,to,time,capacity,\x1b[2Jname\n1,2,1,1,High Street")
    Path("demand.csv").write_text("origin,destination,demand\n1,2,5")
    out = run_command("traffic", "links.csv", "demand.csv")[1]
    assert r"note: links.csv: unused columns: '\x1b[2Jname'" in out
    assert "note: links.csv: assumed b = 0.15" in out
    notes = json.loads(run_command("traffic", "links.csv", "demand.csv", "--json")[1])["notes"]
    assert len(notes) == out.count("note: ")


def test_failed_write_preserves_existing_file(run_command, monkeypatch):
    def fail_during_write(path, result):
        path.write_text("half")
        raise OSError("No space left on device")

    Path("x.csv").write_text("old")
    monkeypatch.setitem(lcp.VECTOR_WRITERS, ".csv", fail_during_write)
    assert run_command("lcp", "M.mtx", "q.mtx", "--output", "x.csv")[0] == 2
    assert Path("x.csv").read_text() == "old"
    assert len(list(Path().iterdir())) == 3


def test_version_option(run_command):
    assert run_command("--version")[:2] == (0, f"halfstep {hs.__version__}\n")


def test_table_with_other_suffix_is_reported_as_tntp(run_command):
    Path("links.txt").write_text("from\tto\ttime\tcapacity\n1\t2\t1\t1")
    Path("demand.csv").write_text("origin,destination,demand\n1,2,5")
    code, _, error = run_command("traffic", "links.txt", "demand.csv")
    assert (code, "must end in .csv or .tsv" in error) == (2, True)

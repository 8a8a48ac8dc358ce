"""Gambit files, payoff tables, and `halfstep game`."""

import gzip
import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from numpy.testing import assert_array_equal

import halfstep as hs
from halfstep.formats.games import tokens as tokens_module

PAYOFF = 'NFG 1 R "a {title}" { "Row" "Col" } { 2 3 }\n\n2 0 -1 3 -1/2 1 1 .5 1e1 0, 0 0\n'
OUTCOME = """NFG 1 D "t" { "Row" "Col" }
{ { "up" "do\\"wn" }
{ "l" "m" "r" } } "a comment,
on two lines"
{ { "" 2, 0 } { "b" -1, 3 } { "" -1/2 1 } { "" 1 0.5 } { "" 10, 0 } }
1 2 3 4 5 0
"""
TREE = """EFG 2 R "Bluff" { "Ann" "Bob" } ""
c "" 1 "" { "high" 1/2 "low" 0.5 } 1 "ante" { 1, 1 }
p "" 1 1 "high" { "raise" "stop" } 0
p "" 2 1 "raised" { "call" "fold" } 0
t "" 2 "" { 2, -2 }
t "" 3 "" { 1, -1 }
t "" 3
p "" 1 2 "low" { "raise" "stop" } 0
p "" 2 1 0
t "" 4 "" { -2 2 }
t "" 3
t "" 5 "" { -1 1 }
"""
TABLE = ",left,right\nup,2,-1\ndown,-1,1.5\n"
MATRIX_MARKET = (
    "%%MatrixMarket matrix coordinate real general\n2 2 4\n1 1 2\n1 2 -1\n2 1 -1\n2 2 1.5\n"
)
MATRIX = [[2, -1], [-1, 1.5]]


@pytest.fixture(scope="module")
def read_game_text(tmp_path_factory):
    directory = tmp_path_factory.mktemp("games")

    def read_game_text(name, text, **options):
        (directory / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return hs.read_game(directory / name, **options)

    return read_game_text


ENCODINGS = {
    "": lambda text: text,
    ".windows": lambda text: "\ufeff" + text.replace("\n", "\r\n") + "\r\n",
    ".gz": lambda text: gzip.compress(text.encode()),
}


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("text", [PAYOFF, OUTCOME])
def test_reads_payoff_and_outcome_nfg(read_game_text, text, encoding):
    game = read_game_text("game.nfg" + encoding, ENCODINGS[encoding](text))
    np.testing.assert_array_equal(
        game.payoffs, [[[2, -0.5, 10], [-1, 1, 0]], [[0, 1, 0], [3, 0.5, 0]]]
    )
    assert game.players == ("Row", "Col")
    assert game.labels == (None if text is PAYOFF else (("up", 'do"wn'), ("l", "m", "r")))


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_tree_strategies_use_file_labels(read_game_text, encoding):
    result = hs.solve_game(read_game_text("game.efg" + encoding, ENCODINGS[encoding](TREE)))
    assert result.payoffs == pytest.approx((4 / 3, 2 / 3))
    assert result.strategies[0]["low"] == pytest.approx({"raise": 1 / 3, "stop": 2 / 3})
    assert result.strategies[1] == {"raised": pytest.approx({"call": 2 / 3, "fold": 1 / 3})}


def test_duplicate_labels_are_made_unique(read_game_text):
    first = hs.solve_game(
        read_game_text("game.efg", TREE.replace('2 "low"', '2 "high"'))
    ).strategies[0]
    assert [first[name]["raise"] for name in ("high #1", "high #2")] == pytest.approx([1, 1 / 3])


def test_tree_with_imperfect_recall_is_read_but_rejected_by_solver(read_game_text):
    tree = read_game_text("game.efg", TREE.replace('p "" 2 1 0', 'p "" 1 1 0'))
    with pytest.raises(ValueError, match="imperfect recall"):
        hs.solve_game(tree)


def test_cli_solves_general_sum_tree():
    path = Path(__file__).parents[2] / "examples" / "games" / "entry.efg"
    result = json.loads(run_command(path, "--json").stdout)
    assert result["strategies"][1]["after entry"] == {"fight": 0, "share": 1}
    assert (result["payoffs"], result["value"]) == ([1, 2], None)


def test_deep_tree_exceeding_recursion_limit(read_game_text):
    depth = 2 * sys.getrecursionlimit()
    nodes = (
        f'p "" {k % 2 + 1} {k} {{ "take" "pass" }} 0\nt "" {k % 2 + 1}' for k in range(2, depth)
    )
    header = ['EFG 2 R "" { "A" "B" }', 'p "" 1 0 { "take" "pass" } 0 t "" 1 { -1 1 }']
    text = "\n".join([*header, 'p "" 2 1 { "take" "pass" } 0 t "" 2 { 1 -1 }', *nodes, 't "" 0'])
    assert hs.solve_game(read_game_text("deep.efg", text)).value == pytest.approx(0, abs=1e-8)


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        ("2,-1\n-1,1.5", None),
        ("2 -1\n-1   3/2\n", None),
        ("\ufeff2;-1\r\n\r\n-1;1,5\r\n;\r\n", None),
        ("My game\n\n2\t\u22121\n-1\t1.5\n", None),
        (TABLE, (("up", "down"), ("left", "right"))),
        ("who" + TABLE, (("up", "down"), ("left", "right"))),
        (TABLE[1:], (("up", "down"), ("left", "right"))),
        ("left,right\n2,-1\n-1,1.5", (("1", "2"), ("left", "right"))),
        ("Min,,Max\n2,,-1\n-1,,1.5", (("1", "2"), ("Min", "Max"))),
        ("up,2,-1\ndown,-1,1.5", (("up", "down"), ("1", "2"))),
        (",0,1\n0,2,-1\n1,-1,1.5", (("0", "1"), ("0", "1"))),
    ],
)
def test_reads_csv_dialects_and_labels(read_game_text, text, labels):
    game = read_game_text("game.csv", text)
    assert (game.payoffs[0].tolist(), game.labels) == (MATRIX, labels)


@pytest.mark.parametrize("text", ["0,5;0,25\n0,75;0,2", "1/2,1/4\n3/4,1/5"])
def test_fractions_are_not_parsed_as_payoff_pairs(read_game_text, text):
    assert read_game_text("game.csv", text).payoffs[0].tolist() == [[0.5, 0.25], [0.75, 0.2]]


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("0,1,2\n0,-1,1\n1,0,-1\n-1,1,0", {"header": True}, [[0, -1, 1], [1, 0, -1], [-1, 1, 0]]),
        ("0,1,2\n0,-1,1\n1,0,-1\n", {"header": False}, [[0, 1, 2], [0, -1, 1], [1, 0, -1]]),
        ("1,more\n2,-1\n-1,1.5\n", {"header": True}, MATRIX),
        ("0,1\n2,-1\n-1,1.5\n", {"header": True}, MATRIX),
        ("0,2,-1\n1,-1,1.5\n", {"row_labels": True}, MATRIX),
        ("n,L,R\n1,2,-1\n2,-1,1.5\n", {"row_labels": True}, MATRIX),
        (",7,3\n9,2,-1\n4,-1,1.5\n", {"header": True}, MATRIX),
        ("p/q,7,3\n9,2,-1\n4,-1,1.5\n", {"header": True, "row_labels": True}, MATRIX),
        ("7,3\n9,2,-1\n4,-1,1.5\n", {"header": True, "row_labels": True}, MATRIX),
        (
            "5,5,1\n5,3,2\n3,5,0\n3,3,4\n",
            {"row_labels": False},
            [[5, 5, 1], [5, 3, 2], [3, 5, 0], [3, 3, 4]],
        ),
    ],
)
def test_options_resolve_ambiguous_table(read_game_text, text, options, expected):
    with pytest.raises(ValueError, match=f"line .*{next(iter(options))} \\(--"):
        read_game_text("game.csv", text)
    assert read_game_text("game.csv", text, **options).payoffs[0].tolist() == expected


@settings(max_examples=200)
@given(
    hnp.arrays(
        int, hnp.array_shapes(min_dims=2, max_dims=2, min_side=2), elements=st.integers(-2, 3)
    ),
    st.booleans(),
    st.booleans(),
    st.sampled_from(",;\t"),
)
def test_pandas_table_is_read_exactly_or_rejected(read_game_text, A, header, index, separator):
    text = pd.DataFrame(A).to_csv(header=header, index=index, sep=separator)
    assert_array_equal(read_game_text("a.csv", text, header=header, row_labels=index).payoffs[0], A)
    try:
        assert_array_equal(read_game_text("a.csv", text).payoffs[0], A)
    except ValueError as error:
        assert re.search("header|row_labels", str(error))  # noqa: PT017


@pytest.mark.parametrize("dtype", [">f8", ">f4", "f2", "g", ">i2", "u1", ">u8", "?"])
def test_reads_npy_of_any_real_dtype(tmp_path, dtype):
    np.save(tmp_path / "game.npy", np.array([[1, 0, 1], [0, 1, 1]], dtype, order="F"))
    assert hs.solve_game(hs.read_game(tmp_path / "game.npy")).value == pytest.approx(0.5, 1e-4)


def test_empty_row_between_unequal_blocks_is_skipped(read_game_text):
    game = read_game_text("game.csv", "L,R\n2,-1\n\n-1,1.5\n5,4\n")
    assert game.payoffs[0].tolist() == [*MATRIX, [5, 4]]


def test_token_limit(read_game_text, monkeypatch):
    monkeypatch.setattr(tokens_module, "MAX_CELLS", 20)
    with pytest.raises(ValueError, match="limit of 20 tokens"):
        read_game_text("game.nfg", PAYOFF)


def test_reads_npy_and_matrix_market(read_game_text, tmp_path):
    np.save(tmp_path / "game.npy", MATRIX)
    for game in hs.read_game(tmp_path / "game.npy"), read_game_text("game.mtx", MATRIX_MARKET):
        assert hs.solve_game(game).value == pytest.approx(2 / 5.5)
    np.save(tmp_path / "pickled.npy", np.array([[{}]]))
    with pytest.raises(ValueError, match="file of numbers"):
        hs.read_game(tmp_path / "pickled.npy")
    with pytest.raises(ValueError, match="not a complete"):
        read_game_text(
            "oversized.npy",
            (tmp_path / "game.npy")
            .read_bytes()
            .replace(b"(2, 2), }" + 12 * b" ", b"(9999999, 9999999), }"),
        )


WIDE_TREE = 'EFG 2 R "" { "A" } p "" 1 1 { ' + '"" ' * 9999 + "} 0\n" + 'p "" 1 1 0\n' * 9999
INVALID_FILES = [
    ("nfg", PAYOFF.replace("2 3", "99999999999 99999999999"), "line 1: .*over 10\\^18"),
    ("nfg", PAYOFF.replace(".5", "0,5"), "line 3: .*not a comma"),
    ("nfg", PAYOFF.replace("1e1", "nan"), "line 3: .*finite"),
    ("nfg", OUTCOME.replace("5 0\n", "6 0\n"), "line 6: .*from 0 to 5"),
    ("nfg", PAYOFF.encode("utf-16"), "line 1: .*UTF-8"),
    ("efg", TREE.replace("0.5", "0.6"), "line 2: .*add up to 1"),
    ("efg", TREE.replace('t "" 3\np', 't "" 9\np'), "line 7: .*not given"),
    ("efg", TREE.replace("2 1 0", '2 1 { "call" } 0'), "line 9: .*differ"),
    ("efg", TREE.replace('t "" 5 "" { -1 1 }', ""), "line 11: .*file ends"),
    ("efg", WIDE_TREE, "line [0-9]: .*too short"),
    ("csv", "2,-1\n0,0\n0,0\n1,1\n-1\n", "line 5: .*empty cell"),
    ("csv", ",-1,7\n-1,2,3\n4,0,1\n", "line 1: .*top left cell is empty"),
    ("csv", TABLE + "Total,1,0.5\n", "line 4: .*holds totals"),
    ("csv", ',C,D\nC,"3,3","0,5"\nD,"5,0","1,1"\n', "line 2: .*'3,3' may be two players'"),
    ("csv", "3,3;0,5\n5,0;1,1\n", "line 1: .*two players'"),
    ("csv", "3/3,1/4\n4/1,2/2\n", "line 1: .*'3/3' may be two"),
    ("csv", ";C;D\nC;(3, 3);(0, -5)\nD;(-5, 0);(1, 1)\n", "line 2: .*Game\\(A, B\\)"),
    ("csv", ",C,D\nC,3,3,0,5\nD,5,0,1,1\n", "line 1: a column has no label"),
    ("csv", ",C,,D,\nC,3,3,0,5\nD,5,0,1,1\n", "line 1: .*no label; give"),
    ("csv", ",C,D,C,D\nC,3,0,3,5\nD,5,1,0,1\n", "line 1: .*labels repeat"),
    ("csv", "3,0,,3,5\n5,1,,0,1\n", "line 1: an empty column separates two tables"),
    ("csv", "3,0\n0,2\n\n2,0\n0,3\n", "line 4: an empty row separates two tables"),
    ("csv", "L,R\n3,0\n0,2\n# second\n2,0\n0,3\n", "line 5: an empty row separates"),
    ("csv", ",0,1\n0,3,0\n1,0,2\n\n,0,1\n0,2,0\n1,0,3\n", "line 5: an empty row sep"),
    ("csv", ",L,R\nU,3,0\nD,0,2\n,L,R\nU,2,0\nD,0,3\n", "line 5: the row labels repeat"),
    ("csv", "a,b,c\n0,0,2\n0,1,-1\n1,0,-1\n1,1,1\n", "line 2: .*pivot"),
    ("csv", ",a,b,c\n0,0,0,2\n1,0,1,-1\n2,1,0,-1\n3,1,1,1\n", "line 2: .*pivot the"),
    ("csv", "row,column,payoff\n0,0,2\n0,1,-1\n1,1,1\n", "line 2: .*list strategies"),
    ("csv", "U,L,2,0\nU,R,0,1\nD,L,1,1\nD,R,3,0\n", "line 1: .*list strategies"),
    ("csv", "0,3,0,,0,2,0\n1,0,2,,1,0,3\n", "line 1: an empty column separates two t"),
    ("csv", ",L,R,Min,Mean\nU,3,-1,-1,1\nD,-2,4,-2,1\n", "line 1: .*'Min' holds minima"),
    ("csv", ",L,R,Row min\nU,3,-1,-1\nD,-2,4,-2\nCol max,3,4,0\n", "line 4: .*holds maxima"),
    ("csv", ",L,M,R,Average\nU,3,-1,2,1.3\nD,-2,6,1,1.7\n", "line 1: .*holds averages"),
    ("csv", ",L,R\nU,58%,79%\nD,73%,49%\n", "line 2: .*'58%'; save it as a plain number"),
    ("csv", "2,-1\n-1,one\n", "line 2: .*'one'"),
    ("csv", "2;1,500\n-1;1\n", "line 1: .*decimals or thousands"),
]


@pytest.mark.parametrize(
    ("suffix", "text", "message"), INVALID_FILES, ids=[case[2] for case in INVALID_FILES]
)
def test_format_error_reports_line_number(read_game_text, suffix, text, message):
    with pytest.raises(ValueError, match=message):
        read_game_text(f"game.{suffix}", text)


TOKENS = [
    "",
    " ",
    "\n",
    "{",
    "}",
    '"',
    "\\",
    ",",
    ";",
    "0",
    "-1",
    "1/0",
    "9" * 30,
    "1e308",
    "p",
    "c",
    "\u0663",
]
EDITS = st.lists(
    st.tuples(
        st.integers(0, 400), st.integers(0, 3), st.sampled_from(TOKENS) | st.text(max_size=2)
    ),
    max_size=4,
)


@settings(max_examples=300)
@given(
    st.sampled_from([("a.nfg", PAYOFF), ("a.nfg", OUTCOME), ("a.efg", TREE), ("a.csv", TABLE)]),
    EDITS,
)
def test_mutated_file_parses_or_reports_line_number(read_game_text, sample, edits):
    name, text = sample
    tokens = re.findall(r"\w+|\W", text)
    for index, length, token in edits:
        index %= len(tokens) + 1
        tokens[index : index + length] = [token]
    try:
        outcome = repr(read_game_text(name, "".join(tokens)))
    except ValueError as error:
        outcome = str(error)
    assert re.match(r"Game|.*, line [1-9]\d*: ", outcome)


def run_command(*arguments):
    code = "import sys, atexit; from halfstep.cli import main\n"
    code += "atexit.register(lambda: 'numba' in sys.modules and print('slow')); main()"
    command = [sys.executable, "-c", code, "game", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


def test_cli_prints_and_saves_tree_strategies(tmp_path):
    (tmp_path / "a.efg").write_text(TREE.replace("Bob", "=Bob"))
    process = run_command(tmp_path / "a.efg", "--json", "--output", tmp_path / "out.csv")
    result, rows = json.loads(process.stdout), (tmp_path / "out.csv").read_text().splitlines()
    assert (process.returncode, result["success"]) == (0, True)
    assert result["value"] == pytest.approx(4 / 3)
    assert result["strategies"][1]["raised"]["fold"] == pytest.approx(1 / 3)
    assert rows[-1].startswith("'=Bob,raised,fold,0.333333")


def test_cli_exit_codes(tmp_path):
    (tmp_path / "a.csv").write_text(TABLE.replace("up", "\x1b[2Jup"))
    process = run_command(tmp_path / "a.csv", "--max-time", 0)
    assert (process.returncode, "\x1b" in process.stdout, "'down' 0.5" in process.stdout) == (
        1,
        False,
        True,
    )
    (tmp_path / "a.csv").write_text("1,2\n3,x\n")
    process = run_command(tmp_path / "a.csv")
    assert (process.returncode, process.stderr.count("\n"), "line 2" in process.stderr) == (
        2,
        1,
        True,
    )

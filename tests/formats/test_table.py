"""The reader and writer of delimited tables."""

import csv

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from halfstep.formats import table as table_module
from halfstep.formats.table import parse_table, write_table
from halfstep.formats.text import open_text, read_text


def read_numbers(tmp_path, text, encoding="utf-8"):
    path = tmp_path / "table.csv"
    path.write_bytes(text.encode(encoding))
    with open_text(path) as file:
        table = parse_table(read_text(file))
        header, *rows = table.rows
        return header.cells, [[table.parse_number(line, c) for c in cells] for line, cells in rows]


@pytest.mark.parametrize(
    "text",
    [
        "a,b\n1.5,-2\n3,4\n",
        "\ufeffa;b\r\n1,5;-2\r\n\r\n3;4\r\n;\r\n",
        "a\tb\r1.5\t\u22122\r3\t4",
        "a | b\n3/2 | -2\n3 | 4\n",
        "  a    b\n 1.5  -2 \n 3  4\n",
        "a,\tb\n1.5,\t-2\n3,\t4\n",
        'Costs; in euros,,\n,,\n"a","b",\n"1,5",-2,\n3,4,\n',
        "sep=;\n# by hand\n;a;b\n;1.5;-2\n;3;4\n",
    ],
)
def test_formatting_variants_give_the_same_table(tmp_path, text):
    assert read_numbers(tmp_path, text) == (["a", "b"], [[1.5, -2], [3, 4]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a;b\n\n1,234;2\n", "line 3: the comma in '1,234' may mark decimals or thousands"),
        ("a;b\n1,5;2\n1.234;2\n", "line 3: '1.234' has a point"),
        ("a,b\n1,2\n3\n4,5\n6,7\n", "line 3: expected a finite number, got an empty cell"),
        ("a,b\n1,nan\n", "line 2: expected a finite number, got 'nan'"),
        ("\n\n", "line 1: the file contains no table"),
    ],
)
def test_ambiguous_cells_are_rejected_with_line_number(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        read_numbers(tmp_path, text)


def test_utf16_is_rejected(tmp_path):
    with pytest.raises(ValueError, match="not UTF-8"):
        read_numbers(tmp_path, "a,b\n1,2\n", "utf-16")


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_undecodable_byte_is_reported_with_line_and_remedy(tmp_path, newline):
    text = ("a,b\n" + "1,2\n" * 5000 + "M\xfchlen,2\n").replace("\n", newline)
    with pytest.raises(ValueError, match=r"line 5002: byte 0xfc .* save the file as UTF-8"):
        read_numbers(tmp_path, text, "cp1252")


@pytest.mark.parametrize("separator", [",", "   "])
@pytest.mark.parametrize(("name", "limit"), [("MAX_CELLS", 20), ("MAX_LINES", 10)])
def test_size_limits(tmp_path, monkeypatch, separator, name, limit):
    monkeypatch.setattr(table_module, name, limit)
    assert len(read_numbers(tmp_path, f"1{separator}2\n" * 10)[1]) == 9
    with pytest.raises(ValueError, match=f"over the limit of {limit}"):
        read_numbers(tmp_path, f"1{separator}2\n" * 11)


@settings(max_examples=200)
@given(st.lists(st.text('=+-@;,\t\n\r" a', max_size=5), min_size=1, max_size=3))
def test_labels_are_not_formulas_under_any_separator(tmp_path_factory, labels):
    path = tmp_path_factory.getbasetemp() / "labels.csv"
    write_table(path, [labels])
    for separator in ",;\t":
        with path.open(newline="") as file:
            cells = [cell for row in csv.reader(file, delimiter=separator) for cell in row]
        assert not any(cell.lstrip().startswith(tuple("=+-@")) for cell in cells)


def test_write_table_escapes_formulas(tmp_path):
    write_table(tmp_path / "out.csv", [["=1+1", "\t@x", "a,b", -0.1]])
    with (tmp_path / "out.csv").open(newline="") as file:
        assert list(csv.reader(file)) == [["'=1+1", "\t'@x", "a,b", "-0.1"]]

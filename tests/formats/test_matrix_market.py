import gzip
import io

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse
from scipy.io import mmwrite

from halfstep.formats import matrix_market, read_matrix

VALID_TEXT = (
    "%%MatrixMarket matrix coordinate real general\n% a note\n2 2 3\n1 1 2.5\n2 1 -1e0\n2 2 3\n"
)
MATRIX = [[2.5, 0], [-1, 3]]


@pytest.fixture(scope="module")
def read_content(tmp_path_factory):
    directory = tmp_path_factory.mktemp("mtx")

    def read_content(content, name="M.mtx"):
        (directory / name).write_bytes(content.encode() if isinstance(content, str) else content)
        matrix = read_matrix(directory / name)
        return matrix.toarray() if sparse.issparse(matrix) and max(matrix.shape) < 99 else matrix

    return read_content


@pytest.mark.parametrize("matrix_type", [np.array, sparse.coo_array])
@pytest.mark.parametrize("symmetry", ["general", "symmetric", "skew-symmetric"])
@pytest.mark.parametrize("dtype", [float, int])
def test_reads_scipy_output(tmp_path, monkeypatch, matrix_type, symmetry, dtype):
    monkeypatch.setattr(matrix_market, "BLOCK_SIZE", 80)
    A = np.random.default_rng(0).integers(-3, 4, (9, 9)).astype(dtype)
    A = {"general": A[:, :5], "symmetric": A + A.T, "skew-symmetric": A - A.T}[symmetry]
    mmwrite(tmp_path / "A.mtx", matrix_type(A), symmetry=symmetry)
    assert_array_equal(sparse.coo_array(read_matrix(tmp_path / "A.mtx")).toarray(), A)


@settings(max_examples=100)
@given(
    st.sampled_from([bool, "u1", "u4", "u8", "i2", "i8", "f4", "f8", "c16"]),
    st.sampled_from([np.array, sparse.coo_array]),
    st.sampled_from(["AUTO", "general", "symmetric", "hermitian"]),
    st.lists(st.integers(0, 3), min_size=9, max_size=9),
)
def test_reads_every_scipy_field(read_content, dtype, matrix_type, symmetry, entries):
    A, file = np.reshape(entries, (3, 3)), io.BytesIO()
    assume(dtype is not bool or symmetry != "AUTO")  # SciPy cannot write that
    A = (A + A.T).astype(dtype)
    mmwrite(file, matrix_type(A), symmetry=symmetry, comment="caf\xe9\nsecond line")
    assert_array_equal(read_content(file.getvalue()), A)


def test_duplicates_in_one_triangle_add_up(read_content):
    file = io.BytesIO()
    mmwrite(file, sparse.coo_array(([1.0, 1, 2], ([1, 1, 0], [0, 0, 1]))), symmetry="symmetric")
    assert_array_equal(read_content(file.getvalue()), [[0, 2], [2, 0]])


@pytest.mark.parametrize(
    "content",
    [
        VALID_TEXT.replace("\n", "\r\n"),
        VALID_TEXT.replace("\n", "\r"),
        VALID_TEXT.replace("\n", " \n\n"),
        VALID_TEXT.replace(" ", "\t"),
        VALID_TEXT.replace(" ", ";"),
        VALID_TEXT.replace(" ", ", "),
        VALID_TEXT.replace("e0", "D+00"),
        VALID_TEXT.replace("-1", "\u22121"),
        VALID_TEXT.replace("2.5", '"2.5" % inline'),
        VALID_TEXT.replace("2 2 3\n1 1 2.5", "2 2 4\n1 1 2\n1 1 0.5"),
        VALID_TEXT.replace("note", "caf\xe9"),
        VALID_TEXT.upper(),
        VALID_TEXT.rstrip(),
        "\ufeff" + VALID_TEXT,
        "My matrix\n\n" + VALID_TEXT,
    ],
)
def test_formatting_variants_are_accepted(read_content, content):
    assert_array_equal(read_content(content), MATRIX)


def test_gzip_and_patterns(read_content):
    assert_array_equal(read_content(gzip.compress(VALID_TEXT.encode()), "M.mtx.gz"), MATRIX)
    with pytest.raises(ValueError, match="truncated or corrupt gzip"):
        read_content(gzip.compress(VALID_TEXT.encode())[:-9], "M.mtx.gz")
    pattern = "%%MatrixMarket matrix coordinate pattern symmetric\n2 2 1\n2 1\n"
    assert_array_equal(read_content(pattern), [[0, 1], [1, 0]])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "line 1: no '%%MatrixMarket"),
        (VALID_TEXT.encode("utf-16"), "line 1.*UTF-8"),
        (VALID_TEXT.replace("note", "caf\xe9").encode("latin-1"), "line 2: .*0xe9.*as UTF-8"),
        (VALID_TEXT.replace("real", "rational"), "line 1.*'rational'"),
        ("%%MatrixMarket matrix array complex general\n2 1\n1 0\n1 2\n", "line 4: .*must be real"),
        (VALID_TEXT.replace("2.5", "2,5"), "line 4.*point for decimals.*'1 1 2,5'"),
        (VALID_TEXT.replace("2.5", "2.5x"), "line 4"),
        (VALID_TEXT.replace("-1e0", "nan"), "line 5.*finite"),
        (VALID_TEXT.replace("2 1 -1", "3 1 -1"), "line 5.*from 1"),
        (VALID_TEXT.replace("2 1 -1", "0 1 -1"), "line 5.*from 1"),
        (VALID_TEXT + "1 2 7\n", "line 7.*only 3 entries"),
        (VALID_TEXT[:-6], "line 3: expected 3 entries, but the file has 2"),
        (VALID_TEXT.replace("2 2 3\n1", "2 2\n1"), "line 3.*rows, columns and entries"),
        (VALID_TEXT.replace("2 2 3\n1", "9999999999999 2 3\n1"), "line 3.*limit"),
        ("%%MatrixMarket matrix array real general\n8000 8000\n1\n", "file has 1"),
        ("%%MatrixMarket matrix array real general\n9999 9999\n1\n", "line 2: .*exceed the limit"),
        (VALID_TEXT.replace("2 2 3\n1", "2 2 99999999\n1"), "line 3: .*exceed the limit"),
        ("%%MatrixMarket matrix array real general\n2 2\n1 2\n3 4\n", "line 3.*one number"),
        ("%%MatrixMarket matrix coordinate real symmetric\n2 2 2\n1 2 1\n2 1 1\n", "twice"),
        (VALID_TEXT.replace("general", "skew-symmetric"), "zero diagonal"),
    ],
)
def test_errors_name_the_line_and_the_cause(read_content, content, message):
    with pytest.raises(ValueError, match=message):
        read_content(content)


def test_line_numbers_are_correct_across_blocks(read_content, monkeypatch):
    monkeypatch.setattr(matrix_market, "BLOCK_SIZE", 64)
    with pytest.raises(ValueError, match="line 303"):
        read_content("%%MatrixMarket matrix array real general\n400 1\n" + "1.5\n\n" * 150 + "x\n")


@settings(max_examples=300)
@given(
    st.integers(0, len(VALID_TEXT)),
    st.integers(0, 5),
    st.binary(max_size=4) | st.text("0-9 .\n%e", max_size=4),
)
def test_random_edit_gives_matrix_or_error_with_line_number(
    read_content, index, deleted_count, inserted
):
    inserted = inserted.encode() if isinstance(inserted, str) else inserted
    try:
        outcome = read_content(
            VALID_TEXT.encode()[:index] + inserted + VALID_TEXT.encode()[index + deleted_count :]
        )
    except ValueError as error:
        outcome = str(error)
    assert ", line " in outcome if isinstance(outcome, str) else outcome.ndim == 2

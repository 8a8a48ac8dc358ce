"""Game files: Gambit's two formats, and payoff matrices."""

import re
from pathlib import Path

from ...problems.games import Game, GameTree
from ..matrix_market import read_matrix
from ..table import parse_table
from ..text import get_suffix, open_text, read_text
from .efg import read_efg
from .nfg import read_nfg
from .npy import read_npy
from .strategies import write_strategies
from .tables import build_table_game
from .tokens import TokenStream

__all__ = ["read_game", "write_strategies"]


def read_game(
    path: str | Path, *, header: bool | None = None, row_labels: bool | None = None
) -> Game | GameTree:
    """Read a Gambit .nfg or .efg file, or the row player's payoffs as .csv, .mtx or .npy.

    Args:
        path: The file. Text is UTF-8, and gzipped if the name ends in .gz.
        header: Whether a table's first row holds labels. By default it does if it holds words.
            Numbers that may be labels require this option.
        row_labels: The same, for a table's first column.

    Returns:
        A game for `solve_game`: a tree from an .efg file, and otherwise a `Game`.

    Raises:
        ValueError: If the file is malformed. The message gives the line number.

    Examples:
        >>> from pathlib import Path
        >>> import halfstep as hs
        >>> _ = Path("game.csv").write_text("2,-1\\n-1,1\\n")
        >>> round(hs.solve_game(hs.read_game("game.csv")).value, 6)
        0.2
    """
    suffix = get_suffix(path)
    if suffix in (".npy", ".mtx", ".nfg", ".efg") and (header or row_labels):
        raise ValueError(f"{path}: header and row_labels apply to tables, not to {suffix} files")
    if suffix in (".npy", ".mtx"):
        matrix = read_npy(path) if suffix == ".npy" else read_matrix(path)
        try:
            return Game(matrix)
        except (ValueError, TypeError) as error:
            raise ValueError(f"{path}: {error}") from None
    with open_text(path) as file:
        text = read_text(file)
        if suffix not in (".nfg", ".efg") and not re.match(r"\s*[NE]FG\s+\d\s", text):
            return build_table_game(parse_table(text), header, row_labels)
        tokens = TokenStream(text)
        is_tree = tokens.read_keyword("NFG", "EFG") == "EFG"
        return read_efg(tokens) if is_tree else read_nfg(tokens)

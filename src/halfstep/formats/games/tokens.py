"""What Gambit's formats share: labels in quotes, lists in braces, and numbers."""

import re
from itertools import islice

import numpy as np

from ...backend import Array
from ..table import MAX_CELLS, parse_number, parse_plain_numbers
from ..text import LineError

MAX_PLAYERS = 60
# A label that is never closed runs to the end, which keeps the scan linear.
_OPEN_LABEL = r'"(?:[^"\\]++|\\.)*+'
_TOKEN = re.compile(_OPEN_LABEL + r'(?:"|\\?\Z)|[{}]|[^\s{}",]+', re.DOTALL)
_ESCAPE = re.compile(r'\\(["\\])')


class TokenStream:
    """A file's tokens, read in order. Spaces, line ends and commas only separate them."""

    def __init__(self, text: str) -> None:
        self.text, self.position = text, 0
        # Count without storing. A token and its separator take at least two characters.
        if len(text) > 2 * MAX_CELLS and next(islice(_TOKEN.finditer(text), MAX_CELLS, None), 0):
            raise LineError(1, f"the file is over the limit of {MAX_CELLS:,} tokens")
        self.tokens: list[str] = _TOKEN.findall(text)
        if self.tokens and re.fullmatch(_OPEN_LABEL + r"\\?", self.tokens[-1], re.DOTALL):
            self.position = len(self.tokens)
            raise self.build_error("a quote here or earlier is never closed")
        self.tokens.append("")  # the end-of-file sentinel

    @property
    def remaining_count(self) -> int:
        return len(self.tokens) - 1 - self.position

    def build_error(self, cause: str) -> LineError:
        """Return an error at the line of the latest token. Lines are only counted now."""
        start = 0
        for match in islice(_TOKEN.finditer(self.text), self.position):
            start = match.start()
        return LineError(self.text.count("\n", 0, start) + 1, cause)

    def build_unexpected_error(self, expected: str, token: str) -> LineError:
        return self.build_error(
            f"expected {expected}, " + (f"got {token!r:.40}" if token else "but the file ends")
        )

    def peek_character(self) -> str:
        """Return the next token's first character."""
        return self.tokens[self.position][:1]

    def read_token(self) -> str:
        self.position += 1
        return self.tokens[self.position - 1]

    def skip_token(self, token: str) -> bool:
        """Consume the next token if it equals `token`."""
        found = self.tokens[self.position] == token
        self.position += found
        return found

    def read_keyword(self, *keywords: str) -> str:
        token = self.read_token()
        if token.upper() not in keywords:
            raise self.build_unexpected_error(" or ".join(keywords), token)
        return token.upper()

    def read_label(self, expected: str) -> str:
        token = self.read_token()
        if token[:1] != '"':
            raise self.build_unexpected_error(f"{expected} in straight double quotes", token)
        return _ESCAPE.sub(r"\1", token[1:-1]) if "\\" in token else token[1:-1]

    def read_optional_label(self) -> str:
        return self.read_label("") if self.peek_character() == '"' else ""

    def read_labels(self, expected: str) -> list[str]:
        self.read_keyword("{")
        labels = [self.read_label(expected)]
        while not self.skip_token("}"):
            labels.append(self.read_label(f"}} or {expected}"))
        return labels

    def read_integer(self, expected: str, minimum: int = 0, maximum: int = 10**18) -> int:
        token = self.read_token()
        if not (token.isdecimal() and len(token) < 20 and minimum <= int(token) <= maximum):
            limits = f"from {minimum}" + f" to {maximum}" * (maximum < 10**18)
            raise self.build_unexpected_error(f"{expected}, a whole number {limits}", token)
        return int(token)

    def read_number(self, expected: str) -> float:
        token = self.read_token()
        try:
            return parse_number(0, token)
        except LineError:
            raise self.build_unexpected_error(f"{expected}, a finite number", token) from None

    def read_numbers(self, count: int, expected: str) -> Array:
        tokens = self.tokens[self.position : self.position + count]
        if (values := parse_plain_numbers(tokens)) is None:
            return np.array([self.read_number(expected) for _ in range(count)])
        self.position += count
        return values

    def read_payoffs(self, player_count: int) -> list[float]:
        """Read the rest of a list in braces."""
        payoffs = []
        while not self.skip_token("}"):
            payoffs.append(self.read_number("} or a payoff"))
        if len(payoffs) != player_count:
            hint = "; decimals take a point, not a comma" * (len(payoffs) > player_count)
            raise self.build_error(f"expected {player_count} payoffs, got {len(payoffs)}{hint}")
        return payoffs

    def read_header(self, version: str) -> tuple[str, list[str]]:
        """Return the title and the players."""
        self.read_keyword(version)
        self.read_keyword("R", "D")
        title, players = self.read_label("the title"), self.read_labels("a player's name")
        if len(players) > MAX_PLAYERS:
            raise self.build_error(f"{len(players):,} players are over the limit of {MAX_PLAYERS}")
        return title, players

    def expect_end(self, after: str) -> None:
        if self.remaining_count:
            raise self.build_unexpected_error(
                f"the end of the file after {after}", self.read_token()
            )

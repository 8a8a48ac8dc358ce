"""The names of a TNTP net file's columns, from the comment above its links."""

import re
from collections.abc import Sequence

from ..text import LineError
from .columns import find_column_name, parse_heading
from .links import LINK_ALIASES

STANDARD_COLUMNS = (
    "from",
    "to",
    "capacity",
    "length",
    "free_flow_time",
    "b",
    "power",
    "speed",
    "toll",
    "link_type",
)
MIN_FIELD_COUNT = 7  # without a header, the columns up to power
_ALIASES = {name: LINK_ALIASES.get(name, "") for name in STANDARD_COLUMNS}
_ALIASES |= {"from": "init " + _ALIASES["from"], "to": "term " + _ALIASES["to"]}
_ALIASES |= {"speed": "speedlimit", "link_type": "type"}
_MAX_NAME_WORDS = 4  # "free flow travel time"
_MAX_HEADER_LENGTH = 2000


def find_column_names(comments: Sequence[tuple[int, str]], field_count: int) -> list[str]:
    """Return a name for each field: from the last comment that is a header, or the standard's."""
    standard = [*STANDARD_COLUMNS, *(f"field {k}" for k in range(11, field_count + 1))]
    for line, text in reversed(comments):
        names = _split_header(text[:_MAX_HEADER_LENGTH], field_count)
        known = [name for name in names if name in _ALIASES]
        if not ({"from", "to"} <= set(known) and len(set(known)) > max(3, len(names) / 2)):
            continue
        # An unknown heading in a mandatory position stands for that column, unless another does.
        for k, name in enumerate(standard[: min(MIN_FIELD_COUNT, len(names))]):
            names[k] = names[k] if names[k] in _ALIASES or name in known else name
        if len(names) != field_count:
            if all(a == b for a, b in zip(names, STANDARD_COLUMNS, strict=False)):
                break
            cause = f"the header names {len(names)} columns, but a link has {field_count} fields"
            raise LineError(line, cause)
        for name in STANDARD_COLUMNS:
            count = names.count(name)
            if count > 1 or (not count and name in ("capacity", "free_flow_time")):
                raise LineError(line, f"the header must name {name} once, got {text!r:.100}")
        return names
    return standard[: max(field_count, MIN_FIELD_COUNT)]


def _split_header(text: str, field_count: int) -> list[str]:
    """Split at separators or, failing that, at the spaces that are not inside a known name."""
    text = re.sub(r"[(\[][^()\[\]]*[)\]]|[\"~]", " ", text)  # units, quotes and comment marks
    cells = [cell for cell in map(str.strip, re.split("[\t,;]", text)) if cell]
    if len(cells) == field_count:
        return [_find_name(cell) or cell for cell in cells]
    words, names = " ".join(cells).split(), []
    while words:
        counts = range(min(_MAX_NAME_WORDS, len(words)), 1, -1)
        count = next((k for k in counts if _find_name(" ".join(words[:k]))), 1)
        heading, words = " ".join(words[:count]), words[count:]
        names.append(_find_name(heading) or heading)
    return names


def _find_name(heading: str) -> str | None:
    match = find_column_name(parse_heading(heading).key, _ALIASES)
    return match[0] if match else None

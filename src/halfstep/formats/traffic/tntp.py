"""The TNTP format of Transportation Networks for Research."""

import csv
import math
import re
from array import array
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from ...backend import Array
from ...problems.traffic import Network
from ..table import parse_number, parse_plain_numbers
from ..text import LineError, get_suffix, locate_line_errors, open_text
from .columns import describe_unused_columns
from .demand import read_demand, reject_omx_options, resolve_nodes
from .messages import locate_entry_errors, locate_notes, require_toll_factor
from .nodes import add_coordinates, read_nodes
from .tntp_header import MIN_FIELD_COUNT, STANDARD_COLUMNS, find_column_names

_USED_COLUMNS = ("from", "to", "capacity", "length", "free_flow_time", "b", "power", "toll")
_MAX_NODE = 10**15  # float64 represents every smaller integer
_MAX_HEADER_COMMENTS = 1000  # that are searched for the column names
_PADDING = ' \t\r\n\xa0",;'  # includes the quotes and separators that spreadsheets add
_METADATA = re.compile(r"<([^<>]*)>(.*)")
_ORIGIN = re.compile(r"origin[\s:;]*+(\d{1,15})\b[\s:;]*+", re.IGNORECASE)
_ENTRIES = re.compile(r"(?:\d{1,15}[\s;]*+:[\s;]*+[^\s:;_]++[\s;]*+)*+")
# A comma between digits may be a decimal mark.
_SEPARATOR_OR_QUOTE = re.compile(r'"|(?<!\d),|,(?!\d)')


def read_tntp(
    net: str | Path,
    trips: str | Path,
    nodes: str | Path | None = None,
    *,
    toll_factor: float | None = None,
    distance_factor: float | None = None,
    matrix: str | None = None,
    lookup: str | None = None,
) -> Network:
    """Read a road network from TNTP files, gzipped or not.

    Most published networks state the two factors only in their README, as Chicago-Sketch does with
    0.02 and 0.04.

    Args:
        net: The file of links.
        trips: The file of demand, in TNTP or OMX format.
        nodes: The file of node coordinates, for maps.
        toll_factor: The time that one unit of toll is worth, by default the net file's
            `<TOLL FACTOR>`. Without either, a link with a toll is an error.
        distance_factor: The time that one unit of length is worth, by default the net file's
            `<DISTANCE FACTOR>`, or else 0.
        matrix: The name of the demand matrix, in an OMX file that has several.
        lookup: The name of the zone numbers, in an OMX file that has several.

    Returns:
        The network. Its `notes` list the unused columns and the assumed defaults.

    Examples:
        >>> from pathlib import Path
        >>> import halfstep as hs
        >>> _ = Path("net.tntp").write_text('''
        ... <NUMBER OF ZONES> 2
        ... <NUMBER OF NODES> 2
        ... <NUMBER OF LINKS> 1
        ... <END OF METADATA>
        ... ~ init_node term_node capacity length free_flow_time b power ;
        ... 1 2 500 6 10 0.15 4 ;
        ... ''')
        >>> _ = Path("trips.tntp").write_text('''
        ... <NUMBER OF ZONES> 2
        ... <TOTAL OD FLOW> 300
        ... <END OF METADATA>
        ... Origin 1
        ... 2 : 300;
        ... ''')
        >>> hs.read_tntp("net.tntp", "trips.tntp")
        Network(2 nodes, 1 link, 300 trips)
    """
    with open_text(net) as file:
        tntp_file = _TntpFile(file)
        links, link_lines, notes = _read_links(tntp_file)
        tails, heads = links.pop("from"), links.pop("to")
        linked_nodes = np.union1d(tails, heads)
        has_sparse_numbers = linked_nodes[-1] > tntp_file.parse_count("NUMBER OF NODES")
        zone_count, first_through_node = tntp_file.parse_count("NUMBER OF ZONES"), 1
        if "FIRST THRU NODE" in tntp_file.metadata:
            first_through_node = tntp_file.parse_count("FIRST THRU NODE")
        else:
            notes.append("assumed <FIRST THRU NODE> 1, so routes may pass through zones")
        if toll_factor is None and "TOLL FACTOR" in tntp_file.metadata:
            toll_factor = tntp_file.parse_value("TOLL FACTOR")
        if distance_factor is None and "DISTANCE FACTOR" in tntp_file.metadata:
            distance_factor = tntp_file.parse_value("DISTANCE FACTOR")
        if distance_factor is None:
            notes.append("assumed distance_factor = 0")
    notes = locate_notes(net, notes)
    if get_suffix(trips) == ".omx":
        table = read_demand(trips, matrix, lookup)
        with locate_line_errors(trips):
            demand, trip_lines = (*resolve_nodes(table, True, {}), table.trips), table.lines
        notes += locate_notes(trips, table.notes)
    else:
        reject_omx_options(trips, matrix, lookup)
        with open_text(trips) as file:
            demand, trip_lines = _read_trips(_TntpFile(file), zone_count, has_sparse_numbers)
    with locate_entry_errors(link=(net, link_lines), trip=(trips, trip_lines)):
        network = Network(
            tails,
            heads,
            demand,
            no_through=linked_nodes[linked_nodes < first_through_node],
            toll_factor=0.0 if toll_factor is None else toll_factor,
            distance_factor=0.0 if distance_factor is None else distance_factor,
            notes=notes,
            **links,
        )
    require_toll_factor(net, network, toll_factor)
    if nodes is None:
        return network
    return add_coordinates(network, read_nodes(nodes, True, get_suffix(nodes) != ".csv"))


class _TntpFile:
    """A file's metadata, and the numbered lines after it that are not blank or comments."""

    def __init__(self, file: TextIO) -> None:
        self.comments: list[tuple[int, str]] = []
        self.lines = _skip_comments(file, self.comments)
        self.metadata: dict[str, tuple[int, str]] = {}
        for line, text in self.lines:
            if match := _METADATA.match(text):
                key = " ".join(re.findall("[A-Z]+", match[1].upper())).replace("THROUGH", "THRU")
                self.metadata_end_line = line
                if key == "END OF METADATA":
                    return
                value = match[2].partition("~")[0].strip(_PADDING)
                if self.metadata.setdefault(key, (line, value))[1] != value:
                    raise LineError(line, f"<{key:.40}> is given twice, with different values")
        raise LineError(1, "no <END OF METADATA>; is this TNTP text in UTF-8?")

    def parse_value(self, key: str) -> float:
        if key not in self.metadata:
            raise LineError(
                self.metadata_end_line, f"the metadata lack <{key}>; are net and trips swapped?"
            )
        line, text = self.metadata[key]
        if (value := parse_number(line, text)) < 0:
            raise LineError(line, f"<{key}> must not be negative, got {text:.40}")
        return value

    def parse_count(self, key: str) -> int:
        if not ((value := self.parse_value(key)).is_integer() and value < _MAX_NODE):
            raise LineError(self.metadata[key][0], f"<{key}> must be an integer, got {value}")
        return int(value)

    def create_mismatch_error(self, key: str, actual: str) -> LineError:
        line, text = self.metadata[key]
        return LineError(line, f"<{key}> is {text:.40}, but {actual}")

    def check_numbers(self, key: str, values: Array, lines: Array, allow_sparse: bool) -> None:
        """Require integers from 1 to the metadata value `key`, or at most as many sparse ones."""
        limit = self.parse_count(key)
        is_sparse = allow_sparse and len(np.unique(values)) <= limit
        is_invalid = (
            (values < 1) | (values > (_MAX_NODE if is_sparse else limit)) | (values % 1 != 0)
        )
        for index in np.flatnonzero(is_invalid):
            cause = f"expected an integer from 1 to {limit}, the <{key}>; got {values[index]:g}"
            raise LineError(lines[index], cause)


def _skip_comments(file: TextIO, comments: list[tuple[int, str]]) -> Iterator[tuple[int, str]]:
    """Yield the numbered lines that hold data, and append the first comments to `comments`."""
    for line, raw_text in enumerate(file, 1):
        if text := raw_text.strip(_PADDING):
            if text[0] not in "~#":
                yield line, text
            elif len(comments) < _MAX_HEADER_COMMENTS:
                comments.append((line, text[1:]))


def _read_links(tntp_file: _TntpFile) -> tuple[dict[str, Any], Array, list[str]]:
    """Return the columns that affect the costs, each link's line, and notes."""
    declared_count = tntp_file.parse_count("NUMBER OF LINKS")
    if tntp_file.parse_count("NUMBER OF ZONES") > tntp_file.parse_count("NUMBER OF NODES"):
        raise tntp_file.create_mismatch_error("NUMBER OF ZONES", "there are fewer nodes")
    rows: list[list[str]] = []
    lines: list[int] = []
    for line, text in tntp_file.lines:
        fields = _split_link_fields(text.partition("~")[0].rstrip(_PADDING))
        if not rows:
            names = find_column_names(tntp_file.comments, len(fields))
        if len(fields) != len(names):
            expected = ", ".join(STANDARD_COLUMNS)
            expected = f"{len(names)} fields as on line {lines[0]}" if lines else expected
            raise LineError(line, f"expected {expected}; got {len(fields)} in {text!r:.60}")
        rows.append(fields)
        lines.append(line)
    if len(rows) != declared_count or not rows:
        raise tntp_file.create_mismatch_error(
            "NUMBER OF LINKS", f"the file has {len(rows) or 'no'} links"
        )
    columns = {}
    for index, name in enumerate(names):
        if name in _USED_COLUMNS:
            cells = [fields[index] for fields in rows]
            values = parse_plain_numbers(cells)
            columns[name] = (
                np.array([*map(parse_number, lines, cells)]) if values is None else values
            )
    ends = np.column_stack([columns["from"], columns["to"]]).ravel()
    tntp_file.check_numbers("NUMBER OF NODES", ends, np.repeat(lines, 2), allow_sparse=True)
    notes = [f"assumed {k} = {getattr(Network, k):g}" for k in ("b", "power") if k not in columns]
    notes += describe_unused_columns([name for name in names if name not in _USED_COLUMNS])
    return columns, lines, notes


def _split_link_fields(text: str) -> list[str]:
    fields = text.replace(";", " ").replace('"', " ").split()
    if "," not in text:
        return fields
    if len(fields) >= MIN_FIELD_COUNT:  # a comma inside a field is then a decimal mark, an error
        return [field.strip(",") for field in fields if field != ","]
    return next(csv.reader([text[:10_000]]))


def _read_trips(
    tntp_file: _TntpFile, zone_count: int, has_sparse_numbers: bool
) -> tuple[tuple[Array, Array, Array], Array]:
    if tntp_file.parse_count("NUMBER OF ZONES") != zone_count:
        raise tntp_file.create_mismatch_error("NUMBER OF ZONES", f"the net file has {zone_count}")
    values, rows, origin = array("d"), [], None
    for line, text in tntp_file.lines:
        if "," in text or '"' in text or "~" in text:
            text = _SEPARATOR_OR_QUOTE.sub(" ", text.partition("~")[0])
        if match := _ORIGIN.match(text):
            origin, text = int(match[1]), text[match.end() :]
            tntp_file.check_numbers(
                "NUMBER OF ZONES", np.array([origin]), [line], has_sparse_numbers
            )
        if origin is None or not _ENTRIES.fullmatch(text):
            expected = "'Origin 1'" if origin is None else "entries such as '2 : 100.0;'"
            raise LineError(line, f"expected {expected}, got {text!r:.60}")
        fields = text.replace(":", " ").replace(";", " ").split()
        try:
            values.extend(map(float, fields))
        except ValueError:
            cause = f"expected numbers with a point for decimals, got {text!r:.60}"
            raise LineError(line, cause) from None
        rows.append((origin, line, len(fields) // 2))
    table = np.array(rows, int).reshape(-1, 3)
    origins, lines = table[:, :2].T.repeat(table[:, 2], axis=1)
    destinations, trips = np.array(values).reshape(-1, 2).T
    tntp_file.check_numbers("NUMBER OF ZONES", destinations, lines, has_sparse_numbers)
    # Invalid entries are reported later, with their own lines.
    if "TOTAL OD FLOW" in tntp_file.metadata and ((trips >= 0) & (trips < math.inf)).all():
        _check_total(tntp_file, sum(trips.tolist()))
    return (origins, destinations, trips), lines


def _check_total(tntp_file: _TntpFile, total: float) -> None:
    """Allow for the digits that the header shows, and for entries rounded after the sum."""
    declared = tntp_file.parse_value("TOTAL OD FLOW")
    digits = re.sub(r"\D", "", tntp_file.metadata["TOTAL OD FLOW"][1].lower().partition("e")[0])
    digit_count = min(len(digits.lstrip("0")), 17)
    rounding_error = declared and 5 * 10.0 ** (math.floor(math.log10(declared)) - digit_count)
    if abs(total - declared) > rounding_error + 1e-6 * declared:
        raise tntp_file.create_mismatch_error(
            "TOTAL OD FLOW", f"the entries add up to {total:.12g}"
        )

"""Link tables: the plain one, and those of GMNS and AequilibraE."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...backend import Array
from ...problems.traffic import Network
from ...problems.traffic.validation import format_count
from ..text import LineError, locate_line_errors
from .columns import (
    BOOLEANS,
    DIRECTION_SUFFIXES,
    INTEGER,
    MISSING_VALUES,
    Columns,
    build_empty_cell_error,
    read_table,
)
from .units import compute_time_factor, get_minutes

LINK_ALIASES = {
    "from": "fromnode fromnodeid tail tailnode initnode anode | source start",
    "to": "tonode tonodeid head headnode termnode bnode | target end",
    "free_flow_time": "freeflowtraveltime fft fftt fftime ftime t0 vdffftt vdffftt1 "
    "| time traveltime",
    "capacity": "cap",
    "link_capacity": "totalcapacity vdfcap vdfcap1",
    "lane_capacity": "capacityperlane capperlane",
    "lanes": "numlanes numberoflanes lanecount",
    "b": "alpha alpha1 vdfalpha vdfalpha1 bpralpha",
    "power": "beta beta1 vdfbeta vdfbeta1 bprbeta bprpower",
    "length": "| distance dist",
    "free_speed": "freeflowspeed ffspeed ffs | speed speedlimit",
    "toll": "vdftoll vdftoll1 | fixedcost",
    "directed": "isdirected oneway isoneway",
    "two_way": "istwoway bidirectional isbidirectional",
    "direction": "dir",
    "allowed_uses": "alloweduse vdfalloweduses1",
    "modes": "",
    "preload": "vdfpreload vdfpreload1 backgroundflow",
    "vdf_plf": "vdfplf1 vdfphf vdfphf1",
    "vdf_penalty": "vdfpenalty1",
}
# An unknown heading that contains a pattern is rejected, unless its parameters all have columns.
_KEYWORDS = {
    "^a$": ("b", "power"),  # of the form a * (flow / capacity)**b
    "alpha|bpr": ("b",),
    "beta|exponent|^n$": ("power",),
    "toll": ("toll",),
    "(free|^ff|^uncongested).*time": ("free_flow_time",),
}
# Columns that would change the costs, with the value at which they do not.
_UNSUPPORTED = {"preload": 0, "vdf_plf": 1, "vdf_penalty": 0}
_DIRECTIONS = {"1": 1, "1.0": 1, "0": 0, "0.0": 0, "-1": -1, "-1.0": -1, "\u22121": -1}
_MOTOR_USES = frozenset(["all", "auto"])  # GMNS's groups that contain every motor vehicle
_CAR_USES = frozenset(["car", "cars", "sov", "drive", "c"])


class Links(NamedTuple):
    """Directed links. `columns` holds keyword arguments of `Network`."""

    tails: Array
    heads: Array
    columns: dict[str, Array]
    lines: Array
    is_banned: dict[str, Array]  # for each class


class LinkTable:
    """The rows of a table, each of which is a link in no, one or both directions."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.columns = columns = Columns(read_table(path), LINK_ALIASES)
        self.is_gmns = columns.get_heading("from").key == "fromnodeid"
        # Both specifications have optional fields. In a plain table an empty cell is an omission.
        self.allows_missing = self.is_gmns or "direction" in columns
        required = ["from", "to"]
        if not (
            columns.has_column("free_flow_time")
            or (columns.has_column("length") and columns.has_column("free_speed"))
        ):
            required.append("free_flow_time")
        if not any(map(columns.has_column, ("capacity", "link_capacity", "lane_capacity"))):
            required.append("capacity")
        hint = " (length and free_speed can replace free_flow_time)"
        columns.check_header(required, hint * ("free_flow_time" in required))
        for pattern, names in _KEYWORDS.items():
            if not all(map(columns.has_primary_column, names)):
                for index in columns.find_unknown_columns(pattern):
                    raise columns.build_rename_error(index, " or ".join(names))
        cells = columns.get_cells("from") + columns.get_cells("to")
        self.has_integer_nodes = all(INTEGER.fullmatch(cell) for cell in cells if cell)
        self.ends = np.array([columns.parse_nodes(k, self.has_integer_nodes) for k in required[:2]])
        if not self.has_integer_nodes:
            self._reject_spelling_variants()

    def build_links(self, class_names: Sequence[str]) -> Links:
        """Return the links in the order of their rows, followed by the reverse of two-way rows."""
        direction, is_open = self._parse_directions(), self._find_open_rows(class_names)
        self._reject_repeated_directions(direction == 0)
        rows = np.r_[np.arange(len(direction)), np.flatnonzero(direction == 0)]
        is_reversed = np.r_[direction < 0, np.ones(len(rows) - len(direction), bool)]
        is_kept = np.any(list(is_open.values()), axis=0)[rows]
        is_kept &= self._parse_values("lanes", rows, is_reversed) != 0
        if not is_kept.any():
            cause = "no link is open to cars; check lanes, allowed_uses and modes"
            raise LineError(self.columns.header.line, cause)
        if closed_count := int((~is_kept).sum()):
            self._add_note(f"left out {format_count(closed_count, 'link')} that no vehicle may use")
        if reverse_count := int(is_kept[len(direction) :].sum()):
            links = format_count(reverse_count, "two-way link")
            self._add_note(f"appended the reverse direction of {links}")
        rows, is_reversed = rows[is_kept], is_reversed[is_kept]
        return Links(
            self.ends[is_reversed.astype(int), rows],
            self.ends[1 - is_reversed, rows],
            self._build_columns(rows, is_reversed),
            np.array(self.columns.lines)[rows],
            {name: ~mask[rows] for name, mask in is_open.items()},
        )

    def _add_note(self, note: str) -> None:
        self.columns.assumptions.append(note)

    def _get_unit(self, name: str) -> str:
        units = {self.columns.get_heading(name + suffix).unit for suffix in DIRECTION_SUFFIXES}
        if len(units := units - {""}) > 1:
            raise LineError(self.columns.header.line, f"the columns for {name} differ in units")
        return units.pop() if units else ""

    def _parse_values(self, name: str, rows: Array, is_reversed: Array) -> Array:
        """Return each link's value, from its direction's column if there is one. NaN is missing."""
        values = np.full(len(rows), np.nan)
        for suffix, is_selected in ("", True), ("_ab", ~is_reversed), ("_ba", is_reversed):
            if name + suffix in self.columns:
                allow_missing = self.allows_missing or bool(suffix)
                column = self.columns.parse_numbers(name + suffix, allow_missing)[rows]
                values = np.where(is_selected & ~np.isnan(column), column, values)
        return values

    def _build_columns(self, rows: Array, is_reversed: Array) -> dict[str, Array]:
        def parse_values(name: str) -> Array:
            return self._parse_values(name, rows, is_reversed)

        for name, neutral_value in _UNSUPPORTED.items():
            for row in rows[abs(parse_values(name) - neutral_value) > 0]:
                cause = f"{name} other than {neutral_value} is not supported"
                remedy = "include it in the other columns, and remove it"
                raise LineError(self.columns.lines[row], f"{cause}; {remedy}")
        values = {name: parse_values(name) for name in ("free_flow_time", "b", "power", "toll")}
        values |= {"length": parse_values("length"), "capacity": parse_values("link_capacity")}
        with np.errstate(all="ignore"):  # `Network` rejects the values that are not finite
            if (is_missing := np.isnan(values["capacity"])).any():
                capacity = self._compute_capacities(rows[is_missing], is_reversed[is_missing])
                values["capacity"][is_missing] = capacity
            if (is_missing := np.isnan(values["free_flow_time"])).any() and self.columns.has_column(
                "free_speed"
            ):
                length, speed = values["length"], parse_values("free_speed")
                for row in rows[is_missing & (length > 0) & ~(speed > 0)]:
                    raise LineError(self.columns.lines[row], "free_speed must be a positive number")
                times = self._compute_time_factor() * np.where(length == 0, 0, length / speed)
                values["free_flow_time"][is_missing] = times[is_missing]
        for name in ("free_flow_time", "capacity"):
            for row in rows[np.isnan(values[name])]:
                raise build_empty_cell_error(self.columns.lines[row], name)
        for name in ("b", "power", "length", "toll"):
            if self.columns.has_column(name) or name in ("b", "power"):
                values[name] = self._fill_missing(name, values[name], getattr(Network, name))
            else:
                del values[name]
        return values

    def _fill_missing(self, name: str, values: Array, default: float) -> Array:
        if missing_count := (is_missing := np.isnan(values)).sum():
            self._add_note(
                f"assumed {name} = {default:g} for {format_count(missing_count, 'link')}"
            )
        return np.where(is_missing, default, values)

    def _compute_capacities(self, rows: Array, is_reversed: Array) -> Array:
        name = "capacity" if self.columns.has_column("capacity") else "lane_capacity"
        capacity = self._parse_values(name, rows, is_reversed)
        lanes = self._parse_values("lanes", rows, is_reversed)
        unit = self._get_unit(name)
        if name == "lane_capacity" or self.is_gmns or re.search(r"lane|\bln\b|pl$", unit):
            self._add_note("capacity is for each lane")
            return capacity * self._fill_missing("lanes", lanes, 1)
        if (lanes > 1).any():
            if "capacity" in self.columns and self.columns.get_heading("from").key != "anode":
                cause = "capacity may be for one lane or for all lanes"
                remedy = "name the column lane_capacity or link_capacity"
                raise LineError(self.columns.header.line, f"{cause}; {remedy}")
            self._add_note("capacity is for all lanes together, as in AequilibraE")
        return capacity

    def _compute_time_factor(self) -> float:
        units = {"long_length": self._get_unit("length"), "speed": self._get_unit("free_speed")}
        if "free_speed_ab" in self.columns and self.columns.get_heading("length").key == "distance":
            units["long_length"] = units["long_length"] or "m"  # as AequilibraE defines it
        source = self.path
        if self.is_gmns and (config_path := self.path.with_name("config.csv")).is_file():
            source = config_path
            with locate_line_errors(source):
                config = Columns(read_table(source), dict.fromkeys(units, ""))
                if not config.indices:
                    raise LineError(config.header.line, "expected long_length and speed, the units")
            for name in (name for name in units if name in config):
                units[name] = units[name] or config.get_cells(name)[0].lower()
        with locate_line_errors(source):
            factor, description = compute_time_factor(*units.values())
        time_unit = self._get_unit("free_flow_time") or "minutes"  # of the rows that have a time
        self._add_note(f"free_flow_time is length / free_speed in {time_unit}, {description}")
        return factor / get_minutes(time_unit)

    def _parse_directions(self) -> Array:
        """Return 1 for each row that is one-way, -1 if it is reversed, and 0 if it is two-way."""
        columns = self.columns
        if "direction" in columns:
            return columns.parse_choices("direction", _DIRECTIONS, "1, -1 or 0 (two-way)")
        if "directed" in columns:
            return columns.parse_choices("directed", BOOLEANS, "true or false")
        if "two_way" in columns:
            return 1 - columns.parse_choices("two_way", BOOLEANS, "true or false")
        if any(name.endswith("_ba") for name in columns.indices):
            cause = "columns for the direction BA require a column named direction"
            raise LineError(columns.header.line, f"{cause}, with 1, -1 or 0 (two-way)")
        self._add_note("assumed that each row is a one-way link")
        return np.ones(len(columns.rows), int)

    def _find_open_rows(self, class_names: Sequence[str]) -> dict[str, Array]:
        """Return the rows that each class may use. A class that no row names counts as cars."""
        name = "allowed_uses" if "allowed_uses" in self.columns else "modes"
        if name not in self.columns:
            return dict.fromkeys(class_names, np.ones(len(self.columns.rows), bool))
        cells = self.columns.get_cells(name)
        # AequilibraE concatenates one letter for each mode.
        has_letters = name == "modes" and self.columns.get_heading("from").key == "anode"
        uses = {
            cell: set(cell) if has_letters else set(re.findall(r"[^\s,;|]+", cell.lower()))
            for cell in set(cells) - MISSING_VALUES
        }
        listed, is_open = set[str]().union(*uses.values()), {}
        for class_name in class_names:
            own_uses = listed & {class_name, class_name.lower()}
            if not own_uses:
                vehicles = f"class {class_name!r:.40}" if class_name else "the demand"
                self._add_note(f"assumed that {vehicles} uses the links that {name} opens to cars")
            allowed = _MOTOR_USES | (own_uses or _CAR_USES)
            closed = {cell for cell, cell_uses in uses.items() if not cell_uses & allowed}
            is_open[class_name] = np.array([cell not in closed for cell in cells])
        return is_open

    def _reject_repeated_directions(self, is_two_way: Array) -> None:
        """Reject a table with a row for each direction of every two-way road, as from OSMnx."""
        roads = {(tail, head) for tail, head in self.ends.T[is_two_way].tolist() if tail != head}
        if roads and all((head, tail) in roads for tail, head in roads):
            cause = "every two-way row has a reverse row, so each link would be read twice"
            remedy = "remove those rows, or the column that makes them two-way"
            raise LineError(self.columns.lines[is_two_way.argmax()], f"{cause}; {remedy}")

    def _reject_spelling_variants(self) -> None:
        """Reject names that differ only in case or spacing, which would silently be two nodes."""
        first_seen: dict[str, str] = {}
        for line, *names in zip(self.columns.lines, *self.ends.tolist(), strict=True):
            for name in names:
                key = " ".join(name.casefold().split())
                if (other := first_seen.setdefault(key, name)) != name:
                    cause = f"are {name!r:.40} and {other!r:.40} one node?"
                    raise LineError(line, f"{cause} Use one spelling, or rename")

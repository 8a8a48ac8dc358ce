"""Match pandas objects by their labels, without importing pandas."""

import sys
from typing import Any

type Labels = tuple[Any, ...]  # a pandas Index for each axis; empty for an array without labels


def get_labels(value: Any) -> Labels:
    pandas = sys.modules.get("pandas")
    is_labeled = pandas is not None and isinstance(value, pandas.Series | pandas.DataFrame)
    return tuple(value.axes) if is_labeled else ()


def attach_labels(array: Any, labels: Labels) -> Any:
    if not labels:
        return array
    pandas = sys.modules["pandas"]
    return (pandas.Series if len(labels) == 1 else pandas.DataFrame)(array, *labels)


def build_index(labels: Any) -> Any:
    return sys.modules["pandas"].Index(labels)


def is_default_index(index: Any) -> bool:
    """Whether the labels are 0, 1, 2, ..., which pandas assigns where there are none."""
    return bool(index.equals(sys.modules["pandas"].RangeIndex(len(index))))


def align_labels(name: str, value: Any, expected: Labels, source: str) -> Any:
    """Return `value` in the order of the labels `expected`, which are those of `source`.

    Trailing axes are matched, as in broadcasting. An array without labels is returned as it is.
    """
    labels = get_labels(value)
    for axis in range(-min(len(labels), len(expected)), 0):
        if (order := _find_order(name, labels[axis], expected[axis], source)) is not None:
            value = value.take(order, axis=axis + len(labels))
    return value


def require_labels(name: str, labels: Labels, expected: Labels, source: str) -> None:
    """Raise a ValueError unless the labels of the trailing axes are already aligned."""
    for index, expected_index in zip(reversed(labels), reversed(expected), strict=False):
        if _find_order(name, index, expected_index, source) is not None:
            raise ValueError(
                f"{name} has the labels {_format_labels(index)}, but {source} has them in the "
                f"order {_format_labels(expected_index)}; reindex one of them"
            )


def _find_order(name: str, index: Any, expected: Any, source: str) -> list[int] | None:
    """Return the position in `index` of each expected label, or None to match by position."""
    if index is expected or len(index) != len(expected) or index.equals(expected):
        return None  # the caller checks the shape
    # Compare as text: a table from a CSV file has the row 1 and the column "1".
    names, expected_names = list(map(str, index)), list(map(str, expected))
    if names == expected_names:
        return None
    positions = {label: k for k, label in enumerate(names)}
    if len(positions) == len(names) and positions.keys() == set(expected_names):
        return [positions[label] for label in expected_names]
    if is_default_index(index) or is_default_index(expected):
        return None
    raise ValueError(
        f"{name} has the labels {_format_labels(index)}, but {source} has "
        f"{_format_labels(expected)}; use the same distinct labels, or .to_numpy() to match by "
        "position"
    )


def _format_labels(index: Any) -> str:
    return f"{index[:8].tolist()!r:.100}" + " ..." * (len(index) > 8)

"""What a solve returns."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from ..backend import Array, Tree, is_traced, pytrees
from .status import Reason, Status, get_message, get_status

HISTORY = np.dtype([("iterations", int), ("calls", int), ("residual", float)])


class History(NamedTuple):
    """The columns of `Result.history`, for JAX, which has no record arrays."""

    iterations: Array
    calls: Array
    residual: Array


class Scales(NamedTuple):
    """What a warm start carries over, besides the point."""

    step_size: float | None
    start_size: float
    x_scale: float | None
    units: Array = None  # of the default method's steps, packed; None if all are 1


class Progress(NamedTuple):
    """What a callback sees after each iteration."""

    x: Tree  # the point that the solve would return now
    residual: float  # an estimate that costs no operator call
    iterations: int
    calls: int


@dataclass(frozen=True, repr=False, eq=False)
class Result:
    """The outcome of a solve.

    It is a JAX pytree, as is every subclass. Under `jax.jit` and `jax.vmap` its numbers, `status`
    and `success` among them, are arrays.

    Attributes:
        x: The answer, in the domain, with the type, structure, dtype and device of x0.
        status: Why the solve ended.
        message: The cause and the remedy, in words.
        residual: A bound on the length of the shortest vector in V(x) + N(x), in V's units.
            NaN if it could not be measured.
        threshold: atol + tol * scale, with the scale measured at x.
        error_estimate: The estimated relative error of x that `success` rests on. NaN where
            none applies.
        calls: Every operator call made, those of certificates included.
        iterations: The steps that the method took.
        point: Which point x is: "last", "best", "average" or "base_average".
        history: A record array of `iterations`, `calls` and estimated `residual`, at
            geometrically spaced iterations.
        multipliers: One array for each constraint; empty when there are none.
    """

    x: Tree
    status: Status
    message: str
    residual: float
    threshold: float
    calls: int
    iterations: int
    point: str
    history: Any
    scales: Scales
    multipliers: list[Array] = field(default_factory=list)
    error_estimate: float = math.nan
    _reason: Any = None  # of a traced solve, from which its message is made

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        pytrees.register_dataclass(cls, _to_columns)
        return super().__new__(cls)

    @property
    def success(self) -> bool:
        """Whether x passed the termination tests, which implies residual <= threshold."""
        return self.status == Status.CONVERGED

    def summary(self) -> dict[str, Any]:
        """Return the rows of the `repr` that show the answer. Richer results replace them."""
        return {"x": self.x, "point": self.point}

    def __repr__(self) -> str:
        threshold = _format_number(self.threshold)
        threshold = "" if threshold == "nan" else f" (threshold {threshold})"
        rows = {
            "success": self.success,
            "status": self.status,
            "message": self.message,
            **self.summary(),
            "residual": _format_number(self.residual) + threshold,
            "error_estimate": _format_number(self.error_estimate),
            "iterations": self.iterations,
            "calls": self.calls,
        }
        if rows["error_estimate"] == "nan":
            del rows["error_estimate"]
        width = max(map(len, rows))
        return "\n".join(
            f"{name:>{width}}: {_format_value(value, width)}" for name, value in rows.items()
        )


def _read_message(result: Result) -> str:
    """A traced solve leaves its message empty, so it is built from the status when it is read."""
    message: str = vars(result)["message"]
    if message or is_traced(result.status):
        return message
    reasons = np.asarray(result.status)
    if result._reason is not None:  # a later check may have changed the status
        reasons = np.where(
            get_status(np.asarray(result._reason)) == reasons, result._reason, reasons
        )
    codes, counts = np.unique(reasons, return_counts=True)
    if reasons.ndim == 0:
        return get_message(Reason(codes[0]))
    return " ".join(
        f"{count} of {counts.sum()} {Status(get_status(code))}: {get_message(Reason(code))}"
        for code, count in zip(codes, counts, strict=True)
    )


Result.message = property(  # type: ignore[assignment]
    _read_message, lambda result, text: vars(result).update(message=text)
)


def _to_columns(value: Any) -> Any:
    is_history = isinstance(value, np.recarray)
    return History(*(value[name] for name in History._fields)) if is_history else value


def _format_number(value: Any) -> str:
    is_number = getattr(value, "ndim", 0) == 0 and not is_traced(value)
    return f"{float(value):.3g}" if is_number else _format_value(value, 0)


def _format_value(value: Any, indent: int) -> str:
    with np.printoptions(threshold=12, edgeitems=3, linewidth=88):
        text = str(value) if isinstance(value, str | int | float) else repr(value)
    text = text.replace("\n", "\n" + " " * (indent + 2))
    return text if len(text) < 3000 else text[:3000] + " ..."

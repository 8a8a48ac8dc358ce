"""Validation of scalar arguments. Every range check rejects NaN."""

import math
from typing import Any


def require_number(name: str, value: Any) -> float:
    """Return a real scalar of any array library as a float."""
    if isinstance(value, str | bytes | bool | complex) or getattr(value, "ndim", 0) > 0:
        raise TypeError(f"{name} must be a real number, got {value!r}")
    try:
        return float(value)
    except TypeError:
        raise TypeError(f"{name} must be a real number, got {value!r}") from None


def require_positive(name: str, value: Any) -> float:
    result = require_number(name, value)
    if not 0 < result < math.inf:
        raise ValueError(f"{name} must be positive and finite, got {value!r}")
    return result


def require_non_negative(name: str, value: Any) -> float:
    result = require_number(name, value)
    if not 0 <= result < math.inf:
        raise ValueError(f"{name} must be zero or positive, and finite, got {value!r}")
    return result


def require_integer(name: str, value: Any, minimum: int) -> int:
    """Return an integer, which may be written as a float such as 1e6."""
    result = require_number(name, value)
    if not (result >= minimum and result.is_integer()):
        raise ValueError(f"{name} must be a whole number, at least {minimum}, got {value!r}")
    return int(result)


def require_fraction(name: str, value: Any) -> float:
    result = require_number(name, value)
    if not 0 <= result < 1:
        raise ValueError(f"{name} must be at least 0 and below 1, got {value!r}")
    return result


def require_bool(name: str, value: Any) -> bool:
    if value not in (True, False):
        raise TypeError(f"{name} must be True or False, got {value!r:.80}")
    return bool(value)


def to_argument_tuple(args: Any) -> tuple[Any, ...]:
    """Return the option `args` as a tuple. Any other value is a single argument, as in SciPy."""
    return args if isinstance(args, tuple) else (args,)

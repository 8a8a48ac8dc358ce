"""Validation of the arguments that `solve_minmax` and `solve_nash` share."""

import inspect
from collections.abc import Callable
from typing import Any

from ... import checks
from ...operators import FiniteSum, Stochastic


def get_extra_args(options: dict[str, Any]) -> tuple[Any, ...]:
    return checks.to_argument_tuple(options.get("args", ()))


def require_function_list(name: str, value: Any) -> list[Callable[..., Any]]:
    if not (isinstance(value, list | tuple) and value and all(map(callable, value))):
        raise TypeError(
            f"{name} must be a function, or a list with one for each player; got {value!r:.80}"
        )
    return list(value)


def validate_cost(name: str, cost: Any, block_count: int, options: dict[str, Any]) -> None:
    """Reject a cost or loss that cannot be called with `block_count` blocks of x and `args`."""
    if isinstance(cost, FiniteSum):
        raise TypeError(
            f"{name} must be a function or Stochastic, got a FiniteSum, which is an operator of "
            "solve. Pass the mean of its terms as a function"
        )
    is_stochastic = isinstance(cost, Stochastic)
    try:
        signature = inspect.signature(cost.sample if is_stochastic else cost, follow_wrapped=False)
    except (TypeError, ValueError):  # not callable, which is reported later, or built in
        return
    arg_count = len(get_extra_args(options))
    try:
        signature.bind(*[None] * (block_count + is_stochastic + arg_count))
    except TypeError:
        expected = ["the whole of x" if block_count == 1 else f"{block_count} players' variables"]
        expected += ["rng"] * is_stochastic + [f"{arg_count} from args"] * bool(arg_count)
        raise TypeError(
            f"{name} must take these positional arguments: {', then '.join(expected)}. "
            f"Its signature is {signature!s:.200}"
        ) from None

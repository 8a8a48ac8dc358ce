"""Properties of a method that `solve` reads, in addition to `init` and `step`."""

from typing import Any, NamedTuple


class Traits(NamedTuple):
    exact_point: str = "best"  # the default `point` for an exact operator
    stochastic_point: str | None = "last"  # the same for a stochastic operator; None if unsupported
    is_adaptive: bool = False  # True if the method takes no `step_size`


def get_traits(method: Any) -> Traits:
    return getattr(method, "traits", Traits())

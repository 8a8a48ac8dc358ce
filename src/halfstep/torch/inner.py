"""Construct the inner optimizers, and keep schedulers from enabling their momentum."""

import inspect
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

type InnerFactory = Callable[..., torch.optim.Optimizer]


def build_inner(factory: Any, params: Any, options: dict[str, Any]) -> torch.optim.Optimizer:
    _require_callable(factory)
    inner: torch.optim.Optimizer = factory(params, **options)
    # The second condition identifies this package's own optimizers.
    if isinstance(inner, torch.optim.LBFGS) or "halfstep_format" in inner.defaults:
        raise TypeError(f"inner must take one plain step from .grad, unlike {factory!r:.80}")
    return inner


def build_group_inner(
    factory: Any, group: dict[str, Any], default_options: dict[str, Any]
) -> torch.optim.Optimizer:
    """Construct a group's own inner optimizer, with the options that its signature names.

    The group's options take precedence, then those of a `functools.partial`, then the defaults.
    """
    _require_callable(factory)
    options = {**default_options, **getattr(factory, "keywords", {}), **group}
    names = (inspect.signature(factory).parameters.keys() | {"lr"}) - {"params"}
    return build_inner(factory, [group], {name: options[name] for name in names & options.keys()})


def get_momentum(group: dict[str, Any], inner: torch.optim.Optimizer) -> float | Tensor:
    momentum: float | Tensor = 0.0
    if "betas" in inner.defaults:
        momentum = group["betas"][0]
    elif "momentum" in inner.defaults:
        momentum = group["momentum"]
    return momentum


def reset_cycled_momentum(group: dict[str, Any], inner: torch.optim.Optimizer) -> None:
    """Undo OneCycleLR's or CyclicLR's default momentum, which diverges even on x * y."""
    if not get_momentum(group, inner):
        return
    warnings.warn(
        "the scheduler's cycle_momentum=True is ignored for a group without momentum, because "
        "momentum can make a game diverge. Pass cycle_momentum=False, or construct the group "
        "with nonzero momentum or betas[0] to have it cycled",
        stacklevel=1,
    )
    if "betas" in inner.defaults:
        group["betas"] = (0.0, *group["betas"][1:])
    else:
        group["momentum"] = 0.0


def _require_callable(factory: Any) -> None:
    if not callable(factory):
        raise TypeError(f"inner must be a class such as torch.optim.Adam, got {factory!r:.80}")

"""Operators known only through noisy samples."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from ..backend import Scalar, Tree

# Sample indices form streams of this length. The latest draw of each stream can be replayed.
STREAM_LENGTH = 2**27


@dataclass(frozen=True)
class Stochastic:
    """An operator given by `sample(x, rng, *args)`, an unbiased estimate of V(x).

    `sample` must draw only from `rng`: a `numpy.random.Generator`, a `torch.Generator` or a JAX
    key, according to the arrays in x. PyTorch code may also draw from PyTorch's global generator.
    `solve_minmax` and `solve_nash` take a sampled loss in the same wrapper.

    Args:
        sample: A function `sample(x, rng, *args)` that returns the structure of x.

    Examples:
        >>> import halfstep as hs
        >>> noisy = hs.Stochastic(lambda x, rng: x - 3 + 0.1 * rng.standard_normal(x.shape))
        >>> hs.solve(noisy, [0, 0], max_calls=1000, rng=0).x.round(1)
        array([3., 3.])
    """

    sample: Callable[..., Tree]

    def __post_init__(self) -> None:
        if not callable(self.sample):
            raise TypeError(f"sample must be callable as sample(x, rng), got {self.sample!r}")


def make_replayable(get_generator: Callable[[Scalar], Any]) -> Callable[[Scalar], Any]:
    """Restore the generator's state when a sample index repeats, for common random numbers."""
    generator = get_generator(0)
    if not (accessors := _list_state_accessors(generator)):
        return get_generator  # a JAX key is a function of the sample index
    draws: dict[int, tuple[Scalar, list[Any]]] = {}  # the latest index and states of each stream
    latest_index, unused_states = None, None

    def restore_states(states: list[Any]) -> None:
        for (_, set_state), state in zip(accessors, states, strict=True):
            set_state(state)

    def get_replayed_generator(sample_index: Scalar) -> Any:
        nonlocal latest_index, unused_states
        stream = sample_index // STREAM_LENGTH
        index, states = draws.get(stream, (None, []))
        if sample_index == index:
            if index != latest_index and unused_states is None:  # new draws must resume from here
                unused_states = [get_state() for get_state, _ in accessors]
            restore_states(states)
            return generator
        if unused_states is not None:
            restore_states(unused_states)
        latest_index, unused_states = sample_index, None
        draws[stream] = sample_index, [get_state() for get_state, _ in accessors]
        return generator

    return get_replayed_generator


def _list_state_accessors(generator: Any) -> list[tuple[Callable[[], Any], Callable[[Any], Any]]]:
    """Return a getter and a setter for each random state that a sample may advance."""
    if hasattr(generator, "bit_generator"):
        target = generator.bit_generator, "state"
        return [(partial(getattr, *target), partial(setattr, *target))]
    if not hasattr(generator, "get_state"):
        return []
    # Dropout and `torch.distributions` take no generator: they use the device's global one.
    torch, device = sys.modules["torch"], generator.device
    accessors = [
        (generator.get_state, generator.set_state),
        (torch.get_rng_state, torch.set_rng_state),
    ]
    if device.type != "cpu":
        module = torch.get_device_module(device)
        accessors.append(
            (partial(module.get_rng_state, device), partial(module.set_rng_state, device=device))
        )
    return accessors

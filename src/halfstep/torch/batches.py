"""Partition the parameters of a step into batches of bounded size."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .domain import ADAPTIVE_OPTIMIZERS, Block
from .tensors import get_max_batch_numel

Group = dict[str, Any]
State = dict[str, Any]


class GroupConfig(NamedTuple):
    """What is fixed when a group is added. In the group, it would break `weights_only=True`."""

    blocks: list[Block]
    inner: torch.optim.Optimizer
    has_momentum: bool


class Player(NamedTuple):
    """The parameters of one group that have gradients at this step."""

    group: Group
    params: list[Tensor]
    states: list[State]
    blocks: list[Block]
    inner: torch.optim.Optimizer


def is_separable(inner: torch.optim.Optimizer) -> bool:
    """Whether `inner` updates each tensor independently. A subclass might use a global norm."""
    return type(inner) in (torch.optim.SGD, *ADAPTIVE_OPTIMIZERS)


def iterate_batches(players: list[Player]) -> Iterator[list[Player]]:
    """Yield lists of players that can be updated sequentially."""
    params = [p for player in players for p in player.params]
    max_numel = get_max_batch_numel(params[0]) if params else 0
    can_split = all(is_separable(player.inner) for player in players)
    if not can_split or sum(map(Tensor.numel, params)) <= max_numel:
        yield players
        return
    for player in players:
        group, params, states, blocks, inner = player
        if blocks and len(blocks) != len(params):  # one set couples all the tensors
            yield [player]
            continue
        for indices in _iterate_slices([p.numel() for p in params], max_numel):
            yield [Player(group, params[indices], states[indices], blocks[indices], inner)]


def _iterate_slices(sizes: list[int], max_numel: int) -> Iterator[slice]:
    start = batch_numel = 0
    for index, size in enumerate(sizes):
        if batch_numel and batch_numel + size > max_numel:
            yield slice(start, index)
            start, batch_numel = index, 0
        batch_numel += size
    yield slice(start, None)

"""Gradients for players with separate losses."""

import torch
from torch import Tensor

from .tensors import is_distributed


def backward(optimizer: torch.optim.Optimizer, *losses: Tensor | None) -> None:
    """Add to `.grad` the gradient of each parameter group's own loss, and of no other.

    Args:
        optimizer: An optimizer with a parameter group for each player.
        *losses: One loss for each group, in order. Groups may share a loss, None skips a group,
            and a group with `maximize` ascends its loss. The losses may share a graph.

    Returns:
        None.

    Examples:
        >>> import torch
        >>> from halfstep.torch import PastExtraAdam, backward
        >>> u, v = torch.tensor(1.0, requires_grad=True), torch.tensor(2.0, requires_grad=True)
        >>> optimizer = PastExtraAdam([{"params": [u]}, {"params": [v]}])
        >>> backward(optimizer, u * v, -u * v)
        >>> u.grad, v.grad
        (tensor(2.), tensor(-1.))
    """
    groups = optimizer.param_groups
    if len(losses) != len(groups):
        raise ValueError(
            f"backward needs one loss for each of the {len(groups)} groups, got {len(losses)}"
        )
    params_by_loss: dict[Tensor, list[Tensor]] = {}
    for index, (loss, group) in enumerate(zip(losses, groups, strict=True)):
        if loss is None:
            continue
        if not isinstance(loss, Tensor):
            raise TypeError(f"the loss of group {index} must be a tensor, got {loss!r:.80}")
        if params := [p for p in group["params"] if p.requires_grad]:
            params_by_loss.setdefault(loss, []).extend(params)
    all_params = [p for group in groups for p in group["params"]]
    is_sharded = any(map(is_distributed, all_params))
    for count, (loss, params) in enumerate(params_by_loss.items(), 1):
        retain_graph = count < len(params_by_loss)
        if not is_sharded:
            torch.autograd.backward(loss, inputs=params, retain_graph=retain_graph)
            continue
        # FSDP2's graph holds gathered copies of the parameters, which `inputs` cannot refer to.
        player_params = set(params)
        other_grads = {p: p.grad for p in all_params if p not in player_params}
        for p in other_grads:
            p.grad = None
        torch.autograd.backward(loss, retain_graph=retain_graph)
        for p, grad in other_grads.items():
            p.grad = grad

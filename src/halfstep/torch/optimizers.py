"""The optimizers. They apply the update rules of methods/training.py in place."""

from collections.abc import Callable
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

from ..methods import training
from .batches import Group, Player, State, iterate_batches
from .domain import merge_box_blocks
from .tensors import get_local_tensor, is_dense, is_distributed, run_eagerly
from .wrapper import OptimizerWrapper

Closure = Callable[[], Any]


class SingleCallOptimizer(OptimizerWrapper):
    """The parameters hold the leading state, and `lag` is the anchor minus the parameters.

    Storing that difference, rather than the anchor, preserves external edits to the weights.
    """

    update_rule: ClassVar[training.UpdateRule]

    def step(self, closure: Closure | None = None) -> Any:
        """Step from the gradients in `.grad`. `closure` is called once to compute them."""
        self._require_ready(closure)
        loss = None if closure is None else _evaluate_closure(closure)
        self._update_params()
        return loss

    @run_eagerly
    def _update_params(self) -> None:
        if not self._try_checkpoint_init_step():
            for players in iterate_batches(self._collect_players()):
                self._step_batch(players)

    def _add_buffers(self, p: Tensor, state: State, group: Group, is_constrained: bool) -> None:
        super()._add_buffers(p, state, group, is_constrained)
        if "lag" not in state:
            state["lag"] = torch.zeros_like(p)

    def _step_batch(self, players: list[Player]) -> None:
        self._update_averages(players)
        weights = [[get_local_tensor(p) for p in player.params] for player in players]
        lags = [[get_local_tensor(state["lag"]) for state in player.states] for player in players]
        try:
            for player_weights, anchors in zip(weights, lags, strict=True):
                # With the anchor in both, the inner update is their difference: no extra copy.
                torch._foreach_add_(player_weights, anchors)
                torch._foreach_copy_(anchors, player_weights)
            self._step_inner(players)
            for player, player_weights, anchors in zip(players, weights, lags, strict=True):
                if player.blocks:
                    self._extrapolate_in_domain(player)
                else:  # convert the anchors back to lags, and apply the update a second time
                    torch._foreach_sub_(anchors, player_weights)
                    torch._foreach_sub_(player_weights, anchors)
        except BaseException:
            # The lag buffers hold anchors here. After Ctrl-C, the next step must not add them.
            for anchors in lags:
                torch._foreach_zero_(anchors)
            raise

    def _extrapolate_in_domain(self, player: Player) -> None:
        for block in merge_box_blocks(player.blocks):
            states = [self.state[p] for p in block.params]
            lags = [state["lag"] for state in states]
            anchor = block.pack_tensors(lags)
            update = block.compute_update(anchor, player.inner, player.group)
            iterates = type(self).update_rule(block.project, anchor, update)
            block.write_vector(block.params, iterates.leading)
            leading = block.pack_tensors(block.params)  # rounded to the parameters' dtype
            block.write_vector(lags, iterates.anchor - leading)
            if "base_lag" in states[0]:
                block.write_vector([state["base_lag"] for state in states], iterates.base - leading)


class PastExtraGradient(SingleCallOptimizer):
    """Past extra-gradient (Popov 1980). The base and the leading state are both feasible.

    A parameter group may have its own `maximize`, `domain`, `average` and `inner`.

    Args:
        params: Parameters, or a list of parameter groups with one for each player.
        lr: The learning rate.
        inner: The optimizer class that turns a gradient into an update, by default SGD.
        domain: A set such as `Box(-1, 1)`, or a projection function.
        average: None, "uniform", or a decay such as 0.999, for `averaged_weights`.
        **inner_options: Options of `inner`, such as `maximize` or `weight_decay`.

    Examples:
        Minimize (x - 3)² subject to x <= 1. The multiplier y is the second player.

        >>> import torch
        >>> import halfstep as hs
        >>> from halfstep.torch import PastExtraGradient
        >>> x, y = torch.zeros((), requires_grad=True), torch.zeros((), requires_grad=True)
        >>> players = [{"params": [x]}, {"params": [y], "maximize": True, "domain": hs.Box(0)}]
        >>> optimizer = PastExtraGradient(players, lr=0.2)
        >>> for _ in range(100):
        ...     optimizer.zero_grad()
        ...     ((x - 3) ** 2 + y * (x - 1)).backward()
        ...     optimizer.step()
        >>> print(f"{x:.3f} {y:.3f}")
        1.000 4.000
    """

    method, update_rule = "peg", training.take_past_step


class ReflectedGradient(SingleCallOptimizer):
    """Reflected gradient (Malitsky 2015). The base is feasible; the live weights may not be.

    Args:
        params: Parameters, or a list of parameter groups with one for each player.
        lr: The learning rate.
        inner: The optimizer class that turns a gradient into an update, by default SGD.
        domain: A set such as `Box(-1, 1)`, or a projection function.
        average: None, "uniform", or a decay such as 0.999, for `averaged_weights`.
        **inner_options: Options of `inner`, such as `maximize` or `weight_decay`.

    Examples:
        >>> import torch
        >>> import halfstep as hs
        >>> from halfstep.torch import ReflectedGradient
        >>> x = torch.zeros((), requires_grad=True)
        >>> optimizer = ReflectedGradient([x], lr=0.25, domain=hs.Box(0, 1))
        >>> ((x - 3) ** 2).backward()
        >>> optimizer.step()
        >>> x.item()
        2.0
        >>> with optimizer.base_weights():
        ...     print(x.item())
        1.0
    """

    method, update_rule = "rg", training.take_reflected_step


class OptimisticGradient(SingleCallOptimizer):
    """Optimistic gradient (Daskalakis et al. 2018). The base may leave the domain.

    The base cannot be recovered after projection, so a group with a domain stores `base_lag`.

    Args:
        params: Parameters, or a list of parameter groups with one for each player.
        lr: The learning rate.
        inner: The optimizer class that turns a gradient into an update, by default SGD.
        domain: A set such as `Box(-1, 1)`, or a projection function.
        average: None, "uniform", or a decay such as 0.999, for `averaged_weights`.
        **inner_options: Options of `inner`, such as `maximize` or `weight_decay`.

    Examples:
        >>> import torch
        >>> from halfstep.torch import OptimisticGradient
        >>> x, y = torch.zeros((), requires_grad=True), torch.zeros((), requires_grad=True)
        >>> players = [{"params": [x]}, {"params": [y], "maximize": True}]
        >>> optimizer = OptimisticGradient(players, lr=0.4)
        >>> for _ in range(100):
        ...     optimizer.zero_grad()
        ...     ((x - 1) * (y - 2)).backward()
        ...     optimizer.step()
        >>> print(f"{x:.3f} {y:.3f}")
        1.000 2.000
    """

    method, update_rule = "og", training.take_optimistic_step

    def _add_buffers(self, p: Tensor, state: State, group: Group, is_constrained: bool) -> None:
        super()._add_buffers(p, state, group, is_constrained)
        if is_constrained and "base_lag" not in state:
            state["base_lag"] = torch.zeros_like(p)


class PastExtraAdam(PastExtraGradient):
    """Past extra-gradient over Adam, with Adam's options.

    The default has no momentum: with beta1 = 0.9 the iterates diverge even on x * y.
    Each group uses Adam's fused kernel where it can, unless `fused` or `foreach` is given.

    Args:
        params: Parameters, or a list of parameter groups with one for each player.
        lr: The learning rate.
        betas: Adam's decay rates for the gradient and its square.
        **options: `domain` and `average`, as for `PastExtraGradient`, and the options of
            `torch.optim.Adam`, such as `maximize` or `weight_decay`.

    Examples:
        >>> import torch
        >>> from halfstep.torch import PastExtraAdam
        >>> x, y = torch.ones((), requires_grad=True), torch.ones((), requires_grad=True)
        >>> optimizer = PastExtraAdam([{"params": [x]}, {"params": [y], "maximize": True}], lr=0.01)
        >>> (x * y).backward()
        >>> optimizer.step()
        >>> print(f"{x:.2f} {y:.2f}")
        0.98 1.02
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.0, 0.999),
        **options: Any,
    ) -> None:
        betas = tuple(b if isinstance(b, Tensor) else float(b) for b in betas)  # type: ignore[assignment]
        super().__init__(params, lr, torch.optim.Adam, betas=betas, **options)

    def add_param_group(self, param_group: Group) -> None:
        super().add_param_group(param_group)
        group = self.param_groups[-1]
        is_unset = group["fused"] is None and group["foreach"] is None
        if is_unset and self._configs[-1].inner is self._inner and _can_fuse(group["params"]):
            group["fused"] = True


def _can_fuse(params: list[Tensor]) -> bool:
    return len(set(map(is_distributed, params))) == 1 and all(
        p.is_floating_point() and p.device.type in ("cpu", "cuda") and is_dense(p) for p in params
    )


class ExtraGradient(OptimizerWrapper):
    """Extra-gradient (Korpelevich 1976), which takes two gradients per step from a closure.

    Between steps the parameters hold the base state. The inner optimizer takes both half-steps.

    Args:
        params: Parameters, or a list of parameter groups with one for each player.
        lr: The learning rate.
        inner: The optimizer class that turns a gradient into an update, by default SGD.
        domain: A set such as `Box(-1, 1)`, or a projection function.
        average: None, "uniform", or a decay such as 0.999, for `averaged_weights`.
        **inner_options: Options of `inner`, such as `maximize` or `weight_decay`.

    Examples:
        >>> import torch
        >>> from halfstep.torch import ExtraGradient
        >>> x, y = torch.zeros((), requires_grad=True), torch.zeros((), requires_grad=True)
        >>> optimizer = ExtraGradient([{"params": [x]}, {"params": [y], "maximize": True}], lr=0.7)
        >>> def compute_gradients():
        ...     optimizer.zero_grad()
        ...     ((x - 1) * (y - 2)).backward()
        >>> for _ in range(70):
        ...     optimizer.step(compute_gradients)
        >>> print(f"{x:.3f} {y:.3f}")
        1.000 2.000
    """

    method = "eg"

    def step(self, closure: Closure | None = None) -> Any:
        """Call the closure at the base, then at the leading state. Return its first value."""
        self._require_ready(closure)
        if closure is None:
            if self._try_checkpoint_init_step():
                return None
            raise TypeError(
                "ExtraGradient.step() needs a closure that computes the loss and calls backward(). "
                "PastExtraGradient and PastExtraAdam need none"
            )
        return self._update_params(closure)

    @run_eagerly
    def _update_params(self, closure: Closure) -> Any:
        loss = _evaluate_closure(closure)
        base = {
            p: get_local_tensor(p).clone() for group in self.param_groups for p in group["params"]
        }
        try:
            self._step_from_base(base, self._collect_players())
            self.zero_grad()
            _evaluate_closure(closure)
            players = self._collect_players()
            self._update_averages(players)
        finally:
            torch._foreach_copy_([get_local_tensor(p) for p in base], list(base.values()))
        self._step_from_base(base, players)
        return loss

    def _step_from_base(self, base: dict[Tensor, Tensor], players: list[Player]) -> None:
        self._step_inner(players)
        for player in players:
            for block in merge_box_blocks(player.blocks):
                start = block.pack_tensors([base[p] for p in block.params])
                update = block.compute_update(start, player.inner, player.group)
                block.write_vector(block.params, block.project(start + update))


def _evaluate_closure(closure: Closure) -> Any:
    with torch.enable_grad():
        return closure()

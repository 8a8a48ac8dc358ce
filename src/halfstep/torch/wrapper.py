"""The optimizers' base class: the inner optimizer, players, averaging and serialization."""

import difflib
import inspect
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from types import FrameType
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

from .. import checks
from ..methods.training import get_average_decay
from . import serialization, weights
from .batches import Group, GroupConfig, Player, State, is_separable
from .domain import ADAPTIVE_OPTIMIZERS, build_blocks, center_gradients
from .inner import InnerFactory, build_group_inner, build_inner, get_momentum, reset_cycled_momentum
from .tensors import get_accumulation_dtype, get_local_tensor, match_memory_layout, run_eagerly

# The difflib ratio above which a key is a misspelling: "minimize" matches, "max_lr" does not.
MISSPELLING_SIMILARITY = 0.75


class OptimizerWrapper(torch.optim.Optimizer):
    """An optimizer that shares its groups and its state with its inner optimizers.

    Schedulers, checkpoints and trainers therefore see a single ordinary optimizer.
    """

    method: ClassVar[str]

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor,
        inner: InnerFactory = torch.optim.SGD,
        *,
        domain: Any = None,
        average: str | float | None = None,
        **inner_options: Any,
    ) -> None:
        if inner_options.get("differentiable"):
            raise ValueError("differentiable=True is not supported: the update is in place")
        _require_valid_lr(lr)
        self._inner_options = {"lr": lr, **inner_options}
        self._default_domain = domain
        groups = self._build_default_inner(inner, params)
        self._configs: list[GroupConfig] = []
        # State that an inner optimizer such as Adagrad creates eagerly. `self.state` stays empty
        # until the first step, or a distributed checkpoint would not allocate the remainder.
        self._initial_states: dict[Tensor, State] = {}
        # Mutated in place, because Lightning's optimizer proxy does not forward assignments.
        self._active_contexts: list[str] = []
        extra_defaults = {
            "average": average,
            **serialization.build_metadata(self.method, self._inner),
        }
        super().__init__(groups, {**self._inner.defaults, **extra_defaults})

    def _build_default_inner(self, factory: InnerFactory, params: Any) -> list[Group]:
        """Construct `_inner` on the groups without their own. Return all groups, in order."""
        has_own_inner = []
        if not isinstance(params, Tensor):  # the inner optimizer rejects a bare tensor
            params = [{**item} if isinstance(item, dict) else item for item in params]
            has_own_inner = [isinstance(g, dict) and g.get("inner") is not None for g in params]
        if not any(has_own_inner):
            self._inner = build_inner(factory, params, self._inner_options)
            return self._inner.param_groups
        pairs = list(zip(params, has_own_inner, strict=True))
        shared_groups = [group for group, is_own in pairs if not is_own] or [{"params": []}]
        self._inner = build_inner(factory, shared_groups, self._inner_options)
        completed_groups = iter(self._inner.param_groups)
        return [group if is_own else next(completed_groups) for group, is_own in pairs]

    def add_param_group(self, param_group: Group) -> None:
        """Add a player. Nothing is added if one of its options is rejected."""
        self._require_live_weights("add_param_group()")
        _reject_misspelled_keys(param_group.keys() - self.defaults.keys())
        group, inner = {**param_group}, self._inner
        if (factory := group.pop("inner", None)) is not None:
            if self.defaults.get("maximize"):
                group.setdefault("maximize", True)
            inner = build_group_inner(factory, group, self._inner_options)
            group = {**inner.param_groups[0], **serialization.build_metadata(self.method, inner)}
        super().add_param_group(group)
        self.param_groups.pop()
        _require_valid_lr(group["lr"])
        get_average_decay(group["average"])
        if group.get("maximize") and "maximize" not in inner.defaults:
            raise ValueError(f"inner={type(inner).__name__} has no maximize; negate the loss")
        blocks = build_blocks(group["params"], group.pop("domain", self._default_domain), inner)
        self._configs.append(GroupConfig(blocks, inner, bool(get_momentum(group, inner))))
        self._initial_states |= {p: inner.state[p] for p in group["params"] if inner.state.get(p)}
        self.param_groups.append(group)

    # Stages of a step

    @run_eagerly
    def _require_ready(self, closure: Any) -> None:
        self._require_live_weights("step()")
        for group in self.param_groups:
            if "domain" in group or "inner" in group:
                key = "domain" if "domain" in group else "inner"
                raise ValueError(
                    f"a group's {key} is fixed when the group is added to the optimizer"
                )
        # GradScaler rejects closure=..., but forwards a positional closure without unscaling.
        if closure is not None and any(
            frame.f_code.co_name == "_maybe_opt_step" for frame in _iterate_callers()
        ):
            raise RuntimeError(
                "GradScaler cannot unscale a closure's gradients. Use a single-call optimizer "
                "such as PastExtraAdam without a closure, or bfloat16 without a scaler"
            )

    def _try_checkpoint_init_step(self) -> bool:
        """Handle the step with lr=0 and zero gradients that a distributed checkpoint takes.

        That step only allocates the optimizer state. Return whether this was such a step. It is
        identified by its caller: in a warmup step, only some ranks may have zero gradients.
        """
        if self.state or any(group["lr"] != 0 for group in self.param_groups):
            return False
        modules = (frame.f_globals.get("__name__", "") for frame in _iterate_callers())
        if not any(name.startswith("torch.distributed.checkpoint") for name in modules):
            return False
        self._step_inner(self._collect_players())
        for state in self.state.values():
            if "step" in state:
                state["step"] *= 0
        return True

    def _collect_players(self) -> list[Player]:
        while self._initial_states:
            p, state = self._initial_states.popitem()
            self.state[p] = self.state.get(p) or state
        players = []
        for group, config in zip(self.param_groups, self._configs, strict=True):
            all_blocks, inner, has_momentum = config
            if "max_momentum" in group and not (has_momentum or serialization.is_format_1(group)):
                reset_cycled_momentum(group, inner)
            blocks = [b for b in all_blocks if b.size and any(p.grad is not None for p in b.params)]
            for p in (p for block in blocks for p in block.params if p.grad is None):
                p.grad = torch.zeros_like(p)  # the projection updates the whole block
            params = [p for p in group["params"] if p.grad is not None]
            states = [self.state.get(p) or {} for p in params]
            for p, state in zip(params, states, strict=True):
                self._add_buffers(p, state, group, bool(all_blocks))
            if group.get("fused") and not all(map(match_memory_layout, params, states)):
                group["fused"] = False
            if params:
                players.append(Player(group, params, states, blocks, inner))
        return players

    def _add_buffers(self, p: Tensor, state: State, group: Group, is_constrained: bool) -> None:
        if group["average"] is not None and "average" not in state:
            state["average"] = torch.zeros_like(p, dtype=get_accumulation_dtype(p.dtype))
            state["average_mass"] = get_local_tensor(state["average"]).new_zeros(())

    def _step_inner(self, players: list[Player]) -> None:
        original_gradients = []
        try:
            for group, _, _, blocks, inner in players:
                is_adaptive = blocks and isinstance(inner, ADAPTIVE_OPTIMIZERS)
                if is_adaptive and not serialization.is_format_1(group):
                    original_gradients += center_gradients(blocks)
            for inner in dict.fromkeys(player.inner for player in players):
                # Loading or resetting the optimizer replaces its state and groups: reassign them.
                inner.state = self.state
                inner.param_groups = (
                    [{**p.group, "params": p.params} for p in players if p.inner is inner]
                    if is_separable(inner)
                    else self._get_groups(inner)
                )
                inner.step()
        finally:
            for p, gradient in original_gradients:
                p.grad = gradient
        # Store the buffers last: `inner` initializes its own only if a parameter's state is empty.
        for player in players:
            for p, state in zip(player.params, player.states, strict=True):
                # Only `inner` adds a step count, so a state that has one is already stored.
                if "step" not in state and state and (stored_state := self.state[p]) is not state:
                    stored_state.update(state)

    def _get_groups(self, inner: torch.optim.Optimizer) -> list[Group]:
        pairs = zip(self.param_groups, self._configs, strict=True)
        return [group for group, config in pairs if config.inner is inner]

    def _update_averages(self, players: list[Player]) -> None:
        for group, params, states, *_ in players:
            if (decay := get_average_decay(group["average"])) is None:
                continue
            masses = [state["average_mass"] for state in states]
            torch._foreach_mul_(masses, decay)
            torch._foreach_add_(masses, 1)
            torch._foreach_lerp_(
                [get_local_tensor(state["average"]) for state in states],
                [get_local_tensor(p).to(get_accumulation_dtype(p.dtype)) for p in params],
                torch._foreach_reciprocal(masses),
            )

    # Base and averaged weights

    def base_weights(self, model: torch.nn.Module | None = None) -> AbstractContextManager[None]:
        """Load the base state into the parameters for a `with` block, then restore them exactly.

        Given the `model`, its buffers are restored too. Under FSDP2 it is required.
        """
        return self._swap_weights("base_weights()", weights.load_base_weights, model)

    def averaged_weights(
        self, model: torch.nn.Module | None = None
    ) -> AbstractContextManager[None]:
        """As `base_weights`, for the average of the leading states so far."""
        if all(group["average"] is None for group in self.param_groups):
            raise ValueError(
                "averaging is disabled (average=None); pass average='uniform' or 0.999"
            )
        return self._swap_weights("averaged_weights()", weights.load_averaged_weights, model)

    @contextmanager
    def _swap_weights(
        self, context_name: str, load_weights: Callable[..., None], model: torch.nn.Module | None
    ) -> Iterator[None]:
        self._require_live_weights(context_name)
        params = [p for group in self.param_groups for p in group["params"]]
        with weights.restore_on_exit(params, model):
            self._active_contexts.append(context_name)
            try:
                with torch.no_grad():
                    load_weights(
                        self.state, [b for config in self._configs for b in config.blocks if b.size]
                    )
                yield
            finally:
                self._active_contexts.clear()

    def _require_live_weights(self, operation: str) -> None:
        if self._active_contexts:
            context_name = self._active_contexts[0]
            raise RuntimeError(f"{operation} is not allowed inside {context_name}; exit it first")

    # Serialization and copying

    def state_dict(self) -> dict[str, Any]:
        self._require_live_weights("state_dict()")
        return super().state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Resume a saved run. The optimizer keeps the domains that it was constructed with."""
        self._require_live_weights("load_state_dict()")
        hook_output: dict[str, Any] = {}

        def validate_state(_: Any, transformed_state: dict[str, Any]) -> None:
            serialization.require_compatible_state(self, transformed_state)
            hook_output.update(transformed_state)

        @torch.no_grad()
        def copy_tensors(_: Any) -> None:
            serialization.copy_loaded_tensors(self, hook_output)

        # These run after the user's pre-hooks and before the user's post-hooks.
        with (
            self.register_load_state_dict_pre_hook(validate_state),
            self.register_load_state_dict_post_hook(copy_tensors, prepend=True),
        ):
            super().load_state_dict(state_dict)

    def __getstate__(self) -> dict[str, Any]:
        self._require_live_weights("copying the optimizer")
        names = ("_inner", "_inner_options", "_configs", "_initial_states", "_default_domain")
        return {**super().__getstate__(), **{name: getattr(self, name) for name in names}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        vars(self).setdefault("_active_contexts", [])
        for group in self.param_groups:
            group.pop("inner", None)  # format 1 stored this key without using it
        # Each inner optimizer fills in the options that a newer PyTorch has added.
        for inner in dict.fromkeys(config.inner for config in self._configs):
            groups = self._get_groups(inner)
            states = {p: self.state[p] for g in groups for p in g["params"] if p in self.state}
            inner.__setstate__({"state": defaultdict(dict, states), "param_groups": groups})


def _iterate_callers() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    frame = frame and frame.f_back
    while frame:
        yield frame
        frame = frame.f_back


def _reject_misspelled_keys(keys: Iterable[Any]) -> None:
    """A group may have user-defined keys, so a misspelled option would be silently ignored."""
    options = ("maximize", "domain", "average")
    for key in set(keys).difference(options):
        for option in difflib.get_close_matches(
            str(key).lower(), options, 1, MISSPELLING_SIMILARITY
        ):
            raise ValueError(f"is the group's key {key!r} meant as {option!r}? Rename it")


def _require_valid_lr(lr: Any) -> None:
    checks.require_non_negative("lr", lr.squeeze() if isinstance(lr, Tensor) else lr)

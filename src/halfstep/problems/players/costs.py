"""A game's operator: each player's gradient of their own cost."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...backend import Array, Layout, Scalar, Tree, get_namespace
from ...backend.autodiff import compute_block_gradients
from ...operators.differences import BlockFunction
from ...operators.gradient import Gradient, as_scalar
from ...operators.packed import PackedOperator
from ...sets.product import as_container


class PlayerCosts(Gradient):
    """Player i minimizes their cost over block i of x, whose layout is given."""

    def __init__(self, layout: Layout) -> None:
        self.players = as_container(layout)
        sizes = [block.size for block in self.players.blocks]
        self.player_indices = np.repeat(np.arange(len(sizes)), sizes)

    def evaluate_costs(self, layout: Layout, x: Array, args: tuple[Any, ...]) -> Array:
        """Return every player's cost."""
        backend, block_functions = layout.backend, self.build_block_functions(layout, x, args)
        return backend.xp.stack(
            [backend.asarray(cost(x[span] + 0)) for span, cost in block_functions]
        )

    def get_cost_name(self, player: int) -> str:
        return f"costs[{player}]"

    def bind_layout(self, layout: Layout, x0: Array, geometry: Any) -> PackedOperator:
        if layout.backend.xp is np and geometry is not None and not geometry.bounds:
            block_indices = geometry.get_block_indices(layout.size)
            block_player_pairs = set(zip(block_indices, self.player_indices, strict=True))
            if len(block_player_pairs) > len(set(block_indices)):
                raise ValueError(
                    "finite differences cannot move one player alone in a domain that couples the "
                    "players. Pass gradients, or state the coupling in constraints"
                )
        return super().bind_layout(layout, x0, geometry)


class SeparateCosts(PlayerCosts):
    """Player i's cost is costs[i](*x, *args)."""

    def __init__(self, layout: Layout, costs: dict[str, Callable[..., Scalar]]) -> None:
        super().__init__(layout)
        self.costs = costs

    def get_cost_name(self, player: int) -> str:
        return list(self.costs)[player]

    def evaluate_cost(self, layout: Layout, x: Array, args: tuple[Any, ...], player: int) -> Scalar:
        name = self.get_cost_name(player)
        return as_scalar(name, self.costs[name](*_unpack_player_blocks(layout, x), *args))

    def build_block_functions(
        self, layout: Layout, x: Array, args: tuple[Any, ...]
    ) -> list[BlockFunction]:
        players, arguments = self.players, [*_unpack_player_blocks(layout, x), *args]

        def build_block_function(k: int, name: str, cost: Callable[..., Scalar]) -> BlockFunction:
            block = players.blocks[k]

            def evaluate_block(x_block: Array) -> Scalar:
                previous = arguments[k]
                arguments[k] = block.unpack(x_block) if block.shape else x_block[0]
                value, arguments[k] = cost(*arguments), previous
                return as_scalar(name, value)

            return BlockFunction(players.spans[k], evaluate_block)

        return [build_block_function(k, *named) for k, named in enumerate(self.costs.items())]


class JointCosts(PlayerCosts):
    """Player i's cost is costs(x, *args)[i]."""

    def __init__(self, layout: Layout, costs: Callable[..., Array]) -> None:
        super().__init__(layout)
        self.costs = costs

    def build_block_functions(
        self, layout: Layout, x: Array, args: tuple[Any, ...]
    ) -> list[BlockFunction]:
        concat = layout.backend.xp.concat

        def build_block_function(k: int, span: slice) -> BlockFunction:
            before, after = x[: span.start], x[span.stop :]
            return BlockFunction(
                span,
                lambda x_block: self._call_costs(layout, concat([before, x_block, after]), args)[k],
            )

        return [build_block_function(k, span) for k, span in enumerate(self.players.spans)]

    def compute_autodiff_gradient(
        self, layout: Layout, x: Array, args: tuple[Any, ...], tracks_captured: bool
    ) -> Array:
        return compute_block_gradients(
            lambda x: self._call_costs(layout, x, args),
            x,
            self.player_indices,
            tracks_captured=tracks_captured,
        )

    def evaluate_costs(self, layout: Layout, x: Array, args: tuple[Any, ...]) -> Array:
        return self._call_costs(layout, x + 0, args)

    def _call_costs(self, layout: Layout, x: Array, args: tuple[Any, ...]) -> Array:
        costs, player_count = self.costs(layout.unpack(x), *args), len(self.players.blocks)
        if isinstance(costs, list | tuple):
            costs = get_namespace(x).stack([as_scalar("each of the costs", cost) for cost in costs])
        if getattr(costs, "shape", None) != (player_count,):
            description = (
                f"shape {tuple(costs.shape)}" if hasattr(costs, "shape") else f"{costs!r:.80}"
            )
            raise ValueError(
                f"costs must return a number for each of {player_count} players, got {description}"
            )
        return costs


def _unpack_player_blocks(layout: Layout, x: Array) -> Sequence[Tree]:
    """Return the players' blocks. In NumPy they are read-only, and 0-d blocks are scalars."""
    if not isinstance(x, np.ndarray):
        return list(layout.unpack(x))
    x = x.view()
    x.flags.writeable = False
    return [b[()] if type(b) is np.ndarray and not b.ndim else b for b in layout.unpack(x)]

"""A user's bilinear problem as a `SaddleFunctions`. Its methods are pure, so they can be traced."""

from collections.abc import Callable
from typing import NamedTuple

from ...backend import Array, Backend, Scalar, get_namespace
from ...methods import Prox
from ...methods.pdhg import SideStep
from ..loop import Point


class BilinearProblem(NamedTuple):
    """While one block is updated, the other is taken from `fixed_blocks`, which is feasible."""

    operator: Callable[[Array], Array]
    joint_prox: Prox
    metric: Array  # all the weights, as the prox takes them
    weights: tuple[Array, Array]
    fixed_blocks: tuple[Array, Array]
    # Each side's operator value, from its off-diagonal block of the matrix alone.
    block_operators: tuple[Callable[[Array], Array], ...] = ()

    def evaluate_side(self, side: int, other: Array) -> Array:
        if self.block_operators:
            return self.block_operators[side](other)
        return self._extract_block(side, self.operator(self._embed_block(1 - side, other)))

    def prox(
        self, backend: Backend, side: int, prox_input: Array, step_size: Scalar, near: Array
    ) -> Array:
        return self._extract_block(
            side, self.joint_prox(self._embed_block(side, prox_input), step_size * self.metric)
        )

    def build_point(
        self, backend: Backend, first: SideStep, second: SideStep, image: Array
    ) -> Point:
        size, moves = image.shape[0] // 2, zip((first, second), self.weights, strict=True)
        normal = backend.xp.concat([(m.prox_input - m.point) / (m.step_size * w) for m, w in moves])
        x, operator_value, step_size = (
            image[:size],
            image[size:],
            (first.step_size * second.step_size) ** 0.5,
        )
        return Point(
            x,
            x + step_size * normal,
            step_size,
            backend.norm(operator_value + normal),
            operator_value,
        )

    def _embed_block(self, side: int, block: Array) -> Array:
        return get_namespace(block).concat(
            [self.fixed_blocks[0], block] if side else [block, self.fixed_blocks[1]]
        )

    def _extract_block(self, side: int, vector: Array) -> Array:
        split_index = self.fixed_blocks[0].shape[0]
        return vector[split_index:] if side else vector[:split_index]

"""Restarted Halpern PDHG, for bilinear problems."""

from dataclasses import dataclass
from typing import Protocol

from ...backend import Array, Backend, Scalar
from ...methods.pdhg import HalpernState, SaddleFunctions, SideStep, take_pdhg_step, update_anchor
from ..loop import Algorithm, AlgorithmState, Chunk, Point


class PDHGFunctions(SaddleFunctions, Protocol):
    def build_point(
        self, backend: Backend, first: SideStep, second: SideStep, image: Array
    ) -> Point:
        """Return T(z), which `image` stacks with its operator value, and its residual estimate."""


@dataclass(frozen=True)
class RestartedHalpernPDHG(Algorithm[PDHGFunctions, HalpernState]):
    label = "restarted primal-dual hybrid gradient"

    call_count: int = 1  # 2 if half of V cannot be evaluated without the other half

    @property
    def calls_per_step(self) -> int:
        return self.call_count

    def init_state(
        self, functions: PDHGFunctions, start: Point, step_size: Scalar
    ) -> AlgorithmState[HalpernState]:
        """`start` must come with its operator value and its residual estimate."""
        stacked = self.backend.xp.concat([start.x, start.operator_value])
        inner = HalpernState(stacked, stacked, step_size, step_size / self.backend.eps**0.5)
        return AlgorithmState(0, 0, start, 0.0, 0, inner)

    def take_step(
        self, functions: PDHGFunctions, state: AlgorithmState[HalpernState], chunk: Chunk
    ) -> AlgorithmState[HalpernState]:
        backend, iteration = self.backend, state.iterations + 1
        first, second = take_pdhg_step(backend, functions, state.inner)
        image = backend.xp.concat(
            [first.point, second.point, first.operator_value, second.operator_value]
        )
        point = functions.build_point(backend, first, second, image)
        is_best = point.residual_estimate < state.best.residual_estimate
        best = backend.select(is_best, point, state.best)
        inner = update_anchor(backend, functions, state.inner, image, iteration)
        step_norm = point.step_size * point.residual_estimate  # not finite if a product was not
        return AlgorithmState(iteration, state.calls + self.call_count, best, step_norm, 0, inner)

    def get_step_size(self, state: AlgorithmState[HalpernState]) -> Scalar:
        return state.inner.step_size

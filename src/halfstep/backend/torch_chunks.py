"""The backend of PyTorch's steps on an accelerator, which never waits for the device.

Scalars are 0-d tensors, and a `cond` computes both branches and selects between them, as JAX does
under `vmap`. So a step has one fixed sequence of operations, as CUDA graphs and `torch.compile`
require. Python numbers, such as the iteration count, stay Python numbers.
"""

from collections.abc import Callable
from typing import Any

import torch

from .arrays import Array, Scalar
from .base import T
from .torch_arrays import TorchBackend


class BranchlessBackend(TorchBackend):
    has_array_scalars = True
    chunk_length = 32  # a longer chunk wastes more calls after convergence

    def get_step_backend(self) -> "BranchlessBackend":
        return self

    def dot(self, a: Array, b: Array) -> Scalar:
        return a.dot(b)

    def norm(self, vector: Array) -> Scalar:
        return torch.linalg.vector_norm(vector)

    def compute_overlaps(self, rows: Array, count: Scalar, vector: Array) -> tuple[Array, Array]:
        is_stored = torch.arange(len(rows), device=self.device) < count
        return rows, (rows[:, : len(vector)] @ vector) * is_stored

    def set_row(self, rows: Array, index: Scalar, row: Array) -> Array:
        if not isinstance(index, torch.Tensor):
            return super().set_row(rows, index, row)
        return rows.index_copy_(0, index[None], row[None])

    def read_scalars(self, *scalars: Scalar) -> list[float]:
        tensors = [s.to(self.dtype) for s in scalars if isinstance(s, torch.Tensor)]
        values = iter(torch.stack(tensors).tolist() if tensors else ())
        return [next(values) if isinstance(s, torch.Tensor) else s for s in scalars]

    @staticmethod
    def minimum(a: Scalar, b: Scalar) -> Scalar:
        a, b = (a, b) if isinstance(a, torch.Tensor) else (b, a)
        return a.clamp(max=b) if isinstance(a, torch.Tensor) else min(a, b)

    @staticmethod
    def maximum(a: Scalar, b: Scalar) -> Scalar:
        a, b = (a, b) if isinstance(a, torch.Tensor) else (b, a)
        return a.clamp(min=b) if isinstance(a, torch.Tensor) else max(a, b)

    def safe_divide(self, a: Scalar, b: Scalar) -> Scalar:
        if isinstance(a, torch.Tensor):
            return torch.where(a == 0, a, a / b)
        return a / b if a and isinstance(b, torch.Tensor) else a and super().safe_divide(a, b)

    def select(self, condition: Scalar, on_true: T, on_false: T) -> T:
        if not isinstance(condition, torch.Tensor):
            return on_true if condition else on_false
        selected: T = self._select_leaves(condition, on_true, on_false)
        return selected

    def cond(self, condition: Scalar, on_true: Callable[[], T], on_false: Callable[[], T]) -> T:
        if not isinstance(condition, torch.Tensor):
            return super().cond(condition, on_true, on_false)
        return self.select(condition, on_true(), on_false())

    def _select_leaves(self, condition: Array, a: Any, b: Any) -> Any:
        if a is b:
            return a
        if isinstance(a, tuple):
            parts = [self._select_leaves(condition, *pair) for pair in zip(a, b, strict=True)]
            return type(a)(*parts) if hasattr(a, "_fields") else tuple(parts)
        if isinstance(a, float) or isinstance(b, float):  # which would get the default dtype
            a, b = (self._to_tensor(a), b) if not isinstance(b, torch.Tensor) else (a, b)
        return torch.where(condition, a, b)

    def _to_tensor(self, value: Scalar) -> Array:
        if isinstance(value, torch.Tensor):
            return value
        return torch.full((), value, dtype=self.dtype, device=self.device)

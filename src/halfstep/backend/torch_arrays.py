"""The PyTorch backends, which differ in what they do with autograd history."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch

from .arrays import JACOBIAN_BATCH_SIZE, Array, Scalar, to_numpy
from .base import Backend, draw_seed
from .torch_modes import reject_forward_mode
from .torch_transforms import is_transform_active, is_wrapped, reject_batched_tensor

# Up to this size an operation costs PyTorch several times what it costs NumPy. Beyond it NumPy's
# BLAS starts threads, which would contend with PyTorch's for the cores.
MAX_NUMPY_SIZE = 10_000


class TorchBackend(Backend):
    name = "PyTorch"

    @property
    def is_accelerator(self) -> bool:
        return bool(self.device.type != "cpu")

    def asarray(self, value: Any) -> Array:
        if isinstance(value, torch.Tensor):
            return value.to(dtype=self.dtype, device=self.device)
        # PyTorch warns about sharing a read-only array, and rejects negative strides.
        return torch.as_tensor(np.array(value), dtype=self.dtype, device=self.device)

    def copy(self, array: Array) -> Array:
        return array.detach().clone()

    def export_array(self, array: Array, like: Array) -> Array:
        return self.copy(self.asarray(array))

    def build_matrix(self, apply: Callable[[Array], Array], size: int) -> Array:
        identity = torch.eye(size, dtype=self.dtype, device=self.device)
        try:
            with warnings.catch_warnings(action="ignore"):  # on slow batching rules
                return torch.vmap(apply, out_dims=1, chunk_size=JACOBIAN_BATCH_SIZE)(identity)
        except RuntimeError:  # not every operation can be batched
            return super().build_matrix(apply, size)

    def get_numpy_converter(self, size: int) -> Callable[[Any], Any] | None:
        return None if self.is_accelerator or size > MAX_NUMPY_SIZE else _adapt_to_numpy

    def limit_numpy_threads(self) -> AbstractContextManager[Any]:
        """Each library's idle threads spin for a while, and would stall those of the other."""
        from threadpoolctl import ThreadpoolController

        limiter: AbstractContextManager[Any] = (
            ThreadpoolController().select(prefix="libscipy_openblas").limit(limits=1)
        )
        return limiter

    def get_step_backend(self) -> Backend:
        from .torch_chunks import BranchlessBackend

        # On a CPU, reading a scalar costs less than computing the branches that it skips.
        return BranchlessBackend(self.xp, self.dtype, self.device) if self.is_accelerator else self

    def sort_descending(self, rows: Array) -> Array:
        return rows.sort(dim=-1, descending=True).values

    def solve_linear(self, matrix: Array, columns: Array) -> Array:
        return torch.linalg.solve_ex(matrix, columns).result

    def factorize_matrix(self, matrix: Array, diagonal: Array) -> Callable[[Array], Array]:
        factors, pivots, _ = torch.linalg.lu_factor_ex(matrix + diagonal.diag())
        return partial(torch.linalg.lu_solve, factors, pivots)

    @contextmanager
    def use_float64(self) -> Iterator[Backend]:
        if self.device.type == "mps":
            yield Backend(np, np.dtype(float))
        else:
            yield TorchBackend(self.xp, torch.float64, self.device)

    def create_generator(self, rng: Any) -> Callable[[Scalar], Any]:
        if not isinstance(rng, torch.Generator):
            rng = torch.Generator(self.device).manual_seed(draw_seed(rng))
        return lambda sample_index: rng

    def without_autograd(self) -> Backend:
        return _DetachingBackend(self.xp, self.dtype, self.device)

    def with_autograd(self) -> Backend:
        return _AutogradBackend(self.xp, self.dtype, self.device)


@dataclass(frozen=True)
class _DetachingBackend(TorchBackend):
    """Drops history, or autograd would record every step. Records whether it dropped any."""

    _dropped: set[bool] = field(default_factory=set, compare=False)

    @property
    def has_dropped_history(self) -> bool:
        return bool(self._dropped) and (torch.is_grad_enabled() or is_transform_active())

    def asarray(self, value: Any) -> Array:
        reject_forward_mode(value)
        if getattr(value, "requires_grad", False) or (is_transform_active() and is_wrapped(value)):
            reject_batched_tensor(value)
            self._dropped.add(True)
            value = value.detach()
        return super().asarray(value)


class _AutogradBackend(TorchBackend):
    def copy(self, array: Array) -> Array:
        return array.clone()


class CustomGradient(torch.autograd.Function):
    """`apply(x, function, derivative)` is function(x), whose Jacobian is symmetric."""

    @staticmethod
    def forward(
        x: Array, function: Callable[..., Array], derivative: Callable[..., Array]
    ) -> Array:
        return function(x)

    @staticmethod
    def setup_context(context: Any, inputs: tuple[Any, ...], output: Array) -> None:
        context.derivative = partial(inputs[2], inputs[0].detach().clone())

    @staticmethod
    def backward(context: Any, cotangent: Array) -> tuple[Array, None, None]:
        return _apply_symmetric_map(context.derivative, cotangent), None, None

    @staticmethod
    def jvp(context: Any, tangent: Array, *_: None) -> Array:
        return _apply_symmetric_map(context.derivative, tangent)

    @staticmethod
    def vmap(info: Any, batch_axes: Any, x: Array, *functions: Any) -> tuple[Array, int]:
        members = x.unbind(batch_axes[0])
        return torch.stack([CustomGradient.apply(member, *functions) for member in members]), 0


def _apply_symmetric_map(apply: Callable[[Array], Array], vector: Array) -> Array:
    """Forward mode transposes the backward pass, so that must be differentiable in `vector`."""
    return CustomGradient.apply(vector, apply, lambda _, other: apply(other))


def _adapt_to_numpy(function: Callable[..., Array]) -> Callable[..., Array]:
    def call_with_tensors(*values: Any) -> Array:
        tensors = (torch.from_numpy(v) if isinstance(v, np.ndarray) else v for v in values)
        return to_numpy(function(*tensors))

    return call_with_tensors


def depends_on_other_leaves(value: Array, known_leaves: Iterable[Array]) -> bool:
    """Whether a tensor depends on any that requires grad, besides `known_leaves`."""
    if not value.requires_grad:
        return False
    visited = {torch.autograd.graph.get_gradient_edge(leaf).node for leaf in known_leaves}
    pending = [torch.autograd.graph.get_gradient_edge(value).node]
    while pending:
        node = pending.pop()
        if node is None or node in visited:
            continue
        if not node.next_functions:
            return True
        visited.add(node)
        pending += [parent for parent, _ in node.next_functions]  # type: ignore[misc]
    return False

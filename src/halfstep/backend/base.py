"""The array operations that the solver requires, beyond + - * and @.

Code written against a `Backend` runs as plain Python here and as one compiled program under
`TracedBackend`. Such code follows three rules: branch with `cond` or `select`, join conditions
with & and |, and divide scalars with `safe_divide`.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, ClassVar, TypeVar

import numpy as np

from .arrays import Array, Scalar, is_traced, to_numpy

T = TypeVar("T")


@dataclass(frozen=True)
class Backend:
    """NumPy arrays of one dtype, with Python's control flow. Scalars are Python floats."""

    xp: Any
    dtype: Any
    device: Any = None

    name: ClassVar[str] = "NumPy"
    is_compiled: ClassVar[bool] = False
    has_array_scalars: ClassVar[bool] = False  # whether scalars are 0-d arrays, never branched on
    chunk_length: ClassVar[int] = 0  # if positive, the least steps that a loop takes between tests

    @property
    def is_accelerator(self) -> bool:
        """Whether the arrays are outside the CPU's memory, so that reading one waits for them."""
        return False

    @cached_property
    def eps(self) -> float:
        return float(self.xp.finfo(self.dtype).eps)

    @cached_property
    def tiny(self) -> float:
        """A positive number so small that only underflow produces it."""
        return float(self.xp.finfo(self.dtype).smallest_normal) / self.eps

    # Arrays

    def asarray(self, value: Any) -> Array:
        if type(value) is not np.ndarray and is_traced(value):
            raise TypeError("x0 must hold JAX arrays for a solve under jax.jit, vmap or grad")
        return np.asarray(to_numpy(value), dtype=self.dtype)

    def copy(self, array: Array) -> Array:
        """Return an array that shares neither memory nor autograd history with the given one."""
        return array.copy()

    def export_array(self, array: Array, like: Array) -> Array:
        """Return a copy for the user, with the device and sharding of `like`."""
        return self.copy(array)

    def zeros(self, *shape: int) -> Array:
        return self.xp.zeros(shape, dtype=self.dtype, device=self.device)

    def promote_precision(self, array: Array) -> Array:
        """Return the array in the precision for running sums."""
        return self.xp.astype(array, self.xp.float64, copy=False)

    def dot(self, a: Array, b: Array) -> Scalar:
        return float(a.dot(b))

    def norm(self, vector: Array) -> Scalar:
        squared_norm = float(vector.dot(vector))
        if 1e-28 < squared_norm < 1e36:
            return math.sqrt(squared_norm)
        # Squares that underflow would report a residual of exactly zero.
        max_magnitude = float(abs(vector).max())
        if not 0 < max_magnitude < math.inf:
            return max_magnitude
        scaled = vector / max_magnitude
        return max_magnitude * math.sqrt(float(scaled.dot(scaled)))

    def safe_norm(self, vector: Array) -> Scalar:
        """Return the norm, even in compiled code where its square overflows or underflows."""
        return self.norm(vector)

    def sort_descending(self, rows: Array) -> Array:
        return self.xp.sort(rows, axis=-1)[..., ::-1]

    def compute_overlaps(self, rows: Array, count: Scalar, vector: Array) -> tuple[Array, Array]:
        """Return the first `count` rows, and the products of their left parts with `vector`."""
        rows = rows[:count]
        return rows, rows[:, : vector.shape[0]] @ vector

    def set_row(self, rows: Array, index: Scalar, row: Array) -> Array:
        """Return `rows` with one row replaced. The argument must not be used again."""
        rows[index] = row
        return rows

    def compute_mean(self, term: Callable[[Array, Scalar], Array], x: Array, count: int) -> Array:
        """Return the mean of term(x, i) for i below `count`."""
        total = self.promote_precision(self.zeros(*x.shape))
        for index in range(count):
            total = total + term(x, index)
        return self.asarray(total / count)

    def build_matrix(self, apply: Callable[[Array], Array], size: int) -> Array:
        """Return the matrix of a linear function."""
        identity = self.xp.eye(size, dtype=self.dtype, device=self.device)
        return self.xp.stack([apply(basis_vector) for basis_vector in identity], axis=1)

    def solve_linear(self, matrix: Array, columns: Array) -> Array:
        return self.xp.linalg.solve(matrix, columns)

    def factorize_matrix(self, matrix: Array, diagonal: Array) -> Callable[[Array], Array]:
        """Return the function that solves with matrix + diag(diagonal), for several columns."""
        return partial(self.solve_linear, matrix + self.xp.diag(diagonal))

    @contextmanager
    def use_float64(self) -> Iterator["Backend"]:
        """Yield a float64 backend on the same device, or NumPy's if the device has no float64."""
        yield Backend(np, np.dtype(float))

    def create_generator(self, rng: Any) -> Callable[[Scalar], Any]:
        """Return the function that maps a sample index to its random generator or key."""
        generator = np.random.default_rng(rng)
        return lambda sample_index: generator

    # Scalars and control flow

    minimum: ClassVar[Any] = min
    maximum: ClassVar[Any] = max

    def read_scalars(self, *scalars: Scalar) -> list[float]:
        """Return Python numbers, with one transfer from a device."""
        return list(map(float, scalars))

    def safe_divide(self, a: Scalar, b: Scalar) -> Scalar:
        """Return a / b, where 0 / 0 is 0 and a / 0 is infinite."""
        return a / b if b else (a * math.inf if a else 0.0)

    def select(self, condition: Scalar, on_true: T, on_false: T) -> T:
        return on_true if condition else on_false

    def cond(self, condition: Scalar, on_true: Callable[[], T], on_false: Callable[[], T]) -> T:
        return on_true() if condition else on_false()

    def run_if(self, condition: Scalar, on_true: Callable[[], T], otherwise: T) -> T:
        """Like `cond`, for rare, expensive work: a batch skips it unless a member needs it."""
        return on_true() if condition else otherwise

    def while_loop(
        self, should_continue: Callable[[T], Scalar], body: Callable[[T], T], state: T
    ) -> T:
        while should_continue(state):
            state = body(state)
        return state

    # Autograd history, which only PyTorch's arrays carry

    @property
    def has_dropped_history(self) -> bool:
        """Whether `asarray` has detached a tensor that requires gradients."""
        return False

    def without_autograd(self) -> "Backend":
        return self

    def with_autograd(self) -> "Backend":
        return self

    def get_numpy_converter(self, size: int) -> Callable[[Any], Any] | None:
        """If NumPy is faster at this size, return a decorator that adapts a function to it."""
        return None

    def limit_numpy_threads(self) -> AbstractContextManager[Any]:
        """Return a context for NumPy's work on long vectors, between calls of this library."""
        return nullcontext()

    # Compilation

    def get_step_backend(self) -> "Backend":
        """Return the backend for a loop of pure steps on these arrays."""
        return self

    def map_in_chunks(self, function: Callable[..., T], footprint: int) -> Callable[..., T]:
        """Return `function`, chunked under vmap. Each batch member stores `footprint` numbers."""
        return function

    def trace_functions(self, *functions: tuple[Any, ...]) -> tuple["Backend", list[Any]]:
        """Take (function, *example arguments) tuples; return a backend and its functions."""
        return self, [function for function, *_ in functions]

    def apply_function(self, function: Callable[[Array], Array], x: Array) -> Array:
        """Return function(x). JAX compiles it as a whole, not operation by operation."""
        return function(x)

    def run_compiled(self, function: Callable[..., T], static: Any, *arguments: Any) -> T:
        """Return function(static, *arguments), compiled once for each `static` if possible."""
        return function(static, *arguments)


def draw_seed(rng: Any) -> int:
    """Return a seed for another library: the integer given, or a draw from a NumPy generator."""
    if isinstance(rng, int | np.integer):
        return int(rng)
    return int(np.random.default_rng(rng).integers(2**31))

"""A hook that lets a solve end during finite differences, which may take seconds for one call."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_handler: ContextVar[Callable[[], None] | None] = ContextVar("interrupt_handler", default=None)


def poll_interrupt() -> None:
    """Run the innermost solve's handler, which raises an exception if that solve must end."""
    if handler := _handler.get():
        handler()


@contextmanager
def install_interrupt_handler(handler: Callable[[], None] | None) -> Iterator[None]:
    token = _handler.set(handler)
    try:
        yield
    finally:
        _handler.reset(token)

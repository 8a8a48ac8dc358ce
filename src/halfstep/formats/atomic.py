"""Atomic file writes."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path with the same name, which replaces `path` on success."""
    target = path.resolve()
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".halfstep-") as directory:
        temporary_path = Path(directory) / path.name
        yield temporary_path
        temporary_path.replace(target)

"""A check that objects are freed by reference counting alone."""

import gc
import weakref


def assert_freed(use_objects):
    """Call `use_objects` with the cycle collector off; nothing may refer to what it returns."""
    gc.disable()
    try:
        references = [weakref.ref(value) for value in use_objects()]
        retained = [reference() for reference in references if reference() is not None]
    finally:
        gc.enable()
    assert retained == []

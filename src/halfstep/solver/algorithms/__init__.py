"""The iterations that the controller runs. Each is an `Algorithm` of `loop.py`."""

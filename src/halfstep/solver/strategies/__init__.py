"""The interventions of the default method. Each is a `Strategy` of `protocols.py`."""
